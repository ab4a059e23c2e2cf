"""Linear layers, matrix products and attention."""

import math
from typing import Any

from primlib.core.errors import UnimplementedError
from primlib.core.memory_desc import Dims, MemoryDesc
from primlib.functional.arguments import (
    MaybeTensor,
    Tensor,
    broadcast_dims,
    function,
    overwrite,
    refuse,
    require_array,
    require_broadcast,
    require_dims,
    require_dtype,
)
from primlib.ops.inner_product import InnerProductForward
from primlib.ops.sdpa import SdpaForward
from primlib.tracing.arithmetic import binary, converted, product, real_type
from primlib.tracing.trace import Value, apply


@function
def linear(input: Tensor, weight: Tensor, bias: MaybeTensor = None) -> Tensor:
    """`input @ weight.T + bias`, for `input` (..., I) and `weight` ([O,] I)."""
    require_dtype(input.dtype, weight=weight, bias=bias)
    if weight.rank not in (1, 2):
        refuse("weight", weight, "1 or 2 axes")
    if input.dims[-1:] != weight.dims[-1:]:
        refuse("input", input, f"a last size of {weight.dims[-1]}, as weight has")
    dims, outputs = input.dims[:-1] + weight.dims[:-1], math.prod(weight.dims[:-1])
    has_own_bias = bias is not None and weight.rank == 2 and bias.dims == (outputs,)
    rows = _as_rows(input)
    y = apply(
        InnerProductForward,
        src=rows,
        weights=_as_rows(weight),
        bias=bias if has_own_bias else None,
        dst=MemoryDesc((rows.dims[0], outputs), input.dtype),
    ).reshape(*dims)
    if bias is None or has_own_bias:
        return y
    require_broadcast(dims, bias=bias)
    return binary(y, "add", bias, input.dtype)


@function
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: MaybeTensor = None) -> Tensor:
    """`input1 @ weight[o] @ input2 + bias[o]` for each `o`."""
    require_dtype(input1.dtype, input2=input2, weight=weight, bias=bias)
    if weight.rank != 3:
        refuse("weight", weight, "3 axes")
    batch, (outputs, first, second) = input1.dims[:-1], weight.dims
    require_dims((*batch, first), input1=input1)
    require_dims((*batch, second), input2=input2)
    require_dims((outputs,), bias=bias)
    rows, real = math.prod(batch), real_type(input1)
    halves = product(_as_rows(input2), _as_rows(weight).permute(1, 0), real)
    y = product(halves.reshape(rows, outputs, first), input1.reshape(rows, first, 1))
    y = y.reshape(*batch, outputs)
    return converted(binary(y, "add", bias) if bias else y, input1.dtype)


@function
def matmul(input: Tensor, other: Tensor, *, out: MaybeTensor = None) -> Tensor:
    """`torch.matmul`: vectors count as matrices, and batch axes broadcast."""
    require_dtype(input.dtype, other=other, out=out)
    for name, factor in (("input", input), ("other", other)):
        if factor.rank == 0:
            refuse(name, factor, "at least one axis")
    x = input.reshape(1, *input.dims) if input.rank == 1 else input
    y = other.reshape(*other.dims, 1) if other.rank == 1 else other
    if x.dims[-1] != y.dims[-2]:
        refuse("other", other, f"{x.dims[-1]} rows, the last size of input")
    batch = broadcast_dims(input=x.dims[:-2], other=y.dims[:-2])
    columns = other.dims[-1:] if other.rank > 1 else ()
    result = product(_as_rows(x) if y.rank == 2 else x, y)
    result = result.reshape(*batch, *input.dims[-2:-1], *columns)
    require_dims(result.dims, out=out)
    return overwrite("out", out, result) if out else result


@function
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(scale * query @ key.T + attn_mask) @ value`. A bool mask is true where allowed."""
    require_dtype(query.dtype, key=key, value=value)
    for name, factor in (("query", query), ("key", key), ("value", value)):
        if factor.rank < 2 + enable_gqa:
            refuse(name, factor, f"at least {2 + enable_gqa} axes")
    if key.dims[-1] != query.dims[-1]:
        refuse("key", key, f"a last size of {query.dims[-1]}, as query has")
    if value.dims[-2] != key.dims[-2]:
        refuse("value", value, f"{key.dims[-2]} rows, as key has")
    if not 0 <= dropout_p <= 1:
        refuse("dropout_p", dropout_p, "0 to 1")
    if dropout_p:
        raise UnimplementedError(f"dropout_p is {dropout_p}; only 0 is implemented")

    batch, key_batch = _batches(query, key, value, enable_gqa)
    if attn_mask is not None:
        scores = (*batch, query.dims[-2], key.dims[-2])
        attn_mask = _mask(require_array("attn_mask", attn_mask), query, scores)
        if is_causal and query.rank != 4:  # Only PyTorch's fused kernel takes both.
            refuse("is_causal", is_causal, "False, since attn_mask is given")
    queries = _as_heads(query, batch)
    y = apply(
        SdpaForward,
        query=queries,
        key=_as_heads(key, key_batch),
        value=_as_heads(value, key_batch),
        mask=attn_mask,
        dst=MemoryDesc((*queries.dims[:3], value.dims[-1]), query.dtype),
        scale=scale,
        causal="top_left" if is_causal else False,
    )
    return y.reshape(*batch, *y.dims[2:])


def _as_rows(x: Value) -> Value:
    return x.reshape(math.prod(x.dims[:-1]), x.dims[-1])


def _batches(query: Value, key: Value, value: Value, enable_gqa: bool) -> tuple[Dims, Dims]:
    """The leading sizes of the queries, and of keys and values, which may have fewer heads."""
    key_batch = broadcast_dims(key=key.dims[:-2], value=value.dims[:-2])
    heads = key_batch[-1:] or (1,)
    if enable_gqa and (heads == (0,) or query.dims[-3] % heads[0]):
        refuse("key", key, f"a number of heads that divides query's {query.dims[-3]}")
    shared = (*key_batch[:-1], 1) if enable_gqa else key_batch
    batch = broadcast_dims(query=query.dims[:-2], key=shared)
    return batch, (*batch[:-1], *heads)


def _as_heads(x: Value, batch: Dims) -> Value:
    """As (B, heads, rows, columns)."""
    x = x.broadcast_to((*batch, *x.dims[-2:]))
    return x.reshape(math.prod(batch[:-1]), math.prod(batch[-1:]), *x.dims[-2:])


def _mask(mask: Value, query: Value, scores: Dims) -> Value:
    if mask.dtype not in ("bool", "f32"):
        require_dtype(query.dtype, attn_mask=mask)
    require_broadcast(scores, attn_mask=mask)
    return mask if len(scores) <= 4 else _as_heads(mask.broadcast_to(scores), scores[:-2])
