"""Steps that summarise each row along an axis, and then write it: row_kernel.cuh's planner."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from primlib.core import layout
from primlib.core.layout import Factor, divide_up
from primlib.core.loops import Box, Loop, boxes
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import OpT, Problem
from primlib.core.program import Buffer, Step, Temporary
from primlib.core.stages import View
from primlib.gpu.device import Device, Geometry, Launch
from primlib.gpu.elementwise import (
    elementwise_steps,
    in_fragments,
    packed_operands,
    zero_padding_steps,
)
from primlib.gpu.formula import FRAGMENT_BYTES, ZERO, Formula, Operands, by_alignment
from primlib.gpu.source import build, definitions, divisor_words, nest_words, power_of_two_above

_WARP = 32
_THREADS = 256
_MOST_THREADS = 1024
# Of all inputs together; with more, the 64 registers of a thread in a full block would spill.
_MOST_VALUES = 32
# What each fragment of a strided row keeps beside its values; with fewer, ptxas reports spills.
_ADDRESS_REGISTERS = 3
_BYTES_PER_THREAD = 64
# Below this, the partial fragments at both ends of a shifted row cost more than the rest saves.
_SHIFTED_LENGTH = 256
_MOST_CHUNKS = 1024
# Each operator's function, and its identity.
_FOLDS = {
    "sum": ("add", ZERO.text),
    "mul": ("mul", "real(1)"),
    "min": ("min", "infinity()"),
    "max": ("max", "-infinity()"),
}


class RowKernel(NamedTuple):
    file: str
    term: str
    """The C expression, of `in`, that is summarised."""
    flags: dict[str, bool]
    reduces: bool = False
    """Whether the output has one element for each row, and is broadcast along the axis."""
    second_term: str = "0"
    reports: tuple[Buffer, ...] = ()
    """More outputs, each dense with a real for each row, in the order of the first input's rows."""
    summary_bytes: int = 0
    """Where a summary is larger than two reals."""
    operator: str = "sum"


class _Rows(NamedTuple):
    """The rows of one box."""

    offsets: Sequence[int]
    loops: Sequence[Loop]
    """Over the rows, from innermost to outermost."""
    along: Loop
    """Within a row, or within a block of it."""
    block: int
    block_strides: Sequence[int]


class _Split(NamedTuple):
    """How threads share the rows; row_tile.cuh explains the terms."""

    width: int
    across: bool
    shifted: bool
    columns: int
    group: int
    fragments: int
    tiles: int


def with_simple_rows(problem: Problem[OpT], axis: int) -> Problem[OpT]:
    """The problem with at most one size of block along `axis`, which counts from the end."""
    blocked = {arg: desc for arg, desc in problem.descs.items() if desc.strides is None}
    blocks = {
        tuple(factor.size for factor in layout.merged(desc.axes[axis])[1:])
        for desc in blocked.values()
        if desc.rank >= -axis
    } - {()}
    if sum(map(len, blocks)) <= 1:
        return problem
    return problem.using({arg: MemoryDesc(desc.dims, desc.dtype) for arg, desc in blocked.items()})


def row_steps(
    device: Device, kernel: RowKernel, formula: Formula, output: View, axis: int
) -> list[Step]:
    """All views have the same dims, and at most one size of block along `axis`."""
    operands = Operands(formula, output)
    descs = [view.desc for view in operands.views]
    ranges = [range(size) for size in descs[0].dims]
    ranges[axis] = range(1)
    steps = []
    # The first input, not the output, decides the order of the loops.
    for box in boxes([descs[1], *descs], ranges):
        steps += _steps(device, kernel, operands, _rows(box, descs, axis))
    return steps + zero_padding_steps(device, output)


def sum_steps(
    device: Device, term: str, formula: Formula, output: View, axis: int, operator: str = "sum"
) -> list[Step]:
    """output = formula(the fold of `term` along `axis`); the output broadcasts to the inputs."""
    dims = formula.inputs[0].desc.dims
    if dims[axis] == 0:
        return elementwise_steps(device, Formula(_FOLDS[operator][1]), output)
    kernel = RowKernel("row_sum.cu", term, {}, reduces=True, operator=operator)
    spread = View(output.buffer, output.desc.broadcast_to(dims))
    return row_steps(device, kernel, formula, spread, axis)


