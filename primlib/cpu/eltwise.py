"""Eltwise on the CPU: the function is the first stage of an element-wise epilogue."""

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, decline_types
from primlib.core.stages import Binary, Stage, View, dropout_stages, result_stages
from primlib.cpu.dropout import with_dropout
from primlib.cpu.elementwise import elementwise_step
from primlib.cpu.machine import Machine
from primlib.ops.eltwise import EltwiseBackward, EltwiseForward

# f32 holds only 24 bits, so on s32 these have stages that work on the integers' own bits.
_EXACT_ON_S32 = {"abs": "abs_s32", "clip": "clip_s32", "clip_v2": "clip_s32", "relu": "relu_s32"}


def forward(problem: Problem[EltwiseForward], machine: Machine) -> Program:
    decline_types(problem, "f64")
    problem = problem.settled()
    src, dst = problem[Arg.SRC], problem[Arg.DST]
    function, post_ops = problem.op.function, result_stages(problem)
    if src.dtype == dst.dtype == "s32" and not post_ops and function.algorithm in _EXACT_ON_S32:
        function = function._replace(algorithm=_EXACT_ON_S32[function.algorithm])
        src, dst = src.with_dtype("f32"), dst.with_dtype("f32")
    return _program(problem, machine, View(Arg.SRC, src), [function, *post_ops], View(Arg.DST, dst))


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
    step = elementwise_step(machine, source, stages, dst)
    return Program(f"{machine.isa}:eltwise", problem.descs, [step])


IMPLEMENTATIONS: Implementations = {
    EltwiseForward: (with_dropout(forward),),
    EltwiseBackward: (with_dropout(backward),),
}
