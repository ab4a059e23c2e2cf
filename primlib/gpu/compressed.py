"""Compressed weights on the GPU: one slice after another is expanded for cuBLAS."""

import math

from primlib.core.dtypes import NIBBLE_TYPES, DataType, size_of
from primlib.core.layout import padded_size
from primlib.core.memory_desc import MemoryDesc
from primlib.core.program import Step, Temporary
from primlib.core.stages import View, operands, with_operands
from primlib.gpu.device import Device
from primlib.gpu.elementwise import elementwise_steps, map_steps
from primlib.gpu.formula import Formula
from primlib.ops.product import Product
from primlib.ops.slices import Cuts, by_halves, cut, every, holding_bytes, slices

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
    # The batch axes and then the columns are cut, between groups, but never the depth.
    units = {
        axis: math.lcm(*(padded_size(view.desc.axes[axis][1:]) for view in views))
        for axis in (*range(right.rank - 2), right.rank - 1)
    }
    room, parts = None, []
    for cuts in slices(distinct, units, _SLICE_BYTES // size_of(dtype)):
        spans = {axis: cuts.get(axis, (0, size)) for axis, size in enumerate(distinct)}
        dims = tuple(length for _, length in spans.values())
        room = room or Temporary(math.prod(dims) * size_of(dtype))
        real = View(room, MemoryDesc(dims, dtype))
        decoding = with_operands(product.decoding, _cut, spans)
        codes = _cut(product.right, spans)
        if right.dtype in NIBBLE_TYPES:
            steps = _nibble_steps(device, codes, real)
            steps += map_steps(device, real, decoding, real) if decoding else []
        else:
            steps = map_steps(device, codes, decoding, real)
        left = _cut(product.left, {axis: cuts[axis] for axis in cuts if axis < right.rank - 2})
        result = _cut(product.result, cuts)
        real = View(room, real.desc.broadcast_to((*result.desc.dims[:-2], *dims[-2:])))
        stages = with_operands(product.stages, _cut, cuts)
        parts.append((steps, Product(left, real, result, stages)))
    return parts


def _cut(view: View, cuts: Cuts) -> View:
    return View(view.buffer, cut(view.desc, cuts))


def _nibble_steps(device: Device, codes: View, real: View) -> list[Step]:
    steps = []
    for half in by_halves(codes.desc):
        source, target = every(codes.desc, *half), every(real.desc, *half)
        as_bytes = View(codes.buffer, holding_bytes(source))
        formula = Formula(_NIBBLE_VALUES[source.dtype], (as_bytes,), (source.offset % 2 * 4,))
        steps += elementwise_steps(device, formula, View(real.buffer, target))
    return steps
