"""The formulas of every normalisation, on data seen as (samples, groups, channels, positions)."""

from typing import NamedTuple

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES, Array
from primlib.core.problem import Problem
from primlib.ops.normalization import Normalization
from primlib.reference.attributes import dequantised
from primlib.reference.definition import Inputs, Sampler
from primlib.reference.expected import SMALLEST_NORMAL, SUM_ERROR, ULP, Expected, finite, parameter


class Formulas(NamedTuple):
    problem: Problem[Normalization]
    inputs: Inputs
    dims: tuple[int, ...]
    axes: tuple[int, ...]
    """Those that the statistics are taken over."""
    centres: bool = True

    def forward(self) -> dict[Arg, Expected]:
        """dst is as before any post-op."""
        real, statistics = dequantised(Arg.SRC, self.inputs), {}
        src = real.values.reshape(self.dims)
        # It is 0, unless a scale has rounded src; the mean may then cancel all but that.
        src_error = np.broadcast_to(real.bound, real.values.shape).reshape(self.dims)
        if self.problem.op.has_global_stats:
            mean, variance = self._of_sets(Arg.MEAN), self._of_sets(Arg.VARIANCE)
            mean_error, relative_error = np.zeros(()), np.array(4 * ULP)
        else:
            mean = self._mean(src) if self.centres else np.zeros(())
            variance = self._mean((src - mean) ** 2)
            mean_error = finite(ULP * np.abs(mean) + SUM_ERROR * np.sqrt(variance)) * self.centres
            mean_error = mean_error + self._mean(src_error)
            carried = finite(2 * self._mean(np.abs(src - mean) * src_error))
            carried_share = finite(carried * self._reciprocal_deviation(variance) ** 2 / 2)
            relative_error = 4 * ULP + SUM_ERROR + carried_share
            statistics = {
                Arg.MEAN: (mean, mean_error),
                Arg.VARIANCE: (variance, 2 * SUM_ERROR * variance + carried),
            }
        factor = self._of_channels(Arg.SCALE, 1) * self._reciprocal_deviation(variance)
        scaled, shift = (src - mean) * factor, self._of_channels(Arg.SHIFT, 0)
        bound = relative_error * np.abs(scaled) + (src_error + mean_error) * np.abs(factor)
        bound += ULP * (np.abs(shift) + np.abs(scaled + shift))
        return self._outputs({Arg.DST: (scaled + shift, bound), **statistics})

    def backward(self, diff_dst: Array) -> dict[Arg, Expected]:
        src, gradient = (
            each.astype(np.float64).reshape(self.dims) for each in (self.inputs[Arg.SRC], diff_dst)
        )
        reciprocal = self._reciprocal_deviation(self._of_sets(Arg.VARIANCE))
        standard = (src - self._of_sets(Arg.MEAN)) * reciprocal
        values = gradient * self._of_channels(Arg.SCALE, 1)
        bound = 5 * ULP * np.abs(values)
        if not self.problem.op.has_global_stats:
            drifts, slopes = values * self.centres, values * standard
            values = values - self._mean(drifts) - standard * self._mean(slopes)
            bound += SUM_ERROR * (
                self._mean(np.abs(drifts)) + np.abs(standard) * self._mean(np.abs(slopes))
            )
        outputs = {Arg.DIFF_SRC: (reciprocal * values, reciprocal * bound)}
        for arg, terms in (Arg.DIFF_SCALE, gradient * standard), (Arg.DIFF_SHIFT, gradient):
            outputs[arg] = terms.sum((0, 3)), SUM_ERROR * np.abs(terms).sum((0, 3))
        return self._outputs(outputs)

    def _mean(self, values: Array) -> Array:
        """Of each set; 0 for one that is empty."""
        sums = values.sum(self.axes, keepdims=True)
        return np.asarray(sums * sums.size / max(values.size, 1))

    def _of_sets(self, arg: Arg) -> Array:
        dims = [1 if axis in self.axes else size for axis, size in enumerate(self.dims)]
        return self.inputs.get(arg, np.zeros(dims)).astype(np.float64).reshape(dims)

    def _of_channels(self, arg: Arg, default: float) -> Array:
        dims = (*self.dims[1:3], 1)
        return self.inputs.get(arg, np.full(dims, default)).astype(np.float64).reshape(dims)

    def _reciprocal_deviation(self, variance: Array) -> Array:
        return np.asarray(1 / np.sqrt(variance + parameter(self.problem, self.problem.op.epsilon)))

    def _outputs(self, results: dict[Arg, tuple[Array, Array]]) -> dict[Arg, Expected]:
        """Those that the problem has, in their own dims."""
        return {
            arg: Expected(values.reshape(dims), finite(bound).reshape(dims) + SMALLEST_NORMAL)
            for arg, (values, bound) in results.items()
            if arg in self.problem and (dims := self.problem[arg].dims)
        }


def sample(problem: Problem[Normalization], sampler: Sampler) -> dict[Arg, Array]:
    src = problem[Arg.SRC]
    spread = 20 if src.dtype in INTEGER_TYPES else 2
    inputs = {Arg.SRC: sampler.normal(src, spread, lambda x: x + 1)}
    if Arg.VARIANCE in problem.inputs:
        inputs[Arg.VARIANCE] = sampler.normal(problem[Arg.VARIANCE], then=lambda x: 0.5 + x * x)
    return inputs
