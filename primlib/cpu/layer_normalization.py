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
from primlib.ops.sample_normalization import Lowered

# Clearing and merging the gradients of a part costs as much as three rows.
_ROWS_A_PART, _MOST_PARTS = 64, 32
# As in src_cpp/tiles/normalization/row_blocks.h.
_MOST_ROWS, _LONGEST_STRETCH = 64, 2048
# Enough to share the fetch of a long scale.
_LONG_ROWS = 4


class RowsPlan(NamedTuple):
    """See src_cpp/tiles/normalization/row_blocks.h."""

    block_rows: int
    stretch: int
    parts: int
    overlaps: bool
    fetches: bool


def by_rows(problem: Problem[LayerNormalization], machine: Machine) -> Program:
    decline_types(problem, "f64")
    norm = lowered(problem)
    rows, length = norm.sets.samples, norm.sets.length
    # A chain of sums in f32 takes at most 128 vectors; forward has two.
    longest = min(_LONGEST_STRETCH, 128 * machine.lanes * (1 + norm.is_forward))
    stretches = divide_up(max(length, 1), longest)
    is_large = machine.outgrows_caches(rows * length * bytes_an_element(norm))
    in_turns = norm.is_forward and (is_large or _one_row_fills_l1(norm, machine))
    overlaps = not (in_turns or problem.op.has_global_stats)
    # Forward has three blocks under way. Backward sums up to four rows at once.
    room, step = (machine.l1_bytes // 3, 1) if norm.is_forward else (machine.l1_bytes // 2, 4)
    fitting = room // max(length * bytes_an_element(norm), 1)
    block_rows = min(max(fitting, step), _MOST_ROWS) if stretches == 1 or in_turns else _LONG_ROWS
    block_rows -= block_rows % (machine.lanes if block_rows > machine.lanes else step)
    stretch = divide_up(max(length, 1), stretches * machine.lanes) * machine.lanes
    # A power of two shares out evenly among the usual numbers of threads.
    parts = min(1 << max(rows // _ROWS_A_PART, 1).bit_length() - 1, _MOST_PARTS)
    parts = max(parts, 1 + (2 * rows >= _ROWS_A_PART))
    # Fetching ahead costs a tenth within the caches, and gains up to a half from memory (Zen 5).
    fetches = rows * length * bytes_an_element(norm) > machine.l3_bytes
    plan = RowsPlan(block_rows, stretch, parts, overlaps, fetches)
    kernel = "LayerNormalization" if norm.is_forward else "LayerNormalizationGradient"
    return normalization_program(machine, norm, "layer", kernel, plan, may_stream=True)


def _one_row_fills_l1(norm: Lowered, machine: Machine) -> bool:
    """Whether it holds an f32 row with its result and parameters, but not the rows that overlap."""
    row_bytes = 4 * norm.sets.length
    held = (2 + (Arg.SCALE in norm.problem) + (Arg.SHIFT in norm.problem)) * row_bytes
    return norm.result.desc.dtype == "f32" and held <= machine.l1_bytes <= 6 * row_bytes


IMPLEMENTATIONS: Implementations = {
    LayerNormalizationForward: (by_rows,),
    LayerNormalizationBackward: (by_rows,),
}
