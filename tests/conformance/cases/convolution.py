import itertools

import numpy as np
from numpy import inf, nan

import primlib as pl
from primlib import Arg, Attr, ConvolutionForward, post
from primlib.core.problem import describe
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.cases.matmul import small_integers
from tests.conformance.layouts import EDGES, md, pick, random_layout

FLT_MAX = float(np.finfo(np.float32).max)

# A layer for each kind of kernel: src's dims, the weights' dims, and parameters.
KINDS = {
    "3x3": ((2, 19, 9, 11), (35, 19, 3, 3), {"padding": 1}),
    "1x1": ((2, 19, 5, 7), (35, 19, 1, 1), {}),
    "strided 1x1": ((2, 16, 7, 8), (17, 16, 1, 1), {"strides": 2}),
    "first": ((1, 3, 15, 14), (20, 3, 7, 7), {"strides": 2, "padding": 3}),
    "depthwise": ((2, 35, 7, 9), (35, 1, 1, 3, 3), {"padding": 1}),
    "multiplier": ((2, 5, 9, 8), (5, 3, 1, 3, 3), {"strides": 2, "padding": 1}),
    "small groups": ((2, 20, 6, 7), (5, 4, 4, 3, 3), {"padding": 1}),
    "groups": ((1, 32, 6, 5), (2, 24, 16, 3, 3), {"padding": 1}),
    "1-D": ((2, 9, 70), (18, 9, 5), {"dilation": 3, "padding": 4}),
    "3-D": ((1, 5, 4, 6, 7), (17, 5, 2, 3, 3), {"strides": (1, 2, 1), "padding": (0, 1, 1)}),
}
WINDOWS = [
    {"padding": 4},
    {"padding": (0, 2), "padding_r": (3, 0)},
    {"padding": (-1, 1), "padding_r": (1, -2)},
    {"strides": 2, "padding": 0, "padding_r": 1},
    {"strides": (4, 3), "padding": 2},
    {"dilation": 2, "padding": 2},
    {"strides": 2, "dilation": 2, "padding": 1},
    {"strides": (3, 2), "dilation": (2, 3), "padding": 7},
]


def forward(src, weights, parameters, tags=(None,) * 3, types=("f32",) * 3, op=ConvolutionForward):
    """A forward op with a bias and all its tensors."""
    dst = describe(op(md(src), md(weights), **parameters), Attr()).descs[Arg.DST].dims
    src, weights, dst = map(md, (src, weights, dst), types, tags)
    return op(src, weights, md(dst.dims[1:2], types[1]), dst, **parameters)


def directions(op, **options):
    return [Case(each, **options) for each in (op, *op.backward(op.tensors()))]


