"""The squared error on the CPU."""

from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, Step, decline_types
from primlib.core.stages import Binary, view
from primlib.cpu.elementwise import elementwise_step
from primlib.cpu.machine import Machine
from primlib.ops.mse import MseBackward, MseForward, by_samples, sample_count


class MsePlan(NamedTuple):
    """See src_cpp/kernels/mse.cpp."""

    dtype: DataType
    outer: int
    samples: int
    inner: int


def forward(problem: Problem[MseForward], machine: Machine) -> Program:
    decline_types(problem, "f64")
    problem, src, target = by_samples(problem)
    dtype = src.desc.dtype if src.desc.dtype == target.desc.dtype else "f32"
    types: dict[Arg, DataType] = {Arg.SRC: dtype, Arg.TARGET: dtype, Arg.DST: "f32"}
    descs = {arg: problem[arg].with_dtype(types[arg]) for arg in types}
    kernel = machine.kernel("Mse", MsePlan(dtype, *src.desc.dims))
    return Program(f"{machine.isa}:mse", descs, [Step(kernel, tuple(types))])


def backward(problem: Problem[MseBackward], machine: Machine) -> Program:
    decline_types(problem, "f64")
    problem = problem.settled()
    difference = Binary("scaled_sub", view(problem, Arg.TARGET), 1 / sample_count(problem))
    src, stages = view(problem, Arg.SRC), [difference]
    diff_src = view(problem, Arg.DIFF_SRC)
    step = elementwise_step(machine, src, stages, diff_src)
    return Program(f"{machine.isa}:mse", problem.descs, [step])


IMPLEMENTATIONS: Implementations = {MseForward: (forward,), MseBackward: (backward,)}
