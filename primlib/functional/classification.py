"""Losses whose targets are the numbers of classes."""

import math
import sys
from typing import Any

import numpy as np

from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.functional.arguments import (
    REAL_TYPES,
    MaybeTensor,
    Tensor,
    function,
    refuse,
    require_array,
    require_dims,
    require_dtype,
)
from primlib.functional.losses import Reduction, chosen, summary
from primlib.functional.softmaxes import log_softmax
from primlib.ops.picks import Pick
from primlib.tracing.arithmetic import (
    binary,
    converted,
    number,
    real_type,
    reduced,
    scaled,
    total,
    where,
)
from primlib.tracing.kinds import is_tensor
from primlib.tracing.trace import Value, apply


def cross_entropy(
    input: Tensor,
    target: Any,
    weight: MaybeTensor = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of `log_softmax`. `target` may also hold each class's probability."""
    options = size_average, ignore_index, reduce, reduction, label_smoothing
    return _on_halves(input, target, weight, *options, True)


def nll_loss(
    input: Tensor,
    target: Any,
    weight: MaybeTensor = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """-input[n, target[n, ...], ...], for `input` ([N,] C, ...) and int64 targets."""
    options = size_average, ignore_index, reduce, reduction, 0.0
    return _on_halves(input, target, weight, *options, False)


def _on_halves(input: Any, target: Any, *others: Any) -> Any:
    """No op takes 64-bit integers, so they go in as s32, with a last axis of two halves."""
    if is_tensor(target):
        torch = sys.modules["torch"]
        if is_wide := target.dtype is torch.int64:
            target = target.unsqueeze(-1).view(torch.int32)
    elif is_wide := getattr(target, "dtype", None) == np.dtype(np.int64):
        target = target[..., None].view(np.int32)
    return _class_loss(is_wide, input, target, *others)


@function
def _class_loss(
    has_classes: bool,
    input: Tensor,
    target: Any,
    weight: MaybeTensor,
    size_average: bool | None,
    ignore_index: int,
    reduce: bool | None,
    reduction: Reduction,
    label_smoothing: float,
    has_logits: bool,
) -> Tensor:
    reduction, target = chosen(size_average, reduce, reduction), require_array("target", target)
    axis = min(input.rank - 1, 1)
    if input.rank == 0 or input.dims[axis] == 0:
        refuse("input", input, "an axis of one or more classes")
    if not 0 <= label_smoothing <= 1:
        refuse("label_smoothing", label_smoothing, "0 to 1")
    count, dims = input.dims[axis], input.dims[:axis] + input.dims[axis + 1 :]
    require_dims((count,), weight=weight)
    require_dtype(input.dtype, weight=weight)
    x = log_softmax(converted(input, real_type(input)), axis) if has_logits else input
    x = x.reshape(math.prod(dims[:1]), count, math.prod(dims[1:]))
    weighted = binary(x, "mul", weight.reshape(count, 1)) if weight else x
    if not has_classes:
        if not has_logits or target.dims != input.dims or target.dtype not in REAL_TYPES:
            others = f", or floats of shape {input.dims}" * has_logits
            refuse("target", target, f"int64 classes{others}")
        if ignore_index >= 0:
            refuse("ignore_index", ignore_index, "a negative one, since target has probabilities")
        shares = scaled(target.reshape(*x.dims), label_smoothing - 1, -label_smoothing / count)
        losses = reduced(binary(weighted, "mul", shares), "sum", [1]).reshape(*dims)
        return converted(summary(losses, reduction), input.dtype)
    if target.dims[:-1] != dims and (dims or target.dims != (1, 2)):
        raise InvalidArgumentsError(f"target has shape {target.dims[:-1]}; expected {dims}")
    if not -(2**63) <= ignore_index < 2**63:
        refuse("ignore_index", ignore_index, "one that int64 holds")
    if x.trace.engine.kind != "cpu":
        raise UnimplementedError("target has classes; they are implemented only on the CPU")
    classes = target.reshape(x.dims[0], x.dims[2], 2)

    def picked(table: Value) -> Value:
        fields = {"src": table.broadcast_to(x.dims), "selection_indices": classes}
        return apply(Pick, **fields, ignored=ignore_index).reshape(*dims)

    losses = picked(x)
    weights = picked(weight.reshape(count, 1) if weight else number(1, x))
    losses = scaled(binary(losses, "mul", weights) if weight else losses, label_smoothing - 1)
    if label_smoothing:
        spread = scaled(reduced(weighted, "sum", [1]), -label_smoothing / count).reshape(*dims)
        losses = binary(where(picked(number(1, x)), spread, number(0, spread)), "add", losses)
    if reduction == "mean":
        return converted(binary(total(losses), "div", total(weights)), input.dtype)
    return converted(summary(losses, reduction), input.dtype)
