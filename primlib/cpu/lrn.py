"""Local response normalisation on the CPU."""

from typing import Any, NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, Step, decline_types
from primlib.cpu.elementwise import zero_padding_steps
from primlib.cpu.machine import Machine
from primlib.ops.lrn import LrnBackward, LrnForward, Windows, windows


class LrnPlan(NamedTuple):
    """See src_cpp/kernels/lrn.cpp."""

    dtype: DataType
    is_backward: bool
    scale: float
    beta: float
    k: float
    windows: Windows
    streams: bool


def tiled(problem: Problem[Any], machine: Machine) -> Program:
    decline_types(problem, "f64")
    op, src = problem.op, problem[Arg.SRC]
    problem, shape = windows(problem)
    dtype = src.dtype if all(problem[arg].dtype == src.dtype for arg in op.roles) else "f32"
    descs = {arg: problem[arg].with_dtype(dtype) for arg in op.roles}
    streams = machine.outgrows_caches(sum(desc.nbytes for desc in descs.values()))
    is_backward = Arg.DIFF_SRC in problem
    plan = LrnPlan(dtype, is_backward, op.scale(src.rank), op.beta, op.k, shape, streams)
    (result,) = problem.outputs
    steps = [Step(machine.kernel("Lrn", plan), tuple(descs))]
    steps += zero_padding_steps(machine, result, descs[result])
    return Program(f"{machine.isa}:tiled", descs, steps)


IMPLEMENTATIONS: Implementations = dict.fromkeys((LrnForward, LrnBackward), (tiled,))
