"""Element-wise activations."""

import math
from collections.abc import Callable
from typing import Any, Literal

from primlib.core.errors import UnimplementedError
from primlib.functional.arguments import (
    Fill,
    Tensor,
    axis_of,
    function,
    overwrite,
    refuse,
    require_dtype,
)
from primlib.ops.prelu import PreluForward
from primlib.tracing.arithmetic import (
    binary,
    compared,
    converted,
    eltwise,
    number,
    scaled,
    where,
)
from primlib.tracing.trace import Value, apply

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
# From here on, softplus and its argument are the same number in f32.
_LINEAR_SOFTPLUS = 17


def result(y: Value, input: Value, inplace: bool = False) -> Value:
    return overwrite("input, with inplace,", input, y) if inplace else converted(y, input.dtype)


@function
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0)"""
    return result(eltwise(input, "relu"), input, inplace)


@function
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x where it is positive, and negative_slope * x elsewhere"""
    return result(eltwise(input, "relu", negative_slope), input, inplace)


@function
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with the mean of the two slopes."""
    if lower > upper:
        refuse("lower", lower, f"at most upper, {upper}")
    if training:
        raise UnimplementedError("training is True; random slopes are not implemented")
    return leaky_relu(input, (lower + upper) / 2, inplace)


@function
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with one slope, or one for each place on axis 1."""
    require_dtype(input.dtype, weight=weight)
    channels = input.dims[1] if input.rank > 1 else 1
    if weight.rank > 1 or weight.desc.size not in (1, channels):
        refuse("weight", weight, f"one value, or a vector of {channels}")
    slopes = weight.reshape(*(weight.desc.size if axis == 1 else 1 for axis in range(input.rank)))
    return apply(PreluForward, src=input, weights=slopes, dst=input.alike())


@function
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """x, clipped to the two bounds"""
    if min_val > max_val:
        refuse("min_val", min_val, f"at most max_val, {max_val}")
    return result(eltwise(input, "clip_v2", min_val, max_val), input, inplace)


@function
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """x, clipped to 0 and 6"""
    return hardtanh(input, 0, 6, inplace)


@function
def threshold(input: Tensor, threshold: float, value: Fill, inplace: bool = False) -> Tensor:
    """x where it is above threshold, and value elsewhere"""
    if math.isnan(value):  # No op takes NaN as a parameter.
        y = where(compared(input, "le", threshold), number(value, input), input)
        return result(y, input, inplace)
    return result(eltwise(input, "threshold", threshold, value), input, inplace)


@function
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere"""
    return result(eltwise(input, "elu", alpha), input, inplace)


@function
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """1.0507 * elu(x, 1.6733)"""
    return result(scaled(eltwise(input, "elu", _SELU_ALPHA), _SELU_SCALE), input, inplace)


@function
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere"""
    if alpha == 0:
        refuse("alpha", alpha, "a number that is not 0")
    if not 0 < alpha < math.inf:
        raise UnimplementedError(f"alpha is {alpha}; only a finite, positive one is implemented")
    return result(scaled(eltwise(scaled(input, 1 / alpha), "elu"), alpha), input, inplace)


@function
def gelu(input: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """x times the normal distribution's function"""
    return result(eltwise(input, "gelu_erf" if approximate == "none" else "gelu_tanh"), input)


@function
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """x * sigmoid(x)"""
    return result(eltwise(input, "swish"), input, inplace)


@function
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * tanh(softplus(x))"""
    return result(eltwise(input, "mish"), input, inplace)


@function
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * hardsigmoid(x)"""
    return result(eltwise(input, "hardswish"), input, inplace)


@function
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """x / 6 + 1 / 2, clipped to 0 and 1"""
    return result(eltwise(input, "hardsigmoid"), input, inplace)


@function
def sigmoid(input: Tensor) -> Tensor:
    """1 / (1 + exp(-x))"""
    return result(eltwise(input, "logistic"), input)


@function
def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(x))"""
    return result(eltwise(input, "soft_relu", -1), input)


@function
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return result(eltwise(input, "tanh"), input)


@function
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, or x where beta * x is above threshold"""
    if beta == 0:
        raise UnimplementedError("beta is 0; softplus divides by it")
    y = eltwise(input, "soft_relu", beta)
    if threshold < _LINEAR_SOFTPLUS or input.dtype == "f64":
        y = where(compared(scaled(input, beta), "gt", threshold), input, y)
    return result(y, input)


@function
def softsign(input: Tensor) -> Tensor:
    """x / (1 + |x|)"""
    return result(binary(input, "div", scaled(eltwise(input, "abs"), 1, 1)), input)


@function
def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x)"""
    return result(binary(scaled(eltwise(input, "tanh"), -1), "add", input), input)


@function
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x, moved towards 0 by up to lambd"""
    if lambd < 0:
        refuse("lambd", lambd, "0 or more")
    return result(eltwise(input, "softshrink", lambd), input)


@function
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x where |x| is above lambd, and 0 elsewhere"""
    return result(eltwise(input, "hardshrink", lambd), input)


@function
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    axis = axis_of(dim, input)
    if input.rank == 0 or input.dims[axis] % 2:
        refuse("input", input, f"an even size along dim {dim}")
    half = input.dims[axis] // 2
    gate = eltwise(input.narrow(axis, half, half), "logistic")
    return result(binary(gate, "mul", input.narrow(axis, 0, half)), input)


def _in_place(activation: Any) -> Callable[..., Any]:
    def in_place(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return activation(input, *args, **kwargs, inplace=True)

    in_place.__name__ = in_place.__qualname__ = f"{activation.__name__}_"
    in_place.__doc__ = f"`{activation.__name__}` in place."
    return in_place


relu_, leaky_relu_, rrelu_, hardtanh_ = map(_in_place, (relu, leaky_relu, rrelu, hardtanh))
threshold_, elu_, selu_, celu_ = map(_in_place, (threshold, elu, selu, celu))
