"""Matmul and the inner product on 8-bit integers, as one product with quantised factors."""

import math
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.core.program import Declined
from primlib.core.stages import View
from primlib.ops.inner_product import InnerProductForward, inner_product
from primlib.ops.matmul import matmul_product
from primlib.ops.product import Product, keeps_integers, multiplies_integers, strided, strides_of

LONGEST_EXACT_SUM = 2**15
"""s32 holds the sum of this many products of 255 by 255."""

FACTOR_OF = {
    kind(factor): factor
    for kind in (Arg.scales, Arg.zero_points)
    for factor in (Arg.SRC, Arg.WEIGHTS)
}


class Grouped(NamedTuple):
    """A factor's scales or zero points."""

    first: View
    """Those of the first group of the depth, in the dims of the result."""
    group: int
    stride: int
    """Between two groups."""


class IntegerProduct(NamedTuple):
    """The stages of `product` start from the sum over the segments of the depth of

    left scale * right scale * sum of (left - its zero point) * (right - its zero point).

    A float `left` is first quantised, row by row.
    """

    product: Product
    quantisation: dict[Arg, Grouped]
    segment: int
    """A depth that lies within one group of each, and that s32 can sum. The last may be short."""


def integer_product(problem: Problem[Op]) -> tuple[Problem[Op], IntegerProduct]:
    """The problem in strided layouts, and its product."""
    if not multiplies_integers(problem.descs, problem.attr):
        raise Declined(f"src is {problem[Arg.SRC].dtype}")
    operands = {arg: _ungrouped(problem, arg) for arg in FACTOR_OF if arg in problem}
    others = {arg: desc for arg, desc in problem.descs.items() if arg not in operands}
    bare = Problem(problem.op, problem.attr, others)
    if isinstance(problem.op, InnerProductForward):
        bare, product = inner_product(bare)
    else:
        bare = strided(bare)
        product = matmul_product(bare)
    problem = problem.using({**bare.descs, **operands})

    quantisation = {arg: _grouped(problem, product, arg) for arg in operands if problem[arg].size}
    depth = max(product.left.desc.dims[-1], 1)
    segment = math.gcd(depth, *(each.group for each in quantisation.values()))
    if segment > LONGEST_EXACT_SUM and not keeps_integers(problem):
        lengths = range(LONGEST_EXACT_SUM, 0, -1)
        segment = next(each for each in lengths if segment == depth or segment % each == 0)
    return problem, IntegerProduct(product, quantisation, segment)


def _kept_axis(problem: Problem[Op], arg: Arg) -> int:
    """The axis of a factor that becomes the rows or the columns of the result."""
    if isinstance(problem.op, InnerProductForward):
        return 0
    return problem[arg].rank - (2 if FACTOR_OF[arg] is Arg.SRC else 1)


def _ungrouped(problem: Problem[Op], arg: Arg) -> MemoryDesc:
    """The adapter repeats values that are shared by groups of rows or of columns."""
    dims, axis = list(problem[arg].dims), _kept_axis(problem, arg)
    if dims[axis] != 1:
        dims[axis] = problem[FACTOR_OF[arg]].dims[axis]
    return MemoryDesc(dims, problem[arg].dtype)


def _grouped(problem: Problem[Op], product: Product, arg: Arg) -> Grouped:
    desc, is_left = problem[arg], FACTOR_OF[arg] is Arg.SRC
    if isinstance(problem.op, InnerProductForward):
        desc = desc.reshape((desc.dims[0], math.prod(desc.dims[1:])))
        desc = desc if is_left else desc.permute((1, 0))
    axis = -1 if is_left else -2
    dims, groups = list(desc.dims), desc.dims[axis]
    dims[axis] = 1
    first = MemoryDesc(dims, desc.dtype, strides=strides_of(desc))
    depth = max(product.left.desc.dims[-1], 1)
    view = View(arg, first.broadcast_to(product.result.desc.dims))
    return Grouped(view, depth // groups, strides_of(desc)[axis])
