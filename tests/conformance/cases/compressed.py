"""Matmul and the inner product on compressed weights."""

import itertools

import numpy as np

from primlib import Arg, Attr, InnerProductForward, Matmul, Quant, post
from primlib.core.dtypes import bits_of, numpy_type
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.layouts import EDGES, md, pick, random_layout

INTEGERS = ("s8", "u8", "s4", "u4")
TYPES = (*INTEGERS, "f8_e4m3", "f8_e5m2", "f4_e2m1")
SCALES, ZERO_POINTS = Arg.scales(Arg.WEIGHTS), Arg.zero_points(Arg.WEIGHTS)


def matmul(m, k, n, dtype, tag="any", src="f32", bias=None):
    return Matmul(md((m, k), src), md((k, n), dtype, tag), bias)


def layer(m, features, n, dtype, tag="any"):
    return InnerProductForward(md((m, *features)), md((n, *features), dtype, tag), md((n,)))


def scaled(scales=None, zero_points=None, post_ops=()):
    quants = ({} if each is None else {Arg.WEIGHTS: each} for each in (scales, zero_points))
    return Attr(post_ops, *quants)


def grouped(rows, columns=1, dtype=None):
    return Quant(3, (rows, columns), dtype)


def typed_cases():
    for dtype, tag, rows in itertools.product(TYPES, ("any", "ab", "ba"), (1, 7, 60)):
        yield Case(matmul(rows, 96, 150, dtype, tag), scaled(grouped(32)))
        if dtype in INTEGERS:
            yield Case(matmul(rows, 96, 150, dtype, tag), scaled(2, grouped(48, 1, "u8")))
    for src in ("bf16", "f16", "f8_e4m3"):
        yield Case(matmul(3, 64, 70, "s4", src=src), scaled(grouped(16, 1, src)))
    for dtype, rows in itertools.product(TYPES, (7, 101)):
        op = Matmul(md((rows, 96), "bf16"), md((96, 70), dtype, "any"), None, md((rows, 70)))
        yield Case(op, scaled(grouped(32), grouped(48, 1, dtype) if dtype in INTEGERS else None))
    yield Case(matmul(3, 64, 70, "f4_e2m1"), scaled(grouped(32, 1, "e8m0")))
    yield Case(matmul(3, 64, 70, "u4"), scaled(0, grouped(32, 1, "u4")))


def edge_cases():
    for sizes in ((1, 1, 1), (2, 8, 1), (5, 1, 65), (2, 7, 33), (3, 9, 64), (6, 136, 17)):
        for dtype, tag in itertools.product(("s8", "u4"), ("any", "ab", "ba", "BA8a4b")):
            yield Case(matmul(*sizes, dtype, tag), scaled(2, 0))
    for quant in (grouped(1), grouped(4), grouped(8), grouped(160), grouped(32, 10), Quant(1)):
        for rows in (2, 60):
            yield Case(matmul(rows, 320, 130, "s4"), scaled(quant, quant))
    yield Case(matmul(2, 256, 256, "f8_e4m3"), scaled(grouped(128, 128)))


def batch_cases():
    for left, right, tag in itertools.product(((3,), (2, 1)), ((), (1,), (3,)), (None, "any")):
        op = Matmul(md((*left, 2, 32)), md((*right, 32, 18), "u4", tag))
        every_axis = 2 ** (len(right) + 2) - 1
        yield Case(op, scaled(Quant(every_axis, (16, 1)), 0))
    for depth, columns in ((1, 70), (16, 1)):
        yield Case(Matmul(md((3, 2, depth)), md((depth, columns), "s4", "any")))


def layer_cases():
    for dtype, tag, rows in itertools.product(("u8", "s4"), ("any", "oi", "io"), (1, 60)):
        yield Case(layer(rows, (640,), 70, dtype, tag), scaled(grouped(1, 32), 1))
    for dtype, tag in itertools.product(("s8", "s4"), ("any", "oiw", "wio")):
        yield Case(layer(2, (5, 3), 19, dtype, tag), scaled(1, 0))


