"""Matmul."""

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.ops.matmul import Matmul
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.product import finished_product, product, sample_factor


def matmul(problem: Problem[Matmul], inputs: Inputs) -> Outputs:
    value = product(problem, inputs[Arg.SRC], inputs[Arg.WEIGHTS])
    scales = [inputs[Arg.scales(arg)] for arg in problem.attr.scales if arg is not Arg.DST]
    return {Arg.DST: finished_product(problem, inputs, value, scales)}


def sample(problem: Problem[Matmul], sampler: Sampler) -> Inputs:
    weights = problem[Arg.WEIGHTS]
    return {Arg.WEIGHTS: sample_factor(sampler, weights, weights.dims[-2])}


DEFINITIONS = {Matmul: Definition(matmul, sample)}