def edge_cases():
    for index, size in enumerate(EDGES):
        tags = ("axb", ("any", "abx", "xba")[index % 3], "axb")
        kernel, parameters = (((3, 3), {"padding": 1}), ((1, 1), {}), ((2, 3), {}))[index % 3]
        for src, weights in (
            ((1, size, 4, 5), (19, size, *kernel)),
            ((1, 5, 4, 5), (size, 5, *kernel)),
            ((2, 5, 3, size + 2), (17, 5, *kernel)),
            ((1, size, 4, size % 13 + 3), (size, 1, 1, *kernel)),
        ):
            yield directions(forward(src, weights, parameters, tags))[(index // 3) % 3]
            yield Case(forward(src, weights, parameters | {"strides": 1 + index % 2}, tags))
    for inputs in (17, 35):
        yield from directions(forward((1, inputs, 6, 7), (3, inputs, 3, 3), {}, ("any",) * 3))
    for inputs, outputs in ((2, 2), (4, 4), (8, 8), (16, 16), (3, 5), (4, 1), (1, 2)):
        for groups in (3, 9):
            src, weights = (1, groups * inputs, 5, 9), (groups, outputs, inputs, 3, 3)
            yield from directions(forward(src, weights, {"padding": 1}, ("any",) * 3))


def narrow_cases():
    """The gradient tiles of one or two vectors, and other layers with one."""
    for weights, stride, dtype in (
        ((2, 16, 16, 3, 3), 2, "f32"),
        ((13, 4, 3, 3), 2, "f32"),
        ((16, 5, 3, 3), 1, "f32"),
        ((32, 1, 1, 3, 3), 1, "f32"),
        ((83, 1, 1, 3, 3), 1, "f32"),
        ((2, 16, 16, 3, 3), 2, "bf16"),
        ((20, 3, 3, 3), 1, "bf16"),
    ):
        src = 2, weights[-3] * (weights[0] if len(weights) > 4 else 1), 7 * stride, 15
        parameters = {"padding": 1, "strides": stride, "algorithm": "direct"}
        yield directions(forward(src, weights, parameters, ("any",) * 3, (dtype,) * 3))[2]
    # Pixels 1 KB apart are copied, though their pairs could be read where they lie.
    crowded = (1, 512, 3, 4), (32, 16, 16, 3, 3), {"padding": 1, "algorithm": "direct"}
    yield from directions(forward(*crowded, ("axb", "any", "axb"), ("bf16",) * 3))
    for inputs, outputs in ((16, 16), (8, 13), (5, 8)):
        yield from directions(forward((2, inputs, 5, 7), (outputs, inputs, 1, 1), {}, ("any",) * 3))


def window_cases(op=ConvolutionForward):
    for parameters in WINDOWS:
        for weights in ((17, 6, 3, 3), (6, 1, 1, 3, 2)):
            layer = forward((2, 6, 9, 10), weights, parameters, ("axb", "any", "axb"), op=op)
            yield from directions(layer)


def layout_cases():
    for kind in KINDS.values():
        for tags in (("abx",) * 3, ("axb", "abx", "axb"), ("aBx16b", "ABx4b8a", "aBx8b")):
            layer = forward(*kind, tags)
            yield from directions(layer, values=small_integers)
    # One whole block of channels is a strided layout, whatever the groups.
    for groups, algorithm in itertools.product((2, 4), ("direct", "winograd")):
        weights = groups, 16 // groups, 16 // groups, 3, 3
        tags = "nChw16c", "any", "nChw16c"
        layer = forward((2, 16, 5, 6), weights, {"algorithm": algorithm}, tags)
        yield from directions(layer)
        yield Case(layer, Attr([post.binary("add", layer.dst)]))


def typed_cases():
    mixes = [("bf16",) * 3, ("f16",) * 3, ("bf16", "bf16", "f32"), ("f32", "f16", "f32")]
    for index, kind in enumerate(KINDS.values()):
        for types, tag in zip(mixes[index % 2 :: 2], ("any", "abx"), strict=True):
            yield from directions(forward(*kind, (tag,) * 3, types))
    yield Case(forward(*KINDS["3x3"], types=("f32", "f32", "s8")))


def attribute_cases(op=ConvolutionForward, kinds=KINDS):
    for (index, name), tag in itertools.product(enumerate(kinds), ("axb", "abx")):
        layer = forward(*KINDS[name], (tag, "any", tag), op=op)
        dims = layer.dst.dims
        per_channel = md((dims[1], *[1] * (len(dims) - 2)), "s8")
        per_output = 3 if layer.weights.rank > len(dims) else 1
        attrs = [
            Attr([post.sum(), post.eltwise("relu")]),
            Attr([post.binary("add", md(dims, "f32", "any")), post.eltwise("relu")]),
            Attr([post.binary("mul", per_channel), post.sum(0.25, 2), post.prelu(2)]),
            Attr([post.select(md(dims, "bf16", "aBx8b"), md(dims[-1:], "u8"))]),
            Attr(
                scales={Arg.SRC: 1, Arg.WEIGHTS: per_output, Arg.DST: 2}, zero_points={Arg.DST: 0}
            ),
        ]
        yield from (Case(layer, attr) for attr in (attrs * 2)[index % 5 + (tag == "abx") :][:3])


def spiked(value):
    """Data with one such pixel; the reference then holds every other output to its own window."""

    def values(pd):
        arg = Arg.SRC if Arg.SRC in pd.args else Arg.DIFF_DST
        data = np.random.default_rng(0).standard_normal(pd.args[arg].dims)
        data[0, 3, 6, 5] = value
        return {arg: data}

    return values


def with_blank_region(pd):
    image = np.random.default_rng(0).standard_normal(pd.src_desc.dims)
    image[..., 3:10, 2:11] = 0
    return {Arg.SRC: image}


def pitfall_cases():
    for algorithm in ("auto", "winograd"):
        parameters = {"padding": 1, "algorithm": algorithm}
        layer = forward((1, 32, 14, 13), (32, 32, 3, 3), parameters, ("any",) * 3)
        for value in (1e6, -FLT_MAX, inf, nan):
            yield from on_hardware(directions(layer, values=spiked(value)))
        blank = ConvolutionForward(layer.src, layer.weights, **parameters)
        yield from on_hardware([Case(blank, values=with_blank_region)])
    yield Case(
        forward((1, 1, 3, 3), (1, 1, 1, 1), {"strides": 2, "padding": 1}),
        values={Arg.SRC: np.arange(1, 10).reshape(3, 3), Arg.WEIGHTS: 2, Arg.BIAS: 1},
        expected={Arg.DST: [[1, 1, 1], [1, 11, 1], [1, 1, 1]]},
    )
    ones = {Arg.SRC: 1, Arg.WEIGHTS: 1}
    yield Case(
        ConvolutionForward(md((1, 4, 5, 5)), md((4, 1, 1, 3, 3)), dilation=2, padding=2),
        values=ones,
        expected={Arg.DST: np.outer(*[[2, 2, 3, 2, 2]] * 2)},
    )
    yield Case(
        ConvolutionForward(md((1, 1, 897)), md((1, 1, 769)), strides=64),
        values=ones,
        expected={Arg.DST: [769] * 3},
    )
    for tags in itertools.product(("nchw", "nhwc"), ("oihw", "ohwi"), ("nchw", "nhwc")):
        layer = forward((2, 1, 6, 7), (5, 1, 3, 3), {"padding": 1}, tags)
        yield from on_hardware(directions(layer, values=small_integers))
    yield Case(forward((2, 3, 6, 7), (3, 3, 3, 3), {}, ("nChw8c", "OIhw8i8o", "nChw8c")))


def long_sum_cases():
    for src, weights in (((9, 3, 150, 150), (5, 3, 3, 3)), ((4, 3, 200, 200), (3, 1, 1, 3, 3))):
        gradient = directions(forward(src, weights, {}))[2].op
        yield Case(gradient, values={Arg.SRC: 0.3, Arg.DIFF_DST: 0.1})
    for src, weights in (
        ((1, 20_000, 3, 3), (2, 20_000, 3, 3)),
        ((1, 2, 6001), (2, 1, 1, 6000)),
    ):
        yield Case(forward(src, weights, {}), values={Arg.SRC: 0.3, Arg.WEIGHTS: 0.1})


def empty_cases():
    for src, weights, parameters in (
        ((2, 3, 0, 5), (4, 3, 1, 3), {"padding": 1}),
        ((2, 3, 0, 5), (4, 3, 3, 3), {}),
        ((2, 0, 5, 5), (0, 2, 2, 3, 3), {}),
        ((2, 0, 5, 5), (2, 3, 0, 3, 3), {}),
        ((2, 3, 1, 1), (4, 3, 2, 2), {"padding": 2, "strides": 3}),
    ):
        yield from directions(forward(src, weights, parameters), may_be_trivial=True)


def refused(message, src=(2, 4, 8, 8), weights=(6, 4, 3, 3), bias=None, dst=None, **parameters):
    tensors = [dims and md(dims) for dims in (src, weights, bias, dst)]
    return invalid(message, lambda: ConvolutionForward(*tensors, **parameters))


SRC, WEIGHTS, DST = md((2, 4, 8, 8)), md((6, 4, 3, 3)), md((2, 6, 6, 6))

CASES = [
    *(case for kind in KINDS.values() for case in directions(forward(*kind, ("any",) * 3))[:1]),
    *on_hardware(
        [
            *edge_cases(),
            *narrow_cases(),
            *window_cases(),
            *layout_cases(),
            *typed_cases(),
            *attribute_cases(),
        ]
    ),
    *pitfall_cases(),
    *long_sum_cases(),
    *on_hardware(empty_cases()),
    refused(r"dst has dims \(2, 6, 8, 8\); expected \(2, 6, 6, 6\)", dst=(2, 6, 8, 8)),
    refused(r"weights has dims \(6, 3, 3, 3\); expected \(6, 4, ", weights=(6, 3, 3, 3)),
    refused(r"for 2 groups the dims \(2, 3, 2, 3, 3\)", weights=(6, 2, 3, 3)),
    refused("weights has dims", weights=(6, 4, 3)),
    refused("src has 4 channels; expected .* 6", weights=(2, 3, 3, 3, 3)),
    refused(r"bias has dims \(4\); expected \(6\)", bias=(4,)),
    refused("src has 2 axes", src=(2, 4), weights=(6, 4)),
    refused("src has 6 axes", src=(2, 4, 1, 1, 1, 1), weights=(6, 4, 1, 1, 1, 1)),
    refused("src width is 2; expected at least 3", src=(2, 4, 8, 2)),
    refused("the kernel is", weights=(6, 4, 0, 3)),
    refused("strides is 0", strides=0),
    refused("strides is .* expected one value, or 2", strides=(1, 1, 1)),
    refused("dilation is 0.*oneDNN", dilation=0),
    refused("padding is 1099511627776", padding=2**40),
    refused("padding is 'same'", padding="same"),
    refused("algorithm is 'fft'", algorithm="fft"),
    invalid("diff_src has dims", pl.ConvolutionBackwardData(DST, WEIGHTS, SRC, strides=2)),
    invalid("diff_weights is missing", pl.ConvolutionBackwardWeights(SRC, DST)),
    invalid("diff_dst has dims", pl.ConvolutionBackwardWeights(SRC, DST, WEIGHTS, padding=1)),
    unimplemented("post-op", pl.ConvolutionBackwardData(DST, WEIGHTS), Attr([post.sum()])),
    unimplemented("summed axis", ConvolutionForward(SRC, WEIGHTS), Attr(scales={Arg.WEIGHTS: 2})),
]

FREE_AXES = ("N", "I", "O")
CONTRACT = directions(forward((2, 5, 6, 7), (9, 5, 3, 3), {"padding": 1}), free_axes=FREE_AXES)

THREADED = [
    case
    for kind in (
        ((2, 35, 30, 29), (49, 35, 3, 3), {"padding": 1}),
        ((3, 19, 41, 37), (35, 19, 3, 3), {"strides": 2}),
        ((2, 70, 25, 23), (67, 70, 1, 1), {}),
        ((2, 35, 45, 43), (35, 1, 1, 3, 3), {"padding": 1}),
    )
    for case in directions(forward(*kind, ("any",) * 3))
]


def random_case(rng):
    """Of a convolution or a deconvolution."""
    rank, is_3x3 = pick(rng, (1, 2, 2, 2, 3)), rng.random() < 0.25

    def per_axis(*choices):
        return tuple(pick(rng, choices) for _ in range(rank))

    kernel = per_axis(3) if is_3x3 else per_axis(1, 1, 2, 3, 3, 4, 5)
    parameters = {"padding": per_axis(0, 0, 1, 1, 2, 4, -1), "padding_r": per_axis(0, 1, 1, 3, -1)}
    if not is_3x3:
        parameters |= {"strides": per_axis(1, 1, 2, 2, 3), "dilation": per_axis(1, 1, 1, 2, 3)}
    groups = pick(rng, ((), (), (), (1,), (2,), (5,), (17,)))
    channels = [pick(rng, (1, 1, 2, 4, 5, 8) if groups else EDGES[:14]) for _ in range(2)]
    space = rng.integers(1, (40, 14, 7)[rank - 1], rank)
    src = pick(rng, (1, 2, 3)), max(groups, default=1) * channels[1], *space
    op = pick(rng, (ConvolutionForward, ConvolutionForward, pl.DeconvolutionForward))
    try:
        layer = forward(src, (*groups, *channels, *kernel), parameters, op=op)
    except pl.InvalidArgumentsError:  # no window fits
        return random_case(rng)
    layouts = {
        arg: pick(rng, (desc.with_tag("any"), *[random_layout(rng, desc.dims, is_output=True)] * 3))
        for arg, desc in layer.tensors().items()
    }
    return pick(rng, directions(Case(layer).with_tensors(layouts).op))
