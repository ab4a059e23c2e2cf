"""Matmul."""

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.ops.matmul import Matmul
from primlib.ops.product import multiplies_integers
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.integer_product import integer_product, sample_integers
from primlib.reference.product import finished_product, product, real_weights, sample_weights


def matmul(problem: Problem[Matmul], inputs: Inputs) -> Outputs:
    if multiplies_integers(problem.descs, problem.attr):
        return {Arg.DST: integer_product(problem, inputs)}
    weights, inputs = real_weights(problem, inputs)
    value = product(problem, inputs[Arg.SRC], weights)
    scales = [inputs[arg] for arg in map(Arg.scales, (Arg.SRC, Arg.WEIGHTS)) if arg in inputs]
    return {Arg.DST: finished_product(problem, inputs, value, scales)}


def sample(problem: Problem[Matmul], sampler: Sampler) -> Inputs:
    depth = problem[Arg.WEIGHTS].dims[-2]
    if multiplies_integers(problem.descs, problem.attr):
        return sample_integers(problem, sampler, depth)
    return sample_weights(problem, sampler, depth)


DEFINITIONS = {Matmul: Definition(matmul, sample)}
