"""Plans dst = stages(source) between any layouts, for reorder and eltwise.

Each cache-sized block goes through up to three passes: a move into the order of dst, the epilogue,
and, for tensors beyond the last cache, a stream to memory. Staging buffers lie between them.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.dtypes import size_of
from primlib.core.loops import Box, boxes
from primlib.core.memory_desc import MemoryDesc, dense
from primlib.core.program import Buffer, Step
from primlib.core.stages import Stage, Sum, View, operands
from primlib.cpu import passes
from primlib.cpu.cache_blocks import Blocks, choose_extents, cut, smallest_block
from primlib.cpu.epilogue import EpiloguePlan, plan_epilogue
from primlib.cpu.machine import Machine
from primlib.cpu.passes import Part, Pass

_BLOCK_BYTES = 16 << 10
_STREAM_BLOCK_BYTES = 16 << 10
# Layouts whose own blocks are larger than this go straight from source to dst.
_MOST_STAGED_ELEMENTS = 1 << 17
# Shorter rows are worth joining before the epilogue sees them.
_LONG_ROW = 32
# Streaming stores do not overlap with arithmetic, so they only pay where there is little of it.
_CHEAP_NANOSECONDS = 0.25
_BYTES_PER_NANOSECOND = 60
_LINE_BYTES = 64


class Region(NamedTuple):
    blocks: Box
    block_nanoseconds: float
    passes: list[Pass]
    source_lines: Sequence[int] = ()
    """The byte offsets to fetch of the next block's source, while this one is streamed."""
    prefetch_pace: int = 0


class ElementwisePlan(NamedTuple):
    item_bytes: list[int]
    """Of dst, the source, the operands, and the staging buffers of the source and of dst."""
    regions: list[Region]
    epilogue: EpiloguePlan | None
    staging_bytes: int
    streams: bool


class _Route(NamedTuple):
    gathers: bool
    computes: bool
    streams: bool


def elementwise_step(
    machine: Machine, source: View, stages: Sequence[Stage], dst: View, stage_nanoseconds: float = 0
) -> Step:
    """Also zeroes the padding of dst. With no stages and one type, it keeps every bit.

    `stage_nanoseconds` is the rough cost of the arithmetic on one element.
    """
    views = [dst, source, *operands(stages)]
    descs = [view.desc for view in views]
    sizes = [size_of(desc.dtype) for desc in descs]
    computes = bool(stages) or source.desc.dtype != dst.desc.dtype
    may_stage = math.prod(smallest_block(descs)) <= _MOST_STAGED_ELEMENTS
    route = _Route(
        gathers=may_stage and computes and _has_short_rows(dst.desc, source.desc),
        computes=computes,
        streams=may_stage
        and dst.desc.nbytes + source.desc.nbytes >= machine.l3_bytes
        and dst.desc.is_dense
        and stage_nanoseconds <= _CHEAP_NANOSECONDS
        and not any(isinstance(stage, Sum) for stage in stages),
    )
    widest = max(sizes[:2])
    extents = choose_extents(
        descs, (_STREAM_BLOCK_BYTES if route.streams else _BLOCK_BYTES) // widest
    )
    all_blocks = list(cut(descs, extents))
    nanoseconds = (
        sum(sizes[:2]) * sum(route, not computes) / _BYTES_PER_NANOSECOND + stage_nanoseconds
    )
    staging_bytes = math.prod(all_blocks[0].first[0].padded_dims) * widest
    plan = ElementwisePlan(
        [*sizes, sizes[1], sizes[0]],
        [_region(blocks, route, nanoseconds) for blocks in all_blocks],
        plan_epilogue(stages, source.desc.dtype, dst.desc.dtype) if computes else None,
        staging_bytes + -staging_bytes % _LINE_BYTES if route.gathers or route.streams else 0,
        route.streams,
    )
    return Step(machine.kernel("Elementwise", plan), tuple([view.buffer for view in views]))


def zero_padding_steps(machine: Machine, buffer: Buffer, desc: MemoryDesc) -> list[Step]:
    """Zeroes the padding of a tensor, if it has any, and leaves its elements alone."""
    if desc.padded_dims == desc.dims:
        return []
    size = size_of(desc.dtype)
    regions = []
    for (first,), loops in cut([desc], choose_extents([desc], _BLOCK_BYTES // size)):
        if zeroing := passes.zero_padding(Part(0, first)):
            nanoseconds = math.prod(first.padded_dims) * size / _BYTES_PER_NANOSECOND
            regions.append(Region(Box((0,), loops), nanoseconds, zeroing))
    plan = ElementwisePlan([size] * 3, regions, epilogue=None, staging_bytes=0, streams=False)
    return [Step(machine.kernel("Elementwise", plan), (buffer,))]


def _has_short_rows(dst: MemoryDesc, source: MemoryDesc) -> bool:
    """Whether the source is not contiguous where dst is, or not for long."""
    if dst.axes == source.axes:
        return False
    together, alone = (boxes(descs)[0].loops for descs in ((dst, source), (dst,)))
    if not alone or alone[-1].strides != (1,):
        return False
    return together[-1].strides != (1, 1) or together[-1].size < min(alone[-1].size, _LONG_ROW)


def _region(blocks: Blocks, route: _Route, element_nanoseconds: float) -> Region:
    dst, source, *others = itertools.starmap(Part, enumerate(blocks.first))
    count = len(blocks.first)

    def staging(tensor: int, like: Part) -> Part:
        return Part(tensor, dense(dst.desc.dims, like.desc.dtype, dst.desc.format))

    result = staging(count + 1, dst) if route.streams else dst
    if route.gathers:
        gathered = staging(count, source)
        steps = passes.move(gathered, source) + passes.compute(result, [gathered, *others])
    elif route.computes:
        steps = passes.compute(result, [source, *others])
    else:
        steps = passes.move(result, source)

    elements = math.prod(dst.desc.padded_dims)
    lines: list[int] = []
    if route.streams:
        steps += passes.stream(dst, result)
        lines = _lines(source.desc)
    pace = math.ceil(len(lines) * _LINE_BYTES / (elements * size_of(dst.desc.dtype)))
    return Region(
        Box((0,) * count, blocks.loops), elements * element_nanoseconds, steps, lines, pace
    )


def _lines(desc: MemoryDesc) -> list[int]:
    """A byte offset in each cache line of a small tensor, wherever its buffer starts."""
    size = size_of(desc.dtype)
    lines = []
    for (offset,), loops in boxes([desc], list(map(range, desc.padded_dims))):
        starts = [offset * size]
        for count, (stride,) in loops:
            per_line = max(_LINE_BYTES // max(abs(stride) * size, 1), 1) if stride else count
            indices = sorted({*range(0, count, per_line), count - 1})
            starts = [start + index * stride * size for start in starts for index in indices]
        lines += starts
    return lines
