"""Convolution and deconvolution on 8-bit integers."""

import itertools

import numpy as np

from primlib import Arg, Attr, ConvolutionForward, DeconvolutionForward, Quant, post
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.cases import convolution
from tests.conformance.cases.convolution import KINDS, WINDOWS
from tests.conformance.layouts import EDGES, md, pick

SRC, WEIGHTS, DST = Arg.SRC, Arg.WEIGHTS, Arg.DST
RELU = post.eltwise("relu")
ANY = ("any",) * 3
OPS = ConvolutionForward, DeconvolutionForward


def layer(kind, types, tags=ANY, op=ConvolutionForward, bias="f32"):
    made = convolution.forward(*kind, tags, types.split(), op)
    return op(made.src, made.weights, bias and md(made.bias.dims, bias), made.dst, **kind[2])


def per_output(op):
    return 3 if op.weights.rank > op.src.rank else 1


def requantised(op, chain=(RELU,)):
    return Case(op, Attr(chain, {SRC: 0, WEIGHTS: per_output(op), DST: 0}, {SRC: 0, DST: 0}))


def kind_cases():
    outputs, tags = itertools.cycle(("u8", "s8", "f32")), itertools.cycle(("any", "any", "abx"))
    for kind, op, src in itertools.product(KINDS.values(), OPS, ("u8", "s8")):
        tag = next(tags)
        yield requantised(layer(kind, f"{src} s8 {next(outputs)}", (tag, "any", tag), op))
        exact = layer(kind, f"{src} s8 s32", (next(tags),) * 3, op, None)
        yield Case(exact, Attr(zero_points={SRC: 2}))


