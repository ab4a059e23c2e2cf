import numpy as np

from primlib import Arg, PreluBackward, PreluForward
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.layouts import md, pick, random_dims, random_layout


def directions(src, weights):
    return [Case(PreluForward(src, weights)), Case(PreluBackward(src, weights, src))]


KNOWN = {Arg.SRC: [[-2, 0, 3], [np.nan, -1, np.inf]], Arg.WEIGHTS: [[0.5], [-3]]}

CASES = [
    Case(
        PreluForward(md((2, 3)), md((2, 1))),
        values=KNOWN,
        expected={Arg.DST: [[-1, 0, 3], [np.nan, 3, np.inf]]},
    ),
    Case(
        PreluBackward(md((2, 3)), md((2, 1)), md((2, 3))),
        values={**KNOWN, Arg.DIFF_DST: 4},
        expected={Arg.DIFF_SRC: [[2, 2, 4], [-12, -12, 4]], Arg.DIFF_WEIGHTS: [[-8], [np.nan]]},
    ),
    *directions(md((2, 3, 5), "bf16", "aBc8b"), md((1, 3, 1), "f32", "any")),
    *on_hardware(
        case
        for tag in ("nchw", "nhwc", "nChw16c")
        for dims in ((1, 1, 1, 1), (1, 19, 1, 1), (3, 1, 1, 5), (3, 19, 4, 5))
        for case in directions(md((3, 19, 4, 5), "f32", tag), md(dims, "f32", "any"))
    ),
    *on_hardware(
        Case(PreluBackward(md(dims, dtype), md(kept, dtype), md(dims, dtype)))
        for dtype in ("f32", "bf16")
        for dims, kept in (((2, 3, 40_001), (1, 3, 1)), ((5000, 32), (1, 32)), ((130, 3), (1, 3)))
    ),
    *on_hardware(
        case
        for dtype, tag in (("f32", "aBx8b"), ("f16", "aBx16b"), ("f32", "aBx4b"))
        for dims in ((2, 3, 1), (2, 35, 1101))
        for case in directions(md(dims, dtype, tag), md((1, dims[1], 1)))
    ),
    invalid("weights has dims", PreluForward(md((2, 3)), md((3,)))),
    invalid("weights has dims .2, 2.", PreluForward(md((2, 3)), md((2, 2)))),
    unimplemented("src is s8", PreluBackward(md((2, 3), "s8"), md((1, 3)), md((2, 3)))),
]

DATA, SLOPES = md((7, 3, 19)), md((1, 3, 1))
CONTRACT = [
    Case(PreluForward(DATA, SLOPES, DATA)),
    Case(PreluBackward(DATA, SLOPES, DATA, DATA, SLOPES)),
]

THREADED = directions(md((5, 24, 57, 57)), md((1, 24, 1, 1)))


def random_case(rng):
    dims = random_dims(rng, rng.integers(1, 5))
    weights = random_layout(rng, [pick(rng, (1, size)) for size in dims])
    return pick(rng, directions(random_layout(rng, dims), weights))
