"""Eltwise, forward and backward."""

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES, Array
from primlib.core.problem import Problem
from primlib.ops.eltwise import EltwiseBackward, EltwiseForward
from primlib.reference.attributes import binary, dropped, finished
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import ULP, Expected, finite, loaded, within_f32
from primlib.reference.functions import CUTTING, SLOPES, VALUES, evaluate

# These slopes are differences of terms near 1, so their error does not shrink with them.
_CANCELLING = {"gelu_erf", "gelu_tanh", "logistic", "mish", "swish", "tanh"}
# Where these are flat, the gradient is 0 whatever diff_dst holds.
_GATED = {"clip", "clip_v2", "hardsigmoid", "hardswish", "relu", *CUTTING}


def forward(problem: Problem[EltwiseForward], inputs: Inputs) -> Outputs:
    function = problem.op.function
    value = evaluate(problem, function, VALUES[function.algorithm], loaded(inputs[Arg.SRC]))
    return {Arg.DST: finished(problem, inputs, value)}


def backward(problem: Problem[EltwiseBackward], inputs: Inputs) -> Outputs:
    op, name = problem.op, problem.op.function.algorithm
    formula = SLOPES.get(op.algorithm, SLOPES[name])
    data = loaded(inputs[op.data_arg])
    slope, bound = within_f32(evaluate(problem, op.function, formula, data))
    # Where the formula takes infinity times 0, its limit is as good as NaN.
    bound = np.where(np.isinf(data.values) & np.isnan(slope), np.inf, bound)
    bound = bound + (16 * ULP if name in _CANCELLING else finite(ULP * np.abs(slope)))
    values, bound = binary("mul", Expected(slope, bound), loaded(inputs[Arg.DIFF_DST]))
    if name in _GATED:
        values = np.where(slope == 0, 0.0, values)
    return {Arg.DIFF_SRC: dropped(problem, inputs, Expected(values, bound))}


def sample(problem: Problem[EltwiseForward | EltwiseBackward], sampler: Sampler) -> Inputs:
    """Values within the function's domain, and mostly where it is not flat."""
    name, alpha, beta = problem.op.function
    arg = Arg.SRC if Arg.SRC in problem else Arg.DST
    is_forward = isinstance(problem.op, EltwiseForward)
    is_integer = problem[arg].dtype in INTEGER_TYPES

    def placed(x: Array) -> Array:
        if name in ("log", "sqrt") or (name == "pow" and (beta < 0 or beta % 1)):
            x = np.abs(x) + is_integer
        elif name in ("clip", "clip_v2") and np.isfinite(beta - alpha):
            x = (alpha + beta) / 2 + x * (beta - alpha) / 6
        elif name in ("hardsigmoid", "hardswish") and alpha:
            x = (x / 6 + 0.5 - beta) / alpha
        return x if is_forward or arg is Arg.SRC else VALUES[name](x, alpha, beta)

    spread = 40 if is_integer and name in ("abs", "linear", "relu") else 3
    return {arg: sampler.normal(problem[arg], spread, then=placed)}


DEFINITIONS = {
    EltwiseForward: Definition(forward, sample),
    EltwiseBackward: Definition(backward, sample),
}
