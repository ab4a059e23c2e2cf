"""Eltwise on the GPU."""

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program
from primlib.core.stages import dropout_stages, result_stages, view
from primlib.gpu.device import Device
from primlib.gpu.dropout import with_dropout
from primlib.gpu.elementwise import elementwise_steps
from primlib.gpu.formula import Formula, copy_of
from primlib.ops.eltwise import EltwiseBackward, EltwiseForward


def forward(problem: Problem[EltwiseForward], device: Device) -> Program:
    problem = problem.settled()
    src, dst = view(problem, Arg.SRC), view(problem, Arg.DST)
    formula = copy_of(src).then([problem.op.function, *result_stages(problem)], dst)
    return Program("cuda:eltwise", problem.descs, elementwise_steps(device, formula, dst))


def backward(problem: Problem[EltwiseBackward], device: Device) -> Program:
    problem = problem.settled()
    op = problem.op
    formula = Formula(
        f"eltwise::{op.algorithm}_gradient(in[0], in[1], c[0], c[1])",
        (view(problem, op.data_arg), view(problem, Arg.DIFF_DST)),
        (op.function.alpha, op.function.beta),
    )
    diff_src = view(problem, Arg.DIFF_SRC)
    steps = elementwise_steps(device, formula.then(dropout_stages(problem), diff_src), diff_src)
    return Program("cuda:eltwise", problem.descs, steps)


IMPLEMENTATIONS: Implementations = {
    EltwiseForward: (with_dropout(forward),),
    EltwiseBackward: (with_dropout(backward),),
}
