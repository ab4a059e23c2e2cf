import numpy as np
from numpy import inf, nan

from primlib import Arg, Attr, SoftmaxBackward, SoftmaxForward, post
from tests.conformance.case import Case, invalid, unimplemented
from tests.conformance.layouts import EDGES, md, pick, random_dims, random_layout

ALGORITHMS = ("softmax", "logsoftmax", "softmax_inf_as_zero")
TRAINING, INFERENCE = "forward_training", "forward_inference"


def forward(desc, axis, dst=None, **parameters):
    return SoftmaxForward(desc, dst, axis=axis, **parameters)


def backward(desc, axis, diff=None, **parameters):
    return SoftmaxBackward(desc, diff or desc, axis=axis, **parameters)


def near_200(pd):
    return {Arg.SRC: np.random.default_rng(0).normal(200, 1, pd.src_desc.dims)}


def from_forward(pd):
    producer = Case(forward(pd.dst_desc, pd.op.axis, prop_kind=TRAINING), values=near_200)
    return producer.verify(producer.pd(pd.engine)).outputs


# The problems of oneDNN's own softmax test.
ONEDNN_FORWARD = [
    (TRAINING, "nchw", (2, 0, 5, 5), 0),
    (TRAINING, "nchw", (2, 0, 5, 5), 1),
    (TRAINING, "nchw", (2, 19, 16, 64), 1),
    (TRAINING, "nchw", (1, 8, 128, 1024), 3),
    (INFERENCE, "nc", (2, 1000), 0),
    (INFERENCE, "nc", (2, 1000), 1),
    (INFERENCE, "nc", (1, 13), 1),
    (INFERENCE, "ncw", (16, 257, 32), 1),
    (INFERENCE, "ncw", (16, 257, 32), 2),
    (INFERENCE, "nChw8c", (64, 1011, 1, 1), 1),
    (INFERENCE, "nChw8c", (2, 1011, 32, 1), 2),
]
ONEDNN_BACKWARD = [
    ("nchw", "nchw", (2, 0, 5, 5), 0),
    ("nhwc", "nchw", (2, 0, 5, 5), 1),
    ("nchw", "nchw", (2, 19, 16, 64), 1),
    ("nhwc", "nchw", (1, 8, 128, 1024), 3),
    ("cn", "nc", (2, 1000), 0),
    ("nc", "nc", (2, 1000), 1),
    ("nc", "cn", (1, 13), 1),
    ("ncw", "ncw", (16, 257, 32), 1),
    ("nCw16c", "ncw", (16, 257, 32), 2),
    ("nChw8c", "nChw8c", (64, 1011, 1, 1), 1),
    ("nchw", "nChw8c", (2, 1011, 32, 1), 2),
]


def onednn_cases():
    for dtype in ("f32", "bf16", "f16"):
        yield invalid("dims", lambda t=dtype: forward(md((2, -2, 128, 256), t, "nchw"), 0))
        yield invalid("axis is 5", forward(md((2, 2, 128, 256), dtype, "nchw"), 5))
        for kind, tag, dims, axis in ONEDNN_FORWARD:
            yield Case(forward(md(dims, dtype, tag), axis, prop_kind=kind), values=near_200)
        plain = forward(md((2, 8), dtype), 1)
        yield unimplemented("post-op", plain, Attr([post.eltwise("relu")]))
        yield unimplemented("post-op", plain, Attr([post.sum()]))
        yield unimplemented("post-op", plain, Attr([post.binary("add", md((1, 8)))]))
        yield unimplemented("scales", plain, Attr(scales={Arg.DST: 0}))
        yield unimplemented("zero points", plain, Attr(zero_points={Arg.SRC: 0}))
    yield invalid("dims", lambda: backward(md((2, -2, 128, 256), "f32", "nchw"), 0))
    yield invalid("axis is 5", backward(md((2, 19, 128, 256), "f32", "nchw"), 5))
    for tag, diff_tag, dims, axis in ONEDNN_BACKWARD:
        op = backward(md(dims, "f32", tag), axis, md(dims, "f32", diff_tag))
        yield Case(op, values=from_forward)


def edge_cases():
    for index, size in enumerate((*EDGES, 1025, 4099)):
        algorithm = ALGORITHMS[index % 2]
        for make in (forward, backward):
            for dims, axis in (((3, size), 1), ((size, 3), 0), ((3, size), 0)):
                op = make(md(dims), axis, algorithm=algorithm)
                yield Case(op, may_be_trivial=dims[axis] == 1)
    for tag in ("abcd", "acdb", "aBcd8b", "aBcd16b", "ABcd4b8a2b"):
        for axis in range(-4, 0):
            yield Case(forward(md((3, 19, 2, 5), "f32", tag), axis))
            yield Case(backward(md((3, 19, 2, 5), "f32", tag), axis))


