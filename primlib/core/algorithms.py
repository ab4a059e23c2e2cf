"""The element-wise functions that ops and post-ops name."""

import math
from typing import Literal, NamedTuple, TypeAlias

from primlib.core.errors import InvalidArgumentsError

EltwiseAlgorithm: TypeAlias = Literal[
    "abs",
    "clip",
    "clip_v2",
    "elu",
    "exp",
    "gelu_erf",
    "gelu_tanh",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "huber",
    "linear",
    "log",
    "logistic",
    "mish",
    "pow",
    "relu",
    "round",
    "soft_relu",
    "softshrink",
    "sqrt",
    "square",
    "swish",
    "tanh",
    "threshold",
    "clip_v2_use_dst_for_bwd",
    "elu_use_dst_for_bwd",
    "exp_use_dst_for_bwd",
    "logistic_use_dst_for_bwd",
    "relu_use_dst_for_bwd",
    "sqrt_use_dst_for_bwd",
    "tanh_use_dst_for_bwd",
]
BinaryAlgorithm: TypeAlias = Literal[
    "add", "sub", "mul", "div", "min", "max", "ge", "gt", "le", "lt", "eq", "ne"
]

USE_DST = "_use_dst_for_bwd"

# Alpha and beta in each function's usual form; the others have 0 for both.
_USUAL_FORMS = {
    "clip": (-math.inf, math.inf),
    "clip_v2": (-math.inf, math.inf),
    "elu": (1.0, 0.0),
    "hardshrink": (0.5, 0.0),
    "hardsigmoid": (1 / 6, 0.5),
    "hardswish": (1 / 6, 0.5),
    "huber": (1.0, 1.0),
    "linear": (1.0, 0.0),
    "pow": (1.0, 1.0),
    "soft_relu": (1.0, 0.0),
    "softshrink": (0.5, 0.0),
    "swish": (1.0, 0.0),
}


class Eltwise(NamedTuple):
    """A function of one value, with its parameters settled. Its name has no `_use_dst_for_bwd`."""

    algorithm: str
    alpha: float
    beta: float


def eltwise_function(algorithm: str, alpha: float | None, beta: float | None) -> Eltwise:
    name = algorithm.removesuffix(USE_DST)
    usual_alpha, usual_beta = _USUAL_FORMS.get(name, (0.0, 0.0))
    alpha = usual_alpha if alpha is None else alpha
    beta = usual_beta if beta is None else beta
    if name in ("clip", "clip_v2") and alpha > beta:
        raise InvalidArgumentsError(f"alpha is {alpha}; {name} expects at most beta, {beta}")
    if name == "soft_relu" and alpha == 0:
        raise InvalidArgumentsError("alpha is 0; soft_relu divides by it")
    needs_sign = name in ("relu", "elu") and name != algorithm
    if (needs_sign or name in ("huber", "softshrink")) and alpha < 0:
        raise InvalidArgumentsError(f"alpha is {alpha}; {algorithm} expects 0 or more")
    return Eltwise(name, alpha, beta)
