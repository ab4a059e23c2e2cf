"""Pooling on the CPU: all axes in one pass or one axis a pass, whichever costs less."""

import math
from collections.abc import Iterator, Sequence

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES, size_of
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Descs
from primlib.core.program import Buffer, Implementations, Program, Step, Temporary, decline_types
from primlib.core.stages import Eltwise, View, view
from primlib.cpu.channel_blocks import channel_blocks
from primlib.cpu.composite import finished_fold_steps
from primlib.cpu.elementwise import elementwise_step, zero_padding_steps
from primlib.cpu.exact import exact_pooling
from primlib.cpu.machine import Machine
from primlib.cpu.pooling_pass import AxisPlan, Operator, PassPlan, most_taps, planned
from primlib.cpu.pooling_scatter import scatter_plan
from primlib.ops.composite import Fold, Map
from primlib.ops.pooling import (
    Lowered,
    PoolingBackward,
    PoolingForward,
    PoolingProblem,
    lowered,
    parts,
    window_of,
)
from primlib.ops.window import Slide

# No second pass pays for itself on a window of this many.
_FEW_TAPS = 9
_TALL_PLANE = 16


def pooling(problem: PoolingProblem, machine: Machine) -> Program:
    decline_types(problem, "f64")
    if Arg.SRC in problem and problem[Arg.SRC].dtype == "s32":
        return exact_pooling(problem, machine)
    pool = lowered(problem.using(_in_native_types(problem)))
    problem = pool.problem
    is_global, zeroes_padding = all(slide.is_whole for slide in pool.window), False
    if is_global and pool.is_forward and Arg.WORKSPACE not in problem:
        steps = _folded(pool, machine)
    else:
        passes = min(_routes(pool, machine), key=_cost)
        if (scatter := scatter_plan(pool)) and scatter.nanoseconds < _cost(passes):
            steps = [Step(machine.kernel("PoolingScatter", scatter), pool.buffers)]
        else:
            steps, zeroes_padding = _chained(pool, passes, machine), passes[-1].padded_channels > 0
    for arg in () if zeroes_padding else problem.outputs:
        steps += zero_padding_steps(machine, arg, problem[arg])
    if pool.stages:
        dst = view(problem, Arg.DST)
        steps.append(elementwise_step(machine, pool.written, pool.stages, dst))
    return Program(f"{machine.isa}:pooling", problem.descs, steps)


def _takes_bytes(problem: PoolingProblem) -> bool:
    """Whether 8-bit integers stay as they are: one pass of loads must do all the work."""
    source, result = (problem[arg] for arg in parts(problem))
    if source.dtype not in INTEGER_TYPES or result.dtype != source.dtype or not source.format:
        return False
    is_small = math.prod(slide.kernel for slide in window_of(problem)) <= _FEW_TAPS
    is_wide = source.format.order[-1] == 1 and source.dims[1] >= 8
    return is_small and is_wide and not problem.attr.post_ops and Arg.WORKSPACE not in problem


def _in_native_types(problem: PoolingProblem) -> Descs:
    """Most integers go through f32. A maximum keeps its type, and a sum has one 16-bit type."""
    first, second = parts(problem)
    if _takes_bytes(problem):
        return {}
    types = {arg: problem[arg].dtype for arg in (first, second)}
    types |= {arg: "f32" for arg, dtype in types.items() if dtype in INTEGER_TYPES}
    is_maximum = second is Arg.DST and problem.op.algorithm == "max"
    if problem.attr.post_ops:  # They convert from f32, and a sum reads dst's own type.
        types = {first: "f32" if is_maximum else types[first]}
    elif is_maximum:
        types[second] = types[first]
    elif set(types.values()) == {"bf16", "f16"}:
        types[second] = "f32"
    return {arg: problem[arg].with_dtype(dtype) for arg, dtype in types.items()}


def _folded(pool: Lowered, machine: Machine) -> list[Step]:
    """One window of a whole plane is a reduction."""
    taps, is_max = math.prod(it.source for it in pool.window), pool.problem.op.algorithm == "max"
    source = MemoryDesc((pool.planes, taps, pool.inner), pool.read.desc.dtype)
    desc = MemoryDesc((pool.planes, pool.inner), "f32")
    totals = View(Temporary(desc.nbytes), desc)
    fold = Fold(View(pool.read.buffer, source), (), totals, "max" if is_max else "sum")
    stages = [] if is_max else [Eltwise("divide", float(taps), 0.0)]
    result = View(pool.written.buffer, desc.with_dtype(pool.written.desc.dtype))
    return finished_fold_steps(machine, fold, Map(totals, stages, result))


