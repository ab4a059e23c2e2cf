"""Scaled dot-product attention.

query is (B, H, L, E), key (B, K, S, E), value (B, K, S, V) and dst (B, H, L, V). K divides H, and
each key and value head serves a group of H / K neighbouring query heads.
"""

import math
from dataclasses import KW_ONLY
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES, Array, DataType
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import RUNTIME_DIM, MemoryDesc
from primlib.core.op import Descs, Op, PropKind, Role, Tensor, gradient_of, reads, writes
from primlib.core.problem import Problem
from primlib.core.shapes import Shapes
from primlib.core.stages import View
from primlib.core.tags import Format

Causal: TypeAlias = Literal[False, True, "top_left", "bottom_right"]

_QUERY, _KEY, _VALUE, _DST = "BHLE", "BKSE", "BKSV", "BHLV"
_OF_KEYS = (Arg.KEY, Arg.VALUE, Arg.DIFF_KEY, Arg.DIFF_VALUE)


class SdpaForward(Op):
    """dst = softmax(scale * query . key + mask) . value; `scale` defaults to 1 / sqrt(E).

    A bool mask is true where a query may attend. Only the first `kv_lengths[b]` keys exist. Under
    `causal`, the first query sees one key ("top_left") or the last sees all ("bottom_right").
    A query that sees no key gives zeros.

    Training fills a (B, H, L, 2) workspace with each query's highest score, or 0 if it sees no key,
    and its sum of exp(score - highest).
    """

    query: Tensor = reads()
    key: Tensor = reads()
    value: Tensor = reads()
    mask: Tensor = reads()
    dst: Tensor = writes()
    kv_lengths: Tensor = reads()
    _: KW_ONLY
    scale: float | None = None
    causal: Causal = False
    prop_kind: PropKind = "forward_inference"

    extra_roles: ClassVar = {Arg.WORKSPACE: Role(is_output=True)}

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        _expect_inputs(shapes, self)
        shapes.output(Arg.DST, _DST, like=Arg.QUERY)
        shapes.require_types(FLOAT_TYPES, [Arg.DST])
        if self.prop_kind == "forward_training":
            _add_workspace(shapes)

    def operations(self, descs: Descs) -> int:
        return 2 * _scores(self, descs) * (descs[Arg.KEY].dims[3] + descs[Arg.VALUE].dims[3])

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        given = {arg.name.lower(): descs[arg] for arg in self.roles if arg in descs}
        for name in ("query", "key", "value", "dst"):
            given[f"diff_{name}"] = gradient_of(given[name])
        return (SdpaBackward(**given, scale=self.scale, causal=self.causal),)


class SdpaBackward(Op):
    """The gradients of query, key and value, from forward's arguments and its workspace."""

    query: Tensor = reads()
    key: Tensor = reads()
    value: Tensor = reads()
    mask: Tensor = reads()
    dst: Tensor = reads()
    kv_lengths: Tensor = reads()
    diff_dst: Tensor = reads()
    diff_query: Tensor = writes()
    diff_key: Tensor = writes()
    diff_value: Tensor = writes()
    _: KW_ONLY
    scale: float | None = None
    causal: Causal = False

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        _expect_inputs(shapes, self)
        shapes.expect(Arg.DST, _DST)
        shapes.expect(Arg.DIFF_DST, _DST)
        shapes.output(Arg.DIFF_QUERY, _QUERY, like=Arg.QUERY)
        shapes.output(Arg.DIFF_KEY, _KEY, like=Arg.KEY)
        shapes.output(Arg.DIFF_VALUE, _VALUE, like=Arg.VALUE)
        shapes.require_types(FLOAT_TYPES, self.roles.keys() - {Arg.MASK, Arg.KV_LENGTHS})
        _add_workspace(shapes)

    def operations(self, descs: Descs) -> int:
        features = 3 * descs[Arg.KEY].dims[3] + 2 * descs[Arg.VALUE].dims[3]
        return 2 * _scores(self, descs) * features


Sdpa: TypeAlias = SdpaForward | SdpaBackward


