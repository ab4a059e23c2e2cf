"""Resampling on the CPU."""

from typing import Any, NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, Step, decline_types
from primlib.cpu.elementwise import elementwise_step, zero_padding_steps
from primlib.cpu.machine import Machine
from primlib.ops.lines import Lines
from primlib.ops.resampling import ResamplingBackward, ResamplingForward, Ruler, interpolation


class ResamplePlan(NamedTuple):
    """See src_cpp/kernels/resample.cpp."""

    given_dtype: DataType
    result_dtype: DataType
    lines: Lines
    rulers: tuple[Ruler, ...]
    is_linear: bool
    is_backward: bool
    streams: bool


def separable(problem: Problem[Any], machine: Machine) -> Program:
    decline_types(problem, "f64")
    problem, (given, result, lines, rulers, post_ops) = interpolation(problem)
    is_linear, types = problem.op.algorithm == "linear", (given.desc.dtype, result.desc.dtype)
    if types == ("s32", "s32") and not is_linear:
        types = "f32", "f32"  # It only copies, and so keeps all 32 bits.
    streams = machine.outgrows_caches(given.desc.nbytes + result.desc.nbytes) and not post_ops
    plan = ResamplePlan(*types, lines, rulers, is_linear, Arg.DIFF_SRC in problem, streams)
    steps = [Step(machine.kernel("Resample", plan), (given.buffer, result.buffer))]
    steps += [elementwise_step(machine, *each) for each in post_ops] or zero_padding_steps(
        machine, *result
    )
    return Program(f"{machine.isa}:separable", problem.descs, steps)


IMPLEMENTATIONS: Implementations = dict.fromkeys(
    (ResamplingForward, ResamplingBackward), (separable,)
)
