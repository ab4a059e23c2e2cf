"""The passes that src_cpp/kernels/elementwise.cpp makes over one block."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.dtypes import size_of
from primlib.core.layout import merged
from primlib.core.loops import Box, Loop, boxes, padding_boxes
from primlib.core.memory_desc import Dims, MemoryDesc

# Fewer rows than this do not pay for the call of a tile.
_FEW_ROWS = 16
# Nor do so few elements.
_SMALL_TILE = 1024
_LINE_BYTES = 64


class Kind(enum.IntEnum):
    MOVE = 0
    COMPUTE = 1
    STREAM = 2
    COMPUTE_AND_STREAM = 3
    WIDEN = 4


class Part(NamedTuple):
    """A block of one of the kernel's tensors."""

    tensor: int
    desc: MemoryDesc


class Pass(NamedTuple):
    kind: Kind
    tensors: tuple[int, ...]
    """The one that is written comes first."""
    tiles: Box
    layers: Loop
    """Only a move or a widening has more than one."""
    rows: Loop
    columns: Loop
    width: int
    """The columns that a move writes; those past `columns` become zero."""
    block: int = 1
    filled: int = 1
    """Of each `block` results of the epilogue, those past the first `filled` become zero."""


def move(to: Part, source: Part) -> list[Pass]:
    """Copies bits and zeroes the padding, where it can with the same stores."""
    parts, dims = (to, source), to.desc.dims
    descs = (to.desc, source.desc)
    padded = _padded_rows(*descs)
    if padded is None:
        return [_pass(Kind.MOVE, parts, box) for box in boxes(descs)] + zero_padding(to)
    axis, width, source_stride = padded
    start = dims[axis] - dims[axis] % width
    ranges = list(map(range, dims))
    ranges[axis] = range(start)
    passes = [_pass(Kind.MOVE, parts, box) for box in boxes(descs, ranges)]
    ranges[axis] = range(start, start + 1)
    columns = Loop(dims[axis] - start, (1, source_stride))
    for offsets, loops in boxes(descs, ranges):
        passes.append(_pass(Kind.MOVE, parts, Box(offsets, (*loops, columns)), width))
    return passes + zero_padding(to, (*dims[:axis], start + width, *dims[axis + 1 :]))


def compute(to: Part, sources: Sequence[Part], kind: Kind = Kind.COMPUTE) -> list[Pass]:
    """Applies the epilogue. Padding that all the tensors have goes along, to keep rows whole."""
    parts = (to, *sources)
    descs = [part.desc for part in parts]
    return [_pass(kind, parts, box) for box in boxes(descs, _common_ranges(descs))]


def can_widen(to: MemoryDesc, source: MemoryDesc) -> bool:
    """Whether bytes become f32 in the runs that src_cpp/tiles/widen.h takes, with no padding."""
    if source.dtype not in ("s8", "u8") or to.dtype != "f32" or to.padded_dims != to.dims:
        return False
    return all(len(box.loops) > 1 and _joins_runs(*box.loops[-2:]) for box in boxes((to, source)))


def widen(to: Part, source: Part) -> list[Pass]:
    """Converts as it moves, in the order of `to`. Blocks that cut the runs go to the epilogue."""
    if not can_widen(to.desc, source.desc):
        return compute(to, [source])
    tensors, passes = (to.tensor, source.tensor), []
    for offsets, loops in boxes((to.desc, source.desc)):
        *_, layers, rows, columns = Loop(1, (1, 1)), *loops
        tiles = Box(offsets, loops[:-3])
        passes.append(Pass(Kind.WIDEN, tensors, tiles, layers, rows, columns, columns.size))
    return passes


def compute_and_pad(to: Part, sources: Sequence[Part], kind: Kind, masks: bool) -> list[Pass]:
    """Also zeroes the padding: with the same stores where it can, if the epilogue `masks`."""
    parts = (to, *sources)
    descs = [part.desc for part in parts]
    axis = padded_axis(to.desc) if masks else None
    if axis is None or not all(reaches(desc, axis, to.desc.padded_dims[axis]) for desc in descs):
        return compute(to, sources, kind) + zero_padding(to)
    ranges, block = _common_ranges(descs), to.desc.axes[axis][-1].size
    padded, filled = len(ranges[axis]), to.desc.dims[axis] % block

    def cover(indices: range) -> list[Pass]:
        some = boxes(descs, [*ranges[:axis], indices, *ranges[axis + 1 :]])
        return [_pass(kind, parts, box) for box in some]

    last = cover(range(padded - block, padded))
    if any(
        each.columns.size % block or (each.rows.size > 1 and each.rows.strides[0] % block)
        for each in last
    ):
        return compute(to, sources, kind) + zero_padding(to)
    return cover(range(padded - block)) + [
        each._replace(block=block, filled=filled) for each in last
    ]


