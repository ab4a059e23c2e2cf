"""PyTorch's forms of the layers that only move, mix or reduce values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import primlib as pl
from benchdnn_py.race.job import Calls, Job, lookup, require
from primlib import Arg

Tensors = dict[Arg, Any]

_REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "min": torch.amin, "max": torch.amax}
_LINEAR_MODES = {3: "linear", 4: "bilinear", 5: "trilinear"}


def _concat(job: Job, tensors: Tensors) -> Calls:
    sources = [tensors[arg] for arg in job.op.source_args]
    yield partial(torch.cat, sources, job.op.axis, out=tensors[Arg.DST])


def _sum(job: Job, tensors: Tensors) -> Calls:
    (first, *others), dst = (tensors[arg] for arg in job.op.source_args), tensors[Arg.DST]
    own_scale, *scales = job.op.scales or [1] * len(job.op.sources)

    def run() -> Any:
        total = first if own_scale == 1 else torch.mul(first, own_scale, out=dst)
        for other, scale in zip(others, scales, strict=True):
            total = torch.add(total, other, alpha=scale, out=dst)
        return total

    yield run


def _reduction(job: Job, tensors: Tensors) -> Calls:
    src, dst = tensors[Arg.SRC], tensors[Arg.DST]
    axes = [axis for axis, size in enumerate(dst.shape) if size == 1]
    if job.op.is_norm:
        require("power" not in job.op.algorithm and not job.op.eps, "such norm")
        yield partial(torch.linalg.vector_norm, src, job.op.p, axes, True, out=dst)
    else:
        yield partial(lookup(_REDUCTIONS, job.op.algorithm), src, axes, True, out=dst)


def _shuffle(job: Job, tensors: Tensors) -> Calls:
    src, dst, axis = tensors[Arg.SRC], tensors[Arg.DST], job.op.axis % tensors[Arg.SRC].ndim
    matrix = src.unflatten(axis, (-1, job.op.group_size)).transpose(axis, axis + 1)
    yield partial(dst.unflatten(axis, (job.op.group_size, -1)).copy_, matrix)
    if axis == 1:
        yield partial(torch.channel_shuffle, src, src.shape[1] // job.op.group_size)


def _prelu(job: Job, tensors: Tensors) -> Calls:
    yield partial(torch._prelu_kernel, tensors[Arg.SRC], tensors[Arg.WEIGHTS])


def _interpolated(job: Job, src: Any, sizes: Any) -> Any:
    if job.op.algorithm == "linear":
        method = {"mode": _LINEAR_MODES[src.ndim], "align_corners": job.op.align_corners}
    else:
        require(not job.op.align_corners, "align_corners for the nearest")
        method = {"mode": "nearest-exact" if job.op.algorithm == "nearest" else "nearest"}
    return torch.nn.functional.interpolate(src, sizes[2:], **method)


def _resampling(job: Job, tensors: Tensors) -> Calls:
    yield partial(_interpolated, job, tensors[Arg.SRC], tensors[Arg.DST].shape)


def _normalised(job: Job, src: Any) -> Any:
    op = job.op
    require(op.algorithm == "across_channels", "windows within a channel")
    return torch.nn.functional.local_response_norm(src, op.local_size, op.alpha, op.beta, op.k)


def _lrn(job: Job, tensors: Tensors) -> Calls:
    yield partial(_normalised, job, tensors[Arg.SRC])


def _gradients(job: Job, tensors: Tensors) -> Calls:
    """Backward through a graph that is kept."""
    given = [tensors.get(Arg.SRC, tensors[Arg.DIFF_SRC]), tensors.get(Arg.WEIGHTS)]
    leaves = [each.clone().requires_grad_() for each in given if each is not None]
    diff_dst = tensors[Arg.DIFF_DST]
    with torch.enable_grad():
        if isinstance(job.op, pl.PreluBackward):
            dst = torch._prelu_kernel(*leaves)
        elif isinstance(job.op, pl.LrnBackward):
            dst = _normalised(job, leaves[0])
        else:
            dst = _interpolated(job, leaves[0], diff_dst.shape)
    yield partial(torch.autograd.grad, dst, leaves, diff_dst, True)


OPS: dict[type, Callable[[Job, Tensors], Calls]] = {
    pl.Concat: _concat,
    pl.Sum: _sum,
    pl.Reduction: _reduction,
    pl.ShuffleForward: _shuffle,
    pl.PreluForward: _prelu,
    pl.ResamplingForward: _resampling,
    pl.LrnForward: _lrn,
    **dict.fromkeys((pl.PreluBackward, pl.ResamplingBackward, pl.LrnBackward), _gradients),
}
