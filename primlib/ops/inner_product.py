"""Inner product: a fully connected layer over all axes of src but the first."""

import math
from dataclasses import KW_ONLY

from primlib.core import layout
from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import AttrSupport, Descs, Op, PropKind, Tensor, gradient_of, reads, writes
from primlib.core.problem import Problem
from primlib.core.shapes import Names, Shapes
from primlib.core.stages import Binary, Stage, View, result_stages, stages_for
from primlib.core.tags import Format
from primlib.ops.compressed import decoding, is_compressed
from primlib.ops.product import (
    Product,
    check_product,
    product_attrs,
    result_type,
    strided,
    transposed,
)


class _InnerProduct(Op):
    def operations(self, descs: Descs) -> int:
        data, weights = _factors(descs)
        return 2 * descs[data].dims[0] * math.prod(descs[weights].dims)


class InnerProductForward(_InnerProduct):
    """dst[n, o] = sum of src[n, ...] * weights[o, ...], plus bias[o]."""

    src: Tensor = reads()
    weights: Tensor = reads()
    bias: Tensor = reads()
    dst: Tensor = writes()
    _: KW_ONLY
    prop_kind: PropKind = "forward_inference"

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        features = _features(shapes, Arg.SRC)
        shapes.expect(Arg.SRC, ["N", *features])
        shapes.expect(Arg.WEIGHTS, ["O", *features])
        shapes.optional(Arg.BIAS, ["O"])
        shapes.output(Arg.DST, ["N", "O"], Arg.SRC, result_type(shapes, attr))
        check_product(shapes, attr)

    def attr_support(self, descs: Descs) -> AttrSupport:
        return product_attrs(descs)

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        src, weights, dst = descs[Arg.SRC], descs[Arg.WEIGHTS], descs[Arg.DST]
        diff_bias = gradient_of(descs[Arg.BIAS]) if Arg.BIAS in descs else None
        return (
            InnerProductBackwardData(dst, weights, gradient_of(src)),
            InnerProductBackwardWeights(src, dst, gradient_of(weights), diff_bias),
        )


class InnerProductBackwardData(_InnerProduct):
    """diff_src[n, ...] = sum over o of diff_dst[n, o] * weights[o, ...]."""

    diff_dst: Tensor = reads()
    weights: Tensor = reads()
    diff_src: Tensor = writes()

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        features = _features(shapes, Arg.WEIGHTS)
        shapes.expect(Arg.DIFF_DST, ["N", "O"])
        shapes.expect(Arg.WEIGHTS, ["O", *features])
        shapes.output(Arg.DIFF_SRC, ["N", *features], like=Arg.DIFF_DST)
        shapes.require_types(FLOAT_TYPES)


class InnerProductBackwardWeights(_InnerProduct):
    """diff_weights[o, ...] = sum over n of diff_dst[n, o] * src[n, ...].

    Where it is given, diff_bias[o] = sum over n of diff_dst[n, o].
    """

    src: Tensor = reads()
    diff_dst: Tensor = reads()
    diff_weights: Tensor = writes()
    diff_bias: Tensor = writes()

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        features = _features(shapes, Arg.SRC)
        shapes.expect(Arg.SRC, ["N", *features])
        shapes.expect(Arg.DIFF_DST, ["N", "O"])
        shapes.output(Arg.DIFF_WEIGHTS, ["O", *features], like=Arg.SRC)
        shapes.optional(Arg.DIFF_BIAS, ["O"])
        shapes.require_types(FLOAT_TYPES)


def _features(shapes: Shapes, arg: Arg) -> Names:
    return [f"feature {axis}" for axis in range(1, shapes.require_rank(arg, 2))]


def _factors(descs: Descs) -> tuple[Arg, Arg]:
    """The two arguments that have the feature axes: the data, and the weights."""
    data = Arg.SRC if Arg.SRC in descs else Arg.DIFF_SRC
    return data, Arg.WEIGHTS if Arg.WEIGHTS in descs else Arg.DIFF_WEIGHTS


def _flattens(desc: MemoryDesc, order: tuple[int, ...]) -> bool:
    """Whether the feature axes, taken in `order`, are one strided axis with no padding."""
    return desc.is_any or (
        desc.padded_dims[1:] == desc.dims[1:]
        and len(layout.merged(factor for axis in order for factor in desc.axes[axis])) <= 1
    )


def feature_order(problem: Problem[Op]) -> tuple[int, ...]:
    """The order in which the feature axes are flattened.

    It is that of the larger factor if that will do, so that only the smaller may need a copy.
    """
    data, weights = _factors(problem.descs)
    for desc in sorted((problem[weights], problem[data]), key=lambda desc: -desc.size):
        if desc.format:
            order = tuple(axis for axis in desc.format.order if axis != 0)
            if _flattens(desc, order):
                return order
    return tuple(range(1, problem[data].rank))


def inner_product(problem: Problem[Op], keep: Arg | None = None) -> tuple[Problem[Op], Product]:
    """The problem in layouts that make it one product of matrices, and that product.

    All are strided, but that `keep`, if it is the weights, may stay blocked along its first axis,
    or in any way if it is a matrix. The gradient of the bias is left to the caller.
    """
    order = feature_order(problem)
    flat = Format((0, *order))
    changes = {}
    for arg in _factors(problem.descs):
        desc = problem[arg]
        if arg is keep and desc.rank == 2 and not desc.is_any:
            continue
        if desc.is_any or not _flattens(desc, order) or (desc.strides is None and arg is not keep):
            changes[arg] = desc.with_format(flat)
    problem = strided(problem.using(changes), keep)

    def flattened(whole: View) -> View:
        desc = whole.desc
        if desc.rank > 2:
            desc = desc.permute(flat.order).reshape((desc.dims[0], math.prod(desc.dims[1:])))
        return View(whole.buffer, desc)

    def matrix(arg: Arg) -> View:
        return flattened(View(arg, problem[arg]))

    data, weights = map(matrix, _factors(problem.descs))
    if isinstance(problem.op, InnerProductForward):
        dst = View(Arg.DST, problem[Arg.DST])
        stages: list[Stage] = []
        places, decodes = {Arg.scales(Arg.SRC): (0, 1), Arg.scales(Arg.WEIGHTS): (1, 0)}, []
        if is_compressed(problem.descs, problem.attr):
            del places[Arg.scales(Arg.WEIGHTS)]
            for stage in decoding(problem, problem[Arg.WEIGHTS].dims):
                decodes.append(stage._replace(operand=transposed(flattened(stage.operand))))
        for arg, place in places.items():
            if arg in problem:
                scales = matrix(arg).desc.permute(place).broadcast_to(dst.desc.dims)
                stages.append(Binary("mul", View(arg, scales)))
        stages += stages_for(problem, ("add", Arg.BIAS)) + result_stages(problem)
        return problem, Product(data, transposed(weights), dst, stages, decodes)
    diff_dst = View(Arg.DIFF_DST, problem[Arg.DIFF_DST])
    if isinstance(problem.op, InnerProductBackwardData):
        return problem, Product(diff_dst, weights, data)
    return problem, Product(transposed(diff_dst), data, weights)
