"""Binary: an operator between the elements of two tensors."""

from dataclasses import KW_ONLY
from typing import Literal, get_args

from primlib.core import stages
from primlib.core.algorithms import BinaryAlgorithm
from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import INTEGER_TYPES
from primlib.core.errors import InvalidArgumentsError
from primlib.core.op import AttrSupport, Descs, Tensor, reads, writes
from primlib.core.post import PostOp
from primlib.core.problem import Problem
from primlib.core.shapes import Shapes
from primlib.core.stages import View, broadcast, result_stages, stages_for, view
from primlib.ops.composite import Composite, Composition, Map

COMPARISONS = ("ge", "gt", "le", "lt", "eq", "ne")
_MIRRORED = {"ge": "le", "gt": "lt", "le": "ge", "lt": "gt"} | {
    name: name for name in ("add", "mul", "min", "max", "eq", "ne")
}


class Binary(Composite):
    """dst = algorithm(src, src_1). The sources broadcast by NumPy's rules.

    A comparison gives 1 or 0. `select` gives src where src_2 is not 0, and src_1 elsewhere.
    """

    src: Tensor = reads()
    src_1: Tensor = reads()
    dst: Tensor = writes(in_place_of=Arg.SRC)
    src_2: Tensor = reads()
    _: KW_ONLY
    algorithm: Literal[BinaryAlgorithm, "select"]

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        selects = self.algorithm == "select"
        if Arg.SRC_2 in shapes and not selects:
            raise InvalidArgumentsError(f"src_2 is given; {self.algorithm} expects no condition")
        sources = [Arg.SRC, Arg.SRC_1, *[Arg.SRC_2] * selects]
        axes = [f"axis {axis}" for axis in range(max(shapes[arg].rank for arg in sources))]
        for arg in sources:
            shapes.expect(arg, axes, broadcasts=len(axes))
        shapes.close(axes)
        fullest = max(sources, key=lambda arg: sum(size != 1 for size in shapes[arg].dims))
        shapes.output(Arg.DST, axes, like=fullest, dtype=shapes[Arg.SRC].dtype)

    def attr_support(self, descs: Descs) -> AttrSupport:
        return AttrSupport(get_args(PostOp), scales=(Arg.SRC, Arg.SRC_1))

    def is_exact(self, problem: Problem["Binary"]) -> bool:
        """Whether it works on all 32 bits of integers, which f32 would round."""
        types = {problem[Arg.SRC].dtype, problem[Arg.SRC_1].dtype}
        is_whole = problem[Arg.DST].dtype in INTEGER_TYPES or self.algorithm in COMPARISONS
        has_steps = bool(problem.attr.scales or problem.attr.post_ops)
        return "s32" in types and types <= {*INTEGER_TYPES, "bool"} and is_whole and not has_steps

    def compose(self, problem: Problem["Binary"]) -> Composition:
        problem = _settled(problem)
        if self.is_exact(problem):
            tensors = {arg: problem[arg] for arg in (Arg.SRC, Arg.SRC_1, Arg.DST)}
            problem = problem.using(
                {
                    arg: desc.with_format(desc.format, "s32")
                    for arg, desc in tensors.items()
                    if desc.dtype != "s32"
                }
            )
        return Composition(problem, _maps(problem))


def _settled(problem: Problem[Binary]) -> Problem[Binary]:
    """Lays each "any" out like the largest tensor of its rank, where that adds no padding."""
    fixed = [desc for desc in problem.descs.values() if not desc.is_any]
    changes = {}
    for arg, desc in problem.descs.items():
        models = [other for other in fixed if other.rank == desc.rank]
        if desc.is_any and models:
            model = max(models, key=lambda other: other.size)
            alike = desc.with_format(model.format)
            if desc.dims == model.dims or alike.padded_dims == desc.dims:
                changes[arg] = alike
    return problem.using(changes).settled()


def _maps(problem: Problem[Binary]) -> list[Map]:
    """What computes dst, in order. The layouts must be settled."""
    algorithm: str = problem.op.algorithm
    first, second, dst = Arg.SRC, Arg.SRC_1, view(problem, Arg.DST)
    # Kernels are fastest where the tensor that they broadcast is the operand.
    if problem[first].size < problem[second].size and algorithm in _MIRRORED:
        first, second, algorithm = second, first, _MIRRORED[algorithm]
    result, operand = [], view(problem, second)
    if Arg.scales(second) in problem:
        scaled = stages.temporary_like(operand, problem.real_type)
        scales = View(
            Arg.scales(second), problem[Arg.scales(second)].broadcast_to(scaled.desc.dims)
        )
        result.append(Map(operand, [stages.Binary("mul", scales)], scaled))
        operand = scaled
    operand = operand._replace(desc=operand.desc.broadcast_to(dst.desc.dims))
    steps = stages_for(problem, ("mul", Arg.scales(first)))
    if algorithm == "select":
        steps.append(stages.Select(operand, broadcast(problem, Arg.SRC_2)))
    else:
        steps.append(stages.Binary(algorithm, operand))
    return [*result, Map(broadcast(problem, first), steps + result_stages(problem), dst)]
