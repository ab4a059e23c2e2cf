import numpy as np

from primlib import Arg, Attr, BatchNormalizationBackward, BatchNormalizationForward, post
from primlib.core.problem import describe
from tests.conformance.case import Case, invalid, unimplemented
from tests.conformance.layouts import md, pick, random_dims, random_layout

TRAINING = {"prop_kind": "forward_training"}


def forward(src, flags="CH", dst=None, **parameters):
    """The flags are benchdnn's: global statistics, scale, shift, ReLU, and add with ReLU."""
    vector = md(src.dims[1:2])
    present = {"scale": "C", "shift": "H", "mean": "G", "variance": "G"}
    tensors = {name: vector for name, flag in present.items() if flag in flags}
    tensors |= {"src_1": src} if "A" in flags else {}
    parameters |= {"use_global_stats": "G" in flags, "fuse_relu": bool({"R", "A"} & set(flags))}
    return BatchNormalizationForward(src, dst, **tensors, **parameters)


def directions(src, flags="CH"):
    op = forward(src, flags, **TRAINING)
    label = "-".join(map(str, (*src.dims, src.dtype, src.tag, flags)))
    return [
        Case(each, name=f"{label}-{type(each).__name__}")
        for each in (op, *op.backward(describe(op, Attr()).descs))
    ]


def known_cases():
    def known(name, src, tag, expected, rtol=0.0):
        op = forward(md(src.shape, "f32", tag), "", **TRAINING)
        return Case(op, name=f"{name}-{tag}", values={Arg.SRC: src}, expected=expected, rtol=rtol)

    steps = np.resize([10000, 10001, 10002, 10003], (2, 5, 68))
    standard = np.resize([-1.341635, -0.447212, 0.447212, 1.341635], steps.shape)
    normal = np.random.default_rng(0).normal(size=(3, 5, 20_001))
    outlier, not_finite = normal.copy(), normal[:, :, :70].copy()
    outlier[0, :, 0] = 1e4
    not_finite[0, :2, 0], not_finite[2, 2:4, -1] = (np.inf, np.nan), (-np.inf, np.nan)
    pairs = [[3e38, -3e38], [3.2e38, 2.8e38], [1e19, -1e19], [3e38, 3e38], [1e-3, -1e-3]]
    huge, sizes = np.tile(pairs, (2, 1, 34)), [1, 1, 1, 0, 0.3015113]
    for tag in ("abx", "axb"):
        yield known("huge", huge, tag, {Arg.DST: np.outer(sizes, [1, -1] * 34)}, 1e-5)
        constant = {Arg.DST: 0, Arg.MEAN: 1234, Arg.VARIANCE: 0}
        yield known("constant", np.full((2, 5, 128), 1234), tag, constant)
        yield known("large mean", steps, tag, {Arg.DST: standard, Arg.VARIANCE: 1.25}, 2e-6)
        yield known("long, with a large mean", normal + 1e5, tag, {})
        yield known("an outlier first", outlier, tag, {})
        yield known("not finite", not_finite, tag, {})
    values = {Arg.SRC: np.resize([np.nan, -2, 3, np.inf], (2, 5, 68)), Arg.MEAN: 0, Arg.VARIANCE: 1}
    rectified = {Arg.DST: np.resize([np.nan, 0, 3, np.inf], (2, 5, 68))}
    op = forward(md((2, 5, 68)), "GR", epsilon=0)
    yield Case(op, name="relu keeps NaN", values=values, expected=rectified)


def shape_cases():
    """Most are too large for the emulator, which takes the few at the end."""
    for tag in ("abx", "axb", "aBx8b", "aBx16b"):
        for dims in (9, 3, 40, 33), (5, 24, 15, 16), (6, 100, 7, 7), (7, 1101, 3), (2, 1, 70_001):
            yield from directions(md(dims, "f32", tag))
    for tag in ("abx", "axb"):
        for flags in ("", "G", "GCH", "HR", "CA", "GCHA"):
            yield from directions(md((5, 24, 15, 16), "f32", tag), flags)
        for dtype in ("bf16", "f16"):
            yield from directions(md((5, 24, 15, 16), dtype, tag), "CHA")
            yield from directions(md((5, 19, 15, 15), dtype, tag))
    for tag in ("aBx4b", "aBx16b", "aBx32b"):
        yield from directions(md((5, 37, 9, 10), "f32", tag), "CHA")
        yield from directions(md((70, 1030), "bf16", tag), "GCHR")
    yield from directions(md((70, 19, 6, 6), "bf16"), "CHR")
    yield from directions(md((300, 70)))
    yield from directions(md((3, 2, 3001)), "CHA")
    yield from directions(md((1201, 16), "bf16"), "CHR")
    yield from directions(md((3, 19, 5), "f32", "aBx8b"), "GCH")


def inference_cases():
    src = md((4, 24, 15, 16))
    yield Case(forward(src, ""))
    for function in (post.eltwise("relu"), post.eltwise("relu", -1), post.sum()):
        yield Case(forward(src, "GCH"), Attr([function]), name=str(function))
    yield Case(forward(md(src.dims, "s8", "axb"), "GCHR"))
    yield Case(forward(md((2, 5, 68), "bf16"), "GCH", md((2, 5, 68), "f32", "axb")))


_SRC = md((3, 5, 19))

CASES = [
    *known_cases(),
    *shape_cases(),
    *inference_cases(),
    invalid("scale has dims", BatchNormalizationForward(_SRC, scale=md((3,)))),
    invalid("src_1 has dims", BatchNormalizationForward(_SRC, src_1=md((5, 19)))),
    invalid("at least 2 axes", BatchNormalizationForward(md((5,)))),
    invalid("epsilon is -1", BatchNormalizationForward(_SRC, epsilon=-1)),
    invalid("diff_dst is missing", BatchNormalizationBackward(_SRC)),
    invalid("fuse_relu", BatchNormalizationBackward(_SRC, _SRC, workspace=md(_SRC.dims, "u8"))),
    unimplemented("shift is s8", BatchNormalizationForward(_SRC, shift=md((5,), "s8"))),
]

CONTRACT = [
    Case(forward(_SRC, "CHR", _SRC, **TRAINING)),
    Case(BatchNormalizationBackward(_SRC, _SRC, _SRC, *[md((5,))] * 3)),
]

THREADED = [
    *directions(md((8, 9, 50, 51))),
    *directions(md((8, 24, 30, 31), "f32", "axb"), "CHA"),
]


def random_case(rng):
    src = random_layout(rng, random_dims(rng, rng.integers(2, 5)))
    return pick(rng, directions(src, pick(rng, ("", "CH", "GCH", "CHA"))))
