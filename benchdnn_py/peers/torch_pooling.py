"""PyTorch's pooling: its 2-D and 3-D kernels, and its reductions for a global window."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from benchdnn_py.race.job import Calls, Job, require
from primlib import Arg
from primlib.core.problem import Problem
from primlib.ops.pooling import window_of
from primlib.ops.window import Slide

Tensor = Any
aten = torch.ops.aten


def forward(job: Job, tensors: dict[Arg, Tensor]) -> Calls:
    src, dst = (_with_rows(tensors[arg]) for arg in (Arg.SRC, Arg.DST))
    slides, is_max = _slides(job, src), job.op.algorithm == "max"
    if all(slide.is_whole for slide in slides) and Arg.WORKSPACE not in job.descs:
        axes = list(range(2, src.ndim))
        yield partial(torch.amax if is_max else torch.mean, src, axes, keepdim=True, out=dst)
    for window in _windows(job, slides):
        if is_max:
            function = getattr(torch._C._nn, f"max_pool{len(slides)}d_with_indices")
            yield partial(
                function, src, *window, out=(dst, torch.empty_like(dst, dtype=torch.long))
            )
        else:
            function = getattr(torch._C._nn, f"avg_pool{len(slides)}d")
            yield partial(function, src, *window, out=dst)
        yield partial(function, src, *window)


def backward(job: Job, tensors: dict[Arg, Tensor]) -> Calls:
    diff_src, diff_dst = (_with_rows(tensors[arg]) for arg in (Arg.DIFF_SRC, Arg.DIFF_DST))
    slides, src = _slides(job, diff_src), torch.empty_like(diff_src)
    name, indices = f"avg_pool{len(slides)}d_backward", []
    if job.op.algorithm == "max":
        name = f"max_pool{len(slides)}d_with_indices_backward"
        places = torch.from_numpy(
            _places(job.inputs[Arg.WORKSPACE].reshape(diff_dst.shape), slides)
        )
        indices = [torch.empty_like(diff_dst, dtype=torch.long).copy_(places)]
    for window in _windows(job, slides):
        arguments = diff_dst, src, *window, *(indices or [None])
        yield partial(getattr(aten, name).grad_input, *arguments, grad_input=diff_src)
        yield partial(getattr(aten, name).default, *arguments)


def _with_rows(tensor: Tensor) -> Tensor:
    return tensor.unsqueeze(2) if tensor.ndim == 3 else tensor


def _slides(job: Job, source: Tensor) -> tuple[Slide, ...]:
    return window_of(Problem(job.op, job.attr, job.descs))[2 - source.ndim :]


def _windows(job: Job, slides: tuple[Slide, ...]) -> Iterator[tuple[Any, ...]]:
    """Its arguments, with even padding, if one of its two ways to round gives the result's size."""
    kernel, strides, dilation, before, *_ = zip(*slides, strict=True)
    for ceil_mode in (False, True):
        even = (slide._replace(after=slide.before) for slide in slides)
        if all(slide.result_for(slide.source, ceil_mode) == slide.result for slide in even):
            if job.op.algorithm == "max":
                yield kernel, strides, before, dilation, ceil_mode
            else:
                require(max(dilation) == 1, "dilated average")
                yield kernel, strides, before, ceil_mode, job.op.algorithm == "avg_include_padding"
            return
    require(False, "uneven padding")


def _places(taps: Any, slides: tuple[Slide, ...]) -> Any:
    """Where in its plane each maximum lies."""
    numbers = np.unravel_index(taps, [slide.kernel for slide in slides])
    results = np.ix_(*(np.arange(slide.result) for slide in slides))
    index = [
        result * slide.stride + number * slide.dilation - slide.before
        for slide, result, number in zip(slides, results, numbers, strict=True)
    ]
    return np.ravel_multi_index(index, [slide.source for slide in slides])
