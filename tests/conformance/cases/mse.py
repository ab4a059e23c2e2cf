import numpy as np

from primlib import Arg, Attr, MseBackward, MseForward, post
from tests.conformance.case import Case, invalid, unimplemented
from tests.conformance.layouts import EDGES, md, pick, random_dims, random_layout


def directions(src, target=None, batch_axis=0, **options):
    return [
        Case(op(src, target or src, batch_axis=batch_axis), **options)
        for op in (MseForward, MseBackward)
    ]


def known(name, src, target, losses, gradients, rtol=0.0):
    desc, values = md(np.shape(src)), {Arg.SRC: src, Arg.TARGET: target}
    for op, expected in (MseForward, {Arg.DST: losses}), (MseBackward, {Arg.DIFF_SRC: gradients}):
        yield Case(
            op(desc, desc),
            name=f"{name}-{op.__name__}",
            values=values,
            expected=expected,
            rtol=rtol,
        )


def known_cases():
    src = np.float32([[0.1, 1.1, 2.1], [0.3, 2.2, 1.8]])
    target = np.float32([[0.1, 1.1, 2.0], [0.3, 2.2, 1.8]])
    error = float(src[0, 2]) - 2
    yield from known("singa", src, target, [error**2 / 2, 0], [[0, 0, error / 2], [0] * 3], 2e-7)
    yield from known("vector", [1, 2, 6], [0, 4, 3], [7], [1, -2, 3])
    src = [[np.nan, 0], [np.inf, 0], [np.inf, 0], [3, 0]]
    target = [[0, 0], [0, 0], [np.inf, 0], [1, 0]]
    gradients = [[np.nan, 0], [np.inf, 0], [np.nan, 0], [0.5, 0]]
    yield from known("not finite", src, target, [np.nan, np.inf, np.nan, 2], gradients)
    yield from known("no cancellation", [[10001.0] * 70], [[10000.0] * 70], [35], 1)


def shape_cases():
    for size in (*EDGES, 1031, 5003):
        yield Case(MseForward(md((3, size)), md((3, size))))
        yield Case(MseForward(md((3, size)), md((3, size)), batch_axis=1))
    for batch_axis in (0, 1, -1):
        for tags in (("nchw",) * 2, ("nhwc",) * 2, ("nChw8c",) * 2, ("nhwc", "nchw")):
            yield from directions(*(md((3, 16, 2, 5), "f32", tag) for tag in tags), batch_axis)
    yield from directions(md((3, 3, 2, 5), "f32", "nChw8c"))
    constant = {Arg.SRC: 0.1, Arg.TARGET: -0.2}
    for dims, batch_axis in ((2_000_003,), 0), ((500_009, 3), 1), ((100_003, 2, 3), 1):
        yield Case(MseForward(md(dims), md(dims), batch_axis=batch_axis), values=constant)


def typed_cases():
    for types in (("bf16",) * 3, ("f16",) * 3, ("bf16", "f32", "f32"), ("f64",) * 3):
        src, target = (md((19, 70), dtype) for dtype in types[:2])
        yield Case(MseForward(src, target, md((19,), types[2])))
        yield Case(MseForward(src, target, md((70,), types[2]), batch_axis=1))
        yield Case(MseBackward(src, target, md((19, 70), types[2])))


CASES = [
    *known_cases(),
    *shape_cases(),
    *typed_cases(),
    invalid("target has dims", MseForward(md((2, 3)), md((3, 2)))),
    invalid("target is missing", MseBackward(md((2, 3)))),
    invalid("dst has dims", MseForward(md((3,)), md((3,)), md((3,)))),
    invalid("batch_axis is 2", MseForward(md((2, 3)), md((2, 3)), batch_axis=2)),
    unimplemented("src is s8", MseForward(md((2, 3), "s8"), md((2, 3)))),
    unimplemented("post-op", MseForward(md((2, 3)), md((2, 3))), Attr([post.sum()])),
]

CONTRACT = [
    Case(MseForward(md((7, 3, 19)), md((7, 3, 19)), md((7,)))),
    Case(MseBackward(md((7, 3, 19)), md((7, 3, 19)), md((7, 3, 19)))),
]

THREADED = [
    *directions(md((301, 1003))),
    *directions(md((300_007,))),
    *directions(md((30_011, 11)), batch_axis=1),
]


def random_case(rng):
    dims = random_dims(rng, rng.integers(1, 5))
    src, target = (random_layout(rng, dims) for _ in range(2))
    return pick(rng, directions(src, pick(rng, (src, target)), int(rng.integers(len(dims)))))
