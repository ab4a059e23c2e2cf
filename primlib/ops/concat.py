"""Concat: tensors laid end to end."""

import itertools
from dataclasses import KW_ONLY

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.core.memory_desc import RUNTIME_DIM
from primlib.core.op import AttrSupport, Descs, Tensor, writes
from primlib.core.problem import Problem
from primlib.core.shapes import Shapes, normal_axis
from primlib.core.stages import Binary, View, view
from primlib.core.tags import Format
from primlib.ops.composite import Composition, Map
from primlib.ops.sources import OfSources

_JOINED = "joined length"


class Concat(OfSources):
    """dst holds each source in turn along `axis`. Their other sizes must agree."""

    dst: Tensor = writes()
    _: KW_ONLY
    axis: int

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        rank = shapes.require_rank(Arg.SRC, 1)
        axis = normal_axis("axis", self.axis, rank)

        def names(length: str) -> list[str]:
            return [length if each == axis else f"axis {each}" for each in range(rank)]

        lengths = [f"length of {arg.name.lower()}" for arg in self.source_args]
        for arg, length in zip(self.source_args, lengths, strict=True):
            shapes.expect(arg, names(length))
        if RUNTIME_DIM in map(shapes.size, lengths):
            stated = shapes[Arg.DST].dims[axis : axis + 1] if Arg.DST in shapes else ()
            _suppose_lengths(shapes, lengths, *stated)
            shapes.suppose(_JOINED, sum(map(shapes.typical_size, lengths)))
        else:
            shapes.fix(_JOINED, sum(map(shapes.size, lengths)))
        shapes.output(Arg.DST, names(_JOINED), like=Arg.SRC)
        for arg, quant in attr.scales.items():
            if quant.mask:
                raise UnimplementedError(f"the scales on {arg} are {quant}; expected one value")

    def attr_support(self, descs: Descs) -> AttrSupport:
        return AttrSupport(scales=tuple(self.source_args))

    def _starts(self, problem: Problem["Concat"]) -> list[int]:
        lengths = [problem[arg].dims[self.axis] for arg in self.source_args]
        return list(itertools.accumulate(lengths[:-1], initial=0))

    def settle(self, problem: Problem["Concat"]) -> Problem["Concat"]:
        """Chooses the layouts, so that no source starts within a block of dst."""
        dst, axis = problem[Arg.DST], self.axis % problem[Arg.DST].rank
        formats = (problem[arg].format for arg in (Arg.DST, *self.source_args))
        format = next(filter(None, formats), Format.row_major(dst.rank))
        cuts_blocks = any(start % format.block_size(axis) for start in self._starts(problem))
        if dst.is_any or cuts_blocks:
            dst = dst.with_format(format.without_blocks([axis] * cuts_blocks))
        return problem.using({Arg.DST: dst}).settled_as(dst)

    def compose(self, problem: Problem["Concat"]) -> Composition:
        problem = self.settle(problem)
        dst, axis = problem[Arg.DST], self.axis % problem[Arg.DST].rank
        maps = []
        for arg, start in zip(self.source_args, self._starts(problem), strict=True):
            source, scales = view(problem, arg), Arg.scales(arg)
            offsets = [start * (each == axis) for each in range(dst.rank)]
            part = dst.submemory(source.desc.dims, offsets)
            factors = [problem[scales].broadcast_to(part.dims)] if scales in problem else []
            stages = [Binary("mul", View(scales, factor)) for factor in factors]
            maps.append(Map(source, stages, View(Arg.DST, part)))
        return Composition(problem, maps)


def _suppose_lengths(shapes: Shapes, lengths: list[str], joined: int = RUNTIME_DIM) -> None:
    """Where dst's length is known, the lengths that come at run time share what is left of it."""
    late = [length for length in lengths if shapes.size(length) == RUNTIME_DIM]
    known = sum(shapes.size(length) for length in lengths if length not in late)
    if 0 <= joined < known:
        raise InvalidArgumentsError(f"dst has the length {joined}; expected at least {known}")
    for index, length in enumerate(late):
        share = (joined - known + index) // len(late)
        shapes.suppose(length, shapes.typical_size(length) if joined == RUNTIME_DIM else share)