def edge_cases():
    types = itertools.cycle(("u8 s8 u8", "s8 s8 s8", "u8 s8 f32", "s8 s8 f32", "u8 s8 s8"))
    for size in EDGES:
        for src, weights in (
            ((1, size, 4, 5), (19, size, 3, 3)),
            ((1, 8, 4, 5), (size, 8, 1, 1)),
            ((1, size, 9, size % 13 + 3), (size, 1, 1, *[3 + size % 3 * 2] * 2)),
        ):
            parameters = {"padding": weights[-1] // 2, "strides": 1 + size % 2}
            yield requantised(layer((src, weights, parameters), next(types)), ())
    for src in ("u8", "s8"):
        yield requantised(layer(((1, 3, 9, 41), (20, 3, 3, 3), {"padding": 1}), f"{src} s8 u8"))
    for span, groups, op in itertools.product((2, 4, 8, 16), (3, 21), OPS):
        kind = (1, groups * span, 5, 7), (groups, span, span, 3, 3), {"padding": 1}
        yield requantised(layer(kind, next(types), ANY, op))
        exact = layer(kind, "s8 s8 s32", ("abx", "any", "any"), op, "s32")
        yield Case(exact, Attr([RELU] * (groups == 3), zero_points={SRC: 2}))


def tile_cases():
    """Each height of the narrow tiles, and windows that are summed one line or tap at a time."""
    types = itertools.cycle(("u8 s8 u8", "s8 s8 s8", "u8 s8 f32", "s8 s8 u8", "u8 s8 s32"))
    for rows, outputs in itertools.product((1, 3, 5, 7, 9, 35), (16, 29, 32, 43)):
        yield requantised(layer(((1, 12, rows), (outputs, 12, 1), {}), next(types)))
    for inputs, outputs in itertools.product((16, 20, 22, 28, 44), (4, 8, 9, 35, 67)):
        kind = (1, inputs, 4, 9), (outputs, inputs, 3, 1), {"padding": (1, 0)}
        yield requantised(layer(kind, next(types)))
    for inputs, outputs in itertools.product((4, 8, 12, 20, 140), (9, 16)):
        pointwise = (1, inputs, 5, 7), (outputs, inputs, 1, 1), {"padding": inputs % 3}
        yield requantised(layer(pointwise, "s8 s8 s8"))
        exact = layer(pointwise, "s8 s8 s32", bias=None)
        yield Case(exact, Attr(zero_points={WEIGHTS: 1} if inputs == 8 else {}))
    yield requantised(layer(((1, 336, 3, 4), (21, 16, 16, 3, 3), {"padding": 1}), "s8 s8 f32"))
    for size, window in (((3, 4), (3, 3)), ((7, 6), (5, 5)), ((3, 4, 3), (3, 3, 3))):
        kind = (1, 130, *size), (70, 130, *window), {"padding": window[0] // 2}
        for op in (*OPS, ConvolutionForward):
            yield requantised(layer(kind, next(types), ANY, op))


def zero_point_cases():
    for parameters, op in itertools.product(WINDOWS, OPS):
        for weights in ((17, 6, 3, 3), (6, 1, 1, 3, 3)):
            each = layer(((2, 6, 9, 10), weights, parameters), "u8 s8 s32", ANY, op, "s32")
            yield Case(each, Attr(zero_points={SRC: 0}))
    kinds = [KINDS[name] for name in ("3x3", "first", "depthwise", "groups", "multiplier")]
    for kind, op, types in itertools.product(kinds, OPS, ("u8 u8", "s8 s8")):
        each = layer(kind, f"{types} s32", ANY, op, None)
        for zero_points in ({}, {WEIGHTS: 1}, {SRC: 2, WEIGHTS: per_output(each)}):
            yield Case(each, Attr(zero_points=zero_points))
    far = np.resize([300, -70_000, 255, -1], (1, 19, 1, 1))
    for src in ("u8", "s8"):
        each = layer(KINDS["3x3"], f"{src} s8 s32", bias=None)
        yield Case(each, Attr(zero_points={SRC: 2}), values={Arg.zero_points(SRC): far})
    for window, tag, dst in itertools.product(
        ((3, 3), (5, 5), (2, 2)), ("any", "abx"), ("s32", "f32")
    ):
        kind = (1, 19, 6, 7), (19, 1, 1, *window), {"padding": 1}
        each = layer(kind, f"u8 s8 {dst}", (tag, "any", tag), bias=None)
        values = {Arg.zero_points(SRC): far * 7}
        yield Case(each, Attr(zero_points={SRC: 2}), values=values)


def lane_cases():
    """Depthwise layers with zero points that no sliding tile takes, around a panel's edges."""
    types = itertools.cycle(("u8 s8 u8", "s8 s8 s8", "u8 u8 f32", "u8 s8 s32", "s8 u8 u8"))
    windows = itertools.cycle(((4, 4), (1, 9), (2, 3)))
    for channels, op in itertools.product((2, 16, 63, 64, 83), OPS):
        kind = (1, channels, 9, 13), (channels, 1, 1, *next(windows)), {"padding": (0, 1)}
        each = layer(kind, next(types), ANY, op)
        yield requantised(each)
        yield Case(each, Attr([RELU], {WEIGHTS: 3}, {SRC: 2, WEIGHTS: 3}))


def epilogue_cases():
    chains = [], [post.sum(0.5, 1), RELU], [post.prelu(2), post.eltwise("gelu_erf")]
    for name, dst, chain in itertools.product(("3x3", "depthwise"), ("bf16", "s32", "u8"), chains):
        op = layer(KINDS[name], f"u8 s8 {dst}", bias="s8")
        yield requantised(op, chain)
        yield Case(op, Attr(chain, {SRC: 1, WEIGHTS: per_output(op), DST: 2}, {DST: 2}))
    for mask in range(4):
        yield Case(layer(KINDS["groups"], "s8 s4 f32"), Attr([RELU], {WEIGHTS: mask}))
    for kind in KINDS.values():
        yield Case(layer(kind, "s8 s8 s32", bias="s32"), Attr([RELU]))


def deep_cases():
    """Several slices of the depth, and sums that pass what s32 holds."""
    kind = (1, 1100, 4, 5), (70, 1100, 3, 3), {"padding": 1}
    yield requantised(layer(kind, "s8 s8 u8"))
    yield Case(layer(kind, "u8 u8 s32", bias="s32"), Attr(zero_points={SRC: 2, WEIGHTS: 1}))
    op = layer(((1, 9000, 3, 3), (3, 9000, 3, 3), {}), "u8 s8 f32", bias=None)
    yield Case(op, values={SRC: 255, WEIGHTS: -128}, expected={DST: -255 * 128 * 81_000}, rtol=1e-7)


def pitfalls():
    ones = layer(((1, 3, 5, 5), (8, 3, 5, 5), {}), "u8 s8 s32", (None,) * 3, bias=None)
    yield Case(ones, values={SRC: 1, WEIGHTS: 1}, expected={DST: 75})
    for weights, depth in (((5, 66, 3, 3), 594), ((66, 1, 1, 3, 3), 9)):
        op = layer(((1, 66, 4, 4), weights, {}), "u8 s8 s32", bias=None)
        for weight in (127, -128):
            yield Case(op, values={SRC: 255, WEIGHTS: weight}, expected={DST: 255 * weight * depth})
    # Padding is the real value 0, whatever the zero point.
    op = layer(((1, 1, 3), (1, 1, 3), {"padding": 1}), "u8 s8 s32", bias=None)
    values = {SRC: [11, 12, 13], WEIGHTS: 1, Arg.zero_points(SRC): 10}
    yield Case(op, Attr(zero_points={SRC: 0}), values=values, expected={DST: [3, 6, 5]})
    for dst, highest in (("s8", 127), ("u8", 255)):
        op = layer(((1, 4, 1), (2, 4, 1), {}), f"u8 s8 {dst}", bias=None)
        values = {SRC: 1, WEIGHTS: 1, Arg.scales(WEIGHTS): [[[np.nan]], [[1e30]]]}
        yield Case(op, Attr(scales={WEIGHTS: 1}), values=values, expected={DST: [[0], [highest]]})
    op = layer(((1, 2, 3, 3), (2, 1, 1, 3, 3), {}), "u8 s8 s32", bias="s32")
    values = {SRC: 1, WEIGHTS: 1, Arg.BIAS: 2**30}
    yield Case(op, values=values, expected={DST: 2**30 + 9})


PLAIN = layer(KINDS["3x3"], "u8 s8 s32")

CASES = [
    *(requantised(layer(KINDS[name], "u8 s8 u8")) for name in ("3x3", "depthwise")),
    *list(pitfalls())[:2],
    *on_hardware(list(pitfalls())[2:]),
    *on_hardware([*kind_cases(), *edge_cases(), *zero_point_cases(), *epilogue_cases()]),
    *on_hardware([*tile_cases(), *lane_cases(), *deep_cases()]),
    unimplemented("weights", layer(KINDS["3x3"], "u8 f32 f32")),
    unimplemented("the channels", PLAIN, Attr(zero_points={SRC: 4})),
    unimplemented("summed axis", PLAIN, Attr(zero_points={WEIGHTS: 2})),
    unimplemented("no groups", PLAIN, Attr(zero_points={SRC: Quant(2, (1, 19, 1, 1))})),
    unimplemented(
        "exact", ConvolutionForward(PLAIN.src, PLAIN.weights, algorithm="winograd"), Attr()
    ),
    invalid("mask", PLAIN, Attr(zero_points={SRC: 16})),
    invalid("mask", PLAIN, Attr(scales={WEIGHTS: 18})),
    invalid("divisors", PLAIN, Attr(zero_points={SRC: Quant(2, (1, 4, 1, 1))})),
]

CONTRACT = [
    Case(
        layer(((2, 5, 6, 7), (9, 5, 3, 3), {"padding": 1}), "s8 s8 f32", (None,) * 3),
        Attr(scales={WEIGHTS: 1}, zero_points={SRC: 2}),
        free_axes=convolution.FREE_AXES,
    )
]

THREADED = [
    requantised(layer(kind, "s8 s8 u8"))
    for kind in (
        ((2, 70, 30, 29), (130, 70, 3, 3), {"padding": 1}),
        ((2, 96, 25, 23), (6, 16, 16, 3, 3), {"padding": 1}),
        ((2, 70, 45, 43), (70, 1, 1, 3, 3), {"padding": 1}),
    )
]


def random_case(rng):
    op = convolution.random_case(rng).op
    if type(op) not in OPS:
        return random_case(rng)
    types = pick(rng, ("u8", "s8")), pick(rng, ("s8", "s8", "u8")), pick(rng, ("s32", "f32"))
    descs = op.tensors()
    changes = {
        arg: descs[arg].with_dtype(dtype)
        for arg, dtype in zip((SRC, WEIGHTS, DST), types, strict=True)
    }
    zero_points = pick(rng, ({}, {SRC: 0}, {SRC: 2}, {SRC: 0, WEIGHTS: per_output(op)}))
    return Case(op.with_tensors(changes), Attr(zero_points=zero_points))
