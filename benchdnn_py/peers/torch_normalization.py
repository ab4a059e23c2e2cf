"""PyTorch's batch normalisation: its own kernels, and cuDNN's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchdnn_py.race.job import Calls, Job, require
from primlib import Arg

Tensor = Any
aten = torch.ops.aten


def forward(job: Job, tensors: dict[Arg, Tensor]) -> Calls:
    op, src = job.op, tensors[Arg.SRC]
    statistics = [tensors[arg] if op.has_global_stats else None for arg in (Arg.MEAN, Arg.VARIANCE)]
    parameters = tensors.get(Arg.SCALE), tensors.get(Arg.SHIFT)
    arguments = src, *parameters, *statistics, not op.has_global_stats, 0.1, op.epsilon
    out = tensors[Arg.DST], *(src.new_empty(src.shape[1], dtype=torch.float32) for _ in range(2))

    def finished(normalise: Callable[[], Tensor]) -> Tensor:
        dst = normalise()
        if Arg.SRC_1 in tensors:
            dst.add_(tensors[Arg.SRC_1])
        dst = dst.relu_() if op.fuse_relu else dst
        return {Arg.DST: dst} if Arg.MEAN in job.outputs else dst

    yield partial(finished, lambda: torch.native_batch_norm(*arguments, out=out)[0])
    yield partial(finished, lambda: torch.batch_norm(*arguments, True))


def backward(job: Job, tensors: dict[Arg, Tensor]) -> Calls:
    op, names = job.op, (Arg.DIFF_SRC, Arg.DIFF_SCALE, Arg.DIFF_SHIFT)
    require(not op.fuse_relu and Arg.DIFF_SRC_1 not in tensors, "fused backward pass")
    src, diff_dst, scale = tensors[Arg.SRC], tensors[Arg.DIFF_DST], tensors.get(Arg.SCALE)
    mean, variance = tensors[Arg.MEAN], tensors[Arg.VARIANCE]
    statistics = mean, variance, mean, (variance + op.epsilon).rsqrt()

    def named(function: Callable[..., Any], *arguments: object) -> dict[Arg, Tensor]:
        gradients = zip(names, function(*arguments), strict=True)
        return {name: gradient for name, gradient in gradients if name in tensors}

    own = not op.use_global_stats, op.epsilon, [name in tensors for name in names]
    native = aten.native_batch_norm_backward.default
    yield partial(named, native, diff_dst, src, scale, *statistics, *own)
    if src.is_cuda and scale is not None and not op.use_global_stats:
        last = op.epsilon, src.new_empty(0, dtype=torch.uint8)
        cudnn = aten.cudnn_batch_norm_backward.default
        yield partial(named, cudnn, src, diff_dst, scale, *statistics, *last)
