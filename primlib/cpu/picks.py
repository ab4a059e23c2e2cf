"""One class at each spot, on the CPU."""

from typing import NamedTuple

from primlib.core.dtypes import size_of
from primlib.core.memory_desc import Dims, MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, Step
from primlib.cpu.machine import Machine
from primlib.ops.picks import Pick, PickBackward
from primlib.ops.product import strides_of


class PickPlan(NamedTuple):
    """See src_cpp/kernels/pick.cpp."""

    dims: Dims
    strides: Dims
    offset: int
    item_bytes: int
    ignored: int
    is_backward: bool


def by_spots(problem: Problem[Pick | PickBackward], machine: Machine) -> Program:
    op, (table, classes, values) = problem.op, problem.op.roles
    is_backward = isinstance(op, PickBackward)
    whole = problem[table].with_tag("abc") if is_backward else problem[table]
    descs = {
        table: whole,
        classes: MemoryDesc(problem[classes].dims, "s32"),
        values: MemoryDesc(problem[values].dims, whole.dtype),
    }
    if whole.dims[2] == 1:  # The kernel's inner loop is over the spots.
        whole = whole.permute((2, 1, 0))
    place = whole.dims, strides_of(whole), whole.offset, size_of(whole.dtype)
    kernel = machine.kernel("Pick", PickPlan(*place, op.ignored, is_backward))
    return Program(f"{machine.isa}:pick", descs, [Step(kernel, tuple(descs))])


IMPLEMENTATIONS: Implementations = dict.fromkeys((Pick, PickBackward), (by_spots,))
