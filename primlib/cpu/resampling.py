"""Resampling on the CPU."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, Step, decline_types
from primlib.cpu.elementwise import elementwise_step, zero_padding_steps
from primlib.cpu.machine import Machine
from primlib.cpu.mixes import mix_kernel
from primlib.ops.lines import Lines
from primlib.ops.mixes import as_mix, transposed
from primlib.ops.resampling import ResamplingBackward, ResamplingForward, Ruler, interpolation

_MOST_TABULATED, _MOST_ENLARGED = 4096, 8
# As in src_cpp/kernels/resample.cpp.
_CACHED_PIECE = 3072


class ResamplePlan(NamedTuple):
    """See src_cpp/kernels/resample.cpp."""

    given_dtype: DataType
    result_dtype: DataType
    lines: Lines
    rulers: tuple[Ruler, ...]
    is_linear: bool
    is_backward: bool
    reads_corners: bool
    streams: bool


def separable(problem: Problem[Any], machine: Machine) -> Program:
    decline_types(problem, "f64")
    problem, (given, result, lines, rulers, post_ops) = interpolation(problem)
    is_linear, types = problem.op.algorithm == "linear", (given.desc.dtype, result.desc.dtype)
    mixes = set(types) <= {"f32", "bf16", "f16"} and lines.inner < machine.lanes // 2
    if types == ("s32", "s32") and not is_linear:
        types = "f32", "f32"  # It only copies, and so keeps all 32 bits.
    is_backward, nbytes = Arg.DIFF_SRC in problem, given.desc.nbytes + result.desc.nbytes
    corners = is_linear and not is_backward and _suits_corners(lines.inner, rulers, machine)
    if corners:  # They stream from registers, which pays sooner on Zen 5.
        streams = nbytes > machine.l3_bytes and types[1] == "f32" and not post_ops
    else:
        streams = machine.outgrows_caches(nbytes) and not post_ops
    plan = ResamplePlan(*types, lines, rulers, is_linear, is_backward, corners, streams)
    kernel = (
        _mix_kernel(plan, machine)
        if mixes and _is_short(rulers)
        else machine.kernel("Resample", plan)
    )
    steps = [Step(kernel, (given.buffer, result.buffer))]
    steps += [elementwise_step(machine, *each) for each in post_ops] or zero_padding_steps(
        machine, *result
    )
    return Program(f"{machine.isa}:separable", problem.descs, steps)


def _suits_corners(inner: int, rulers: Sequence[Ruler], machine: Machine) -> bool:
    """On Zen 5 a blend of rows pays only once each of its pixels serves one and a half results."""
    depth, _, width = rulers
    blended = width.source + width.result * inner / _CACHED_PIECE
    return depth.source == 1 and inner >= machine.lanes and 1.5 * blended > width.result


def _is_short(rulers: Sequence[Ruler]) -> bool:
    """Whether tables are quick to make, and no gradient is a sum that would drift."""
    sizes = [max(ruler.source, ruler.result) for ruler in rulers]
    are_moderate = all(0 < it.result <= _MOST_ENLARGED * it.source for it in rulers)
    return are_moderate and max(math.prod(sizes[:2]), sizes[2]) <= _MOST_TABULATED


def _mix_kernel(plan: ResamplePlan, machine: Machine) -> object:
    """Tables of shuffles, for pixels that would fill little of a vector."""
    tables, sizes = [], []
    for ruler in plan.rulers:
        table = [ruler.taps(place, plan.is_linear) for place in range(ruler.result)]
        tables.append(transposed(table, ruler.source) if plan.is_backward else table)
        sizes.append(ruler.result if plan.is_backward else ruler.source)
    outer, inner = plan.lines
    shape, fields = as_mix(tables, sizes, inner)
    src = MemoryDesc((outer, *shape, inner), plan.given_dtype)
    return mix_kernel(src, plan.result_dtype, list(fields.values()), machine)


IMPLEMENTATIONS: Implementations = dict.fromkeys(
    (ResamplingForward, ResamplingBackward), (separable,)
)