def total_steps(device: Device, terms: View, totals: View) -> list[Step]:
    """Sums strided terms over each axis on which `totals`, broadcast to them, stands still."""
    if terms.desc.size == 0:
        return elementwise_steps(device, ZERO, totals)
    (box,) = boxes([terms.desc, totals.desc.broadcast_to(terms.desc.dims)])
    summed = sorted(loop for loop in box.loops if not loop.strides[1]) or [Loop(1, (0, 0))]
    loops = [*summed, *(loop for loop in box.loops if loop.strides[1])]

    def along(view: View, index: int, loops: Sequence[Loop]) -> View:
        axes = tuple((Factor(size, strides[index]),) for size, strides in loops)
        return View(view.buffer, view.desc.with_axes(tuple(loop.size for loop in loops), axes))

    terms, steps = along(terms, 0, loops), []
    # The longest axis goes first, and leaves the fewest partial sums.
    for axis in reversed(range(len(summed))):
        sums = along(totals, 1, [*(Loop(1, (0, 0)) for _ in summed), *loops[len(summed) :]])
        if axis:
            dims = (*terms.desc.dims[:axis], *sums.desc.dims[axis:])
            desc = MemoryDesc(dims, "f64" if terms.desc.dtype == "f64" else "f32")
            sums = View(Temporary(desc.nbytes), desc)
        steps += sum_steps(device, "in[0]", Formula("value", (terms,)), sums, axis)
        terms = sums
    return steps


def _rows(box: Box, descs: Sequence[MemoryDesc], axis: int) -> _Rows:
    axes = [layout.merged(desc.axes[axis]) or (Factor(1, 0),) for desc in descs]
    block = max(factors[1].size if len(factors) > 1 else 0 for factors in axes)
    loops = [Loop(size, strides[1:]) for size, strides in reversed(box.loops)]
    return _Rows(
        box.offsets[1:],
        loops or [Loop(1, (0,) * len(descs))],
        Loop(descs[0].dims[axis], tuple(factors[-1].stride for factors in axes)),
        block,
        [layout.offset_along(factors, block) for factors in axes],
    )


def _steps(device: Device, kernel: RowKernel, operands: Operands, rows: _Rows) -> list[Step]:
    buffers = (*(view.buffer for view in operands.views), *kernel.reports)
    splits = {aligned: _split(device, kernel, operands, rows, aligned) for aligned in (True, False)}

    def phase(number: int) -> Launch:
        return by_alignment(
            lambda aligned: _launch(device, kernel, operands, rows, splits[aligned], number)
        )

    if all(split.tiles <= device.cluster_blocks for split in splits.values()):
        return [Step(phase(0), buffers)]
    chunks = max(min(split.tiles, _MOST_CHUNKS) for split in splits.values())
    count = math.prod(loop.size for loop in rows.loops)
    partials = Temporary(count * chunks * _summary_bytes(kernel, operands))
    return [Step(phase(number), (*buffers, partials)) for number in (1, 2)]


def _summary_bytes(kernel: RowKernel, operands: Operands) -> int:
    return kernel.summary_bytes or 2 * operands.real_bytes


def _packed(rows: _Rows, width: int, across: bool, shifted: bool = False) -> list[bool]:
    if across:
        others = (rows.along, Loop(0, tuple(rows.block_strides)), *rows.loops[1:])
        return packed_operands(width, rows.offsets, (rows.loops[0], *others))
    if not shifted:
        return packed_operands(
            width, rows.offsets, (rows.along, Loop(0, tuple(rows.block_strides)), *rows.loops)
        )

    def from_first_input(values: Sequence[int]) -> tuple[int, ...]:
        return tuple(value - values[1] for value in values)

    gaps = [Loop(size, from_first_input(strides)) for size, strides in rows.loops]
    return packed_operands(width, from_first_input(rows.offsets), (rows.along, *gaps))


