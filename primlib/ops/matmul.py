"""Matmul: a batched matrix product."""

import math
from collections.abc import Sequence

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.op import AttrSupport, Descs, Op, Tensor, reads, writes
from primlib.core.problem import Problem
from primlib.core.shapes import Shapes
from primlib.core.stages import View, result_stages, stages_for
from primlib.ops.compressed import decoding, is_compressed
from primlib.ops.product import Product, check_product, product_attrs, result_type

_BEFORE_POST_OPS: Sequence[tuple[str, Arg]] = (
    ("mul", Arg.scales(Arg.WEIGHTS)),
    ("mul", Arg.scales(Arg.SRC)),
    ("add", Arg.BIAS),
)


class Matmul(Op):
    """dst[..., m, n] = sum over k of src[..., m, k] * weights[..., k, n], plus bias.

    Batch axes and the bias broadcast by NumPy's rules. Sums are kept in f32, and those of 8-bit
    integers in s32.
    """

    src: Tensor = reads()
    weights: Tensor = reads()
    bias: Tensor = reads()
    dst: Tensor = writes()

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        rank = max(shapes.require_rank(Arg.SRC, 2), shapes.require_rank(Arg.WEIGHTS, 2))
        batch = [f"batch {axis}" for axis in range(rank - 2)]
        shapes.expect(Arg.SRC, [*batch, "M", "K"], broadcasts=len(batch))
        shapes.expect(Arg.WEIGHTS, [*batch, "K", "N"], broadcasts=len(batch))
        shapes.close(batch)
        shapes.optional(Arg.BIAS, [*batch, "M", "N"], broadcasts=rank)
        shapes.output(Arg.DST, [*batch, "M", "N"], Arg.SRC, result_type(shapes, attr))
        check_product(shapes, attr)

    def attr_support(self, descs: Descs) -> AttrSupport:
        return product_attrs(descs)._replace(dropout=True)

    def operations(self, descs: Descs) -> int:
        return 2 * math.prod(descs[Arg.DST].dims) * descs[Arg.SRC].dims[-1]


def matmul_product(problem: Problem[Op]) -> Product:
    """The problem as a product. Its layouts must be settled."""
    src, weights, dst = problem[Arg.SRC], problem[Arg.WEIGHTS], problem[Arg.DST]
    if batch := dst.dims[:-2]:
        src, weights = (desc.broadcast_to(batch + desc.dims[-2:]) for desc in (src, weights))
    before, decodes = _BEFORE_POST_OPS, []
    if is_compressed(problem.descs, problem.attr):
        before, decodes = before[1:], decoding(problem, weights.dims)
    stages = stages_for(problem, *before) + result_stages(problem)
    views = View(Arg.SRC, src), View(Arg.WEIGHTS, weights), View(Arg.DST, dst)
    return Product(*views, stages, decodes)
