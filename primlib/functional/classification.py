"""Losses whose targets are the numbers of classes."""

import math
import sys
from typing import Any

import numpy as np

from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.core.memory_desc import MemoryDesc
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
from primlib.ops.sparse_matmul import SparseMatmul
from primlib.tracing.arithmetic import (
    binary,
    compared,
    converted,
    number,
    real_type,
    reduced,
    scaled,
    total,
    where,
)
from primlib.tracing.kinds import is_tensor
from primlib.tracing.trace import Trace, Value, apply

# Classes are compared in f32, and their places are counted in s32.
_MOST_CLASSES, _MOST_PLACES = 2**24 - 1, 2**31 - 2
_COUNTED_ROW = 1024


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
    try:
        return _class_loss(is_wide, input, target, *others)
    except InvalidArgumentsError as error:
        if not str(error).startswith("selection_indices"):
            raise
        found = str(error).removeprefix("selection_indices")
        raise InvalidArgumentsError(f"flattened, target{found}, or ignore_index") from None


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
    if max(count, abs(ignore_index)) > _MOST_CLASSES or x.desc.size > _MOST_PLACES:
        raise UnimplementedError(
            f"input has shape {input.dims} and ignore_index is {ignore_index}; "
            "expected classes below 2**24, and under 2**31 values"
        )
    classes, counts = _classes(target.reshape(x.dims[0], 1, x.dims[2], 2), ignore_index)
    # This look-up is also what refuses a class that is out of range.
    weights = _picked(weight or x.trace.constant(np.ones(count, np.float32)), classes)
    losses = scaled(
        binary(_picked(x, _places(classes, count)), "mul", weights), label_smoothing - 1
    )
    if label_smoothing:
        spread = scaled(reduced(weighted, "sum", [1]), -label_smoothing / count)
        losses = binary(spread, "add", losses)
    losses = where(counts, losses, number(0, losses)).reshape(*dims)
    if reduction == "mean":
        losses = binary(total(losses), "div", total(binary(weights, "mul", counts)))
    return converted(total(losses) if reduction == "sum" else losses, input.dtype)


def _classes(halves: Value, ignore_index: int) -> tuple[Value, Value]:
    """In s32, with 0 for the ignored ones; and 1 where a target counts, and 0 elsewhere."""
    low, high = (halves.narrow(3, half, 1).reshape(*halves.dims[:3]) for half in range(2))
    beyond_s32 = scaled(binary(compared(low, "lt", 0), "add", high), 2**32)
    classes = binary(beyond_s32, "add", low)
    counts = compared(classes, "ne", ignore_index)
    return converted(binary(classes, "mul", counts), "s32"), counts


def _places(classes: Value, count: int) -> Value:
    """Where each class lies in a row-major (N, count, S)."""
    trace, (samples, _, spots) = classes.trace, classes.dims
    firsts = _counted(trace, samples, count * spots).reshape(samples, 1, 1)
    if spots != 1:
        classes = binary(classes, "mul", trace.constant(np.array([spots], np.int32)), "s32")
        classes = binary(classes, "add", _counted(trace, spots), "s32")
    return binary(classes, "add", firsts, "s32")


def _counted(trace: Trace, size: int, step: int = 1) -> Value:
    """0, step, 2 * step and so on. A long run is made at each call, to keep the plan small."""
    row = trace.constant(np.arange(min(size, _COUNTED_ROW), dtype=np.int32) * step)
    if size <= _COUNTED_ROW:
        return row
    starts = trace.constant(np.arange(0, size, _COUNTED_ROW, dtype=np.int32)[:, None] * step)
    whole = binary(starts, "add", row, "s32")
    return whole.reshape(whole.desc.size).narrow(0, 0, size)


def _picked(table: Value, places: Value) -> Value:
    """The table's values at row-major `places`, as a sparse product with one 1 in each row."""
    size, rows = places.desc.size, table.desc.size
    y = apply(
        SparseMatmul,
        src=number(1, table).reshape(1).broadcast_to((size,)),
        weights=table.reshape(rows, 1),
        dst=MemoryDesc((size, 1), real_type(table)),
        selection_offsets=_counted(table.trace, size + 1),
        selection_indices=places.laid_out(MemoryDesc(places.dims, "s32")).reshape(size),
        shape=(size, rows),
    )
    return y.reshape(*places.dims)
