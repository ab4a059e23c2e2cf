"""Products of 8-bit integers: exact sums, and what scales and zero points make of them."""

import math
from collections.abc import Callable

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import FLOAT_TYPES, Array, limits_of
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.ops.integer_product import FACTOR_OF, LONGEST_EXACT_SUM
from primlib.ops.product import keeps_integers
from primlib.reference.definition import Inputs, Sampler
from primlib.reference.expected import SMALLEST_NORMAL, ULP, Expected, finite, rounded
from primlib.reference.product import finished_product


def integer_product(problem: Problem[Op], inputs: Inputs) -> Expected:
    """dst, from inputs in which the factors, their scales and their zero points are matrices."""
    inputs = {arg: each for arg, each in inputs.items() if each.size or arg not in FACTOR_OF}
    if problem.attr.dynamic_quantization:
        inputs[Arg.SRC], inputs[Arg.scales(Arg.SRC)] = quantised_rows(inputs[Arg.SRC])
    left, right = (centred(inputs, arg) for arg in (Arg.SRC, Arg.WEIGHTS))
    depth = left.shape[-1]
    groups = (
        inputs[arg].shape[-1 if factor is Arg.SRC else -2]
        for arg, factor in FACTOR_OF.items()
        if arg in inputs
    )
    segments = math.lcm(*groups)
    scaled = [arg for arg in (Arg.WEIGHTS, Arg.SRC) if Arg.scales(arg) in inputs]
    if keeps_integers(problem) or (segments == 1 and depth <= LONGEST_EXACT_SUM):
        sums = left @ right
        scales = [_repeated(inputs[Arg.scales(arg)], sums) for arg in scaled]
        return finished_sums(problem, inputs, sums, scales)

    # Each segment's sum is rounded, scaled twice and added in f32.
    factors = {Arg.SRC: left, Arg.WEIGHTS: right}
    for arg in scaled:
        factors[arg] = factors[arg] * _repeated(inputs[Arg.scales(arg)], factors[arg])
    left, right = factors.values()
    roundings = segments + depth // LONGEST_EXACT_SUM + 3
    bound = roundings * (ULP * finite(np.abs(left) @ np.abs(right)) + SMALLEST_NORMAL)
    return finished_product(problem, inputs, Expected(left @ right, bound), [])


def centred(inputs: Inputs, arg: Arg) -> Array:
    """A factor less its zero points, in f64, where sums of its products are exact."""
    values = inputs[arg].astype(np.float64)
    zero_points = inputs.get(Arg.zero_points(arg))
    return values if zero_points is None else values - _repeated(zero_points, values)


def finished_sums(
    problem: Problem[Op], inputs: Inputs, sums: Array, scales: list[Array]
) -> Expected:
    """As `finished_product`, from exact sums."""
    if not keeps_integers(problem):
        return finished_product(problem, inputs, rounded(sums), scales)
    if Arg.BIAS in inputs:
        sums = sums + inputs[Arg.BIAS].astype(np.float64)
    return Expected(np.maximum(sums, 0) if problem.attr.post_ops else sums)


def quantised_rows(values: Array) -> tuple[Array, Array]:
    """The levels from -127 to 127, and the distance between two of them in each row."""
    values = values.astype(np.float32)
    peak = np.abs(values).max(-1, keepdims=True, initial=0)
    levels = np.nan_to_num(np.rint(values * (np.float32(127) / peak))).clip(-127, 127)
    step = peak / np.float32(127)
    return levels, np.where(step < SMALLEST_NORMAL, np.float32(0), step)


def sample_integers(problem: Problem[Op], sampler: Sampler, depth: int) -> Inputs:
    """Factors over their whole range where the results can follow, and else small ones."""
    src, weights, scales = problem[Arg.SRC], problem[Arg.WEIGHTS], Arg.scales(Arg.WEIGHTS)
    is_scaled = scales in problem and problem[scales].size > 1 and problem[scales].dtype == "f32"
    is_wide = problem[Arg.DST].dtype in ("s32", "f32", "bf16") and not problem.attr.post_ops
    if not (is_scaled or is_wide):

        def sparse(x: Array) -> Array:
            return np.where(sampler.generator.random(x.size) * depth < 16, np.sign(x), 0)

        return {Arg.SRC: sampler.normal(src, 3), Arg.WEIGHTS: sampler.normal(weights, then=sparse)}

    inputs, spread = {}, math.sqrt(max(depth, 1))
    for arg, desc in ((Arg.SRC, src), (Arg.WEIGHTS, weights)):
        if desc.dtype not in FLOAT_TYPES:
            lowest, highest = limits_of(desc.dtype)
            inputs[arg] = sampler.normal(desc, then=_uniform(sampler, lowest, highest))
            spread *= highest / 2
    if is_scaled:
        if src.dtype in ("u8", "u4") and weights.dtype in ("u8", "u4"):
            spread *= math.sqrt(max(depth, 1))
        wanted = 20.0 if problem[Arg.DST].dtype in ("s8", "u8", "s32") else 3
        wanted *= sampler.scale(Arg.DST) / sampler.scale(Arg.SRC)
        inputs[scales] = sampler.normal(
            problem[scales], then=lambda x: 2 ** np.tanh(x) * wanted / spread
        )
    return inputs


def _uniform(sampler: Sampler, lowest: int, highest: int) -> Callable[[Array], Array]:
    return lambda x: sampler.generator.integers(lowest, highest, x.size, endpoint=True)


def _repeated(operand: Array, whole: Array) -> Array:
    """Repeats each value over its group of `whole`. Axes of 1 are left to broadcast."""
    for axis in (-2, -1):
        if operand.shape[axis] not in (1, whole.shape[axis]):
            operand = operand.repeat(whole.shape[axis] // operand.shape[axis], axis)
    return operand.astype(np.float64)
