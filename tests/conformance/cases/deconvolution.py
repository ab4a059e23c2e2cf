import numpy as np

from primlib import Arg, DeconvolutionForward
from tests.conformance.case import Case, invalid, on_hardware
from tests.conformance.cases import convolution
from tests.conformance.cases.convolution import FREE_AXES, KINDS, directions
from tests.conformance.layouts import md


def forward(*arguments):
    return convolution.forward(*arguments, op=DeconvolutionForward)


def upsampling_cases():
    for kernel, padding in ((2, 0), (3, 1), (4, 1), (1, 0)):
        kind = (2, 19, 5, 6), (17, 19, kernel, kernel), {"strides": 2, "padding": padding}
        for tag, dtype in (("any", "f32"), ("abx", "bf16"), ("axb", "f16")):
            yield from directions(forward(*kind, (tag,) * 3, (dtype,) * 3))
    src, weights = md((2, 5, 4, 4)), md((7, 5, 3, 3))
    for space in ((7, 8), (8, 8)):
        dst = md((2, 7, *space))
        yield from directions(DeconvolutionForward(src, weights, None, dst, strides=2, padding=1))


SRC, WEIGHTS = md((1, 1, 2)), md((1, 1, 2))

CASES = [
    Case(
        DeconvolutionForward(SRC, WEIGHTS, md((1,)), strides=3),
        values={Arg.SRC: [1, 2], Arg.WEIGHTS: [10, 100], Arg.BIAS: 1},
        expected={Arg.DST: np.array([10, 100, 0, 20, 200]) + 1},
    ),
    *on_hardware(
        [
            *upsampling_cases(),
            *(case for kind in KINDS.values() for case in directions(forward(*kind))),
            *convolution.window_cases(DeconvolutionForward),
            *convolution.attribute_cases(DeconvolutionForward, ("3x3", "first", "multiplier")),
        ]
    ),
    invalid(
        r"dst has dims \(1, 1, 8\); expected \(1, 1, 5\)",
        DeconvolutionForward(SRC, WEIGHTS, None, md((1, 1, 8)), strides=3),
    ),
    invalid("dst width would be -1", DeconvolutionForward(SRC, WEIGHTS, padding=2)),
    invalid("weights has dims", DeconvolutionForward(md((1, 2, 2)), md((2, 3, 2)))),
]

CONTRACT = directions(forward((2, 5, 4), (9, 5, 3), {"strides": 2}), free_axes=FREE_AXES)

THREADED = directions(forward((2, 35, 20, 19), (33, 35, 4, 4), {"strides": 2, "padding": 1}))
