import numpy as np

from primlib import Arg, Attr, InvalidArgumentsError, PoolingBackward, PoolingForward, post
from primlib.core.problem import describe
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.layouts import md, pick, random_layout

ALGORITHMS = ("max", "avg_include_padding", "avg_exclude_padding")
TRAINING = {"prop_kind": "forward_training"}
NAN, INF = np.nan, np.inf


def directions(src, algorithm, **window):
    """Inference, training where that differs, and backward."""
    label = "-".join(map(str, (*src.dims, src.dtype, src.tag, algorithm, *window.values())))
    training = PoolingForward(src, algorithm=algorithm, **window, **TRAINING)
    ops = {"inference": PoolingForward(src, algorithm=algorithm, **window)}
    ops |= {"training": training} if algorithm == "max" else {}
    (ops["backward"],) = training.backward(describe(training, Attr()).descs)
    return [Case(op, name=f"{label}-{name}", may_be_trivial=True) for name, op in ops.items()]


def known(name, src, dst, tag="abx", **parameters):
    op = PoolingForward(md(np.shape(src), "f32", tag), **parameters)
    return Case(op, name=f"{name}-{tag}", values={Arg.SRC: src}, expected={Arg.DST: dst})


def known_cases():
    one_nan = np.tile(np.where(np.eye(9), NAN, 1).reshape(1, 9, 3, 3), (1, 4, 2, 17))
    for tag in ("abx", "axb"):
        yield known("a NaN at each place", one_nan, NAN, tag, algorithm="max", kernel=3)
    yield known(
        "a NaN at each place of a row",
        np.where(np.eye(35), NAN, 1)[None],
        NAN,
        algorithm="max",
        kernel=35,
    )
    diagonal = np.where(np.eye(81), NAN, 1)[None]
    yield known("a NaN in each channel", diagonal, NAN, "axb", algorithm="max", kernel=81)
    window = {"algorithm": "max", "kernel": 2}
    lowest = PoolingForward(md((1, 1, 2, 2)), **window, **TRAINING)
    expected = {Arg.DST: -INF, Arg.WORKSPACE: 0}
    yield Case(lowest, name="-inf", values={Arg.SRC: -INF}, expected=expected)
    yield Case(
        PoolingBackward(md((1, 1, 1, 1)), md((1, 1, 2, 2)), **window),
        name="-inf, backward",
        values={Arg.DIFF_DST: 1, Arg.WORKSPACE: 0},
        expected={Arg.DIFF_SRC: [[1, 0], [0, 0]]},
    )
    row, counted = [[[2, 4, 6]]], {"algorithm": "avg_include_padding", "kernel": 2}
    yield known("ceil mode", row, [3, 6], **counted, ceil_mode=True)
    yield known("only padding, average", row, [0, 3, 3], **counted, padding=2, padding_r=1)
    yield known("only padding, max", row, [-INF, 4, 6], **window, padding=2, padding_r=1)
    ties = np.random.default_rng(0).choice(
        [-INF, 0, 0, 1, NAN], (4, 19, 23, 21), p=[0.5, 0.2, 0.2, 0.07, 0.03]
    )
    for tag in ("abx", "axb"):
        for kernel, strides in (3, 2), (9, 1):
            window = {"kernel": kernel, "strides": strides, "padding": 1, **TRAINING}
            op = PoolingForward(md(ties.shape, "f32", tag), algorithm="max", **window)
            yield Case(op, name=f"ties-{tag}-{kernel}", values={Arg.SRC: ties})
    special = [NAN, -NAN, INF, -INF, 0, -1, -2, -3, -0.5, 2]
    shares = [0.01, 0.01, 0.01, 0.27, 0.03, 0.16, 0.16, 0.16, 0.16, 0.03]
    values = {Arg.SRC: np.random.default_rng(1).choice(special, (1, 70, 19, 20), p=shares)}
    for dtype in ("bf16", "f16"):
        op = PoolingForward(md((1, 70, 19, 20), dtype, "axb"), algorithm="max", **WINDOWS[1])
        yield Case(op, name=f"signs and NaNs-{dtype}", values=values)
    for dims, tag in ((1, 2, 20_011), "abx"), ((1, 70, 80, 81), "axb"):
        op = PoolingForward(md(dims, "f32", tag), algorithm="avg_exclude_padding", kernel=dims[2:])
        yield Case(op, name=f"no drift-{tag}", values={Arg.SRC: 0.1})


