"""Eltwise on the CPU: the function is the first stage of an element-wise epilogue."""

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, decline_types
from primlib.core.stages import Binary, Stage, View, dropout_stages, result_stages
from primlib.cpu.dropout import with_dropout
from primlib.cpu.exact import exact_step
from primlib.cpu.machine import Machine
from primlib.ops.eltwise import EltwiseBackward, EltwiseForward


def forward(problem: Problem[EltwiseForward], machine: Machine) -> Program:
    decline_types(problem, "f64")
    problem = problem.settled()
    src, dst = View(Arg.SRC, problem[Arg.SRC]), View(Arg.DST, problem[Arg.DST])
    return _program(problem, machine, src, [problem.op.function, *result_stages(problem)], dst)


def backward(problem: Problem[EltwiseBackward], machine: Machine) -> Program:
    decline_types(problem, "f64")
    problem = problem.settled()
    op = problem.op
    data, diff_dst, diff_src = (
        View(arg, problem[arg]) for arg in (op.data_arg, Arg.DIFF_DST, Arg.DIFF_SRC)
    )
    gradient = Binary(f"{op.algorithm}_backward", diff_dst, op.function.alpha, op.function.beta)
    return _program(problem, machine, data, [gradient, *dropout_stages(problem)], diff_src)


def _program(
    problem: Problem[EltwiseForward | EltwiseBackward],
    machine: Machine,
    source: View,
    stages: list[Stage],
    dst: View,
) -> Program:
    step = exact_step(machine, source, stages, dst)
    return Program(f"{machine.isa}:eltwise", problem.descs, [step])


IMPLEMENTATIONS: Implementations = {
    EltwiseForward: (with_dropout(forward),),
    EltwiseBackward: (with_dropout(backward),),
}
