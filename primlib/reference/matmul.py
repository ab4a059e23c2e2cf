"""Matmul."""

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.ops.matmul import Matmul
from primlib.ops.product import multiplies_integers
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.integer_product import integer_product, sample_integers
from primlib.reference.product import finished_product, product, sample_factor


def matmul(problem: Problem[Matmul], inputs: Inputs) -> Outputs:
    if multiplies_integers(problem.descs, problem.attr):
        return {Arg.DST: integer_product(problem, inputs)}
    value = product(problem, inputs[Arg.SRC], inputs[Arg.WEIGHTS])
    scales = [inputs[Arg.scales(arg)] for arg in problem.attr.scales if arg is not Arg.DST]
    return {Arg.DST: finished_product(problem, inputs, value, scales)}


def sample(problem: Problem[Matmul], sampler: Sampler) -> Inputs:
    weights = problem[Arg.WEIGHTS]
    if multiplies_integers(problem.descs, problem.attr):
        return sample_integers(problem, sampler, weights.dims[-2])
    return {Arg.WEIGHTS: sample_factor(sampler, weights, weights.dims[-2])}


DEFINITIONS = {Matmul: Definition(matmul, sample)}
