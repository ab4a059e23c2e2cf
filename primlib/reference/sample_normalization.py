"""Layer and group normalisation, forward and backward."""

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.ops.normalization import Normalization
from primlib.ops.sample_normalization import Sets
from primlib.reference.attributes import finished
from primlib.reference.definition import Inputs, Outputs
from primlib.reference.normalization import Formulas


def outputs_of(
    problem: Problem[Normalization], inputs: Inputs, sets: Sets, centres: bool
) -> Outputs:
    formulas = Formulas(problem, inputs, sets[:4], (2, 3), centres)
    if Arg.DIFF_DST in problem:
        return formulas.backward(inputs[Arg.DIFF_DST])
    outputs = formulas.forward()
    return outputs | {Arg.DST: finished(problem, inputs, outputs[Arg.DST])}
