"""A convolution's job in the terms that PyTorch, ONNX and ncnn share."""

from typing import NamedTuple

import primlib as pl
from benchdnn_py.race.job import Job
from primlib.core.problem import Problem
from primlib.ops.convolution_passes import geometry
from primlib.ops.window import Slide

FORWARD_OPS = (pl.ConvolutionForward, pl.DeconvolutionForward)
OPS = (
    *FORWARD_OPS,
    pl.ConvolutionBackwardData,
    pl.ConvolutionBackwardWeights,
    pl.DeconvolutionBackwardData,
    pl.DeconvolutionBackwardWeights,
)


class Layer(NamedTuple):
    """All but `groups` have an item for each of the job's spatial axes."""

    groups: int
    kernel: list[int]
    strides: list[int]
    dilation: list[int]
    before: list[int]
    after: list[int]
    """The padding: as `before` wherever that gives the same result."""
    unused: list[int]
    """How much of the padded source no window reaches: a deconvolution's output padding."""


def layer_of(job: Job) -> Layer:
    sizes = geometry(Problem(job.op, job.attr, job.descs))
    window = sizes.window[5 - job.descs[job.op.parts[0]].rank :]
    axes = [
        (slide.kernel, slide.stride, slide.dilation, slide.before, after, after - slide.overhang)
        for slide, after in zip(window, map(_padding_after, window), strict=True)
    ]
    return Layer(sizes.groups, *map(list, zip(*axes, strict=True)))


def _padding_after(slide: Slide) -> int:
    is_even = 0 <= slide.before - slide.overhang < slide.stride
    return slide.before if is_even else max(slide.overhang, 0)
