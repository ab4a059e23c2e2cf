"""Pooling, forward and backward. The workspace numbers the taps of a window in row-major order."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES, Array
from primlib.core.problem import Problem
from primlib.ops.pooling import PoolingBackward, PoolingForward, PoolingProblem, parts, window_of
from primlib.ops.window import Slide
from primlib.reference.attributes import finished
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import (
    SMALLEST_NORMAL,
    ULP,
    Expected,
    exact_if_whole,
    finite,
    rounded,
    sum_error,
)

Index = tuple[slice, ...]


def forward(problem: Problem[PoolingForward], inputs: Inputs) -> Outputs:
    src, dims = inputs[Arg.SRC].astype(np.float64), problem[Arg.DST].dims
    if problem.op.algorithm == "max":
        maxima, taps = _maxima(problem, src)
        outputs = {Arg.DST: _finished(problem, inputs, rounded(maxima))}
        return outputs | ({Arg.WORKSPACE: taps} if Arg.WORKSPACE in problem else {})
    sums, magnitudes = np.zeros(dims), np.zeros(dims)
    for _, sources, results in _taps(problem):
        sums[results] += src[sources]
        magnitudes[results] += np.abs(src[sources])
    divisors = _divisors(problem)
    average = Expected(sums / divisors, _bound(problem, magnitudes / divisors))
    return {Arg.DST: _finished(problem, inputs, average)}


def _finished(problem: Problem[PoolingForward], inputs: Inputs, value: Expected) -> Expected:
    is_wide = problem[Arg.SRC].dtype == "s32"
    return finished(problem, inputs, exact_if_whole(problem, value) if is_wide else value)


def backward(problem: Problem[PoolingBackward], inputs: Inputs) -> Outputs:
    diff_dst, dims = inputs[Arg.DIFF_DST].astype(np.float64), problem[Arg.DIFF_SRC].dims
    is_max = problem.op.algorithm == "max"
    shares = diff_dst if is_max else diff_dst / _divisors(problem)
    sums, magnitudes = np.zeros(dims), np.zeros(dims)
    for tap, sources, results in _taps(problem):
        terms = shares[results]
        if is_max:
            terms = np.where(inputs[Arg.WORKSPACE][results] == tap, terms, 0)
        sums[sources] += terms
        magnitudes[sources] += np.abs(terms)
    return {Arg.DIFF_SRC: Expected(sums, _bound(problem, magnitudes))}


def _slides(problem: PoolingProblem) -> tuple[Slide, ...]:
    return window_of(problem)[2 - problem[parts(problem)[0]].rank :]


def _taps(problem: PoolingProblem) -> Iterator[tuple[int, Index, Index]]:
    """Each tap's number, the places of the source that it meets, and the results that do so."""

    def along(slide: Slide) -> Iterator[tuple[slice, slice]]:
        for tap in range(slide.kernel):
            results = slide.results_inside(tap) or range(0)
            first = results.start * slide.stride + tap * slide.dilation - slide.before
            sources = slice(first, first + len(results) * slide.stride, slide.stride)
            yield sources, slice(results.start, results.stop)

    for number, pairs in enumerate(itertools.product(*map(along, _slides(problem)))):
        sources, results = zip(*[(slice(None), slice(None))] * 2, *pairs, strict=True)
        yield number, sources, results


def _maxima(problem: PoolingProblem, src: Array) -> tuple[Array, Expected]:
    """The first of equal maxima wins, and the last NaN. In an empty window any tap does."""
    dims = problem[parts(problem)[1]].dims
    maxima, taps = np.full(dims, -np.inf), np.full(dims, -1)
    for tap, sources, results in _taps(problem):
        wins = (src[sources] > maxima[results]) | np.isnan(src[sources]) | (taps[results] < 0)
        np.copyto(maxima[results], src[sources], where=wins)
        np.copyto(taps[results], tap, where=wins)
    return maxima, Expected(np.maximum(taps, 0), np.where(taps < 0, np.inf, 0))


def _divisors(problem: PoolingProblem) -> Array:
    factors = [
        [problem.op.divisor(slide, result) for result in range(slide.result)]
        for slide in _slides(problem)
    ]
    return np.asarray(math.prod(np.ix_(*factors)))


def _bound(problem: PoolingProblem, magnitudes: Array) -> Array:
    """Each axis may have its own rounded reciprocal."""
    taps = math.prod(slide.kernel for slide in _slides(problem))
    return finite((sum_error(taps) + 4 * ULP) * magnitudes + SMALLEST_NORMAL * (magnitudes > 0))


def sample_forward(problem: Problem[PoolingForward], sampler: Sampler) -> Inputs:
    """Averages that stay clear of 0 in an integer type."""
    if all(problem[arg].dtype not in INTEGER_TYPES for arg in parts(problem)):
        return {}
    return {Arg.SRC: sampler.normal(problem[Arg.SRC], 30, then=lambda x: x + 10)}


def sample_backward(problem: Problem[PoolingBackward], sampler: Sampler) -> Inputs:
    if Arg.WORKSPACE not in problem:
        return {}
    _, taps = _maxima(problem, sampler.normal(problem[Arg.DIFF_SRC], dtype="f32"))
    return {Arg.WORKSPACE: taps.values}


def reached_by_gradient(problem: Problem[PoolingBackward], inputs: Inputs) -> float:
    """A window sends its gradient to one tap under `max`, and else to all."""
    taps = math.prod(slide.kernel for slide in _slides(problem))
    sent = problem[Arg.DIFF_DST].size * (1 if problem.op.algorithm == "max" else taps)
    return min(sent / max(problem[Arg.DIFF_SRC].size, 1), 1.0)


DEFINITIONS = {
    PoolingForward: Definition(forward, sample_forward),
    PoolingBackward: Definition(backward, sample_backward, reached_share=reached_by_gradient),
}
