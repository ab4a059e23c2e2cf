"""Plans dst = stages(source) between any layouts, for reorder, eltwise and binary.

Each cache-sized block goes through up to three passes: a move into the order of dst, the epilogue,
and, for tensors beyond the last cache, a stream to memory. Staging buffers lie between them.
Where no move is needed, its buffer may hold a broadcast operand, spread out to the shape of dst.
"""

import enum
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.dtypes import size_of
from primlib.core.loops import Box, Loop, boxes
from primlib.core.memory_desc import MemoryDesc
from primlib.core.program import Buffer, Step
from primlib.core.stages import Stage, Sum, View, operands
from primlib.cpu import passes
from primlib.cpu.cache_blocks import Blocks, choose_extents, cut, smallest_block
from primlib.cpu.epilogue import EpiloguePlan, plan_epilogue
from primlib.cpu.epilogue import nanoseconds as epilogue_nanoseconds
from primlib.cpu.machine import Machine
from primlib.cpu.passes import Kind, Part, Pass

# The least and the most bytes of a block, measured on Zen 3 and Zen 5. Reads and streaming writes
# overlap best where they alternate often. The epilogue is slow to start a run, so it wants the
# longest.
_DIRECT_BYTES = (32 << 10, 256 << 10)
_STREAMED_BYTES = (8 << 10, 64 << 10)
_STAGED_BYTES = (16 << 10, 256 << 10)
# Where the layouts agree, blocks only share out the work, and each start costs about 40 ns.
_FLAT_BLOCKS = 16
# Layouts whose own blocks are larger than this go straight from source to dst.
_MOST_STAGED_ELEMENTS = 1 << 17
# Shorter rows are worth joining before the epilogue sees them.
_LONG_ROW = 32
# A tile with a broadcast operand costs some 50 ns to start, which fewer elements do not repay.
_LARGE_TILE = 1024
# Staged streams do not overlap with arithmetic, so they only pay where there is little of it.
_CHEAP_NANOSECONDS = 0.25
# Read or written in cache. It only decides how many threads are worth starting.
_BYTES_PER_NANOSECOND = 60
_LINE_BYTES = 64
# Shorter runs would too often end within a line.
_STREAMED_RUN_BYTES = 2048
# A block of costly arithmetic takes no longer, so that many threads can share a small tensor.
_BLOCK_NANOSECONDS = 4000


class Region(NamedTuple):
    blocks: Box
    passes: list[Pass]
    block_bytes: int
    source_lines: Sequence[int] = ()
    """The byte offsets to fetch of the next block's source, while this one is streamed."""
    spreading: Sequence[Pass] = ()
    """Writes out a broadcast operand first, unless the block before had the same part of it."""


class ElementwisePlan(NamedTuple):
    item_bytes: list[int]
    """Of dst, the source, the operands, and the staging buffers between the passes."""
    regions: list[Region]
    epilogue: EpiloguePlan | None
    staging_bytes: int
    streams: bool
    nanoseconds: float
    nbytes: int
    is_far: bool = False


class _Route(enum.Enum):
    MOVE = enum.auto()
    STREAM = enum.auto()
    COMPUTE = enum.auto()
    COMPUTE_AND_STREAM = enum.auto()
    MOVE_THEN_COMPUTE = enum.auto()
    COMPUTE_THEN_MOVE = enum.auto()
    WIDEN = enum.auto()


