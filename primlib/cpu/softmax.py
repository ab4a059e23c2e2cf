"""Softmax on the CPU: one kernel for each box of the other axes."""

from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.attr import NO_ATTR
from primlib.core.dtypes import FLOAT_TYPES, DataType, size_of
from primlib.core.layout import Axis, divide_up, merged
from primlib.core.loops import Box, Loop, boxes
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, Step, decline_types
from primlib.core.stages import View, operands, result_stages, source_stages
from primlib.core.tags import Format
from primlib.cpu.dropout import with_dropout
from primlib.cpu.elementwise import zero_padding_steps
from primlib.cpu.epilogue import EpiloguePlan, plan_epilogue
from primlib.cpu.machine import Machine
from primlib.cpu.softmax_panels import BUNDLE, PanelShape, cut_panels
from primlib.cpu.softmax_rows import plan_rows
from primlib.ops.softmax import SoftmaxBackward, SoftmaxForward

_NANOSECONDS_PER_VECTOR = 2.5


class SoftmaxPlan(NamedTuple):
    """See SoftmaxLayout in src_cpp/tiles/softmax/softmax_piece.h."""

    formula: str
    dtypes: list[DataType]
    panels: Box
    shape: PanelShape
    block: int
    padding: int
    reader: EpiloguePlan
    writer: EpiloguePlan
    ahead: tuple[int, ...]
    direct: list[bool]
    terms_in_output: bool
    fetches: bool
    piece_nanoseconds: float
    piece_bytes: int


def forward(problem: Problem[SoftmaxForward], machine: Machine) -> Program:
    return _program(problem, machine, problem.op.algorithm, (Arg.DST, Arg.SRC))


def backward(problem: Problem[SoftmaxBackward], machine: Machine) -> Program:
    formula = f"{problem.op.algorithm}_backward"
    return _program(problem, machine, formula, (Arg.DIFF_SRC, Arg.DST, Arg.DIFF_DST))


def _program(
    problem: Problem[SoftmaxForward | SoftmaxBackward],
    machine: Machine,
    formula: str,
    tensors: tuple[Arg, ...],
) -> Program:
    """`tensors` are the output and the inputs."""
    decline_types(problem, "f64")
    problem = problem.settled()
    dims = problem[tensors[0]].dims
    axis = problem.op.axis % len(dims) - len(dims)  # From the end, as operands broadcast.
    block = 1
    if problem.attr == NO_ATTR:  # Stages would write over the zeros in the last block.
        block = _native_block([problem[arg].axes[axis] for arg in tensors], machine)
    if block == 1:
        problem = problem.using({arg: _unblocked(problem[arg], axis) for arg in problem.descs})

    before, after = source_stages(problem), result_stages(problem)
    views = [View(arg, problem[arg]) for arg in tensors] + operands(before + after)
    descs = [view.desc for view in views]
    dtypes = [desc.dtype for desc in descs]
    reader, writer = plan_epilogue(before, dtypes[1], "f32"), plan_epilogue(after, "f32", dtypes[0])
    staged = [bool(after), bool(before), False][: len(tensors)]
    nbytes = sum(desc.nbytes for desc in descs)
    strides = tuple([(merged(desc.axes[axis]) or desc.axes[axis])[0].stride for desc in descs])
    lines, padding = Loop(divide_up(dims[axis], block), strides), -dims[axis] % block
    first_line = _with_padded_lanes(descs, machine)
    first_line[axis] = range(block)
    is_one_float = len(set(dtypes)) == 1 and dtypes[0] in FLOAT_TYPES
    may_be_rows = is_one_float and block == 1 and not before and not after

    steps, buffers = [], tuple([view.buffer for view in views])
    for box in boxes(descs, first_line):
        if may_be_rows and (rows := plan_rows(formula, dtypes[0], box, lines, machine)):
            steps.append(Step(machine.kernel("RowSoftmax", rows), buffers))
            continue
        panels, shape = cut_panels(box, lines, block, size_of(dtypes[1]), machine)
        direct = _direct(dtypes, staged, shape)
        plan = SoftmaxPlan(
            formula,
            dtypes,
            panels,
            shape,
            block,
            padding,
            reader,
            writer,
            ahead=([loop for loop in panels.loops if loop.size > 1] or panels.loops)[-1].strides,
            direct=direct,
            terms_in_output=direct[0] and dtypes[0] == "f32" and not shape.output_shares_cache_sets,
            fetches=2 * nbytes > machine.l3_bytes,
            piece_nanoseconds=shape.piece_floats / machine.lanes * _NANOSECONDS_PER_VECTOR,
            piece_bytes=shape.piece_floats * sum(map(size_of, dtypes[: len(tensors)])),
        )
        steps.append(Step(machine.kernel("Softmax", plan), buffers))
    written = list(dims)
    written[axis] += padding
    if tuple(written) != descs[0].padded_dims:
        steps += zero_padding_steps(machine, tensors[0], descs[0])
    return Program(f"{machine.isa}:softmax", problem.descs, steps)


def _with_padded_lanes(descs: Sequence[MemoryDesc], machine: Machine) -> list[range]:
    """The indices of each axis, and the padding that fills a vector: whole vectors are faster."""
    ranges = list(map(range, descs[0].dims))
    for index, axis in enumerate(descs[0].axes):
        if axis[-1].stride == 1:
            size = len(ranges[index])
            room = min(desc.padded_dims[index] for desc in descs)
            ranges[index] = range(min(room, size + -size % machine.lanes))
    return ranges


def _direct(dtypes: list[DataType], staged: list[bool], shape: PanelShape) -> list[bool]:
    """Which of the output and the inputs skip the dense buffer. 16 bits do if they all can."""
    lanes = shape.axis if shape.along_axis else shape.columns
    is_plain = [not stages and lanes.strides[index] == 1 for index, stages in enumerate(staged)]
    if all(is_plain) and not shape.along_axis and set(dtypes) in ({"bf16"}, {"f16"}):
        return is_plain
    return [plain and dtypes[index] == "f32" for index, plain in enumerate(is_plain)]


def _native_block(axes: Sequence[Axis], machine: Machine) -> int:
    """The innermost block that all arguments have on the axis, if the kernel can use it; or 1."""
    blocks = {merged(axis)[1:] for axis in axes}
    if len(blocks) == 1:
        match blocks.pop():
            case [(size, 1)] if BUNDLE * machine.lanes % size == 0:
                return size
    return 1


def _unblocked(desc: MemoryDesc, axis: int) -> MemoryDesc:
    """`desc`, or a plain layout for the adapter to fill if it has blocks on `axis`."""
    if desc.format is None or -axis > desc.rank or len(merged(desc.axes[axis])) <= 1:
        return desc
    return desc.with_format(Format(desc.format.order, ()))


IMPLEMENTATIONS: Implementations = {
    SoftmaxForward: (with_dropout(forward),),
    SoftmaxBackward: (backward,),
}
