"""Dropout masks on the CPU."""

import functools
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dropout import ROW_LENGTH, least_kept
from primlib.core.program import Step
from primlib.core.stages import View
from primlib.cpu.elementwise import elementwise_step
from primlib.cpu.machine import Machine
from primlib.ops.dropout import with_mask_from


class MaskPlan(NamedTuple):
    size: int
    row_length: int
    least_kept: int


def _draw(machine: Machine, rate: float, drawn: View, mask: View) -> list[Step]:
    plan = MaskPlan(drawn.desc.size, ROW_LENGTH, least_kept(rate))
    step = Step(machine.kernel("DropoutMask", plan), (Arg.DROPOUT_SEED, drawn.buffer))
    return [step] if drawn is mask else [step, elementwise_step(machine, drawn, [], mask)]


with_dropout = functools.partial(with_mask_from, _draw)