def elementwise_step(machine: Machine, source: View, stages: Sequence[Stage], dst: View) -> Step:
    """Also zeroes the padding of dst. With no stages and one type, it keeps every bit."""
    if not dst.desc.size:
        nothing = ElementwisePlan([1] * 3, [], None, 0, False, 0.0, nbytes=0)
        return Step(machine.kernel("Elementwise", nothing), (dst.buffer,))
    stage_nanoseconds = epilogue_nanoseconds(stages, machine)
    views = [dst, source, *operands(stages)]
    descs = _flattened([view.desc for view in views])
    dst_desc, source_desc, *_ = descs
    sizes = [size_of(desc.dtype) for desc in descs]
    may_stage = math.prod(smallest_block(descs)) <= _MOST_STAGED_ELEMENTS
    reads_dst = any(isinstance(stage, Sum) for stage in stages)
    if not stages and source_desc.dtype == dst_desc.dtype:
        route, epilogue = _Route.MOVE, None
    else:
        route = _best_route(descs, reads_dst) if may_stage else _Route.COMPUTE
        epilogue = plan_epilogue(stages, source_desc.dtype, dst_desc.dtype)
        if not stages and passes.can_widen(dst_desc, source_desc):
            route = _Route.WIDEN
    is_staged = route in (_Route.MOVE_THEN_COMPUTE, _Route.COMPUTE_THEN_MOVE)
    is_flat = route is _Route.COMPUTE and dst_desc.axes == source_desc.axes
    nbytes = sum(
        min(desc.nbytes, math.prod(desc.padded_dims) * size_of(desc.dtype)) for desc in descs
    )
    may_stream = not reads_dst and dst_desc.is_dense and machine.outgrows_caches(nbytes)
    ends_in_stage = bool(stages) and dst_desc.dtype in ("f32", "bf16", "f16")
    if may_stream and is_flat and ends_in_stage:
        route, may_stream = _Route.COMPUTE_AND_STREAM, False
    if may_stream and route is _Route.MOVE and _has_long_runs(dst_desc, source_desc):
        route, may_stream = _Route.STREAM, False
    # The writes must be enough of the traffic to be worth a staging buffer.
    streams = (
        may_stream
        and may_stage
        and stage_nanoseconds <= _CHEAP_NANOSECONDS
        and source_desc.nbytes < 1.5 * dst_desc.nbytes
    )
    spread = _operand_to_spread(descs) if is_flat and may_stage else None
    stagings = streams + is_staged + (spread is not None)
    limits = _STAGED_BYTES if is_staged else _STREAMED_BYTES if streams else _DIRECT_BYTES
    nanoseconds = sum(sizes[:2]) * (1 + stagings) / _BYTES_PER_NANOSECOND + stage_nanoseconds
    if is_flat and not stagings:
        share = min(dst_desc.size // _FLAT_BLOCKS, int(_BLOCK_NANOSECONDS / nanoseconds))
        limits = (max(share * max(sizes[:2]), limits[0]),) * 2
    all_blocks = list(cut(descs, choose_extents(descs, *limits)))
    largest_block = max(math.prod(part.padded_dims) for part in all_blocks[0].first[:2])
    staging_bytes = largest_block * max(sizes) if stagings else 0
    plan = ElementwisePlan(
        [*sizes, sizes[1 if route is _Route.MOVE_THEN_COMPUTE else spread or 0], sizes[0]],
        [_region(blocks, route, streams, spread, ends_in_stage) for blocks in all_blocks],
        epilogue,
        staging_bytes + -staging_bytes % _LINE_BYTES,
        streams or route in (_Route.STREAM, _Route.COMPUTE_AND_STREAM),
        math.prod(dst_desc.padded_dims) * nanoseconds,
        nbytes,
        is_far=nbytes > 4 * machine.l2_bytes,
    )
    return Step(machine.kernel("Elementwise", plan), tuple([view.buffer for view in views]))


def zero_padding_steps(machine: Machine, buffer: Buffer, desc: MemoryDesc) -> list[Step]:
    """Zeroes the padding of a tensor, if it has any, and leaves its elements alone."""
    if desc.padded_dims == desc.dims:
        return []
    size = size_of(desc.dtype)
    regions = []
    for (first,), loops in cut([desc], choose_extents([desc], *_DIRECT_BYTES)):
        if zeroing := passes.zero_padding(Part(0, first)):
            regions.append(Region(Box((0,), loops), zeroing, math.prod(first.padded_dims) * size))
    nanoseconds = desc.nbytes / _BYTES_PER_NANOSECOND
    plan = ElementwisePlan([size] * 3, regions, None, 0, False, nanoseconds, nbytes=0)
    return [Step(machine.kernel("Elementwise", plan), (buffer,))]


def _flattened(descs: list[MemoryDesc]) -> list[MemoryDesc]:
    """Tensors that all lie alike get one axis, so that their blocks start at cache lines."""
    dst = descs[0]
    if dst.padded_dims != dst.dims or not all(it.is_dense and it.axes == dst.axes for it in descs):
        return descs
    return [MemoryDesc((dst.size,), desc.dtype) for desc in descs]


def _has_long_runs(dst: MemoryDesc, source: MemoryDesc) -> bool:
    """Whether a copy, which needs no zeros, can be streamed straight from its source."""
    size, strides = (boxes([dst, source])[0].loops or [Loop(1, (1, 1))])[-1]
    is_long = size * size_of(dst.dtype) >= _STREAMED_RUN_BYTES
    return is_long and set(strides) == {1} and dst.padded_dims == dst.dims


def _best_route(descs: Sequence[MemoryDesc], reads_dst: bool) -> _Route:
    """The route that gives the epilogue the longest rows; then the one that moves fewest bytes."""
    dst, source, *others = descs
    lengths = {_Route.COMPUTE: _row_length(descs)}
    if lengths[_Route.COMPUTE] == _LONG_ROW or (dst.axes == source.axes and not others):
        return _Route.COMPUTE
    moved_first = {_Route.MOVE_THEN_COMPUTE: _row_length([dst, *others])}
    moved_last = {} if reads_dst else {_Route.COMPUTE_THEN_MOVE: _row_length([source, *others])}
    narrows = size_of(dst.dtype) < size_of(source.dtype)
    lengths |= moved_last | moved_first if narrows else moved_first | moved_last
    return max(lengths, key=lengths.__getitem__)


def _row_length(descs: Sequence[MemoryDesc]) -> int:
    """The run that is contiguous in the first tensor, and contiguous or constant in the others."""
    *_, (size, strides) = boxes(descs)[0].loops or [Loop(1, (1,))]
    return min(size, _LONG_ROW) if strides[0] == 1 and set(strides) <= {0, 1} else 0


def _operand_to_spread(descs: Sequence[MemoryDesc]) -> int | None:
    """The one operand whose broadcasts cut tensors of one dense layout into small tiles."""
    if len(descs) == 2 or not descs[0].is_dense:
        return None
    loops = boxes(descs)[0].loops
    if len(loops) < 3 or loops[-1].size * loops[-2].size >= _LARGE_TILE:
        return None
    cutting = [
        place for place, desc in enumerate(descs) if len(boxes([descs[0], desc])[0].loops) > 2
    ]
    return cutting[0] if len(cutting) == 1 else None


def _region(
    blocks: Blocks, route: _Route, streams: bool, spread: int | None, masks: bool
) -> Region:
    dst, source, *others = itertools.starmap(Part, enumerate(blocks.first))
    count = len(blocks.first)

    def staging(tensor: int, layout: Part, values: Part) -> Part:
        return Part(tensor, layout.desc.with_format(layout.desc.format, values.desc.dtype))

    spreading = []
    if spread is not None:
        operand = others[spread - 2]
        others[spread - 2] = staging(count, dst, operand)
        spreading = passes.move(others[spread - 2], operand)
    result = staging(count + 1, dst, dst) if streams else dst
    match route:
        case _Route.MOVE:
            steps = passes.move(result, source)
        case _Route.STREAM:
            steps = passes.stream(dst, source)
        case _Route.WIDEN:
            steps = passes.widen(result, source)
        case _Route.COMPUTE:
            steps = passes.compute_and_pad(result, [source, *others], Kind.COMPUTE, masks)
        case _Route.COMPUTE_AND_STREAM:
            steps = passes.compute_and_pad(dst, [source, *others], Kind.COMPUTE_AND_STREAM, masks)
        case _Route.MOVE_THEN_COMPUTE:
            between = staging(count, dst, source)
            steps = passes.move(between, source)
            steps += passes.compute_and_pad(result, [between, *others], Kind.COMPUTE, masks)
        case _Route.COMPUTE_THEN_MOVE:
            between = staging(count, source, dst)
            steps = passes.compute(between, [source, *others]) + passes.move(result, between)

    if streams:
        steps += passes.stream(dst, result)
    return Region(
        Box((0,) * count, blocks.loops),
        steps,
        math.prod(dst.desc.padded_dims) * size_of(dst.desc.dtype),
        _lines(source.desc) if streams else (),
        spreading,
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