def _expect_inputs(shapes: Shapes, op: Sdpa) -> None:
    shapes.expect(Arg.QUERY, _QUERY)
    shapes.expect(Arg.KEY, _KEY)
    shapes.expect(Arg.VALUE, _VALUE)
    shapes.require_types(FLOAT_TYPES)
    shapes.optional(Arg.MASK, "BHLS", broadcasts=4)
    shapes.require_types((*FLOAT_TYPES, "bool"), [Arg.MASK])
    shapes.optional(Arg.KV_LENGTHS, "B")
    shapes.require_types(("s32",), [Arg.KV_LENGTHS])
    heads, key_heads, queries, keys = map(shapes.size, "HKLS")
    if RUNTIME_DIM in (heads, key_heads):
        shapes.suppose("K", 1)
        shapes.suppose("H", shapes.typical_size("K"))
    elif heads % key_heads if key_heads else heads:
        raise InvalidArgumentsError(f"key has {key_heads} heads; expected a divisor of {heads}")
    is_square = queries == keys or RUNTIME_DIM in (queries, keys)
    if op.causal is True and (Arg.KV_LENGTHS in shapes or not is_square):
        raise InvalidArgumentsError(
            "causal is True; expected 'top_left' or 'bottom_right', which differ unless there are "
            "as many queries as keys and no kv_lengths"
        )
    if op.scale is not None and not math.isfinite(op.scale):
        raise InvalidArgumentsError(f"scale is {op.scale}; expected a finite number")


def _add_workspace(shapes: Shapes) -> None:
    factors = (Arg.QUERY, Arg.KEY, Arg.VALUE, Arg.DST)
    dtype: DataType = "f64" if any(shapes[arg].dtype == "f64" for arg in factors) else "f32"
    shapes.implied(Arg.WORKSPACE, [*"BHL", 2], dtype, Format.row_major(4))


def _scores(op: Sdpa, descs: Descs) -> int:
    """Those that causality leaves, in a full cache."""
    (batch, heads, queries, _), keys = descs[Arg.QUERY].dims, descs[Arg.KEY].dims[2]
    if not op.causal:
        return batch * heads * queries * keys
    side = min(queries, keys)
    beside = side * ((keys if op.causal == "bottom_right" else queries) - side)
    return batch * heads * (side * (side + 1) // 2 + beside)


class Attention(NamedTuple):
    """A problem as the back ends see it. `views` gives its tensors these axes."""

    batch: int
    heads: int
    """Of keys and values."""
    group: int
    queries: int
    keys: int
    features: int
    value_features: int
    scale: float
    causal: Literal["none", "top_left", "bottom_right"]


def attention_of(problem: Problem[Sdpa]) -> Attention:
    batch, query_heads, queries, features = problem[Arg.QUERY].dims
    _, heads, keys, value_features = problem[Arg.VALUE].dims
    op, group = problem.op, query_heads // max(heads, 1)
    scale = 1 / math.sqrt(max(features, 1)) if op.scale is None else op.scale
    causal = "top_left" if op.causal is True else op.causal or "none"
    if queries == 1 and causal != "top_left":
        # All the heads of a group see the same keys, as the queries of one head would.
        group, queries, causal = 1, group, "none"
    return Attention(batch, heads, group, queries, keys, features, value_features, scale, causal)


def views(problem: Problem[Sdpa]) -> dict[Arg, View]:
    """Each strided tensor but the lengths as (batch, heads, group, queries or keys, columns).

    Those of keys have a group of 1. The columns of the mask are the keys.
    """
    sizes, result = attention_of(problem), dict[Arg, View]()
    for arg, desc in problem.descs.items():
        if arg is Arg.MASK:
            desc = desc.broadcast_to((*problem[Arg.QUERY].dims[:3], sizes.keys))
        if arg is not Arg.KV_LENGTHS:
            rows = (1, sizes.keys) if arg in _OF_KEYS else (sizes.group, sizes.queries)
            result[arg] = View(arg, desc.reshape((sizes.batch, sizes.heads, *rows, desc.dims[3])))
    return result


def with_strides(problem: Problem[Sdpa]) -> Problem[Sdpa]:
    """The problem with no blocked or "any" layout, and with dense lengths."""
    return problem.using(
        {
            arg: MemoryDesc(desc.dims, desc.dtype)
            for arg, desc in problem.descs.items()
            if desc.strides is None or arg is Arg.KV_LENGTHS
        }
    )


def check_lengths(lengths: Array, keys: int) -> None:
    for n in np.flatnonzero((lengths < 0) | (lengths > keys)):
        raise InvalidArgumentsError(f"kv_lengths[{n}] is {lengths[n]}; expected 0 to {keys}")
