"""Batch normalisation, forward and backward. The workspace is 1 where the ReLU lets a value by."""

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES, Array
from primlib.core.problem import Problem
from primlib.ops.batch_normalization import (
    BatchNormalizationBackward,
    BatchNormalizationForward,
    NormalizationProblem,
)
from primlib.reference.attributes import finished
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import SMALLEST_NORMAL, SUM_ERROR, ULP, Expected, finite, parameter


def forward(problem: Problem[BatchNormalizationForward], inputs: Inputs) -> Outputs:
    src, outputs = inputs[Arg.SRC].astype(np.float64), {}
    if problem.op.has_global_stats:
        mean, variance = _spread(inputs, Arg.MEAN), _spread(inputs, Arg.VARIANCE)
        mean_error, relative_error = np.zeros(()), 4 * ULP
    else:
        mean = _mean(src)
        variance = _mean((src - mean) ** 2)
        mean_error = finite(ULP * np.abs(mean) + SUM_ERROR * np.sqrt(variance))
        relative_error = 4 * ULP + SUM_ERROR
        if Arg.MEAN in problem:
            outputs[Arg.MEAN] = _per_channel(mean, mean_error)
            outputs[Arg.VARIANCE] = _per_channel(variance, 2 * SUM_ERROR * variance)
    factor = _spread(inputs, Arg.SCALE, 1) * _reciprocal_deviation(problem, variance)
    scaled, shift = (src - mean) * factor, _spread(inputs, Arg.SHIFT)
    values = scaled + shift + inputs.get(Arg.SRC_1, np.zeros(())).astype(np.float64)
    bound = relative_error * np.abs(scaled) + mean_error * np.abs(factor)
    bound = finite(bound + ULP * (np.abs(shift) + np.abs(values)) + SMALLEST_NORMAL)
    if Arg.WORKSPACE in problem:
        outputs[Arg.WORKSPACE] = Expected(1.0 - (values <= 0), 1.0 * (np.abs(values) <= bound))
    if problem.op.fuse_relu:
        values, bound = np.maximum(values, 0), np.where(values < -bound, 0, bound)
    return {Arg.DST: finished(problem, inputs, Expected(values, bound)), **outputs}


def backward(problem: Problem[BatchNormalizationBackward], inputs: Inputs) -> Outputs:
    gradient = inputs[Arg.DIFF_DST].astype(np.float64)
    if problem.op.fuse_relu:
        gradient = np.where(inputs[Arg.WORKSPACE] != 0, gradient, 0)
    reciprocal = _reciprocal_deviation(problem, _spread(inputs, Arg.VARIANCE))
    standard = (inputs[Arg.SRC].astype(np.float64) - _spread(inputs, Arg.MEAN)) * reciprocal
    products, factor = gradient * standard, _spread(inputs, Arg.SCALE, 1) * reciprocal
    shift_error, scale_error = (SUM_ERROR * _mean(np.abs(each)) for each in (gradient, products))
    values, bound = gradient, 4 * ULP * np.abs(gradient)
    if not problem.op.use_global_stats:
        values = gradient - _mean(gradient) - standard * _mean(products)
        bound = bound + shift_error + np.abs(standard) * scale_error
    count = gradient.size // max(gradient.shape[1], 1)
    outputs = {
        Arg.DIFF_SRC: Expected(factor * values, finite(np.abs(factor) * bound + SMALLEST_NORMAL)),
        Arg.DIFF_SRC_1: Expected(gradient, SMALLEST_NORMAL),
        Arg.DIFF_SCALE: _per_channel(count * _mean(products), count * scale_error),
        Arg.DIFF_SHIFT: _per_channel(count * _mean(gradient), count * shift_error),
    }
    return {arg: outputs[arg] for arg in problem.outputs}


def _mean(values: Array) -> Array:
    """Of each channel; 0 for one that is empty."""
    sums = values.sum((0, *range(2, values.ndim)), keepdims=True)
    return np.asarray(sums * sums.size / max(values.size, 1))


def _spread(inputs: Inputs, arg: Arg, default: float = 0) -> Array:
    """A value for each channel, shaped to broadcast against src."""
    values = np.asarray(inputs.get(arg, default), np.float64)
    return values.reshape(values.size, *[1] * (inputs[Arg.SRC].ndim - 2))


def _per_channel(values: Array, bound: Array) -> Expected:
    return Expected(values.ravel(), finite(bound.ravel()) + SMALLEST_NORMAL)


def _reciprocal_deviation(problem: NormalizationProblem, variance: Array) -> Array:
    return np.asarray(1 / np.sqrt(variance + parameter(problem, problem.op.epsilon)))


def sample(problem: NormalizationProblem, sampler: Sampler) -> Inputs:
    src = problem[Arg.SRC]
    inputs = {
        Arg.SRC: sampler.normal(src, 20 if src.dtype in INTEGER_TYPES else 2, lambda x: x + 1)
    }
    if Arg.VARIANCE in problem.inputs:
        inputs[Arg.VARIANCE] = sampler.normal(problem[Arg.VARIANCE], then=lambda x: 0.5 + x * x)
    if Arg.WORKSPACE in problem.inputs:
        inputs[Arg.WORKSPACE] = sampler.normal(problem[Arg.WORKSPACE], then=lambda x: x > 0.5)
    return inputs


DEFINITIONS = {
    BatchNormalizationForward: Definition(forward, sample),
    BatchNormalizationBackward: Definition(backward, sample),
}
