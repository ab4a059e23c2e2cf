"""Losses that compare two arrays element by element."""

import math
from typing import Any, Literal, TypeAlias, cast

from primlib.core.memory_desc import MemoryDesc
from primlib.functional.arguments import (
    MaybeTensor,
    Tensor,
    broadcast_dims,
    function,
    refuse,
    require_broadcast,
    require_dims,
)
from primlib.functional.distances import common_type, difference
from primlib.ops.mse import MseForward
from primlib.tracing.arithmetic import (
    binary,
    compared,
    converted,
    eltwise,
    number,
    real_type,
    scaled,
    total,
)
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
    reduction, count = chosen(size_average, reduce, reduction), input.desc.size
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
    reduction = chosen(size_average, reduce, reduction)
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
    return _loss(losses, input, target, chosen(size_average, reduce, reduction))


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


@function
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: MaybeTensor = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    pos_weight: MaybeTensor = None,
) -> Tensor:
    """-target * logsigmoid(input) * pos_weight - (1 - target) * logsigmoid(-input)"""
    require_dims(input.dims, target=target)
    require_broadcast(input.dims, weight=weight, pos_weight=pos_weight)
    losses = eltwise(input, "soft_relu", -1)
    if pos_weight:
        losses = binary(
            losses, "mul", scaled(binary(target, "mul", scaled(pos_weight, 1, -1)), 1, 1)
        )
    losses = binary(binary(scaled(target, -1, 1), "mul", input), "sub", losses)
    losses = binary(losses, "mul", weight) if weight else losses
    return _loss(losses, input, target, chosen(size_average, reduce, reduction))


@function
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal[Reduction, "batchmean"] = "mean",
    log_target: bool = False,
) -> Tensor:
    """target * (log(target) - input), which is 0 where target is."""
    broadcast_dims(input=input.dims, target=target.dims)
    if log_target:
        losses = binary(difference(target, input), "mul", eltwise(target, "exp"))
    else:
        logs = eltwise(binary(compared(target, "eq", 0), "add", target), "log")
        losses = binary(difference(logs, input), "mul", target)
    if reduction == "batchmean" and size_average is None and reduce is None:
        losses = total(losses)
        losses = binary(losses, "div", number(math.prod(input.dims[:1]), losses))
        return converted(losses, common_type(input, target))
    return _loss(losses, input, target, chosen(size_average, reduce, reduction))


@function
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """-logsigmoid(input * target)"""
    require_broadcast(input.dims, target=target)
    losses = scaled(eltwise(binary(input, "mul", target), "soft_relu", -1), -1)
    return _loss(losses, input, input, chosen(size_average, reduce, reduction))


@function
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """max(margin - target * (input1 - input2), 0)"""
    for name, other in (("input2", input2), ("target", target)):
        if other.rank != input1.rank:
            refuse(name, other, f"{input1.rank} axes, as input1 has")
    broadcast_dims(input1=input1.dims, input2=input2.dims, target=target.dims)
    lead = scaled(binary(difference(input1, input2), "mul", target), 1, -margin)
    # Unlike "relu", this gives a tie a gradient, as PyTorch does.
    losses = scaled(eltwise(lead, "clip", -math.inf, 0), -1)
    return _loss(losses, input1, input2, chosen(size_average, reduce, reduction))


def summary(losses: Value, reduction: Reduction) -> Value:
    return losses if reduction == "none" else total(losses, reduction)


def chosen(size_average: bool | None, reduce: bool | None, reduction: Any) -> Reduction:
    """The two older parameters overrule `reduction`."""
    if size_average is None and reduce is None:
        return cast(Reduction, reduction)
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
    if weight and reduction == "mean":
        losses = binary(total(losses), "div", total(weight))
    else:
        losses = summary(losses, reduction)
    return converted(losses, common_type(input, target))