def pitfalls():
    # Σ src * code - zero point * Σ src would leave the rounding errors of both sums.
    values = {Arg.WEIGHTS: 200, ZERO_POINTS: 200}
    for rows in (1, 60):
        op = matmul(rows, 256, 20, "u8")
        yield Case(op, scaled(2, 2), name=f"zero-{rows}", values=values, expected={Arg.DST: 0})
    values = {Arg.SRC: 1, Arg.WEIGHTS: 127, ZERO_POINTS: -130}
    op = Matmul(md((9, 16), "bf16"), md((16, 3), "s8"), None, md((9, 3)))
    yield Case(op, scaled(None, 0), name="past-bf16", values=values, expected={Arg.DST: 16 * 257})
    yield Case(matmul(2, 0, 5, "s4"), scaled(2), name="empty", values={}, expected={Arg.DST: 0})
    values = {Arg.SRC: 0.1, Arg.WEIGHTS: 4, SCALES: 0.25}
    for quant, tag in ((grouped(16), "any"), (2, "ab")):
        op, sums = matmul(1, 100_000, 2, "s4", tag), {Arg.DST: 1e4}
        yield Case(
            op, scaled(quant), name=f"no-drift-{tag}", values=values, expected=sums, rtol=1e-5
        )
    for dtype, rows in itertools.product(TYPES, (1, 60)):
        codes = np.zeros((8, 2 ** bits_of(dtype)), np.uint8)
        codes[3] = np.arange(codes.shape[1])
        weights = codes.view(numpy_type(dtype))
        yield Case(
            matmul(rows, *codes.shape, dtype),
            name=f"every-code-{dtype}-{rows}",
            values={Arg.SRC: 1, Arg.WEIGHTS: weights},
            expected={Arg.DST: weights[3].astype(np.float32)},
        )


CASES = [
    *on_hardware([*typed_cases(), *edge_cases(), *batch_cases(), *layer_cases(), *pitfalls()]),
    Case(matmul(3, 32, 18, "s8", bias=md((18,))), scaled(2, None, [post.sum()])),
    Case(matmul(3, 32, 18, "s4"), scaled(grouped(16))),
    Case(matmul(3, 9, 7, "f4_e2m1", "ba")),
    Case(layer(3, (32,), 18, "u4"), scaled(grouped(1, 16), 0)),
    invalid("groups of", matmul(1, 48, 8, "s4"), scaled(grouped(32))),
    invalid("mask of", matmul(1, 48, 8, "s4"), scaled(4)),
    unimplemented("zero points on", matmul(1, 8, 8, "f8_e4m3"), scaled(0, 0)),
    unimplemented("zero points on", matmul(1, 8, 8, "f32"), scaled(0, 0)),
    unimplemented("all its features", layer(1, (4, 4), 8, "s8"), scaled(2)),
    unimplemented(
        "batch axis", Matmul(md((4, 1, 8)), md((4, 8, 8), "s8")), scaled(Quant(7, (2, 1, 1)))
    ),
]

THREADED = on_hardware(
    [
        Case(matmul(rows, 2304, 330, "u4", tag), scaled(grouped(32), grouped(64)))
        for rows, tag in ((1, "any"), (5, "ab"), (60, "ba"))
    ]
    + [Case(matmul(149, 2304, 70, "s4", src="bf16"), scaled(grouped(32)))]
)


def random_case(rng):
    m, n, k = (
        pick(rng, EDGES[:17]),
        pick(rng, EDGES),
        pick(rng, (1, 3, 8, 16)) * pick(rng, EDGES[:9]),
    )
    dtype, batch = pick(rng, TYPES), pick(rng, ((), (), (1,), (2,)))
    weights = random_layout(rng, (*batch, k, n)).with_dtype(dtype)
    weights = pick(rng, (weights, weights, weights.with_tag("any")))

    def quant(*dtypes):
        groups = [pick(rng, [g for g in range(1, size + 1) if size % g == 0]) for size in (k, n)]
        return Quant(rng.integers(2**weights.rank), groups, pick(rng, dtypes))

    zero_points = quant("s32", "s8", "u4") if dtype in INTEGERS and rng.integers(2) else None
    op = Matmul(random_layout(rng, (*pick(rng, ((), (2,))), m, k)), weights)
    return Case(op, scaled(quant("f32", "bf16", "f16"), zero_points))
