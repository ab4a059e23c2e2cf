"""What layer and group normalisation have in common on the CPU."""

from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType, size_of
from primlib.core.program import Program, Step
from primlib.cpu.elementwise import elementwise_step
from primlib.cpu.machine import Machine
from primlib.ops.composite import Map
from primlib.ops.sample_normalization import Lowered, Sets


class NormalizationPlan(NamedTuple):
    """See src_cpp/tiles/normalization/sample_normalization.h."""

    sets: Sets
    dtype: DataType
    present: list[bool]
    epsilon: float
    centres: bool
    has_global_stats: bool
    streams: bool
    own: object
    """What only one of the kernels needs."""


def bytes_an_element(norm: Lowered) -> int:
    """What is read and written for it."""
    return (2 if norm.is_forward else 3) * size_of(norm.result.desc.dtype)


def normalization_program(
    machine: Machine, norm: Lowered, kind: str, kernel: str, own: object, may_stream: bool
) -> Program:
    op, result = norm.problem.op, norm.result.desc
    is_large = machine.outgrows_caches(result.size * bytes_an_element(norm))
    present = [buffer is not None for buffer in norm.buffers]
    plan = NormalizationPlan(
        *(norm.sets, result.dtype, present, op.epsilon, norm.centres, op.has_global_stats),
        streams=may_stream and is_large and not norm.after,
        own=own,
    )

    def converting(conversions: list[Map]) -> list[Step]:
        return [elementwise_step(machine, *each) for each in conversions]

    step = Step(machine.kernel(kernel, plan), tuple(buffer or Arg.SRC for buffer in norm.buffers))
    steps = [*converting(norm.before), step, *converting(norm.after)]
    return Program(f"{machine.isa}:{kind}_normalization", norm.problem.descs, steps)
