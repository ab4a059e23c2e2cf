"""A reduction that takes over the element-wise work before it. Only tracing makes one."""

from dataclasses import KW_ONLY
from typing import Any

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.op import Tensor, reads
from primlib.core.problem import Problem
from primlib.core.shapes import Shapes
from primlib.core.stages import Binary, Eltwise, Stage, view
from primlib.ops.reduction import Reduction

OPERANDS = Arg.SRC_1, Arg.SRC_2, Arg.SRC_3


class MappedReduction(Reduction):
    """Reduces what `steps` make of src. The operands are dense, and laid out as src is."""

    src_1: Tensor = reads()
    src_2: Tensor = reads()
    src_3: Tensor = reads()
    _: KW_ONLY
    steps: tuple[Any, ...]
    """Each is an `Eltwise`, or the name of a binary algorithm, which takes the next operand."""

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        super().infer(shapes, attr)
        for arg in OPERANDS:
            shapes.optional(arg, shapes.names[Arg.SRC])

    def terms(self, problem: Problem[Reduction]) -> list[Stage]:
        operands = (view(problem, arg) for arg in OPERANDS)
        own = [it if isinstance(it, Eltwise) else Binary(it, next(operands)) for it in self.steps]
        return [*own, *super().terms(problem)]
