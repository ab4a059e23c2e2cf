from typing import get_args

import numpy as np

from primlib import Arg, Attr, Reduction, post
from tests.conformance.case import Case, invalid, on_hardware
from tests.conformance.layouts import EDGES, in_body_and_tail, md, pick, random_dims, random_layout

ALGORITHMS = get_args(Reduction.parameters["algorithm"])


def reduction(dims, axes, algorithm="sum", dtype="f32", tag=None, **parameters):
    kept = [1 if axis in axes else size for axis, size in enumerate(dims)]
    return Reduction(
        md(dims, dtype, tag), md(kept, "f32", "any"), algorithm=algorithm, **parameters
    )


def known(name, algorithm, src, axes, expected, rtol=0.0, **parameters):
    op = reduction(np.shape(src), axes, algorithm, **parameters)
    name = f"{name}-{algorithm}-{axes}"
    return Case(op, name=name, values={Arg.SRC: src}, expected={Arg.DST: expected}, rtol=rtol)


def known_cases():
    one_nan = np.where(np.eye(67), np.nan, 1)
    for axis in (0, 1):
        for algorithm in ("min", "max"):
            yield known("a NaN at each place", algorithm, one_nan, [axis], np.nan)
    yield known("all -inf", "max", in_body_and_tail([-np.inf]), [1], -np.inf)
    for algorithm, identity in (("sum", 0), ("mul", 1), ("min", np.inf), ("mean", np.nan)):
        yield known("nothing", algorithm, np.zeros((2, 0)), [1], identity)
    yield known("an inexact reciprocal", "mean", np.ones((2, 41)), [1], 1)
    yield known("eps", "norm_lp_max", [[3, -4], [0, 0]], [1], [[5], [2]], eps=4)
    yield known("eps", "norm_lp_power_p_sum", [[3, -4]], [1], 7.5, p=1, eps=0.5)
    for dims in (3_000_000, 1), (1_000_000, 3):
        yield known(f"no drift {dims}", "mean", np.broadcast_to(0.1, dims), [0], 0.1, rtol=2e-6)


def shape_cases():
    for size in (*EDGES, 4097, 9001):
        yield Case(reduction((3, size), [1], "max"))
        yield Case(reduction((size, 3), [0], "sum"))
        yield Case(reduction((70, size), [0], "min", "bf16"))
    for tag in ("nchw", "nhwc", "nChw8c", "nChw16c"):
        for axes in ([], [0], [1], [2, 3], [0, 2, 3], [0, 2], [1, 3], [0, 1, 2, 3]):
            yield Case(reduction((3, 24, 5, 7), axes, "mean", tag=tag))
    for algorithm, dtype in ("max", "bf16"), ("min", "f16"), ("norm_lp_sum", "f32"):
        for dims, tag in ((2, 3, 601), "aBx8b"), ((2, 1043, 5), "aBx16b"), ((1, 8, 3), "aBx4b"):
            yield Case(reduction(dims, [1], algorithm, dtype, tag))
    for algorithm in ALGORITHMS:
        for dtype in ("f32", "f16", "s8"):
            yield Case(reduction((5, 19, 9), [0, 2], algorithm, dtype, p=3, eps=0.5))


CASES = [
    *known_cases(),
    *on_hardware(shape_cases()),
    Case(
        reduction((5, 19, 9), [1], "norm_lp_sum", "bf16", p=1.5),
        Attr([post.sum(), post.binary("add", md((5, 1, 1)))]),
    ),
    invalid("dst has dims", Reduction(md((4, 3)), md((2, 3)), algorithm="sum")),
    invalid("with 1 on those to reduce", Reduction(md((4, 3)), md((4,)), algorithm="sum")),
    invalid("dst is missing", Reduction(md((4, 3)), algorithm="sum")),
    invalid("p is 0.5", reduction((4, 3), [0], "norm_lp_sum", p=0.5)),
]

CONTRACT = [Case(Reduction(md((7, 3, 19)), md((7, 1, 19)), algorithm="sum"))]

THREADED = [
    Case(reduction((301, 1003), [1])),
    Case(reduction((300_007,), [0], "norm_lp_sum")),
    Case(reduction((30, 1001, 11), [1], "mean", "bf16")),
]


def random_case(rng):
    dims = random_dims(rng, rng.integers(1, 6))
    dst = random_layout(rng, [pick(rng, (1, size)) for size in dims], is_output=True)
    return Case(Reduction(random_layout(rng, dims), dst, algorithm=pick(rng, ALGORITHMS)))
