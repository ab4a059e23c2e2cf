"""Convolution in its three directions. Deconvolution has the same definition."""

import functools
import math

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import Array
from primlib.core.memory_desc import Dims
from primlib.core.problem import Problem
from primlib.ops.convolution import (
    ConvolutionBackwardData,
    ConvolutionBackwardWeights,
    ConvolutionForward,
)
from primlib.ops.convolution_family import ConvolutionFamily
from primlib.ops.convolution_passes import Geometry, geometry, has_integers
from primlib.reference import convolution_passes as passes
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import Expected, finite
from primlib.reference.integer_product import finished_sums, sample_integers
from primlib.reference.product import contracted, finished_product, product, sample_factor

WINOGRAD_ERROR = 2e-5
"""Relative to the sum of a filter's magnitudes times the largest magnitude in the window."""


def compute(problem: Problem[ConvolutionFamily], inputs: Inputs, winograd: bool = False) -> Outputs:
    op, sizes = problem.op, geometry(problem)
    src, weights, dst = op.parts
    contract, factors, result = {
        "forward": (passes.forward, (src, weights), dst),
        "backward_data": (passes.backward_data, (dst, weights), src),
        "backward_weights": (passes.backward_weights, (src, dst), weights),
    }[op.direction]
    if has_integers(problem):
        left, right = (_to_pass(op, sizes, arg, _centred(inputs, arg)) for arg in factors)
        sums = _from_pass(op, result, contract(sizes, left, right), problem[result].dims)
        inputs, scales = _broadcast_operands(problem, inputs)
        return {result: finished_sums(problem, inputs, sums, scales)}
    left, right = (_to_pass(op, sizes, arg, inputs[arg]) for arg in factors)
    depth = sizes.operations // max(2 * problem[result].size, 1) + sizes.taps
    value = contracted(problem, functools.partial(contract, sizes), left, right, depth)
    if winograd:
        local = finite(WINOGRAD_ERROR * passes.local_magnitude(sizes, left, right))
        value = Expected(value.values, np.maximum(value.bound, local))
    value = Expected(
        *(_from_pass(op, result, np.asarray(part), problem[result].dims) for part in value)
    )
    if result is Arg.DST:
        inputs, scales = _broadcast_operands(problem, inputs)
        return {result: finished_product(problem, inputs, value, scales)}
    if Arg.DIFF_BIAS in problem:
        return {result: value, Arg.DIFF_BIAS: _diff_bias(problem, inputs[Arg.DIFF_DST])}
    return {result: value}


def sample(problem: Problem[ConvolutionFamily], sampler: Sampler) -> Inputs:
    if Arg.DST not in problem:
        return {}
    depth = problem[Arg.WEIGHTS].size // max(problem[Arg.DST].dims[1], 1)
    if has_integers(problem):
        return sample_integers(problem, sampler, depth)
    return {Arg.WEIGHTS: sample_factor(sampler, problem[Arg.WEIGHTS], depth)}


def reached_share(problem: Problem[ConvolutionFamily], inputs: Inputs) -> float:
    return passes.reached_share(geometry(problem))


def _to_pass(op: ConvolutionFamily, sizes: Geometry, arg: Arg, values: Array) -> Array:
    src, weights, _ = op.parts
    if arg is weights:
        channels = (sizes.outputs, sizes.inputs)[:: -1 if op.is_transposed else 1]
        values = values.reshape(sizes.groups, *channels, *(slide.kernel for slide in sizes.window))
        values = values.swapaxes(1, 2) if op.is_transposed else values
    else:
        space = (1, 1, *values.shape[2:])[-3:]
        each = sizes.inputs if arg is src else sizes.outputs
        values = np.moveaxis(values.reshape(sizes.batch, sizes.groups, each, *space), 0, 2)
    return values.astype(np.float64, order="C")


def _from_pass(op: ConvolutionFamily, arg: Arg, values: Array, dims: Dims) -> Array:
    if arg is not op.parts[1]:
        return np.moveaxis(values, 2, 0).reshape(dims)
    return (values.swapaxes(1, 2) if op.is_transposed else values).reshape(dims)


def _centred(inputs: Inputs, arg: Arg) -> Array:
    """A factor less its zero points, in f64, where sums of its products are exact."""
    return np.asarray(inputs[arg].astype(np.float64) - inputs.get(Arg.zero_points(arg), 0))


def _broadcast_operands(
    problem: Problem[ConvolutionFamily], inputs: Inputs
) -> tuple[Inputs, list[Array]]:
    """The inputs with a bias that broadcasts to dst, and the factors' scales likewise."""
    space = (1,) * (problem[Arg.DST].rank - 2)
    scales = [inputs[Arg.scales(Arg.SRC)]] if Arg.SRC in problem.attr.scales else []
    if Arg.WEIGHTS in problem.attr.scales:
        given, channel_axes = inputs[Arg.scales(Arg.WEIGHTS)], slice(-1 - len(space))
        channels = problem[Arg.WEIGHTS].dims[channel_axes]
        each = np.broadcast_to(given.reshape(given.shape[channel_axes]), channels)
        scales.append(each.reshape(each.size, *space))
    if Arg.BIAS in problem:
        inputs = {**inputs, Arg.BIAS: inputs[Arg.BIAS].reshape(problem[Arg.BIAS].size, *space)}
    return inputs, scales


def _diff_bias(problem: Problem[ConvolutionFamily], diff_dst: Array) -> Expected:
    batch, channels, *space = diff_dst.shape
    terms = diff_dst.swapaxes(0, 1).reshape(channels, batch * math.prod(space))
    return product(problem, terms, np.ones(terms.shape[1]))


DEFINITION = Definition(
    compute, sample, {"winograd": functools.partial(compute, winograd=True)}, reached_share
)
DEFINITIONS = dict.fromkeys(
    (ConvolutionForward, ConvolutionBackwardData, ConvolutionBackwardWeights), DEFINITION
)
