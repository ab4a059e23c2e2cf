"""Reorder. With no attributes it is exact up to the last rounding."""

from primlib.core.args import Arg
from primlib.core.attr import NO_ATTR
from primlib.core.dtypes import INTEGER_TYPES, NIBBLE_TYPES, UNSIGNED_TYPES
from primlib.core.problem import Problem
from primlib.ops.reorder import Reorder
from primlib.reference.attributes import dequantised, finished
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import Expected


def reorder(problem: Problem[Reorder], inputs: Inputs) -> Outputs:
    if problem.attr == NO_ATTR:
        return {Arg.DST: Expected(inputs[Arg.SRC])}
    return {Arg.DST: finished(problem, inputs, dequantised(Arg.SRC, inputs))}


def sample(problem: Problem[Reorder], sampler: Sampler) -> Inputs:
    """Wide enough that a few values saturate 8 bits, and under u8 mostly positive."""
    src, dst = problem[Arg.SRC], problem[Arg.DST]
    spread = 60 if src.dtype in INTEGER_TYPES or dst.dtype in INTEGER_TYPES else 4
    if src.dtype in NIBBLE_TYPES or dst.dtype in NIBBLE_TYPES:
        spread = 3
    shift = spread if dst.dtype in UNSIGNED_TYPES else 0
    return {Arg.SRC: sampler.normal(src, spread, then=lambda x: x + shift)}


DEFINITIONS = {Reorder: Definition(reorder, sample)}
