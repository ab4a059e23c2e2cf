"""The epilogue: bias, scales, post-ops and zero points as one list of steps on each result.

Back ends apply the stages in order, in f32 or better, and round once to the type of dst.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias, TypeVar

from primlib.core import post
from primlib.core.algorithms import Eltwise
from primlib.core.args import Arg
from primlib.core.attr import NO_ATTR
from primlib.core.dropout import kept_factor
from primlib.core.dtypes import DataType
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Op
from primlib.core.post import Sum
from primlib.core.problem import Problem
from primlib.core.program import Buffer, Temporary

__all__ = ["Binary", "Eltwise", "Select", "Stage", "Sum", "View"]

How = TypeVar("How")

_QUANTISATION = ("div", Arg.scales(Arg.DST)), ("add", Arg.zero_points(Arg.DST))


class View(NamedTuple):
    """A buffer under a descriptor that suits a kernel."""

    buffer: Buffer
    desc: MemoryDesc


class Binary(NamedTuple):
    """`value = algorithm(value, operand)`, for a binary algorithm or "prelu".

    "sum" gives `value + alpha * operand`, and "scaled_mul" `value * (alpha * operand)`.
    """

    algorithm: str
    operand: View
    alpha: float = 0.0
    beta: float = 0.0
    """For a back end's own functions, such as an activation's gradient."""


class Select(NamedTuple):
    """`value = value if condition else operand`."""

    operand: View
    condition: View
    by_sign: bool = False
    """Whether the value stays where the condition is not positive, rather than not zero."""


Stage: TypeAlias = Eltwise | Binary | Select | Sum
"""Every view in a stage has the dims of dst. A `Sum` has its dtype filled in."""


def operands(stages: Iterable[Stage]) -> list[View]:
    """The views that `stages` read, in order."""
    return [field for stage in stages for field in stage if isinstance(field, View)]


def with_operands(
    stages: Iterable[Stage], change: Callable[[View, How], View], how: How
) -> list[Stage]:
    """The stages with `change(operand, how)` in place of each operand."""
    result: list[Stage] = []
    for stage in stages:
        if isinstance(stage, Binary):
            stage = stage._replace(operand=change(stage.operand, how))
        elif isinstance(stage, Select):
            stage = Select(change(stage.operand, how), change(stage.condition, how), stage.by_sign)
        result.append(stage)
    return result


def view(problem: Problem[Op], arg: Arg) -> View:
    return View(arg, problem[arg])


def temporary_like(model: View, dtype: DataType) -> View:
    desc = model.desc.with_format(model.desc.format, dtype)
    return View(Temporary(desc.nbytes), desc)


def broadcast(problem: Problem[Op], arg: Arg) -> View:
    return View(arg, problem[arg].broadcast_to(problem[Arg.DST].dims))


def stages_for(problem: Problem[Op], *wanted: tuple[str, Arg]) -> list[Stage]:
    """A binary stage for each (algorithm, argument) whose argument the problem has."""
    descs = problem.descs
    return [Binary(name, broadcast(problem, arg)) for name, arg in wanted if arg in descs]


def source_stages(problem: Problem[Op]) -> list[Stage]:
    """Turns a quantised src of dst's dims into real values."""
    return stages_for(problem, ("sub", Arg.zero_points(Arg.SRC)), ("mul", Arg.scales(Arg.SRC)))


def dropout_stages(problem: Problem[Op]) -> list[Stage]:
    if Arg.DROPOUT_MASK not in problem.descs:
        return []
    return [
        Binary("scaled_mul", view(problem, Arg.DROPOUT_MASK), kept_factor(problem.attr.dropout))
    ]


def result_stages(problem: Problem[Op]) -> list[Stage]:
    """Dropout, the post-ops, and then the quantisation of dst."""
    if problem.attr is NO_ATTR:
        return []
    stages = dropout_stages(problem)
    for index, post_op in enumerate(problem.attr.post_ops):
        match post_op:
            case Eltwise():
                stages.append(post_op)
            case Sum():
                stages.append(post_op._replace(dtype=post_op.dtype or problem[Arg.DST].dtype))
            case post.BinaryPostOp():
                stages += stages_for(problem, (post_op.algorithm, Arg.post_op(index)))
            case post.PreluPostOp():
                stages += stages_for(problem, ("prelu", Arg.post_op(index)))
            case post.SelectPostOp():
                operand = broadcast(problem, Arg.post_op(index))
                stages.append(Select(operand, broadcast(problem, Arg.post_op_condition(index))))
    return stages + stages_for(problem, *_QUANTISATION)
