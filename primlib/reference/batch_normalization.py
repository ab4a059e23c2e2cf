"""Batch normalisation, forward and backward. The workspace is 1 where the ReLU lets a value by."""

import math

import numpy as np

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.ops.batch_normalization import (
    BatchNormalizationBackward,
    BatchNormalizationForward,
    NormalizationProblem,
)
from primlib.reference import normalization
from primlib.reference.attributes import finished
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import SMALLEST_NORMAL, ULP, Expected, finite


def forward(problem: Problem[BatchNormalizationForward], inputs: Inputs) -> Outputs:
    outputs = _formulas(problem, inputs).forward()
    values, bound = outputs.pop(Arg.DST)
    if Arg.SRC_1 in inputs:
        values = values + inputs[Arg.SRC_1].astype(np.float64)
        bound = bound + finite(ULP * np.abs(values))
    if Arg.WORKSPACE in problem:
        outputs[Arg.WORKSPACE] = Expected(1.0 - (values <= 0), 1.0 * (np.abs(values) <= bound))
    if problem.op.fuse_relu:
        values, bound = np.maximum(values, 0), np.where(values < -bound, 0, bound)
    return {Arg.DST: finished(problem, inputs, Expected(values, bound)), **outputs}


def backward(problem: Problem[BatchNormalizationBackward], inputs: Inputs) -> Outputs:
    gradient = inputs[Arg.DIFF_DST].astype(np.float64)
    if problem.op.fuse_relu:
        gradient = np.where(inputs[Arg.WORKSPACE] != 0, gradient, 0)
    outputs = _formulas(problem, inputs).backward(gradient)
    if Arg.DIFF_SRC_1 in problem:
        outputs[Arg.DIFF_SRC_1] = Expected(gradient, SMALLEST_NORMAL)
    return outputs


def _formulas(problem: NormalizationProblem, inputs: Inputs) -> normalization.Formulas:
    samples, channels, *others = problem[Arg.SRC].dims
    dims = samples, channels, 1, math.prod(others)
    return normalization.Formulas(problem, inputs, dims, axes=(0, 2, 3))


def sample(problem: NormalizationProblem, sampler: Sampler) -> Inputs:
    inputs = normalization.sample(problem, sampler)
    if Arg.WORKSPACE in problem.inputs:
        inputs[Arg.WORKSPACE] = sampler.normal(problem[Arg.WORKSPACE], then=lambda x: x > 0.5)
    return inputs


DEFINITIONS = {
    BatchNormalizationForward: Definition(forward, sample),
    BatchNormalizationBackward: Definition(backward, sample),
}