def padded_axis(desc: MemoryDesc) -> int | None:
    """The axis of all the padding, if that is the end of an innermost block that divides a line."""
    axes = [axis for axis, size in enumerate(desc.dims) if size != desc.padded_dims[axis]]
    if len(axes) != 1:
        return None
    block, stride = desc.axes[axes[0]][-1]
    is_tail = desc.padded_dims[axes[0]] - desc.dims[axes[0]] < block
    return (
        axes[0]
        if is_tail and stride == 1 and _LINE_BYTES % (block * size_of(desc.dtype)) == 0
        else None
    )


def stream(to: Part, source: Part) -> list[Pass]:
    """Copies a block of a dense tensor, padding included, past the caches."""
    whole = boxes((to.desc, source.desc), list(map(range, to.desc.padded_dims)))
    return [_pass(Kind.STREAM, (to, source), box) for box in whole]


def zero_padding(to: Part, filled: Dims | None = None) -> list[Pass]:
    passes = [_pass(Kind.MOVE, (to,), box) for box in padding_boxes(to.desc, filled)]
    return [each._replace(columns=each.columns._replace(size=0)) for each in passes]


def _joins_runs(rows: Loop, columns: Loop) -> bool:
    return columns.size in (8, 16) and columns.strides == (1, 1) and rows.strides[0] == columns.size


def _padded_rows(to: MemoryDesc, source: MemoryDesc) -> tuple[int, int, int] | None:
    """The axis and size of an innermost block with a tail, and the source's stride along it."""
    for axis, (*outer, (width, stride)) in enumerate(to.axes):
        if outer and stride == 1 and to.dims[axis] % width:
            *source_outer, (source_width, source_stride) = merged(source.axes[axis]) or [(1, 1)]
            if not source_outer or source_width % width == 0 or to.dims[axis] % width == 1:
                return axis, width, source_stride
    return None


def _common_ranges(descs: Sequence[MemoryDesc]) -> list[range]:
    sizes = zip(descs[0].dims, descs[0].padded_dims, strict=True)
    return [
        range(padded if all(reaches(desc, axis, padded) for desc in descs) else size)
        for axis, (size, padded) in enumerate(sizes)
    ]


def reaches(desc: MemoryDesc, axis: int, size: int) -> bool:
    """Whether so many indices of the axis can be read."""
    return desc.padded_dims[axis] >= size or not any(stride for _, stride in desc.axes[axis])


def _pass(kind: Kind, parts: Sequence[Part], box: Box, width: int = 0) -> Pass:
    """Takes the columns, rows and layers of a tile out of the box's loops."""
    once = Loop(1, (1,) * len(parts))
    *loops, columns = box.loops or [once]
    if kind is Kind.STREAM and columns.strides != once.strides:
        loops, columns = [*loops, columns], once
    width = width or columns.size
    rows = loops.pop(_best_rows(loops, columns)) if loops else once
    layers = loops.pop() if kind is Kind.MOVE and _needs_layers(loops, rows, columns) else once
    tensors = tuple([part.tensor for part in parts])
    return Pass(kind, tensors, Box(box.offsets, tuple(loops)), layers, rows, columns, width)


def _needs_layers(loops: Sequence[Loop], rows: Loop, columns: Loop) -> bool:
    """Whether a tile is too small for its call, or a copy whose rows leave gaps for the next."""
    if not loops:
        return False
    fills_gaps = abs(loops[-1].strides[0]) < abs(rows.strides[0]) and columns.strides[-1] == 1
    return fills_gaps or rows.size * columns.size <= _SMALL_TILE


def _best_rows(loops: Sequence[Loop], columns: Loop) -> int:
    """The loop that makes the tile a transpose; else the innermost, unless that is short."""
    if columns.strides[1:2] != (1,):
        for place, loop in enumerate(loops):
            if loop.strides[1:2] == (1,):
                return place
    return max(range(len(loops)), key=lambda place: (min(loops[place].size, _FEW_ROWS), place))
