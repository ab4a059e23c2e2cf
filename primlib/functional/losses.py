"""Losses that compare two arrays element by element."""

from typing import Literal, TypeAlias

from primlib.core.memory_desc import MemoryDesc
from primlib.functional.arguments import (
    MaybeTensor,
    Tensor,
    broadcast_dims,
    function,
    refuse,
    require_dims,
)
from primlib.functional.distances import common_type, difference
from primlib.ops.mse import MseForward
from primlib.tracing.arithmetic import binary, converted, eltwise, real_type, reduced, scaled
from primlib.tracing.trace import Value, apply

Reduction: TypeAlias = Literal["none", "mean", "sum"]


@function
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    weight: MaybeTensor = None,
) -> Tensor:
    """(input - target) ** 2"""
    reduction, count = _chosen(size_average, reduce, reduction), input.desc.size
    is_alike = input.desc == target.desc and input.desc.is_dense and count
    if is_alike and reduction != "none" and not (weight or input.trace.is_training):
        flat, dst = MemoryDesc((count,), input.dtype), MemoryDesc((1,), real_type(input))
        half = apply(MseForward, src=input.view(flat), target=target.view(flat), dst=dst)
        return converted(
            scaled(half, 2 if reduction == "sum" else 2 / count), input.dtype
        ).reshape()
    return _loss(eltwise(_errors(input, target), "square"), input, target, reduction, weight)


@function
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    weight: MaybeTensor = None,
) -> Tensor:
    """|input - target|"""
    reduction = _chosen(size_average, reduce, reduction)
    return _loss(eltwise(_errors(input, target), "abs"), input, target, reduction, weight)


@function
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`huber_loss` with the delta `beta`, over `beta`."""
    if beta < 0:
        refuse("beta", beta, "0 or more")
    errors = _errors(input, target)
    losses = eltwise(errors, "huber", beta, 1 / beta) if beta else eltwise(errors, "abs")
    return _loss(losses, input, target, _chosen(size_average, reduce, reduction))


@function
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: Reduction = "mean",
    delta: float = 1.0,
    weight: MaybeTensor = None,
) -> Tensor:
    """Half the square of an error of up to `delta`, and a straight line from there on."""
    if delta <= 0:
        refuse("delta", delta, "more than 0")
    require_dims(input.dims, weight=weight)
    losses = eltwise(_errors(input, target), "huber", delta)
    return _loss(binary(losses, "mul", weight) if weight else losses, input, target, reduction)


def _chosen(size_average: bool | None, reduce: bool | None, reduction: Reduction) -> Reduction:
    """The two older parameters overrule `reduction`."""
    if size_average is None and reduce is None:
        return reduction
    return "none" if reduce is False else "sum" if size_average is False else "mean"


def _errors(input: Value, target: Value) -> Value:
    broadcast_dims(input=input.dims, target=target.dims)
    return difference(input, target)


def _loss(
    losses: Value, input: Value, target: Value, reduction: Reduction, weight: Value | None = None
) -> Value:
    require_dims(input.dims, weight=weight)
    if weight:
        losses = binary(losses, "mul", weight)
    if reduction != "none":
        losses = reduced(losses, "sum" if weight else reduction, range(losses.rank)).reshape()
    if weight and reduction == "mean":
        losses = binary(losses, "div", reduced(weight, "sum", range(weight.rank)).reshape())
    return converted(losses, common_type(input, target))
