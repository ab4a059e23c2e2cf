"""Ops that are made of maps and folds, on the CPU."""

import math
from typing import NamedTuple

from primlib.core.dtypes import DataType, size_of
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, Step, Temporary, decline_types
from primlib.core.stages import Eltwise, View, operands, with_operands
from primlib.cpu.channel_blocks import ChannelBlocks
from primlib.cpu.epilogue import EpiloguePlan, plan_epilogue
from primlib.cpu.exact import exact_step
from primlib.cpu.machine import Machine
from primlib.cpu.passes import padded_axis, reaches
from primlib.ops.composite import Composite, Fold, Map, Operator

# The most terms that one lane takes in sequence, so that sums do not drift.
LONGEST_RUN = 64
# As in src_cpp/kernels/fold.cpp.
_CHAINS, _PIECE = 4, 4096
# The vectors of totals that hide the latency of updating one in memory.
_LINE_VECTORS = 8
# An operand whose values each serve this many results is cheap to copy.
_SMALL_OPERAND = 16


class FoldPlan(NamedTuple):
    operator: Operator
    outer: int
    length: int
    inner: int
    part: int
    abreast: int
    item_bytes: int
    epilogue: EpiloguePlan | None
    dtype: DataType
    """Of what is folded: only sums and maxima read 16 bits where they lie."""
    squares: bool
    divisor: float = 1.0
    block: int = 1
    last_channels: int = 0
    """Those of the last block that are not padding."""


def composed(problem: Problem[Composite], machine: Machine) -> Program:
    decline_types(problem, "f64")
    settled, parts = problem.op.compose(problem)
    steps: list[Step] = []
    left = [part for part in parts if part.dst.desc.size]
    while left:
        part = left.pop(0)
        if isinstance(part, Map):
            steps += _map_steps(machine, part)
        elif len(left) == 1 and isinstance(last := left[0], Map):
            steps, left = steps + finished_fold_steps(machine, part, last), []
        else:
            steps += fold_steps(machine, part)
    return Program(f"{machine.isa}:composed", settled.descs, steps)


def _map_steps(machine: Machine, part: Map) -> list[Step]:
    """A small operand first gets the padding of dst, so that the last blocks are whole too."""
    source, stages, dst = part
    steps: list[Step] = []

    def padded(operand: View, axis: int) -> View:
        desc = operand.desc
        differs = [any(stride for _, stride in factors) for factors in desc.axes]
        sizes = [size if own else 1 for size, own in zip(desc.dims, differs, strict=True)]
        is_small = math.prod(sizes) * _SMALL_OPERAND <= desc.size
        if not is_small or reaches(desc, axis, dst.desc.padded_dims[axis]):
            return operand
        distinct = desc.submemory(sizes, [0] * desc.rank)
        copy = distinct.with_format(dst.desc.format)
        buffer = Temporary(copy.nbytes)
        steps.append(exact_step(machine, View(operand.buffer, distinct), [], View(buffer, copy)))
        return View(buffer, copy.broadcast_to(desc.dims))

    if dst.desc.is_dense and (axis := padded_axis(dst.desc)) is not None:
        stages = with_operands(stages, padded, axis)
    return [*steps, exact_step(machine, source, stages, dst)]


def finished_fold_steps(
    machine: Machine, fold: Fold, last: Map, blocks: ChannelBlocks | None = None
) -> list[Step]:
    """A fold and the last map. Where that only copies or divides its totals, the fold does so."""
    totals, stages, dst = last
    divisors = [it.alpha for it in stages if isinstance(it, Eltwise) and it.algorithm == "divide"]
    is_plain = totals.desc == dst.desc and dst.desc.padded_dims == dst.desc.dims
    if totals.buffer is fold.dst.buffer and is_plain and len(divisors) == len(stages) <= 1:
        return fold_steps(machine, fold._replace(dst=dst), blocks, *divisors)
    return [*fold_steps(machine, fold, blocks), exact_step(machine, *last)]


def fold_steps(
    machine: Machine, fold: Fold, blocks: ChannelBlocks | None = None, divisor: float = 1.0
) -> list[Step]:
    """A long axis is folded in parts, and then the parts are.

    With `blocks` the axis is that of the blocks, and each is folded too.
    """
    source, stages, dst, operator = fold
    outer, length, inner = source.desc.dims
    abreast = 1 if blocks else _rows_abreast(machine, length, inner)
    longest = LONGEST_RUN * (_CHAINS * machine.lanes if inner == 1 else abreast)
    part = max(min(length, longest), 1)
    dtype = source.desc.dtype
    squares = operator == "sum" and list(stages) == [Eltwise("square", 0.0, 0.0)]
    direct_types = ("f32", "bf16", "f16") if operator in ("sum", "max") else ("f32",)
    is_direct = (squares or not stages) and dtype in direct_types
    plan = FoldPlan(
        operator, outer, length, inner, part, abreast, size_of(dtype), None, dtype, squares
    )
    if not is_direct:
        epilogue = plan_epilogue(stages, dtype, "f32")
        plan = plan._replace(epilogue=epilogue, dtype="f32", squares=False)
    if blocks:
        plan = plan._replace(
            block=blocks.block, last_channels=(blocks.channels - 1) % blocks.block + 1
        )
    kernel = machine.kernel("Fold", plan._replace(divisor=divisor) if length <= part else plan)
    others = [view.buffer for view in operands(stages)]
    if length <= part:
        return [Step(kernel, (source.buffer, dst.buffer, *others))]
    desc = MemoryDesc((outer, math.ceil(length / part), inner // plan.block), "f32")
    parts = View(Temporary(desc.nbytes), desc)
    rest = fold_steps(machine, Fold(parts, (), dst, operator), divisor=divisor)
    return [Step(kernel, (source.buffer, parts.buffer, *others)), *rest]


def _rows_abreast(machine: Machine, length: int, inner: int) -> int:
    """Enough rows to make a line of several whole vectors, if that leaves several lines."""
    whole = machine.lanes // math.gcd(machine.lanes, inner)
    count = whole * math.ceil(_LINE_VECTORS * machine.lanes / (whole * inner))
    return count if count * inner <= _PIECE // 4 and 4 * count <= length else 1


IMPLEMENTATIONS: Implementations = {Composite: (composed,)}
