"""A product on cuBLAS, followed by at most one kernel for its epilogue."""

from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES, DataType, size_of
from primlib.core.layout import divide_up
from primlib.core.memory_desc import MemoryDesc
from primlib.core.program import Step, Temporary
from primlib.core.stages import Binary, Eltwise, Stage, Sum, View, with_operands
from primlib.gpu.compressed import expanded_slices
from primlib.gpu.device import Device
from primlib.gpu.elementwise import elementwise_steps, map_steps
from primlib.gpu.formula import ZERO, copy_of
from primlib.gpu.gemm import LONGEST_SUM, gemm_step, matrix_layout
from primlib.ops.compressed import COMPRESSED_TYPES
from primlib.ops.product import Product

# f32 sums for a narrower result are made in parts of this size, which stay in a large GPU's cache.
_PART_BYTES = 32 << 20


def allows_tf32(attr: Attr) -> bool:
    """Each lower `fpmath` mode has no more bits of fraction than TF32."""
    return attr.fpmath != "strict"


def product_types(left: View, right: View, result: View) -> tuple[DataType, DataType]:
    """The type in which cuBLAS takes both factors, and that of its sums."""
    types = {left.desc.dtype, right.desc.dtype}
    if "f64" in (*types, result.desc.dtype):
        return "f64", "f64"
    return types.pop() if len(types) == 1 else "f32", "f32"


def product_steps(device: Device, product: Product, tf32: bool = False) -> list[Step]:
    """All views must be strided. `tf32` lets f32 factors be rounded for the tensor cores."""
    left, right, result, stages, _ = product
    if result.desc.size == 0:
        return []
    if left.desc.dims[-1] == 0:
        return elementwise_steps(device, ZERO.then(stages, result), result)
    factor_type, sum_type = product_types(left, right, result)
    if left.desc.dtype in FLOAT_TYPES and right.desc.dtype in COMPRESSED_TYPES:
        left, steps = _as_factor(device, left, factor_type)
        for expansion, part in expanded_slices(device, product._replace(left=left), factor_type):
            steps += expansion + product_steps(device, part, tf32)
        return steps
    left, left_steps = _as_factor(device, left, factor_type)
    right, right_steps = _as_factor(device, right, factor_type)
    product = Product(left, right, result, stages)
    return left_steps + right_steps + _multiply(device, product, sum_type, tf32)


def _multiply(device: Device, product: Product, sum_type: DataType, tf32: bool) -> list[Step]:
    left, right, result, stages, _ = product
    dtype = result.desc.dtype
    holds_sums = dtype == sum_type
    if matrix_layout(result.desc) and (
        holds_sums or (dtype == left.desc.dtype and left.desc.dims[-1] <= LONGEST_SUM)
    ):
        # cuBLAS itself adds to what the result holds, before it rounds.
        first, rest = (stages[0], stages[1:]) if stages else (None, ())
        before, beta = [], 0.0
        if isinstance(first, Sum) and (first.zero_point, first.dtype) == (0, dtype) and first.scale:
            beta = first.scale
        elif not holds_sums and _adds_exactly(first, dtype):
            assert isinstance(first, Binary)
            before, beta = elementwise_steps(device, copy_of(first.operand), result), 1.0
        else:
            rest = stages
        if all(not isinstance(s, Sum) if holds_sums else _commutes_with_rounding(s) for s in rest):
            after = map_steps(device, result, rest, result) if rest else []
            return [*before, gemm_step(device, left, right, result, beta, tf32), *after]

    steps = []
    parts = _parts(product, size_of(sum_type))
    room = Temporary(parts[0].result.desc.size * size_of(sum_type))
    for left, right, result, stages, _ in parts:
        sums = View(room, MemoryDesc(result.desc.dims, sum_type))
        steps.append(gemm_step(device, left, right, sums, 0.0, tf32))
        steps += map_steps(device, sums, stages, result)
    return steps


def _adds_exactly(stage: Stage | None, dtype: DataType) -> bool:
    return isinstance(stage, Binary) and (stage.algorithm, stage.operand.desc.dtype) == (
        "add",
        dtype,
    )


def _commutes_with_rounding(stage: Stage) -> bool:
    return isinstance(stage, Eltwise) and (
        stage.algorithm in ("abs", "clip", "clip_v2")
        or (stage.algorithm, stage.alpha) == ("relu", 0)
    )


def _parts(product: Product, sum_bytes: int) -> list[Product]:
    """Cuts a large result along its longest axis, so that a part's sums are smaller than it is."""
    result = product.result.desc
    if result.size * sum_bytes <= _PART_BYTES:
        return [product]
    axis = max(range(result.rank), key=result.dims.__getitem__)
    count = divide_up(sum_bytes, size_of(result.dtype))
    length = max(result.dims[axis] // count // 128 * 128, result.dims[axis] // count // 2, 1)

    def cut(view: View, start: int) -> View:
        dims, offsets = list(view.desc.dims), [0] * result.rank
        dims[axis], offsets[axis] = min(length, dims[axis] - start), start
        return View(view.buffer, view.desc.submemory(dims, offsets))

    return [
        Product(
            product.left if axis == result.rank - 1 else cut(product.left, start),
            product.right if axis == result.rank - 2 else cut(product.right, start),
            cut(product.result, start),
            with_operands(product.stages, cut, start),
        )
        for start in range(0, result.dims[axis], length)
    ]


def _as_factor(device: Device, view: View, dtype: DataType) -> tuple[View, list[Step]]:
    """The view, or a dense copy of it where cuBLAS cannot read its layout or type."""
    desc = view.desc
    assert desc.strides is not None
    if desc.dtype == dtype and matrix_layout(desc):
        return view, []
    batch = (
        size if stride else 1 for size, stride in zip(desc.dims[:-2], desc.strides, strict=False)
    )
    distinct = desc.submemory((*batch, *desc.dims[-2:]), (0,) * desc.rank)
    dense = MemoryDesc(distinct.dims, dtype)
    copy = View(Temporary(dense.nbytes), dense)
    steps = elementwise_steps(device, copy_of(View(view.buffer, distinct)), copy)
    return View(copy.buffer, dense.broadcast_to(desc.dims)), steps
