"""Attributes: what a primitive does beyond its op."""

import dataclasses
import types
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias, get_args

from primlib.core.args import MAX_POST_OPS, Arg
from primlib.core.dtypes import DataType, data_type
from primlib.core.errors import InvalidArgumentsError, require_type
from primlib.core.parameters import checked
from primlib.core.pickling import Reduced, reduced
from primlib.core.post import PostOp

FpMath: TypeAlias = Literal["strict", "tf32", "bf16", "f16", "any"]


@dataclasses.dataclass(frozen=True)
class Quant:
    """The shape and type of a tensor's scales or zero points.

    Bit i of `mask` says that they vary along axis i. `groups` gives, for the last axes, how many
    neighbours share a value. `dtype` defaults to f32 for scales and s32 for zero points.
    """

    mask: int
    groups: tuple[int, ...] = ()
    dtype: DataType | None = None

    def __post_init__(self) -> None:
        vars(self).update(
            mask=checked("mask", self.mask, int),
            groups=checked("groups", self.groups, tuple[int, ...] | None) or (),
            dtype=None if self.dtype is None else data_type(self.dtype),
        )

    def __reduce__(self) -> Reduced:
        return reduced("Quant", **vars(self))


@dataclasses.dataclass(frozen=True, init=False)
class Attr:
    """Post-ops, quantisation and numerical options. Immutable and hashable.

    `scales` and `zero_points` map an argument to a mask or a `Quant`: real = scale * (q - zero
    point). Their values come at execution. `fpmath` allows, but never requires, lower precision.
    `dropout` zeroes that share of the results, as drawn from `Arg.DROPOUT_SEED`; `dropout_mask`
    adds the output `Arg.DROPOUT_MASK`.
    """

    post_ops: tuple[PostOp, ...]
    scales: Mapping[Arg, Quant]
    zero_points: Mapping[Arg, Quant]
    dynamic_quantization: bool
    fpmath: FpMath
    dropout: float
    dropout_mask: bool

    def __init__(
        self,
        post_ops: Iterable[PostOp] = (),
        scales: Mapping[Arg, int | Quant] | None = None,
        zero_points: Mapping[Arg, int | Quant] | None = None,
        dynamic_quantization: bool = False,
        fpmath: FpMath = "strict",
        dropout: float = 0.0,
        dropout_mask: bool = False,
    ) -> None:
        vars(self).update(
            post_ops=_post_ops(post_ops),
            scales=_quantisation("scales", scales, "f32"),
            zero_points=_quantisation("zero_points", zero_points, "s32"),
            dynamic_quantization=checked("dynamic_quantization", dynamic_quantization, bool),
            fpmath=checked("fpmath", fpmath, FpMath),
            dropout=checked("dropout", dropout, float),
            dropout_mask=checked("dropout_mask", dropout_mask, bool),
        )
        if not 0 <= self.dropout <= 1:
            raise InvalidArgumentsError(f"dropout is {dropout}; expected a value from 0 to 1")

    def __hash__(self) -> int:
        return hash((self.post_ops, frozenset(self.scales), frozenset(self.zero_points)))

    def __reduce__(self) -> Reduced:
        plain = {
            "post_ops": [(type(each).__name__, each._asdict()) for each in self.post_ops],
            "scales": dict(self.scales),
            "zero_points": dict(self.zero_points),
        }
        return reduced("Attr", **vars(self) | plain)

    @staticmethod
    def _restore(post_ops: Iterable[tuple[str, dict[str, Any]]], **fields: Any) -> "Attr":
        kinds = {kind.__name__: kind for kind in get_args(PostOp)}
        return Attr([kinds[name](**keywords) for name, keywords in post_ops], **fields)


def _post_ops(given: Iterable[PostOp]) -> tuple[PostOp, ...]:
    post_ops = tuple(given) if isinstance(given, Iterable) else (None,)
    if not all(isinstance(post_op, get_args(PostOp)) for post_op in post_ops):
        raise InvalidArgumentsError(f"post_ops is {given!r}; expected a list made by primlib.post")
    if len(post_ops) > MAX_POST_OPS:
        raise InvalidArgumentsError(
            f"post_ops has {len(post_ops)}; expected at most {MAX_POST_OPS}"
        )
    return post_ops


def _quantisation(
    name: str, given: Mapping[Arg, int | Quant] | None, usual_type: DataType
) -> Mapping[Arg, Quant]:
    quants = {}
    if given is not None:
        require_type(name, given, Mapping)
        for arg, entry in given.items():
            require_type(f"a key of {name}", arg, Arg)
            quant = entry if isinstance(entry, Quant) else Quant(entry)
            quants[arg] = dataclasses.replace(quant, dtype=quant.dtype or usual_type)
    return types.MappingProxyType(quants)


NO_ATTR = Attr()
