"""PyTorch's layer, RMS and group normalisation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from benchdnn_py.race.job import Calls, Job, require
from primlib import Arg

Tensor = Any
Tensors = dict[Arg, Tensor]
aten = torch.ops.aten

_GRADIENTS = (Arg.DIFF_SRC, Arg.DIFF_SCALE, Arg.DIFF_SHIFT)


def _parameters(job: Job, tensors: Tensors) -> list[Tensor]:
    """Scale and shift in the data's type, as a model has them."""
    require(not job.op.has_global_stats, "given statistics")
    shift = Arg.SHIFT if Arg.DST in tensors else Arg.DIFF_SHIFT
    dtype = tensors[Arg.SRC].dtype
    return [tensors[arg].to(dtype) if arg in tensors else None for arg in (Arg.SCALE, shift)]


def _statistics(job: Job, tensors: Tensors) -> tuple[Tensor, Tensor]:
    return tensors[Arg.MEAN], (tensors[Arg.VARIANCE] + job.op.epsilon).rsqrt()


def _gradients(
    tensors: Tensors, function: Callable[..., Any], *arguments: object
) -> Callable[[], Tensors]:
    wanted = [arg in tensors for arg in _GRADIENTS]

    def call() -> Tensors:
        gradients = zip(_GRADIENTS, function(*arguments, wanted), strict=True)
        return {arg: gradient for arg, gradient in gradients if arg in tensors}

    return call


def layer_forward(job: Job, tensors: Tensors) -> Calls:
    src, (scale, shift) = tensors[Arg.SRC], _parameters(job, tensors)
    if job.op.rms:
        require(shift is None, "shift after RMS normalisation")
        yield partial(torch.rms_norm, src, src.shape[-1:], scale, job.op.epsilon)
    else:
        yield partial(torch.layer_norm, src, src.shape[-1:], scale, shift, job.op.epsilon)


def layer_backward(job: Job, tensors: Tensors) -> Calls:
    src, diff_dst, (scale, shift) = (
        tensors[Arg.SRC],
        tensors[Arg.DIFF_DST],
        _parameters(job, tensors),
    )
    require(not job.op.rms, "backward pass from given statistics of RMS normalisation")
    statistics = (each.unsqueeze(-1).contiguous() for each in _statistics(job, tensors))
    if src.is_cpu and src.dtype != torch.float32:  # There f32 statistics need f32 parameters.
        scale, shift = tensors.get(Arg.SCALE), tensors.get(Arg.DIFF_SHIFT)
    arguments = diff_dst, src, src.shape[-1:], *statistics, scale, shift
    yield _gradients(tensors, aten.native_layer_norm_backward.default, *arguments)


def group_forward(job: Job, tensors: Tensors) -> Calls:
    parameters = _parameters(job, tensors)
    yield partial(
        functional.group_norm, tensors[Arg.SRC], job.op.groups, *parameters, job.op.epsilon
    )


def group_backward(job: Job, tensors: Tensors) -> Calls:
    src, (scale, _) = tensors[Arg.SRC], _parameters(job, tensors)
    statistics = [each.to(src.dtype) for each in _statistics(job, tensors)]
    sizes = *src.shape[:2], src[0, 0].numel(), job.op.groups
    arguments = tensors[Arg.DIFF_DST], src, *statistics, scale, *sizes
    yield _gradients(tensors, aten.native_group_norm_backward.default, *arguments)