def _routes(pool: Lowered, machine: Machine) -> Iterator[list[PassPlan]]:
    """Taps are numbered from the width outwards, and their gradients routed the other way."""
    # A column is taken as a row: each row has an entry in a table, and vectors of its own.
    axes = _axes(pool, sorted(pool.window, key=lambda slide: slide != Slide()))
    moving = [index for index, axis in enumerate(axes) if axis.slide.kernel > 1]
    yield [_pass(pool, axes, machine)]
    if all(slide.is_whole for slide in pool.window):  # Its taps may be seen as rows of any length.
        size = math.prod(slide.source for slide in pool.window)
        shuffled = max(it for it in range(1, 2 * machine.lanes + 1) if size % it == 0)
        for width in size, shuffled:
            window = [Slide(kernel=it, stride=it, source=it) for it in (1, size // width, width)]
            yield [_pass(pool, _axes(pool, window), machine)]
    taps = math.prod(most_taps(slide, pool.is_forward) for slide in pool.window)
    if len(moving) < 2 or taps <= _FEW_TAPS:
        return
    outwards, is_numbered = moving[::-1], Arg.WORKSPACE in pool.problem
    for order in [outwards if pool.is_forward else moving] if is_numbered else [outwards, moving]:
        passes = []
        for turn, own in enumerate(order):
            waiting = order[turn + 1 :]
            # The axes with one tap go with the first pass.
            active = {own} if turn else set(range(3)) - set(waiting)
            shaped = [
                axis if index in active else _unchanged(axis, (index in waiting) == pool.is_forward)
                for index, axis in enumerate(axes)
            ]
            passes.append(_pass(pool, shaped, machine, turn == 0, not waiting, axes[own]))
        yield passes


def _cost(passes: Sequence[PassPlan]) -> float:
    """Temporaries cost more than their bytes, as they push the tensors out of the caches."""
    return sum(each.nanoseconds for each in passes) * (1 + (len(passes) > 1) / 3)


def _axes(pool: Lowered, window: Sequence[Slide]) -> list[AxisPlan]:
    op, is_numbered = pool.problem.op, Arg.WORKSPACE in pool.problem
    return [
        AxisPlan(
            slide,
            math.prod(inner.kernel for inner in window[index + 1 :]) * is_numbered,
            None if op.algorithm == "max" else op.counted_padding(slide),
        )
        for index, slide in enumerate(window)
    ]


def _unchanged(axis: AxisPlan, is_source: bool) -> AxisPlan:
    size = axis.slide.source if is_source else axis.slide.result
    return AxisPlan(Slide(source=size, result=size))


def _pass(
    pool: Lowered,
    axes: Sequence[AxisPlan],
    machine: Machine,
    is_first: bool = True,
    is_last: bool = True,
    own: AxisPlan | None = None,
) -> PassPlan:
    """`own` is the one axis of a pass that is among several."""
    is_max = pool.problem.op.algorithm == "max"
    if Arg.WORKSPACE not in pool.problem:
        operator = Operator.MAX if is_max else Operator.SUM
    elif pool.is_forward:
        operator = Operator.NUMBERED_MAX if is_first else Operator.MERGED_MAX
    else:
        operator = Operator.ROUTED if is_last else Operator.PARTLY_ROUTED
    between = pool.read.desc.dtype if is_max and pool.is_forward else "f32"
    plan = PassPlan(
        operator,
        pool.is_forward,
        pool.planes,
        axes,
        pool.inner,
        pool.written.desc.dtype if is_last else between,
        pool.read.desc.dtype if is_first else between,
        pool.number_type,
        own.number_unit if own and not is_last else axes[2].slide.kernel,
        _padded_channels(pool) if is_last else 0,
    )
    return planned(plan, machine)


def _padded_channels(pool: Lowered) -> int:
    """Their count, if the last block of them has padding, and a plane can fill bands by itself."""
    desc = pool.written.desc
    blocks = channel_blocks(desc)
    is_tall = math.prod(desc.dims[2:-1]) >= _TALL_PLANE
    return blocks.channels if blocks and is_tall and blocks.channels % blocks.block else 0


def _chained(pool: Lowered, passes: Sequence[PassPlan], machine: Machine) -> list[Step]:
    written, read, workspace = pool.buffers
    steps, read_numbers = [], workspace
    for plan in passes:
        results: Sequence[Buffer] = written, workspace
        if plan is not passes[-1]:
            dtypes = plan.to_dtype, plan.number_dtype
            results = [Temporary(plan.written_size * size_of(dtype)) for dtype in dtypes]
        buffers = results[0], read, results[1], read_numbers
        steps.append(Step(machine.kernel("Pooling", plan), buffers))
        read, read_numbers = results
    return steps


IMPLEMENTATIONS: Implementations = {PoolingForward: (pooling,), PoolingBackward: (pooling,)}
