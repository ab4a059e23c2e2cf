"""The inner product, in its three directions."""

import math

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import Array
from primlib.core.memory_desc import Dims
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.ops.inner_product import (
    InnerProductBackwardData,
    InnerProductBackwardWeights,
    InnerProductForward,
)
from primlib.ops.integer_product import FACTOR_OF
from primlib.ops.product import multiplies_integers
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import Expected
from primlib.reference.integer_product import integer_product, sample_integers
from primlib.reference.product import finished_product, product, real_weights, sample_weights


def forward(problem: Problem[Op], inputs: Inputs) -> Outputs:
    if multiplies_integers(problem.descs, problem.attr):
        matrices = {
            arg: _matrix(inputs[arg]).T if factor is Arg.WEIGHTS else _matrix(inputs[arg])
            for arg, factor in {Arg.SRC: Arg.SRC, Arg.WEIGHTS: Arg.WEIGHTS, **FACTOR_OF}.items()
            if arg in inputs
        }
        return {Arg.DST: integer_product(problem, {**inputs, **matrices})}
    weights, inputs = real_weights(problem, inputs)
    value = product(problem, _matrix(inputs[Arg.SRC]), _matrix(weights).T)
    scales = [
        inputs[Arg.scales(arg)].reshape(shape)
        for arg, shape in ((Arg.SRC, (-1, 1)), (Arg.WEIGHTS, (1, -1)))
        if Arg.scales(arg) in inputs
    ]
    return {Arg.DST: finished_product(problem, inputs, value, scales)}


def backward_data(problem: Problem[Op], inputs: Inputs) -> Outputs:
    value = product(problem, inputs[Arg.DIFF_DST], _matrix(inputs[Arg.WEIGHTS]))
    return {Arg.DIFF_SRC: _reshaped(value, problem[Arg.DIFF_SRC].dims)}


def backward_weights(problem: Problem[Op], inputs: Inputs) -> Outputs:
    diff_dst = inputs[Arg.DIFF_DST]
    factors = {
        Arg.DIFF_WEIGHTS: _matrix(inputs[Arg.SRC]),
        Arg.DIFF_BIAS: np.ones((len(diff_dst), 1)),
    }
    return {
        arg: _reshaped(product(problem, diff_dst.T, factors[arg]), problem[arg].dims)
        for arg in problem.outputs
    }


def sample_forward(problem: Problem[Op], sampler: Sampler) -> Inputs:
    depth = math.prod(problem[Arg.WEIGHTS].dims[1:])
    if multiplies_integers(problem.descs, problem.attr):
        return sample_integers(problem, sampler, depth)
    return sample_weights(problem, sampler, depth)


def _matrix(values: Array) -> Array:
    return values.reshape(len(values), math.prod(values.shape[1:]))


def _reshaped(value: Expected, dims: Dims) -> Expected:
    return Expected(value.values.reshape(dims), np.reshape(value.bound, dims))


DEFINITIONS = {
    InnerProductForward: Definition(forward, sample_forward),
    InnerProductBackwardData: Definition(backward_data),
    InnerProductBackwardWeights: Definition(backward_weights),
}
