"""Shuffle: an axis, seen as a matrix, is transposed."""

from dataclasses import KW_ONLY
from typing import Any

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.core.layout import Factor
from primlib.core.memory_desc import RUNTIME_DIM
from primlib.core.op import Descs, Op, PropKind, Tensor, gradient_of, reads, writes
from primlib.core.problem import Problem
from primlib.core.shapes import Shapes, normal_axis
from primlib.core.stages import View
from primlib.core.tags import MAX_RANK
from primlib.ops.composite import Composite, Composition, Map


class _Shuffle(Composite):
    _: KW_ONLY
    axis: int = 1
    group_size: int

    def name_axes(self, shapes: Shapes, given: Arg, result: Arg) -> None:
        axis = normal_axis("axis", self.axis, shapes.require_rank(given, 1))
        axes, size = shapes.all_axes(given), shapes[given].dims[axis]
        if self.group_size < 1 or (size != RUNTIME_DIM and size % self.group_size):
            raise InvalidArgumentsError(
                f"group_size is {self.group_size}; expected a divisor of the axis's {size}"
            )
        if len(axes) == MAX_RANK:  # The shuffled axis takes two places.
            raise UnimplementedError(f"{given.name.lower()} has {MAX_RANK} axes; expected fewer")
        shapes.suppose(str(axes[axis]), self.group_size)
        shapes.output(result, axes, like=given)

    def compose(self, problem: Problem[Any]) -> Composition:
        problem = problem.settled()
        axis = self.axis % problem[next(iter(self.roles))].rank
        problem = problem.using(
            {
                arg: desc.with_format(desc.format.without_blocks([axis]))
                for arg, desc in problem.descs.items()
                if desc.format and len(desc.axes[axis]) > 1
            }
        )

        def as_matrix(arg: Arg) -> View:
            """The axis as (group, member)."""
            desc = problem[arg]
            groups, ((_, stride),) = desc.dims[axis] // self.group_size, desc.axes[axis]
            steps = (self.group_size, 1) if arg in (Arg.SRC, Arg.DIFF_SRC) else (1, groups)
            sizes = groups, self.group_size
            pair = [(Factor(size, step * stride),) for size, step in zip(sizes, steps, strict=True)]
            dims = (*desc.dims[:axis], *sizes, *desc.dims[axis + 1 :])
            return View(
                arg, desc.with_axes(dims, (*desc.axes[:axis], *pair, *desc.axes[axis + 1 :]))
            )

        given, result = map(as_matrix, self.roles)
        return Composition(problem, [Map(given, (), result)])


class ShuffleForward(_Shuffle):
    """Along `axis`, dst[member * groups + group] = src[group * group_size + member]."""

    src: Tensor = reads()
    dst: Tensor = writes()
    _: KW_ONLY
    prop_kind: PropKind = "forward_inference"

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        self.name_axes(shapes, Arg.SRC, Arg.DST)

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        tensors = descs[Arg.DST], gradient_of(descs[Arg.SRC])
        return (ShuffleBackward(*tensors, axis=self.axis, group_size=self.group_size),)


class ShuffleBackward(_Shuffle):
    """The inverse shuffle."""

    diff_dst: Tensor = reads()
    diff_src: Tensor = writes()

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        self.name_axes(shapes, Arg.DIFF_DST, Arg.DIFF_SRC)
