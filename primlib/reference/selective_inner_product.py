"""The selective inner product, in its three directions."""

import itertools
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import Array
from primlib.core.memory_desc import Dims
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.ops.selective_inner_product import (
    SELECTION,
    SelectiveInnerProductBackwardData,
    SelectiveInnerProductBackwardWeights,
    SelectiveInnerProductForward,
    Sizes,
    check_selection,
    sizes_of,
)
from primlib.reference.attributes import binary, finished
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import Expected, finite, loaded
from primlib.reference.product import product, sample_factor
from primlib.reference.softmax import softmax, softmax_gradient

_Backward: TypeAlias = SelectiveInnerProductBackwardData | SelectiveInnerProductBackwardWeights


def forward(problem: Problem[SelectiveInnerProductForward], inputs: Inputs) -> Outputs:
    rows, columns = _selection(problem, inputs)
    src, weights, dims = inputs[Arg.SRC], inputs[Arg.WEIGHTS], problem[Arg.DST].dims
    dots = (product(problem, weights[columns[row]], src[n, :, None]) for n, row in enumerate(rows))
    value = _assembled(dims, zip(rows, dots, strict=True))
    if Arg.BIAS in inputs:
        biases = loaded(inputs[Arg.BIAS][columns])
        value = binary("add", value, _assembled(dims, [(slice(len(columns)), biases)]))
    value = finished(problem, inputs, value)
    results = (_part(value, row) for row in rows)
    if problem.op.softmax:
        results = (softmax(result, 0, "softmax") for result in results)
    return {Arg.DST: _assembled(dims, zip(rows, results, strict=True))}


def backward_data(problem: Problem[_Backward], inputs: Inputs) -> Outputs:
    rows, columns = _selection(problem, inputs)
    gradient, weights = _gradient(problem, inputs, rows), inputs[Arg.WEIGHTS]
    sums = (_weighted_sum(problem, _part(gradient, row), weights[columns[row]]) for row in rows)
    return {Arg.DIFF_SRC: _assembled(problem[Arg.DIFF_SRC].dims, enumerate(sums))}


def backward_weights(problem: Problem[_Backward], inputs: Inputs) -> Outputs:
    rows, columns = _selection(problem, inputs)
    gradient, src = _gradient(problem, inputs, rows), inputs[Arg.SRC]
    row_of = np.repeat(np.arange(len(rows)), np.diff(inputs[Arg.SELECTION_OFFSETS]))
    factors = {Arg.DIFF_WEIGHTS: src, Arg.DIFF_BIAS: np.ones((len(src), 1))}
    return {
        arg: sums_by_line(problem, problem[arg].dims, columns, gradient, factors[arg], row_of)
        for arg in problem.outputs
    }


def sums_by_line(
    problem: Problem[Op], dims: Dims, lines: Array, values: Expected, factor: Array, partners: Array
) -> Expected:
    """Each entry j adds values[j] * factor[partners[j]] to row lines[j] of the result."""
    order = np.argsort(lines)
    used, starts = np.unique(lines[order], return_index=True)
    sums = (
        _weighted_sum(problem, _part(values, entries), factor[partners[entries]])
        for entries in np.split(order, starts)[1:]
    )
    return _assembled(dims, zip(used, sums, strict=True))


def sample_selection(sizes: Sizes, sampler: Sampler) -> dict[Arg, Array]:
    """Ragged, unsorted rows with repeats, and then a few entries that must be ignored."""
    rows, _, columns, capacity = sizes
    count = capacity - capacity // 8 if rows and columns else 0
    ends = np.sort(sampler.generator.integers(count + 1, size=rows + 1))
    ends[-1], ends[0] = count, 0
    indices = np.full(capacity, -1)
    indices[:count] = sampler.generator.integers(max(columns, 1), size=count)
    return dict(zip(SELECTION, (ends, indices), strict=True))


def sample(problem: Problem[Op], sampler: Sampler) -> Inputs:
    sizes = sizes_of(problem.descs)
    inputs = sample_selection(sizes, sampler)
    if Arg.WEIGHTS in problem:
        inputs[Arg.WEIGHTS] = sample_factor(sampler, problem[Arg.WEIGHTS], sizes.features)
    return inputs


def _selection(problem: Problem[Op], inputs: Inputs) -> tuple[list[slice], Array]:
    """The entries of each row, and the column of each entry."""
    offsets, indices = (inputs[arg] for arg in SELECTION)
    check_selection(offsets, indices, sizes_of(problem.descs).columns)
    return list(itertools.starmap(slice, itertools.pairwise(offsets))), indices[: offsets[-1]]


def _gradient(problem: Problem[_Backward], inputs: Inputs, rows: list[slice]) -> Expected:
    """That of each entry before the softmax."""
    diff_dst = inputs[Arg.DIFF_DST]
    if not problem.op.softmax:
        return loaded(diff_dst)
    parts = (softmax_gradient(inputs[Arg.DST][row], diff_dst[row], 0, "softmax") for row in rows)
    return _assembled(diff_dst.shape, zip(rows, parts, strict=True))


def _weighted_sum(problem: Problem[Op], factors: Expected, matrix: Array) -> Expected:
    values, bound = product(problem, factors.values[None], matrix)
    return Expected(values, bound + finite(factors.bound @ np.abs(matrix.astype(np.float64))))


def _part(value: Expected, where: slice | Array) -> Expected:
    return Expected(*(np.broadcast_to(each, value.values.shape)[where] for each in value))


def _assembled(dims: Dims, parts: Iterable[tuple[int | slice, Expected]]) -> Expected:
    """Exact zeros, but for the parts, each at its index of the first axis."""
    values, bounds = np.zeros(dims), np.zeros(dims)
    for where, part in parts:
        shape = values[where].shape
        values[where] = part.values.reshape(shape)
        bounds[where] = np.broadcast_to(part.bound, part.values.shape).reshape(shape)
    return Expected(values, bounds)


DEFINITIONS = {
    SelectiveInnerProductForward: Definition(forward, sample),
    SelectiveInnerProductBackwardData: Definition(backward_data, sample),
    SelectiveInnerProductBackwardWeights: Definition(backward_weights, sample),
}
