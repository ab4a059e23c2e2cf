"""Attention, one query head at a time, forward and backward."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import Array
from primlib.core.problem import Problem
from primlib.ops.sdpa import Sdpa, SdpaBackward, SdpaForward, attention_of, check_lengths
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import SMALLEST_NORMAL, SUM_ERROR, ULP, Expected, finite, parameter
from primlib.reference.product import product
from primlib.reference.softmax import softmax

# The relative and the absolute error of a rounding to each 16-bit type.
_ROUNDINGS = {"bf16": (2.0**-8, SMALLEST_NORMAL), "f16": (2.0**-11, 2.0**-25)}


class _Head(NamedTuple):
    of_queries: tuple[int, int]
    of_keys: tuple[int, int, slice]
    """Its place in the tensors of keys, up to its length."""
    scores: Expected
    is_visible: Array


def _heads(problem: Problem[Sdpa], inputs: Inputs) -> Iterator[_Head]:
    (batch, heads, queries, _), (_, key_heads, keys, _) = (
        problem[arg].dims for arg in (Arg.QUERY, Arg.KEY)
    )
    mask = inputs.get(Arg.MASK, np.zeros(1))
    mask = np.where(mask, 0.0, -np.inf) if mask.dtype == bool else mask
    mask = np.broadcast_to(mask, (batch, heads, queries, keys))
    lengths = inputs.get(Arg.KV_LENGTHS, np.full(batch, keys))
    check_lengths(lengths, keys)
    scale, causal = _scale(problem), problem.op.causal
    for n, head in np.ndindex(batch, heads):
        length = int(lengths[n])
        of_keys = n, head // (heads // key_heads), slice(length)
        diagonal = length - queries if causal == "bottom_right" else 0 if causal else length
        is_visible = np.tri(queries, length, diagonal, dtype=bool)
        # A kernel may round the scale into the query, so no product is exact.
        query = inputs[Arg.QUERY][n, head].astype(np.float64) * scale
        key = inputs[Arg.KEY][of_keys].astype(np.float64).T
        scores, bound = product(problem, query, key)
        bound = np.maximum(bound, SUM_ERROR * np.abs(query) @ np.abs(key))
        scores += mask[n, head, :, :length].astype(np.float64)
        bound = np.where(is_visible, finite(bound + 2 * ULP * np.abs(scores)), 0.0)
        scores = np.where(is_visible, scores, -np.inf)
        yield _Head((n, head), of_keys, Expected(scores, bound), is_visible)


def _scale(problem: Problem[Sdpa]) -> float:
    return parameter(problem, attention_of(problem).scale)


def _weighted(
    problem: Problem[Sdpa], weights: Expected, is_visible: Array, rows: Array, narrows: bool
) -> Expected:
    """weights @ rows. A row that is not finite may or may not reach a result that cannot see it."""
    rows = rows.astype(np.float64)
    relative, least = _ROUNDINGS.get(problem[Arg.VALUE].dtype, (0, 0)) if narrows else (0, 0)
    values, bound = product(problem, weights.values, rows)
    errors = weights.bound + (relative + 2 * ULP) * np.abs(weights.values) + least
    bound = bound + finite(errors @ np.abs(rows))
    if not (np.isfinite(rows).all() and np.isfinite(weights.values).all()):
        is_spoilt = ~is_visible @ ~np.isfinite(rows)
        is_lost = ~np.isfinite(weights.values)
        is_spoilt |= is_lost.any(1, keepdims=True) & ~(is_lost & is_visible).any(1, keepdims=True)
        bound = np.where(is_spoilt, np.inf, bound)
    return Expected(values, bound)


def _zeros(problem: Problem[Sdpa], *args: Arg) -> dict[Arg, Expected]:
    return {arg: Expected(*np.zeros((2, *problem[arg].dims))) for arg in args}


def _add(total: Expected, place: tuple[object, ...], part: Expected) -> None:
    for whole, addend in zip(total, part, strict=True):
        whole[place] += addend  # type: ignore[index]


def _statistics(scores: Expected) -> Expected:
    peak = scores.values.max(1, initial=-np.inf)
    peak_error = finite((scores.values + scores.bound).max(1, initial=-np.inf) - peak)
    peak = np.where(peak == -np.inf, 0.0, peak)
    shifted = scores.values - peak[:, None]
    powers = np.exp(shifted)
    errors = finite(scores.bound + ULP * (4 - shifted)) + 2 * peak_error[:, None] + SUM_ERROR
    bound = np.stack([peak_error, finite((powers * errors).sum(1))], 1)
    bound[~np.isfinite(peak), 0] = np.inf
    return Expected(np.stack([peak, powers.sum(1)], 1), bound)


def forward(problem: Problem[Sdpa], inputs: Inputs, narrows: bool = False) -> Outputs:
    """If it `narrows`, the weights may be rounded to the type of the values."""
    has_workspace = Arg.WORKSPACE in problem
    outputs = _zeros(problem, Arg.DST, *[Arg.WORKSPACE] * has_workspace)
    for head in _heads(problem, inputs):
        weights = softmax(head.scores, 1, "softmax_inf_as_zero")
        values = inputs[Arg.VALUE][head.of_keys]
        result = _weighted(problem, weights, head.is_visible, values, narrows)
        _add(outputs[Arg.DST], head.of_queries, result)
        if has_workspace:
            _add(outputs[Arg.WORKSPACE], head.of_queries, _statistics(head.scores))
    return outputs


def backward(problem: Problem[Sdpa], inputs: Inputs, narrows: bool = False) -> Outputs:
    outputs = _zeros(problem, Arg.DIFF_QUERY, Arg.DIFF_KEY, Arg.DIFF_VALUE)
    weighted, scale = functools.partial(_weighted, problem, narrows=narrows), _scale(problem)
    for of_queries, of_keys, scores, is_visible in _heads(problem, inputs):
        query, dst, diff_dst, statistics = (
            inputs[arg][of_queries].astype(np.float64)
            for arg in (Arg.QUERY, Arg.DST, Arg.DIFF_DST, Arg.WORKSPACE)
        )
        shifted, total = scores.values - statistics[:, :1], statistics[:, 1:]
        weights = np.where((total == 0) & ~np.isnan(shifted), 0.0, np.exp(shifted) / total)
        error = weights * finite(scores.bound + ULP * (6 - shifted)) + SMALLEST_NORMAL
        slopes, slope_error = product(problem, diff_dst, inputs[Arg.VALUE][of_keys].T)
        slopes -= (diff_dst * dst).sum(1, keepdims=True)
        slope_error += SUM_ERROR * np.abs(diff_dst * dst).sum(1, keepdims=True)
        bound = weights * slope_error + (error + 3 * ULP * weights) * np.abs(slopes)
        diff_scores = Expected(scale * weights * slopes, finite(abs(scale) * bound))

        key, by_keys = inputs[Arg.KEY][of_keys], Expected(*map(np.transpose, diff_scores))
        _add(outputs[Arg.DIFF_QUERY], of_queries, weighted(diff_scores, is_visible, key))
        _add(outputs[Arg.DIFF_KEY], of_keys, weighted(by_keys, is_visible.T, query))
        by_keys = Expected(weights.T, finite(error.T))
        _add(outputs[Arg.DIFF_VALUE], of_keys, weighted(by_keys, is_visible.T, diff_dst))
    return outputs


def sample_forward(problem: Problem[Sdpa], sampler: Sampler) -> Inputs:
    inputs: dict[Arg, Array] = {}
    if Arg.KV_LENGTHS in problem:
        batch, _, keys, _ = problem[Arg.KEY].dims
        inputs[Arg.KV_LENGTHS] = sampler.generator.integers(math.ceil(keys / 2), keys + 1, batch)
    if Arg.MASK in problem and problem[Arg.MASK].dtype == "bool":
        inputs[Arg.MASK] = sampler.normal(problem[Arg.MASK], then=lambda values: values + 1)
    return inputs


def sample_backward(problem: Problem[Sdpa], sampler: Sampler) -> Inputs:
    """Forward's inputs, with its results."""
    drawn = (Arg.QUERY, Arg.KEY, Arg.VALUE, Arg.MASK)
    inputs = {arg: sampler.normal(problem[arg]) for arg in drawn if arg in problem}
    inputs |= sample_forward(problem, sampler)
    return inputs | {arg: result.values for arg, result in forward(problem, inputs).items()}


DEFINITIONS = {
    op: Definition(compute, sample, {"cublas": functools.partial(compute, narrows=True)})
    for op, compute, sample in (
        (SdpaForward, forward, sample_forward),
        (SdpaBackward, backward, sample_backward),
    )
}
