"""The eltwise functions and their slopes, of x and the parameters a (alpha) and b (beta)."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from primlib.core.algorithms import Eltwise
from primlib.core.dtypes import Array
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.reference.expected import (
    SMALLEST_NORMAL,
    ULP,
    Bound,
    Expected,
    carried,
    finite,
    parameter,
    rounded,
)

Formula: TypeAlias = Callable[[Array, float, float], Array]

_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _logistic_slope(x: Array) -> Array:
    return np.asarray(_logistic(x) * _logistic(-x))


def _softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(0, x))


def _normal_cdf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erfc, 1, 1)(-x / math.sqrt(2)), np.float64) / 2


def _gelu_tanh_slope(x: Array, a: float, b: float) -> Array:
    inner = x * (_GELU_LINEAR + _GELU_CUBIC * x * x)
    inner_slope = _GELU_LINEAR + 3 * _GELU_CUBIC * x * x
    return np.asarray(_logistic(inner) + x * _logistic_slope(inner) * inner_slope)


def _mish_slope(x: Array, a: float, b: float) -> Array:
    softplus = _softplus(x)
    return np.asarray(np.tanh(softplus) + x * _logistic(x) / np.cosh(softplus) ** 2)


def _hardswish_slope(x: Array, a: float, b: float) -> Array:
    line = a * x + b
    return np.select([line <= 0, line >= 1], [0.0, 1.0], a * x + line)


VALUES: dict[str, Formula] = {
    "abs": lambda x, a, b: np.abs(x),
    "clip": lambda x, a, b: np.clip(x, a, b),
    "clip_v2": lambda x, a, b: np.clip(x, a, b),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "exp": lambda x, a, b: np.exp(x),
    "gelu_erf": lambda x, a, b: x * _normal_cdf(x),
    "gelu_tanh": lambda x, a, b: x * _logistic(x * (_GELU_LINEAR + _GELU_CUBIC * x * x)),
    "hardshrink": lambda x, a, b: np.where(np.abs(x) <= a, 0, x),
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hardswish": lambda x, a, b: x * np.clip(a * x + b, 0, 1),
    "huber": lambda x, a, b: b * np.where(np.abs(x) <= a, x * x / 2, a * (np.abs(x) - a / 2)),
    "linear": lambda x, a, b: a * x + b,
    "log": lambda x, a, b: np.log(x),
    "logistic": lambda x, a, b: _logistic(x),
    "mish": lambda x, a, b: x * np.tanh(_softplus(x)),
    "pow": lambda x, a, b: a * np.power(x, b),
    "relu": lambda x, a, b: np.where(x > 0, x, a * x) if a else np.maximum(x, 0),
    "round": lambda x, a, b: np.rint(x),
    "soft_relu": lambda x, a, b: _softplus(a * x) / a,
    "softshrink": lambda x, a, b: x - np.clip(x, -a, a),
    "sqrt": lambda x, a, b: np.sqrt(x),
    "square": lambda x, a, b: x * x,
    "swish": lambda x, a, b: x * _logistic(a * x),
    "tanh": lambda x, a, b: np.tanh(x),
    "threshold": lambda x, a, b: np.where(x <= a, b, x),
}

SLOPES: dict[str, Formula] = {
    "abs": lambda x, a, b: 1.0 * (x > 0) - (x < 0),
    "clip": lambda x, a, b: 1.0 * ((a < x) & (x <= b)),
    "clip_v2": lambda x, a, b: 1.0 * ((a < x) & (x < b)),
    "elu": lambda x, a, b: np.where(x > 0, 1.0, a * np.exp(x)),
    "exp": lambda x, a, b: np.exp(x),
    "gelu_erf": lambda x, a, b: _normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(math.tau),
    "gelu_tanh": _gelu_tanh_slope,
    "hardshrink": lambda x, a, b: 1.0 - (np.abs(x) <= a),
    "hardsigmoid": lambda x, a, b: a * ((a * x + b > 0) & (a * x + b < 1)),
    "hardswish": _hardswish_slope,
    "huber": lambda x, a, b: b * np.clip(x, -a, a),
    "linear": lambda x, a, b: np.full_like(x, a),
    "log": lambda x, a, b: 1 / x,
    "logistic": lambda x, a, b: _logistic_slope(x),
    "mish": _mish_slope,
    "pow": lambda x, a, b: a * b * np.power(x, b - 1) if b else np.zeros_like(x),
    "relu": lambda x, a, b: np.where(x > 0, 1.0, a) if a else np.where(x <= 0, 0.0, 1.0),
    "soft_relu": lambda x, a, b: _logistic(a * x),
    "softshrink": lambda x, a, b: 1.0 - (np.abs(x) <= a),
    "sqrt": lambda x, a, b: 0.5 / np.sqrt(x),
    "square": lambda x, a, b: 2 * x,
    "swish": lambda x, a, b: _logistic(a * x) + a * x * _logistic_slope(a * x),
    "tanh": lambda x, a, b: 4 * _logistic_slope(2 * x),
    "threshold": lambda x, a, b: 1.0 - (x <= a),
    "elu_use_dst_for_bwd": lambda y, a, b: np.where(y > 0, 1.0, y + a),
    "exp_use_dst_for_bwd": lambda y, a, b: y,
    "logistic_use_dst_for_bwd": lambda y, a, b: y * (1 - y),
    "sqrt_use_dst_for_bwd": lambda y, a, b: 0.5 / y,
    "tanh_use_dst_for_bwd": lambda y, a, b: (1 - y) * (1 + y),
}
"""A `_use_dst_for_bwd` form that is not here has the slope of the plain one, taken at dst."""

CUTTING = {"hardshrink", "softshrink", "threshold"}
_ROUNDED_ONCE = {"abs", "clip", "clip_v2", "relu", "round", "sqrt", "square", *CUTTING}
_WITHIN_4_ULP = {"exp", "log", "tanh"}


def evaluate(problem: Problem[Op], function: Eltwise, formula: Formula, x: Expected) -> Expected:
    """`formula`, which is the value or the slope of `function`, with its error.

    A composite has the 4 ULP of the function inside it and eight roundings, and up to four more
    that act on its argument.
    """
    name = function.algorithm
    a, b = parameter(problem, function.alpha), parameter(problem, function.beta)
    values = np.asarray(formula(x.values, a, b))
    if name not in _ROUNDED_ONCE | _WITHIN_4_ULP:
        x = Expected(x.values, x.bound + finite(2 * ULP * np.abs(x.values)))
    bound = carried(lambda end: formula(end, a, b), x, values)
    if name in _ROUNDED_ONCE:
        return rounded(values, bound)
    if name == "pow":
        near_the_pole = (b < 0) & (np.abs(x.values) < x.bound)
        # PyTorch takes a root of -inf as NaN or as C's pow does, depending on the exponent.
        root_of_minus_infinity = (b % 1 != 0) & np.isneginf(x.values)
        bound = np.where(near_the_pole | root_of_minus_infinity, np.inf, bound)
    return Expected(values, bound + finite(_own_error(name, x.values, b, np.abs(values))))


def _own_error(name: str, x: Array, beta: float, size: Array) -> Bound:
    if name in _WITHIN_4_ULP:
        return np.spacing(size.astype(np.float32)) * np.float64(4) + SMALLEST_NORMAL
    # An exponential that is flushed to 0 may have a factor of about 100.
    error: Array = 8 * ULP * size + 128 * SMALLEST_NORMAL
    if name == "pow":  # the error of the logarithm is in the exponent
        error = error + 5 * ULP * size * finite(np.abs(beta * np.log(np.abs(x))))
    if name in ("gelu_erf", "gelu_tanh"):  # x / 2 * (1 + erf), where the sum cancels
        error = error + ULP * np.clip(-x, 0, 6)
    return error