def typed_cases():
    dims, scales = (5, 19, 9), {Arg.SRC: 0, Arg.DST: 0}
    pairs = [("f32", "bf16"), ("bf16", "f32"), ("f16", "f16"), ("f32", "u8"), ("s8", "s8")]
    for axis in (1, 2):
        for index, (src, dst) in enumerate([*pairs, ("u8", "f32")]):
            op = forward(md(dims, src), axis, md(dims, dst), algorithm=ALGORITHMS[index % 2])
            is_quantised = "8" in src + dst
            yield Case(op, Attr(scales=scales if is_quantised else {}), may_be_trivial=dst == "u8")
        for dst, diff in pairs[:3]:
            yield Case(backward(md(dims, dst), axis, md(dims, diff)))
        op = forward(md(dims, "s8", "aBc8b"), axis, md(dims, "u8", "aBc8b"))
        yield Case(op, Attr(scales=scales))
        yield Case(op, Attr(scales=scales), values={Arg.scales(Arg.SRC): -0.75})
        chain = [post.eltwise("linear", 90, 7), post.binary("add", md((19, 1))), post.sum(0.5)]
        yield Case(op, Attr(chain, scales))


def known(name, src, dst, algorithm="softmax"):
    """The row along the last axis and along the first, alone and among many."""
    for count in (1, 67):
        rows, results = np.tile(src, (count, 1)), np.tile(dst, (count, 1))
        for axis, x, y in ((1, rows, results), (0, rows.T, results.T)):
            op = forward(md(x.shape), axis, algorithm=algorithm)
            label = f"{name}-{algorithm}-{count}-axis{axis}"
            yield Case(op, name=label, values={Arg.SRC: x}, expected={Arg.DST: y}, rtol=1e-6)


def pitfalls():
    for length in (3, 67):
        src, dst = np.full(length, -inf), np.zeros(length)
        yield from known(f"all-masked{length}", src.copy(), dst + nan)
        yield from known(f"all-masked{length}", src.copy(), dst + nan, "logsoftmax")
        yield from known(f"all-masked{length}", src.copy(), dst.copy(), "softmax_inf_as_zero")
        src[[0, -1]], dst[[0, -1]] = 0, 0.5
        yield from known(f"masked{length}", src.copy(), dst.copy())
        yield from known(f"masked{length}", src.copy(), src - np.log(2), "logsoftmax")
        yield from known(f"huge{length}", np.where(src == 0, 3e38, -3e38), dst)
        for place, value in ((0, nan), (-1, nan), (1, inf)):
            spoiled = np.zeros(length)
            spoiled[place] = value
            yield from known(f"{value}-at{place}-of{length}", spoiled, dst + nan, ALGORITHMS[2])
    late = np.full((2, 5000), -inf)
    late[:, -1] = -1e30
    yield Case(forward(md(late.shape), 1), name="only-the-last-counts", values={Arg.SRC: late})
    yield Case(forward(md((1, 2**21)), 1), name="long-sum", values={Arg.SRC: 0.1})
    yield Case(forward(md((2**18, 3)), 0), name="long-strided-sum")
    yield Case(
        backward(md((67, 2)), 1),
        name="gradient-over-its-source",
        values={Arg.DST: [0.25, 0.75], Arg.DIFF_DST: [1, 0]},
        expected={Arg.DIFF_SRC: [0.1875, -0.1875]},
    )


CASES = [
    *onednn_cases(),
    *edge_cases(),
    *typed_cases(),
    *pitfalls(),
    invalid("axis is -3", forward(md((2, 3)), -3)),
    invalid("src has dims", forward(md(()), 0)),
    invalid("dst has dims", forward(md((2, 3)), 0, md((3, 2)))),
    invalid("diff_dst has dims", backward(md((2, 3)), 0, md((2, 4)))),
    invalid("algorithm is 'soft'", lambda: forward(md((2, 3)), 0, algorithm="soft")),
    unimplemented("src is s32", forward(md((2, 3), "s32"), 0)),
    unimplemented("mask", forward(md((2, 3), "s8"), 0), Attr(scales={Arg.SRC: 2})),
]

CONTRACT = [Case(forward(md((3, 19, 5)), 1)), Case(backward(md((3, 19, 5)), 2))]

THREADED = [
    Case(make(md(dims), axis))
    for make in (forward, backward)
    for dims, axis in (((301, 1001), 1), ((1001, 301), 0), ((1, 300_007), 1))
]


def random_case(rng):
    dims = random_dims(rng, rng.integers(1, 6))
    axis, algorithm = int(rng.integers(len(dims))), pick(rng, ALGORITHMS[:2])
    first, second = random_layout(rng, dims), random_layout(rng, dims)
    result = pick(rng, (None, random_layout(rng, dims, is_output=True)))
    if rng.integers(2):
        return Case(forward(first, axis, result, algorithm=algorithm))
    return Case(SoftmaxBackward(first, second, result, axis=axis, algorithm=algorithm))
