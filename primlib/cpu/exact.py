"""Integers that f32 would round: element-wise stages on their bits, and windows reduced in f64."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES, DataType, size_of
from primlib.core.problem import OpT, Problem
from primlib.core.program import Program, Step
from primlib.core.stages import (
    Binary,
    Eltwise,
    Select,
    Stage,
    View,
    result_stages,
    temporary_like,
    view,
)
from primlib.core.tags import Format
from primlib.cpu.elementwise import elementwise_step, zero_padding_steps
from primlib.cpu.machine import Machine
from primlib.ops.folds import alternating_runs, foldable
from primlib.ops.pooling import PoolingProblem, lowered
from primlib.ops.reduction import Reduction
from primlib.ops.window import Slide

_FUNCTIONS = {"abs": "abs", "clip": "clip", "clip_v2": "clip", "relu": "relu"}
_OPERATORS = ("add", "sub", "mul", "div", "min", "max", "ge", "gt", "le", "lt", "eq", "ne")


class AxisPlan(NamedTuple):
    source: int
    kernel: int
    dilation: int
    starts: list[int]
    first_taps: list[int]
    end_taps: list[int]
    divisors: list[int]


class WindowsPlan(NamedTuple):
    """See src_cpp/kernels/exact_windows.cpp."""

    operator: str
    planes: int
    axes: Sequence[AxisPlan]
    inner: int
    dst_dtype: DataType
    number_bytes: int = 0


def exact_step(machine: Machine, source: View, stages: Sequence[Stage], dst: View) -> Step:
    """An `elementwise_step` that keeps all 32 bits where one simple stage has only s32 values."""
    exact = _on_bits(stages[0]) if len(stages) == 1 else None
    if exact and source.desc.dtype == dst.desc.dtype == "s32":
        return elementwise_step(machine, _bits(source), [exact], _bits(dst))
    return elementwise_step(machine, source, stages, dst)


def _on_bits(stage: Stage) -> Stage | None:
    match stage:
        case Eltwise(name) if name in _FUNCTIONS:
            return stage._replace(algorithm=f"{_FUNCTIONS[name]}_s32")
        case Binary(name, operand) if name in _OPERATORS and operand.desc.dtype == "s32":
            return Binary(f"{name}_s32", _bits(operand))
        case Select(operand) if operand.desc.dtype == "s32":
            return stage._replace(operand=_bits(operand))
    return None


def _bits(tensor: View) -> View:
    return View(tensor.buffer, tensor.desc.with_dtype("f32"))


def exact_pooling(problem: PoolingProblem, machine: Machine) -> Program:
    pool, op = lowered(_in_kernel_types(problem)), problem.op
    problem, is_max = pool.problem, op.algorithm == "max"
    axes = [_axis(slide, (lambda *_: 1) if is_max else op.divisor) for slide in pool.window]
    number_bytes = size_of(pool.number_type) * (Arg.WORKSPACE in problem)
    plan = WindowsPlan(
        "max" if is_max else "sum",
        pool.planes,
        axes,
        pool.inner,
        pool.written.desc.dtype,
        number_bytes,
    )
    steps = [Step(machine.kernel("ExactWindows", plan), pool.buffers)]
    for arg in problem.outputs:
        steps += zero_padding_steps(machine, arg, problem[arg])
    if pool.stages:
        steps.append(elementwise_step(machine, pool.written, pool.stages, view(problem, Arg.DST)))
    return Program(f"{machine.isa}:exact", problem.descs, steps)


def exact_reduction(problem: Problem[Reduction], machine: Machine) -> Program:
    """The reduced axes make one window. If they lie apart, the adapter moves them outermost."""
    problem, kept = _in_kernel_types(problem), problem[Arg.DST].dims
    src = foldable(problem[Arg.SRC], kept)
    reduced = [axis for axis, size in enumerate(kept) if size == 1]
    if len(alternating_runs(src, kept)) > 3:
        others = [axis for axis in range(src.rank) if axis not in reduced]
        src = src.with_format(Format((*reduced, *others)))
    assert src.format
    outer, length, inner = alternating_runs(src, kept)
    dst = problem[Arg.DST].with_format(src.format.without_blocks(reduced))
    problem = problem.using({Arg.SRC: src, Arg.DST: dst}).settled()
    stages, algorithm = result_stages(problem), problem.op.algorithm
    totals = temporary_like(view(problem, Arg.DST), "f32") if stages else view(problem, Arg.DST)
    whole = Slide(kernel=length, source=length)
    axes = [
        _axis(slide, lambda each, _: each.kernel if algorithm == "mean" else 1)
        for slide in (Slide(), Slide(), whole)
    ]
    plan = WindowsPlan(algorithm.replace("mean", "sum"), outer, axes, inner, totals.desc.dtype)
    steps = [Step(machine.kernel("ExactWindows", plan), (totals.buffer, Arg.SRC))]
    steps += zero_padding_steps(machine, Arg.DST, dst)
    if stages:
        steps.append(elementwise_step(machine, totals, stages, view(problem, Arg.DST)))
    return Program(f"{machine.isa}:exact", problem.descs, steps)


def _in_kernel_types(problem: Problem[OpT]) -> Problem[OpT]:
    """The kernel reads s32, and writes s32 or f32. Post-ops convert dst themselves."""
    types: dict[Arg, DataType] = {Arg.SRC: "s32"}
    if not problem.attr.post_ops:
        types[Arg.DST] = "s32" if problem[Arg.DST].dtype in INTEGER_TYPES else "f32"
    return problem.using({arg: problem[arg].with_dtype(dtype) for arg, dtype in types.items()})


def _axis(slide: Slide, divisor: Callable[[Slide, int], int]) -> AxisPlan:
    results = range(slide.result)
    taps = [slide.taps_inside(result) for result in results]
    return AxisPlan(
        slide.source,
        slide.kernel,
        slide.dilation,
        [result * slide.stride - slide.before for result in results],
        [each.start for each in taps],
        [each.stop for each in taps],
        [divisor(slide, result) for result in results],
    )
