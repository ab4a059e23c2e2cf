"""Functions of vector norms."""

import math
from collections.abc import Collection

from primlib.core.dtypes import DataType
from primlib.functional.arguments import (
    MaybeTensor,
    Sizes,
    Tensor,
    axis_of,
    broadcast_dims,
    function,
    overwrite,
    refuse,
    require_dims,
    require_dtype,
)
from primlib.tracing.arithmetic import (
    binary,
    compared,
    converted,
    detached,
    eltwise,
    number,
    power,
    reduced,
    scaled,
)
from primlib.tracing.trace import Value


@function
def normalize(
    input: Tensor,
    p: float = 2.0,
    dim: Sizes | None = 1,
    eps: float = 1e-12,
    out: MaybeTensor = None,
) -> Tensor:
    """Divides by the `p`-norm along `dim`, or by `eps` if that is larger."""
    axes = [axis_of(each, input) for each in ((dim,) if isinstance(dim, int) else dim or ())]
    if len(set(axes)) < len(axes):
        refuse("dim", dim, "each axis once")
    require_dims(input.dims, out=out)
    require_dtype(input.dtype, out=out)
    y = binary(input, "div", eltwise(_norm(input, p, axes or range(input.rank)), "clip", eps))
    return overwrite("out", out, y) if out else converted(y, input.dtype)


@function
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The product along `dim` of the two, each divided by its length or by `eps`."""
    dims = broadcast_dims(x1=x1.dims, x2=x2.dims)
    x, y = (_spread(it, dims) for it in (x1, x2))
    axis = axis_of(dim, x)
    if eps < 0:
        refuse("eps", eps, "0 or more")
    total = reduced(binary(x, "mul", y), "sum", [axis])
    for factor in (x, y):
        length = _norm(factor, 2, [axis])
        # As in PyTorch, the gradient passes the floor of `eps` as if it were not there.
        lacking = detached(eltwise(scaled(length, -1, eps), "relu"))
        total = binary(total, "div", binary(lacking, "add", length))
    return converted(total, common_type(x1, x2)).reshape(*dims[:axis], *dims[axis + 1 :])


@function
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last axis."""
    dims = broadcast_dims(x1=x1.dims, x2=x2.dims)
    y = _norm(scaled(difference(x1, x2), 1, eps), p, [len(dims) - 1])
    y = converted(y, common_type(x1, x2))
    return y if keepdim else y.reshape(*dims[:-1])


def common_type(x: Value, y: Value) -> DataType:
    """By PyTorch's rules of promotion, under which a scalar yields to an array."""
    if x.dtype == y.dtype or (x.rank == 0) != (y.rank == 0):
        return y.dtype if x.rank == 0 else x.dtype
    return "f64" if "f64" in (x.dtype, y.dtype) else "f32"


def difference(x: Value, y: Value) -> Value:
    return binary(x, "sub", y, "f64" if "f64" in (x.dtype, y.dtype) else "f32")


def _spread(x: Value, dims: tuple[int, ...]) -> Value:
    """Broadcast by a sum, which has a gradient."""
    if x.dims == dims:
        return x
    return binary(x, "add", number(0, x).broadcast_to(dims))


def _norm(x: Value, p: float, axes: Collection[int]) -> Value:
    if math.isinf(p):
        return reduced(eltwise(x, "abs"), "max" if p > 0 else "min", axes)
    if p == 0:
        return reduced(compared(x, "ne", 0), "sum", axes)
    if p == 2 or (p >= 1 and not x.trace.is_training):
        return reduced(x, "norm_lp_max", axes, p=p)
    return power(reduced(power(eltwise(x, "abs"), p), "sum", axes), 1 / p)
