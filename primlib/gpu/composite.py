"""Ops that are made of maps and folds, on the GPU."""

from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, Step
from primlib.core.stages import View
from primlib.gpu.device import Device
from primlib.gpu.elementwise import map_steps
from primlib.gpu.formula import Formula, copy_of
from primlib.gpu.rows import sum_steps
from primlib.ops.composite import Composite, Fold, Map


def composed(problem: Problem[Composite], device: Device) -> Program:
    settled, parts = problem.op.compose(problem)
    steps = []
    for part in parts:
        steps += map_steps(device, *part) if isinstance(part, Map) else _fold_steps(device, part)
    return Program("cuda:composed", settled.descs, steps)


def _fold_steps(device: Device, fold: Fold) -> list[Step]:
    outer, inner = fold.dst.desc.dims
    dst = View(fold.dst.buffer, fold.dst.desc.reshape((outer, 1, inner)))
    term = copy_of(fold.source).then(fold.stages, dst)
    return sum_steps(device, term.literal(), Formula("value", term.inputs), dst, 1, fold.operator)


IMPLEMENTATIONS: Implementations = {Composite: (composed,)}
