"""The three passes of a convolution, as one matrix product a tap.

Data is (G, C, N, D, H, W) here, so that a tap's part of it is a stack of matrices. Weights are
(G, O, I, D, H, W).
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from primlib.core.dtypes import Array
from primlib.ops.convolution_passes import Geometry
from primlib.ops.window import Slide

_Index: TypeAlias = tuple[Any, ...]


def forward(sizes: Geometry, src: Array, weights: Array) -> Array:
    dst = _zeros(sizes, sizes.outputs, [slide.result for slide in sizes.window], src)
    for tap, in_src, in_dst in _taps(sizes):
        dst[in_dst] += _mixed(weights[tap], src[in_src])
    return dst


def backward_data(sizes: Geometry, dst: Array, weights: Array) -> Array:
    src = _zeros(sizes, sizes.inputs, [slide.source for slide in sizes.window], dst)
    for tap, in_src, in_dst in _taps(sizes):
        src[in_src] += _mixed(weights[tap].swapaxes(1, 2), dst[in_dst])
    return src


def backward_weights(sizes: Geometry, src: Array, dst: Array) -> Array:
    kernel = [slide.kernel for slide in sizes.window]
    weights = np.zeros((sizes.groups, sizes.outputs, sizes.inputs, *kernel), src.dtype)
    for tap, in_src, in_dst in _taps(sizes):
        weights[tap] = _matrices(dst[in_dst]) @ _matrices(src[in_src]).swapaxes(1, 2)
    return weights


def local_magnitude(sizes: Geometry, data: Array, filters: Array) -> Array:
    """For each result of a pass, the sum of |its filter| times the largest |data| in its window.

    The two are the pass's operands in order: in backward-weights, dst acts as the filter.
    """
    data, filters = np.abs(data), np.abs(filters)
    if sizes.direction == "backward_weights":
        peaks = data.max(2, keepdims=True, initial=0)
        kernel = [slide.kernel for slide in sizes.window]
        largest = np.zeros((sizes.groups, 1, sizes.inputs, *kernel))
        for tap, in_src, _ in _taps(sizes):
            largest[tap][:, 0] = _matrices(peaks[in_src]).max(2)
        totals = _matrices(filters).sum(2)
    else:
        is_forward = sizes.direction == "forward"
        peaks = data.max(1, keepdims=True, initial=0)
        space = [slide.result if is_forward else slide.source for slide in sizes.window]
        largest = _zeros(sizes, 1, space, data)
        for _, in_src, in_dst in _taps(sizes):
            read, written = (in_src, in_dst) if is_forward else (in_dst, in_src)
            np.maximum(largest[written], peaks[read], out=largest[written])
        totals = filters.sum((2 if is_forward else 1, 3, 4, 5))
    return np.asarray(totals[..., None, None, None, None] * largest)


def reached_share(sizes: Geometry) -> float:
    """The share of a pass's results that any product goes to."""
    share = 1.0
    for slide in sizes.window:
        place, size = {
            "backward_weights": (0, slide.kernel),
            "backward_data": (1, slide.source),
            "forward": (2, slide.result),
        }[sizes.direction]
        is_reached = np.zeros(size, bool)
        for indices in _axis_taps(slide):
            is_reached[indices[place]] = True
        share *= is_reached.sum() / max(size, 1)
    return share


def _axis_taps(slide: Slide) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(slide.kernel):
        if results := slide.results_inside(tap):
            first = results.start * slide.stride + tap * slide.dilation - slide.before
            sources = slice(first, first + len(results) * slide.stride, slide.stride)
            yield tap, sources, slice(results.start, results.stop)


def _taps(sizes: Geometry) -> Iterator[tuple[_Index, _Index, _Index]]:
    """For each tap that meets more than padding, its parts of the weights, src and dst."""
    for depth, height, width in itertools.product(*map(_axis_taps, sizes.window)):
        tap_index, in_src, in_dst = zip((...,) * 3, depth, height, width, strict=True)
        yield tap_index, in_src, in_dst


def _zeros(sizes: Geometry, channels: int, space: list[int], like: Array) -> Array:
    return np.zeros((sizes.groups, channels, sizes.batch, *space), like.dtype)


def _matrices(data: Array) -> Array:
    return data.reshape(*data.shape[:2], math.prod(data.shape[2:]))


def _mixed(matrices: Array, data: Array) -> Array:
    """Each group's matrix times the channels at each place."""
    if data.shape[1] == 1:  # BLAS is slow at products of depth 1
        return np.asarray(matrices[..., None, None, None] * data)
    product = np.ascontiguousarray(matrices) @ _matrices(data)
    return np.asarray(product.reshape(*matrices.shape[:2], *data.shape[2:]))
