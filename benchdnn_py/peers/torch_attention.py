"""PyTorch's attention: fused, and as plain products, which win on some small problems."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from benchdnn_py.race.job import Calls, Job, require
from primlib import Arg

Tensor = Any

_FACTORS = (Arg.QUERY, Arg.KEY, Arg.VALUE)
_MOST_PLAIN_SCORES = 1 << 24


def calls(job: Job, tensors: dict[Arg, Tensor]) -> Calls:
    require(Arg.KV_LENGTHS not in tensors, "lengths of a cache")
    factors = [tensors[arg] for arg in _FACTORS]
    for attend in _ways(job, tensors):
        if Arg.DIFF_DST not in tensors:
            yield partial(attend, *factors)
            continue
        leaves = [factor.detach().requires_grad_() for factor in factors]
        with torch.enable_grad():
            dst = attend(*leaves)
        yield partial(torch.autograd.grad, dst, leaves, tensors[Arg.DIFF_DST], retain_graph=True)


def _ways(job: Job, tensors: dict[Arg, Tensor]) -> Iterator[Callable[..., Tensor]]:
    (batch, heads, queries, features), (_, key_heads, keys, _) = (
        job.descs[arg].dims for arg in _FACTORS[:2]
    )
    mask, causal = tensors.get(Arg.MASK), job.op.causal
    if mask is not None and mask.is_floating_point():
        mask = mask.to(tensors[Arg.QUERY].dtype)
    if causal == "bottom_right" and queries == 1:
        causal = False
    require(mask is None or not causal, "causality together with a mask")
    if causal == "bottom_right" and queries != keys:
        mask, causal = causal_lower_right(queries, keys), False
    scale = features**-0.5 if job.op.scale is None else job.op.scale
    fused = partial(scaled_dot_product_attention, scale=scale)
    yield partial(fused, attn_mask=mask, is_causal=bool(causal), enable_gqa=heads != key_heads)
    if mask is not None or causal:
        return

    def by_groups(attend: Callable[..., Tensor], query: Tensor, *cache: Tensor) -> Tensor:
        rows = query.reshape(batch, key_heads, -1, features)
        return attend(rows, *cache).view(batch, heads, queries, -1)

    def plain(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return torch.softmax((query * scale) @ key.mT, -1) @ value

    if heads != key_heads:
        yield partial(by_groups, fused)
    if batch * heads * queries * keys <= _MOST_PLAIN_SCORES:
        yield partial(by_groups, plain)
