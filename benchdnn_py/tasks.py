"""Join a driver's op to the attributes that its case asks for."""

from collections.abc import Mapping
from typing import Any

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Task
from benchdnn_py.parsing.attributes import FIXED_MASKS, Mask, Operand, PostOp, Quantisation
from benchdnn_py.skips import Reason, Skipped
from primlib import Arg

_USUAL_WEIGHT_MASKS = {"per_oc": 1, "per_ocic": 3}
_DATA_MASKS = {"per_oc": 2, "per_ocic": 3}


def task_for(
    case: Case,
    op: pl.Op,
    *,
    runtime_op: pl.Op | None = None,
    channel_masks: Mapping[Arg, Mapping[str, int]] | None = None,
) -> Task:
    """`runtime_op` is `op` with some sizes left to run time.

    `channel_masks` says what `per_oc` and `per_ocic` mean on arguments where that is unusual.
    """
    if "stochastic" in case["attr-rounding-mode"]:
        raise pl.UnimplementedError("primlib rounds only to the nearest")
    tensors = op.tensors()
    masks = {Arg.WEIGHTS: _USUAL_WEIGHT_MASKS, **(channel_masks or {})}

    def quant(arg: Arg, entry: Quantisation) -> pl.Quant:
        rank = tensors[arg].rank if arg in tensors else 0
        mask = _mask(entry.mask, rank, masks.get(arg, _DATA_MASKS))
        return pl.Quant(mask, entry.groups, entry.dtype)  # type: ignore[arg-type]

    scales, zero_points = case["attr-scales"], case["attr-zero-points"]
    result = tensors.get(Arg.DST) or next(iter(tensors.values()))
    dropout = case["attr-dropout"]
    attr = pl.Attr(
        post_ops=[_post_op(each, result.dims) for each in case["attr-post-ops"]],
        scales={arg: quant(arg, entry) for arg, entry in scales.items()},
        zero_points={arg: quant(arg, entry) for arg, entry in zero_points.items()},
        dynamic_quantization="dynamic-int8" in case.texts and case["dynamic-int8"],
        fpmath=case["attr-fpmath"],
        dropout=dropout.rate,
        dropout_mask=dropout.has_mask,
    )
    values = {
        operand(arg): entry.value
        for operand, entries in ((Arg.scales, scales), (Arg.zero_points, zero_points))
        for arg, entry in entries.items()
        if entry.value is not None
    }
    if dropout.rate:
        values[Arg.DROPOUT_SEED] = dropout.seed
    in_place = "inplace" in case.texts and case["inplace"]
    if in_place:
        _require_shareable(op)
    dims = {arg: desc.dims for arg, desc in tensors.items()}
    return Task(runtime_op or op, attr, values, in_place, dims)


def _mask(mask: Mask, rank: int, channel_masks: Mapping[str, int]) -> int:
    known = {**FIXED_MASKS, **channel_masks, "per_tensor": 2**rank - 1}
    if isinstance(mask, str) and mask not in known:
        raise pl.UnimplementedError(f"primlib does not compute {mask} scales")
    return known[mask] if isinstance(mask, str) else mask


def _post_op(post_op: PostOp, dims: tuple[int, ...]) -> Any:
    def resolve(argument: Any) -> Any:
        if post_op.kind == "prelu":
            return _mask(argument, len(dims), _DATA_MASKS)
        if isinstance(argument, Operand):
            sizes = options.masked(dims, _mask(argument.mask, len(dims), _DATA_MASKS))
            return options.tensor(sizes, argument.dtype, argument.tag, argument.strides)
        return argument

    if not hasattr(pl.post, post_op.kind):
        raise pl.UnimplementedError(f"primlib has no {post_op.kind} post-op")
    return getattr(pl.post, post_op.kind)(*map(resolve, post_op.arguments))


def _require_shareable(op: pl.Op) -> None:
    tensors = op.tensors()
    for arg, desc in tensors.items():
        if twin := op.role(arg).in_place_of:
            other = tensors[twin]
            if desc.dtype != other.dtype or not (desc == other or desc.is_any or other.is_any):
                raise Skipped(Reason.IN_PLACE_MISMATCH)
