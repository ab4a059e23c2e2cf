"""4-bit tensors for kernels that address bytes: each is spread to a byte a value on the way."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from primlib.core.dtypes import NIBBLE_TYPES
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.core.program import Buffer, Step, Temporary, renamed


class Nibbles(NamedTuple):
    """The packed bytes to spread, or to pack. Value i has byte i of the spread buffer."""

    first: int
    end: int
    packs: bool


def on_spread_copies(
    problem: Problem[Op],
    steps: Sequence[Step],
    convert: Callable[[Nibbles, Buffer, Buffer], list[Step]],
) -> Sequence[Step]:
    """Runs `steps` on spread copies. `convert` takes the packed buffer, then the spread one."""
    copies: dict[Buffer, Buffer] = {}
    before, after = [], []
    for arg, desc in problem.descs.items():
        if desc.dtype not in NIBBLE_TYPES:
            continue
        copies[arg] = Temporary(2 * desc.nbytes)
        if arg in problem.inputs or desc.has_gaps:
            before += convert(Nibbles(desc.first_byte, desc.nbytes, False), arg, copies[arg])
        if arg in problem.outputs:
            after += convert(Nibbles(desc.first_byte, desc.nbytes, True), arg, copies[arg])
    return [*before, *renamed(steps, copies), *after] if copies else steps
