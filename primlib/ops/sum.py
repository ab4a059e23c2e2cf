"""Sum: a weighted sum of tensors."""

from dataclasses import KW_ONLY

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.errors import InvalidArgumentsError
from primlib.core.op import Tensor, writes
from primlib.core.problem import Problem
from primlib.core.shapes import Shapes
from primlib.core.stages import Binary, Eltwise, Stage, temporary_like, view
from primlib.ops.composite import Composition, Map
from primlib.ops.sources import OfSources

# More streams than this outrun a CPU's prefetchers and a GPU's registers.
_STAGES_A_PASS = 16


class Sum(OfSources):
    """dst = the sum of scales[i] * sources[i], rounded once. All have the same dims."""

    dst: Tensor = writes(in_place_of=Arg.SRC)
    _: KW_ONLY
    scales: tuple[float, ...] | None = None

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        if self.scales is not None and len(self.scales) != len(self.sources):
            raise InvalidArgumentsError(
                f"scales are {self.scales}; expected {len(self.sources)}, one for each source"
            )
        axes = shapes.all_axes(Arg.SRC)
        for arg in self.source_args:
            shapes.expect(arg, axes)
        shapes.output(Arg.DST, axes, like=Arg.SRC)

    def compose(self, problem: Problem["Sum"]) -> Composition:
        problem = problem.settled()
        first, *scales = self.scales or (1.0,) * len(self.sources)
        stages: list[Stage] = [Eltwise("linear", first, 0.0)] * (first != 1)
        for arg, scale in zip(self.source_args[1:], scales, strict=True):
            stages.append(Binary("sum", view(problem, arg), scale))
        source, dst = view(problem, Arg.SRC), view(problem, Arg.DST)
        maps, partial = [], temporary_like(dst, problem.real_type)
        while len(stages) > _STAGES_A_PASS:
            maps.append(Map(source, stages[:_STAGES_A_PASS], partial))
            source, stages = partial, stages[_STAGES_A_PASS:]
        return Composition(problem, [*maps, Map(source, stages, dst)])
