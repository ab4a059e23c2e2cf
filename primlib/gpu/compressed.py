"""Compressed weights on the GPU: one slice after another is expanded for cuBLAS."""

import itertools
import math

from primlib.core.dtypes import NIBBLE_TYPES, DataType, size_of
from primlib.core.layout import Factor, padded_size
from primlib.core.memory_desc import MemoryDesc
from primlib.core.program import Step, Temporary
from primlib.core.stages import View, operands, with_operands
from primlib.gpu.device import Device
from primlib.gpu.elementwise import elementwise_steps, map_steps
from primlib.gpu.formula import Formula
from primlib.ops.product import Product

# An expanded slice has about this size, so that it stays in a large GPU's cache for the product.
_SLICE_BYTES = 16 << 20

# The value of the code in bits c[0] and up of the byte in[0].
_NIBBLE = "(int(in[0]) >> int(c[0]) & 15)"
_NIBBLE_VALUES = {
    "u4": f"real{_NIBBLE}",
    "s4": f"real(({_NIBBLE} ^ 8) - 8)",
    # The hexadecimal digits are twice the eight magnitudes.
    "f4_e2m1": f"((0xc8643210u >> 4 * ({_NIBBLE} & 7) & 15) * real({_NIBBLE} & 8 ? -0.5 : 0.5))",
}


def expanded_slices(
    device: Device, product: Product, dtype: DataType
) -> list[tuple[list[Step], Product]]:
    """For each slice: the steps that expand it to `dtype`, and the product on what they leave."""
    right = product.right.desc
    # A batch axis along which the weights repeat is expanded once.
    views = [product.right, *operands(product.decoding)]
    distinct = [
        size if axis >= right.rank - 2 or any(v.desc.axes[axis][0].stride for v in views) else 1
        for axis, size in enumerate(right.dims)
    ]
    lengths = _slice_lengths(views, distinct, _SLICE_BYTES // size_of(dtype))
    room = Temporary(math.prod(lengths) * size_of(dtype))
    slices = []
    for spans in itertools.product(*map(_spans, distinct, lengths)):
        cuts, dims = dict(enumerate(spans)), tuple(length for _, length in spans)
        real = View(room, MemoryDesc(dims, dtype))
        decoding = with_operands(product.decoding, _cut, cuts)
        codes = _cut(product.right, cuts)
        if right.dtype in NIBBLE_TYPES:
            steps = _nibble_steps(device, codes, real)
            steps += map_steps(device, real, decoding, real) if decoding else []
        else:
            steps = map_steps(device, codes, decoding, real)
        cuts = {axis: cut for axis, cut in cuts.items() if cut[1] < distinct[axis]}
        left = _cut(product.left, {axis: cuts[axis] for axis in cuts if axis < right.rank - 2})
        result = _cut(product.result, cuts)
        real = View(room, real.desc.broadcast_to((*result.desc.dims[:-2], *dims[-2:])))
        stages = with_operands(product.stages, _cut, cuts)
        slices.append((steps, Product(left, real, result, stages)))
    return slices


def _slice_lengths(views: list[View], dims: list[int], most: int) -> list[int]:
    """Cuts the batch axes and then the columns, between groups, but never the depth."""
    lengths = list(dims)
    for axis in (*range(len(dims) - 2), -1):
        unit = math.lcm(*(padded_size(view.desc.axes[axis][1:]) for view in views))
        others = math.prod(lengths) // lengths[axis]
        lengths[axis] = min(dims[axis], max(most // others // unit, 1) * unit)
    return lengths


def _spans(size: int, length: int) -> list[tuple[int, int]]:
    return [(start, min(length, size - start)) for start in range(0, size, length)]


def _cut(view: View, cuts: dict[int, tuple[int, int]]) -> View:
    """`cuts` maps an axis to a start and a length."""
    starts, dims = zip(
        *(cuts.get(axis, (0, size)) for axis, size in enumerate(view.desc.dims)), strict=True
    )
    return View(view.buffer, view.desc.submemory(dims, starts))


def _nibble_steps(device: Device, codes: View, real: View) -> list[Step]:
    """Every second index of each axis with an odd stride finds its codes in one half of a byte."""
    desc, steps = codes.desc, []
    assert desc.strides is not None
    periods = [1 + stride % 2 for stride in desc.strides]
    for starts in itertools.product(*map(range, map(min, periods, desc.dims))):
        source, target = (_every(each, starts, periods) for each in (desc, real.desc))
        axes = tuple((Factor(size, stride // 2),) for ((size, stride),) in source.axes)
        moved = source.offset // 2 - source.offset
        as_bytes = View(codes.buffer, source.with_dtype("u8").with_axes(source.dims, axes, moved))
        formula = Formula(_NIBBLE_VALUES[desc.dtype], (as_bytes,), (source.offset % 2 * 4,))
        steps += elementwise_steps(device, formula, View(real.buffer, target))
    return steps


def _every(desc: MemoryDesc, starts: tuple[int, ...], periods: list[int]) -> MemoryDesc:
    """As `array[start::period]` on each axis."""
    assert desc.strides is not None
    dims = tuple(map(len, map(range, starts, desc.dims, periods)))
    strides = map(int.__mul__, desc.strides, periods)
    axes = tuple((factor,) for factor in map(Factor, dims, strides))
    return desc.with_axes(dims, axes, sum(map(int.__mul__, starts, desc.strides)))
