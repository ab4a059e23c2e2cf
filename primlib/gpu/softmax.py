"""Softmax on the GPU."""

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program
from primlib.core.stages import broadcast, result_stages, view
from primlib.gpu.device import Device
from primlib.gpu.dropout import with_dropout
from primlib.gpu.formula import Formula
from primlib.gpu.rows import RowKernel, row_steps, with_simple_rows
from primlib.ops.softmax import SoftmaxBackward, SoftmaxForward


def forward(problem: Problem[SoftmaxForward], device: Device) -> Program:
    rank = problem[Arg.SRC].rank
    algorithm, axis = problem.op.algorithm, problem.op.axis % rank - rank
    problem = with_simple_rows(problem.settled(), axis)
    inputs, term = [view(problem, Arg.SRC)], "in[0]"
    if Arg.scales(Arg.SRC) in problem:
        inputs, term = [*inputs, broadcast(problem, Arg.scales(Arg.SRC))], "in[0] * in[1]"
    flags = {
        "kLogarithm": algorithm == "logsoftmax",
        "kInfAsZero": algorithm == "softmax_inf_as_zero",
    }
    dst = view(problem, Arg.DST)
    formula = Formula("value", tuple(inputs)).then(result_stages(problem), dst)
    steps = row_steps(device, RowKernel("softmax.cu", term, flags), formula, dst, axis)
    return Program("cuda:softmax", problem.descs, steps)


def backward(problem: Problem[SoftmaxBackward], device: Device) -> Program:
    rank = problem[Arg.DST].rank
    axis = problem.op.axis % rank - rank
    problem = with_simple_rows(problem.settled(), axis)
    if problem.op.algorithm == "logsoftmax":
        term, result = "in[1]", "in[1] - exp(in[0]) * value"
    else:
        term, result = "in[0] * in[1]", "in[0] * (in[1] - value)"
    formula = Formula(result, (view(problem, Arg.DST), view(problem, Arg.DIFF_DST)))
    kernel = RowKernel("row_sum.cu", term, {})
    steps = row_steps(device, kernel, formula, view(problem, Arg.DIFF_SRC), axis)
    return Program("cuda:softmax", problem.descs, steps)


IMPLEMENTATIONS: Implementations = {
    SoftmaxForward: (with_dropout(forward),),
    SoftmaxBackward: (backward,),
}