WINDOWS = [
    {"kernel": 2},
    {"kernel": 3, "strides": 2, "padding": 1},
    {"kernel": 3, "strides": 1, "padding": 1},
    {"kernel": (2, 5), "strides": (3, 2), "padding": (0, 2), "dilation": (2, 1), "ceil_mode": True},
    {"kernel": 9, "strides": 1, "padding": 4},
    {"kernel": (21, 37)},
]


def shape_cases():
    """Most are too large for the emulator, which takes the few at the end."""
    for window in WINDOWS:
        for channels, tag in (19, "abx"), (3, "axb"), (70, "axb"), (19, "aBx8b"):
            for algorithm in ("max", "avg_exclude_padding"):
                src = md((max(2, 30 // channels), channels, 21, 37), "f32", tag)
                yield from directions(src, algorithm, **window)
    for dtype, tag in ("bf16", "abx"), ("bf16", "axb"), ("f16", "abx"), ("f16", "axb"):
        for algorithm in ALGORITHMS[:2]:
            yield from directions(md((2, 24, 21, 37), dtype, tag), algorithm, **WINDOWS[1])
    for dims, dtype in ((3, 37, 7, 7), "f32"), ((2, 19, 5, 16), "bf16"), ((2, 3, 30, 31), "f16"):
        for algorithm in ALGORITHMS[:2]:
            yield from on_hardware(directions(md(dims, dtype), algorithm, kernel=dims[2:]))
    for algorithm in ALGORITHMS[:2]:
        yield from directions(md((2, 1100, 9, 31), "f32", "axb"), algorithm, kernel=(9, 31))
    narrow = {"kernel": 2, "padding": (0, 1), "dilation": 2}
    yield from on_hardware(directions(md((2, 33, 3, 3)), "max", **narrow))
    for algorithm in ALGORITHMS[:2]:
        yield from directions(md((1, 4, 0, 5)), algorithm, kernel=2, padding=1)
    for dims in (2, 5, 9001), (1, 17, 11, 12, 13), (1, 3, 5, 3001), (3, 1100, 3, 4):
        for tag in ("abx", "axb"):
            for algorithm in ALGORITHMS[:2]:
                yield from directions(md(dims, "f32", tag), algorithm, **WINDOWS[1], ceil_mode=True)
    for algorithm in ("max", "avg_exclude_padding"):
        yield from directions(md((2, 5, 36, 37)), algorithm, **WINDOWS[1])
        yield from directions(md((1, 16, 17, 18), "bf16", "axb"), algorithm, kernel=(17, 18))


def path_cases():
    """Each way of the CPU, with rows and bands that end unevenly."""
    fives = {"kernel": 5, "strides": 1, "padding": 2}
    rows = [
        ((2, 5, 10, 70), "f32", "abx", fives),
        ((1, 37, 10, 9), "f16", "axb", fives),
        ((3, 7, 9, 7), "bf16", "abx", WINDOWS[2]),
        ((2, 21, 18, 13), "bf16", "aBx16b", WINDOWS[1]),
        ((1, 1, 3001), "f32", "abx", WINDOWS[2]),
        ((2, 3, 301, 1), "f32", "abx", {"kernel": (3, 1), "strides": 2, "padding": (1, 0)}),
        ((1, 9, 11, 1, 12), "f16", "axb", {"kernel": (3, 1, 4), "strides": 1}),
        ((1, 20, 411), "f32", "axb", WINDOWS[1]),
        ((1, 17, 7, 8, 7), "f32", "axb", fives),
        ((1, 2, 6, 7, 35), "f32", "abx", WINDOWS[2]),
        ((2, 3, 70, 64), "f32", "abx", {"kernel": (70, 64)}),
        ((1, 3, 700), "f32", "abx", {"kernel": 301, "strides": 2, "padding": 150}),
        ((3, 23, 11, 12), "f32", "abx", {"kernel": 13, "strides": 1, "padding": 6}),
        ((3, 23, 11, 12), "bf16", "abx", {"kernel": 7, "strides": 3, "padding": 3}),
        ((2, 5, 9, 30), "f32", "abx", {"kernel": 4, "strides": 7, "padding": (1, 3)}),
        ((1, 19, 41, 43), "f16", "axb", {"kernel": (41, 43)}),
        ((1, 19, 9, 20, 21), "f32", "aBx8b", {"kernel": 5, "padding": 2, "dilation": 2}),
        ((2, 3, 45, 90), "f32", "abx", {"kernel": (20, 40), "strides": (5, 9), "padding": 3}),
    ]
    for dims, dtype, tag, window in rows:
        for algorithm in ("max", "avg_exclude_padding"):
            yield from on_hardware(directions(md(dims, dtype, tag), algorithm, **window))
    long = PoolingForward(md((1, 2, 20_011)), algorithm="avg_include_padding", kernel=20_000)
    yield Case(long, name="no drift in a window", values={Arg.SRC: 0.1})


def typed_cases():
    for types in ("s8", "s8"), ("u8", "f32"), ("f16", "u8"), ("s32", "s32"), ("f16", "bf16"):
        for tag, algorithm in ("abx", "max"), ("axb", "avg_exclude_padding"):
            src, dst = md((3, 19, 20, 21), types[0], tag), md((3, 19, 10, 11), types[1], "any")
            yield Case(PoolingForward(src, dst, algorithm=algorithm, **WINDOWS[1]))
    for dtype, algorithm in ("s8", "max"), ("u8", "avg_include_padding"):
        yield Case(
            PoolingForward(md((2, 19, 9, 8), dtype, "axb"), algorithm=algorithm, **WINDOWS[1])
        )
    attr = Attr([post.binary("add", md((5, 1))), post.eltwise("tanh"), post.sum()])
    yield Case(PoolingForward(md((2, 5, 9), "bf16"), algorithm="max", kernel=2), attr)


def refusals():
    def forward(dims, dst=None, algorithm="max", **window):
        return PoolingForward(md(dims), dst and md(dst), algorithm=algorithm, **window)

    yield invalid(r"dst has dims .* expected \(1, 2, 4\)", forward((1, 2, 8), (1, 2, 5), kernel=2))
    yield invalid("strides is 0", forward((1, 2, 8), kernel=2, strides=0))
    yield invalid("kernel is 0", forward((1, 2, 8), kernel=0))
    yield invalid("oneDNN", forward((1, 2, 8), kernel=2, dilation=0))
    yield invalid("expected at least 9", forward((1, 2, 8), kernel=9))
    yield invalid("src has 2 axes", forward((1, 2), kernel=1))
    excluding = {"algorithm": "avg_exclude_padding", "kernel": 2, "strides": 1}
    yield invalid(
        "window 0 .* only padding", forward((1, 1, 2), **excluding, dilation=3, padding=1)
    )
    yield invalid(
        "window 2 .* only padding", forward((1, 1, 2), **excluding, dilation=3, padding=3)
    )
    yield invalid("diff_src is missing", PoolingBackward(md((1, 2, 4)), algorithm="max", kernel=2))
    integers = md((1, 2, 4), "s8"), md((1, 2, 8), "s8")
    yield unimplemented("is s8", PoolingBackward(*integers, algorithm="max", kernel=2))


CASES = [*known_cases(), *shape_cases(), *path_cases(), *typed_cases(), *refusals()]

_SRC, _DST = md((3, 5, 7, 9)), md((3, 5, 4, 5))
CONTRACT = [
    Case(PoolingForward(_SRC, _DST, algorithm="max", **WINDOWS[1]), free_axes=("N", "C")),
    Case(PoolingBackward(_DST, _SRC, algorithm="max", **WINDOWS[1]), free_axes=("N", "C")),
]

THREADED = [
    *directions(md((2, 24, 60, 61)), "max", **WINDOWS[1]),
    *directions(md((2, 24, 60, 61), "f32", "axb"), "max", kernel=(60, 61)),
    *directions(md((2, 24, 60, 61), "f32", "axb"), "avg_exclude_padding", **WINDOWS[2]),
]


def random_case(rng):
    rank = pick(rng, (1, 2, 2, 3))
    while True:
        dims = (
            pick(rng, (1, 3)),
            pick(rng, (1, 3, 17)),
            *rng.integers(1, (40, 14, 7)[rank - 1], rank),
        )
        limits = {"kernel": (1, 5), "strides": (1, 4), "dilation": (1, 3), "padding": (-1, 4)}
        window = {name: tuple(rng.integers(*ends, rank)) for name, ends in limits.items()}
        window |= {"padding_r": pick(rng, (None, 0, 2)), "ceil_mode": pick(rng, (False, True))}
        src = pick(rng, (md(dims), md(dims, "f32", "axb"), random_layout(rng, dims)))
        try:
            return pick(rng, directions(src, pick(rng, ALGORITHMS), **window))
        except InvalidArgumentsError:
            continue
