"""The dropout attribute on any engine: a step draws the mask, which a stage then reads."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from primlib.core.args import Arg
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Implementation, Program, Step, Temporary, renamed
from primlib.core.stages import View

Draw: TypeAlias = Callable[[Any, float, View, View], list[Step]]
"""Takes a target, the rate and two masks. It draws the first, which is row-major, and copies it to
the second unless they are the same."""


def with_mask_from(draw: Draw, implementation: Implementation) -> Implementation:
    """`implementation` finds `Arg.DROPOUT_MASK` drawn, whether or not the user asked for it."""

    @functools.wraps(implementation)
    def implement(problem: Problem[Any], target: Any) -> Program:
        if Arg.DROPOUT_SEED not in problem:
            return implementation(problem, target)
        result = problem[problem.outputs[0]]
        wanted = problem.descs.get(Arg.DROPOUT_MASK, result.with_format(result.format, "u8"))
        name, descs, steps = implementation(problem.using({Arg.DROPOUT_MASK: wanted}), target)

        drawn = mask = View(Arg.DROPOUT_MASK, descs[Arg.DROPOUT_MASK])
        row_major = MemoryDesc(result.dims, "u8")
        if mask.desc != row_major:
            drawn = View(Temporary(row_major.nbytes), row_major)
        steps = [*draw(target, problem.attr.dropout, drawn, mask), *steps]
        if Arg.DROPOUT_MASK not in problem:
            steps = renamed(steps, {Arg.DROPOUT_MASK: Temporary(mask.desc.nbytes)})
        return Program(name, {arg: descs[arg] for arg in problem.descs}, steps)

    return implement
