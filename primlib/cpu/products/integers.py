"""What kernels on the integer tile need to know of the CPU (src_cpp/simd/integers.h)."""

from primlib import _native
from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.cpu.machine import Machine, open_machine

# These multiply four bytes to a lane, with an extension. Without it the older set does the work.
_WITHOUT_EXTENSION = {"avx512": "avx2", "neon": "portable"}
_LEVEL_TYPES: dict[str, DataType] = {"avx512": "u8", "neon": "s8"}

EXAMINING_ROWS = 12
"""From here on small weights (src_cpp/simd/small_weights.h) gain more than finding them costs."""

QUANTISATION_TYPES: dict[Arg, DataType] = {
    **dict.fromkeys(map(Arg.scales, (Arg.SRC, Arg.WEIGHTS, Arg.DST)), "f32"),
    **dict.fromkeys(map(Arg.zero_points, (Arg.SRC, Arg.WEIGHTS, Arg.DST)), "s32"),
}
"""In which the tile reads scales and zero points."""


def integer_machine(machine: Machine) -> Machine:
    """The machine whose kernels multiply integers for `machine`."""
    if machine.isa in _WITHOUT_EXTENSION and not _native.multiplies_bytes():
        return open_machine(_WITHOUT_EXTENSION[machine.isa])
    return machine


def step_depth(machine: Machine) -> int:
    """How many neighbours along the depth an integer machine multiplies in one lane."""
    return 4 if machine.isa in _WITHOUT_EXTENSION else 2


def level_type(machine: Machine) -> DataType | None:
    """The type that an integer machine reads in place, if any."""
    return _LEVEL_TYPES.get(machine.isa)