def _split(
    device: Device, kernel: RowKernel, operands: Operands, rows: _Rows, aligned: bool
) -> _Split:
    length, inputs = rows.along.size, len(operands.views) - 1
    neighbours = rows.loops[0]
    # Rows may lie closer to each other than the elements, or the blocks, of one row.
    is_interleaved = neighbours.size > 1 and 0 < abs(neighbours.strides[1]) < abs(
        rows.block_strides[1] if rows.block else rows.along.strides[1]
    )
    across = is_interleaved and abs(neighbours.strides[1]) < abs(rows.along.strides[1])
    most_values = max(_MOST_VALUES * 4 // operands.real_bytes // inputs, 1)
    streamed = slice(kernel.reduces, 2)
    item_bytes = max(operands.item_bytes[streamed])
    widest = min(
        FRAGMENT_BYTES // max(operands.item_bytes), power_of_two_above(most_values + 1) // 2
    )
    width = min(widest, 4 if across else power_of_two_above(length)) if aligned else 1

    def fits(width: int, shifted: bool = False) -> bool:
        whole = neighbours.size if across else rows.block
        return whole % width == 0 and all(_packed(rows, width, across, shifted)[streamed])

    may_shift = not across and not rows.block and length >= _SHIFTED_LENGTH
    shifted = may_shift and not fits(width) and fits(width, shifted=True)
    while width > 1 and not fits(width, shifted):
        width //= 2

    fragment_bytes = width * item_bytes
    columns = 1
    if is_interleaved:
        run_bytes = fragment_bytes if across else rows.block * item_bytes or fragment_bytes
        count = math.prod(loop.size for loop in rows.loops) // (width if across else 1)
        columns = min(
            power_of_two_above(divide_up(128, run_bytes)), power_of_two_above(count), _WARP
        )
    needed = length if across else divide_up(length + (width - 1) * shifted, width)
    is_strided = set(rows.along.strides[kernel.reduces :]) != {1}
    most = max(most_values // (width + _ADDRESS_REGISTERS * is_strided), 1)
    usual = min(max(_BYTES_PER_THREAD // (fragment_bytes * min(inputs, 2)), 1), most, 8)
    # A group reads whole 32-byte sectors, and few rows are spread over more threads.
    all_fragments = needed * math.prod(loop.size for loop in rows.loops) // (width if across else 1)
    usual = min(usual, max(all_fragments // (1024 * device.multiprocessors), 1))
    least_group = 1 if across else min(32 // fragment_bytes, power_of_two_above(needed))
    group = max(power_of_two_above(divide_up(needed, usual)), least_group)
    if group * columns > _THREADS:
        # Small blocks overlap each other's loads and stores, so threads fill up before blocks grow.
        group = power_of_two_above(divide_up(needed, most))
        if group * columns > 2 * _THREADS:
            group = divide_up(group, device.cluster_blocks)
        group = max(group, _THREADS // columns)
        if group * columns > _MOST_THREADS:
            group = _THREADS // columns
    tiles = divide_up(needed, group * most)
    if tiles < device.cluster_blocks:
        tiles = power_of_two_above(tiles)
    return _Split(width, across, shifted, columns, group, divide_up(needed, group * tiles), tiles)


def _launch(
    device: Device, kernel: RowKernel, operands: Operands, rows: _Rows, split: _Split, phase: int
) -> Launch:
    team = split.columns * split.group
    threads = max(team, _THREADS)
    inner = in_fragments(rows.loops[0], split.width) if split.across else rows.loops[0]
    nest = nest_words(rows.offsets, (inner, *rows.loops[1:]))
    row_blocks = divide_up(nest[0], threads // split.group)
    tiles_per_chunk = divide_up(split.tiles, _MOST_CHUNKS)
    partials = chunks = divide_up(split.tiles, tiles_per_chunk)
    if phase == 2 and kernel.reduces:
        chunks = tiles_per_chunk = 1
    constants = {
        "kPhase": phase,
        "kLoops": len(rows.loops),
        "kThreads": threads,
        "kColumns": split.columns,
        "kGroup": split.group,
        "kFragments": split.fragments,
        "kAcross": split.across,
        "kShifted": split.shifted,
        "kBlock": rows.block or 1,
        "kContiguous": set(rows.along.strides[kernel.reduces :]) == {1},
        "kReduces": kernel.reduces,
    }
    packed = _packed(rows, split.width, split.across, split.shifted)
    prelude = (
        operands.prelude(split.width, packed, extra_buffers=len(kernel.reports) + (phase > 0))
        + definitions(constants | kernel.flags)
        + f"#define CLUSTER {split.tiles if phase == 0 else 1}\n"
        + "#define FOLD binary::{}\n#define IDENTITY {}\n".format(*_FOLDS[kernel.operator])
        + f"__device__ inline real term(const real* in) {{ return {kernel.term}; }}\n"
        + f"__device__ inline real second_term(const real* in) {{ return {kernel.second_term}; }}\n"
    )
    steps = (rows.loops[0] if split.across else rows.along).strides
    words = (
        *(*nest, rows.along.size, *rows.along.strides, *rows.block_strides, *steps),
        *(*divisor_words(chunks), tiles_per_chunk, partials, *operands.constant_words()),
    )
    slots = threads // _WARP * split.columns * (split.width if split.across else 1)
    geometry = Geometry(row_blocks * chunks, threads, slots * _summary_bytes(kernel, operands))
    return build(device, kernel.file, prelude, geometry, words)
