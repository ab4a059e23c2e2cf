"""Layer and RMS normalisation on the CPU."""

from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.layout import divide_up
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, decline_types
from primlib.cpu.machine import Machine
from primlib.cpu.sample_normalization import bytes_an_element, normalization_program
from primlib.ops.layer_normalization import (
    LayerNormalization,
    LayerNormalizationBackward,
    LayerNormalizationForward,
    lowered,
)

# Clearing and merging the gradients of a part costs as much as three rows.
_ROWS_A_PART, _MOST_PARTS = 64, 32
# As in src_cpp/kernels/layer_normalization.cpp.
_MOST_ROWS, _LONGEST_STRETCH = 64, 2048
# Enough to share the fetch of a long scale.
_LONG_ROWS = 8


class RowsPlan(NamedTuple):
    """See src_cpp/kernels/layer_normalization.cpp."""

    block_rows: int
    stretch: int
    parts: int


def by_rows(problem: Problem[LayerNormalization], machine: Machine) -> Program:
    decline_types(problem, "f64")
    norm = lowered(problem)
    rows, length = norm.sets.samples, norm.sets.length
    # The gradients of scale and shift take room in L1 too.
    has_gradients = Arg.DIFF_SCALE in problem or Arg.DIFF_SHIFT in problem
    stretches = divide_up(max(length, 1), _LONGEST_STRETCH // (1 + has_gradients))
    fitting = 2 * machine.l1_bytes // 3 // max(length * bytes_an_element(norm), 1)
    block_rows = min(max(fitting, 1), _MOST_ROWS) if stretches == 1 else _LONG_ROWS
    if block_rows > machine.lanes:
        block_rows -= block_rows % machine.lanes
    if stretches > 1:  # Halves stay in L1 from row to row.
        stretches *= 2
    stretch = divide_up(max(length, 1), stretches * machine.lanes) * machine.lanes
    # A power of two shares out evenly among the usual numbers of threads.
    parts = min(1 << max(rows // _ROWS_A_PART, 1).bit_length() - 1, _MOST_PARTS)
    plan = RowsPlan(block_rows, stretch, parts)
    return normalization_program(machine, norm, "layer", plan, may_stream=True)


IMPLEMENTATIONS: Implementations = {
    LayerNormalizationForward: (by_rows,),
    LayerNormalizationBackward: (by_rows,),
}
