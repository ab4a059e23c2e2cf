"""Matmul and the inner product on 8-bit integers."""

import itertools

import numpy as np
from numpy import inf, nan

from primlib import Arg, Attr, InnerProductForward, Matmul, Quant, post
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.cases.matmul import matmul
from tests.conformance.layouts import EDGES, md, pick, random_layout

SRC, WEIGHTS, DST = Arg.SRC, Arg.WEIGHTS, Arg.DST
RELU = post.eltwise("relu")
PAIRS = list(itertools.product(("u8", "s8"), ("s8", "u8")))
TAGS = ("any", "ab", "ba")
PER_CHANNEL = {SRC: 0, WEIGHTS: 2}


def product(m, k, n, types, tag="any", bias=None):
    return matmul(m, k, n, ("ab", tag, "ab"), types.split(), bias)


def edge_cases():
    outputs = itertools.cycle(("s32", "f32", "u8", "s8", "bf16"))
    variants = itertools.cycle(itertools.product(("u8", "s8"), TAGS))
    for size in (*EDGES, 6, 12, 13, 47, 48, 49, 257):
        for sizes in ((size, 20, 35), (13, size, 35), (13, 19, size), (1, 70, size), (size, 70, 1)):
            dst, (src, tag) = next(outputs), next(variants)
            attr = Attr() if dst == "s32" else Attr(scales=PER_CHANNEL)
            yield Case(product(*sizes, f"{src} s8 {dst}", tag), attr, may_be_trivial=True)
        next(outputs)


def blocked_cases():
    """Sizes that take several blocks and tasks."""
    zero_points = {SRC: 1, WEIGHTS: 2}
    for sizes, tag in itertools.product(
        ((3, 9001, 150), (7, 70, 4200), (60, 1300, 700), (1100, 70, 70)), TAGS
    ):
        yield Case(product(*sizes, "s8 s8 s32", tag), Attr(zero_points=zero_points))
        attr = Attr([RELU], {**PER_CHANNEL, DST: 0}, {DST: 0})
        yield Case(product(*sizes, "u8 s8 s8", tag, md(sizes[2:])), attr)


def nibble_cases():
    for weights, tag, rows in itertools.product(("s4", "u4"), TAGS, (1, 14)):
        for depth, columns in ((5, 128), (601, 83), (200, 3)):
            op = Matmul(
                md((2, rows, depth), "u8"),
                md((2, depth, columns), weights, {"ab": "abc", "ba": "acb"}.get(tag, tag)),
            )
            yield Case(op, Attr(zero_points={SRC: 0}))
        op = InnerProductForward(md((rows, 8, 3), "s8", "any"), md((70, 8, 3), weights, "any"))
        yield Case(op)


def zero_point_cases():
    for (src, weights), tag in itertools.product(PAIRS, TAGS):
        for zero_points in ({}, {SRC: 0}, {WEIGHTS: 0}, {SRC: 1, WEIGHTS: 2}):
            for rows in (2, 14):
                op = product(rows, 70, 83, f"{src} {weights} s32", tag)
                yield Case(op, Attr(zero_points=zero_points))


def grouped_cases():
    for group, tag in itertools.product((32, 6, 1), TAGS):
        left, right = Quant(3, (1, group)), Quant(3, (group, 1))
        both, coarse = {SRC: left, WEIGHTS: right}, Quant(3, (96, 7), "bf16")
        for types, attr in (
            ("u8 s8 f32", Attr(scales=both, zero_points=both)),
            ("s8 u8 s32", Attr(zero_points=both)),
            ("s8 s8 u8", Attr([RELU], {WEIGHTS: right})),
            ("s8 s4 f32", Attr(scales={SRC: Quant(3, (3, group)), WEIGHTS: coarse})),
            ("u8 u4 f32", Attr(scales={WEIGHTS: right}, zero_points={WEIGHTS: Quant(2, (), "u4")})),
        ):
            yield Case(product(9, 192, 70, types, tag, md((70,), "s8")), attr)


def epilogue_cases():
    chains = [], [RELU], [post.sum(0.5, 1), post.eltwise("gelu_erf")], [post.prelu(2), RELU]
    for dst, chain, mask in itertools.product(("f32", "f16", "s32", "s8", "u8"), chains, (0, 2)):
        attr = Attr(chain, {SRC: mask // 2, WEIGHTS: 2, DST: mask}, {SRC: 0, DST: mask})
        yield Case(product(27, 40, 83, f"u8 s8 {dst}", bias=md((83,))), attr)
    for bias in (md((), "s8"), md((7, 1), "s32"), md((7, 19), "bf16"), md((19,), "s32")):
        yield Case(product(7, 9, 19, "s8 s8 s32", bias=bias))
    yield Case(product(7, 9, 19, "s8 s8 f32"), Attr(dropout=0.25))
    yield Case(product(7, 9, 19, "s8 s8 f64"))


def dynamic_cases():
    groups = Quant(3, (32, 1))
    for src, tag in zip(("f32", "bf16", "f16"), TAGS, strict=True):
        for sizes in ((1, 96, 35), (13, 7, 70), (40, 300, 200)):
            op = product(*sizes, f"{src} s8 {src}", tag, md(sizes[2:]))
            yield Case(op, Attr(scales={WEIGHTS: 2}, dynamic_quantization=True))
        attr = Attr([RELU], {WEIGHTS: groups}, {WEIGHTS: groups}, dynamic_quantization=True)
        yield Case(product(13, 96, 35, f"{src} u4 f32", tag), attr)


def inner_product_cases():
    for features, (src_tag, tag) in itertools.product(
        ((70,), (8, 3, 3), (3, 5, 5), (6, 1, 1)),
        (("any", "any"), ("abx", "any"), ("axb", "abx"), ("any", "axb")),
    ):
        src, weights = md((7, *features), "u8", src_tag), md((70, *features), "s8", tag)
        attr = Attr([RELU], {SRC: 1, WEIGHTS: 1}, {SRC: 0, WEIGHTS: 1})
        yield Case(InnerProductForward(src, weights, md((70,))), attr)
    yield Case(InnerProductForward(md((7, 6, 3), "s8", "any"), md((70, 6, 3), "u8", "any")))
    groups = Quant(3, (1, 16))
    op = InnerProductForward(md((7, 64), "s8"), md((19, 64), "s8", "any"))
    yield Case(op, Attr(scales={SRC: groups, WEIGHTS: groups}, zero_points={SRC: groups}))
    op = InnerProductForward(md((7, 4, 3, 3)), md((19, 4, 3, 3), "s8", "any"))
    yield Case(op, Attr(scales={WEIGHTS: 1}, dynamic_quantization=True))


def known(name, op, src, weights, dst, attr=None, **others):
    values = {SRC: src, WEIGHTS: weights, **{Arg[key.upper()]: x for key, x in others.items()}}
    return Case(op, attr or Attr(), name=name, values=values, expected={DST: dst})


def pitfalls():
    for (m, n), tag in itertools.product(((1, 1), (7, 67)), TAGS):
        for src, weights, types in (
            (255, 127, "u8 s8 s32"),
            (255, -128, "u8 s8 s32"),
            (-128, -128, "s8 s8 s32"),
            (255, 255, "u8 u8 s32"),
        ):
            for depth in (2, 1035):
                name = f"{src}-by-{weights}-{m}x{depth}x{n}-{tag}"
                op = product(m, depth, n, types, tag)
                yield known(name, op, src, weights, src * weights * depth)


def exact_cases():
    op = product(2, 1035, 19, "u8 s8 s32", bias=md((19,), "s32"))
    yield known("odd-bias-past-2**24", op, 255, 127, 255 * 127 * 1035 + 2, Attr([RELU]), bias=2)
    yield known("bias-saturates", op, 255, 127, 2**31 - 1, bias=2**31 - 9)
    yield known("empty-sum", product(4, 0, 4, "s8 s8 s32", bias=md((4,))), 0, 0, 3, bias=3)
    yield known("past-s32", product(1, 2**17, 1, "u8 s8 f32"), 255, -128, -255 * 2**24)

    op, halves = product(1, 1, 6, "s8 s8 s8"), Attr(scales={DST: 0})
    values = {SRC: 3, WEIGHTS: [[1, 3, -1, -3, 127, -128]], Arg.scales(DST): 2}
    results = {DST: [2, 4, -2, -4, 127, -128]}
    yield Case(op, halves, name="ties-to-even", values=values, expected=results)

    rows = [[127, 0.5, 1.5], [0, 0, 0], [1, nan, 1], [1, inf, 1], [-254, 3, 0]]
    sums = np.array([[129], [0], [nan], [nan], [-250]])
    op, attr = product(5, 3, 19, "f32 s8 f32"), Attr(dynamic_quantization=True)
    yield known("dynamic-rows", op, rows, 1, sums, attr)


def sampled(cases, every):
    """The emulator compiles a kernel for each variant, so it takes only some."""
    rows = list(cases)
    return rows[::every] + on_hardware(row for i, row in enumerate(rows) if i % every)


_FLOATS_BY_S8 = product(2, 4, 6, "f32 s8 f32")
_BYTES = product(2, 4, 6, "u8 s8 f32")

CASES = [
    *sampled(edge_cases(), 67),
    *blocked_cases(),
    *sampled(zero_point_cases(), 47),
    *on_hardware(nibble_cases()),
    *sampled(grouped_cases(), 28),
    *sampled(epilogue_cases(), 35),
    *sampled(dynamic_cases(), 11),
    *sampled(inner_product_cases(), 16),
    *pitfalls(),
    *exact_cases(),
    invalid("groups of", _BYTES, Attr(scales={WEIGHTS: Quant(3, (3, 1))})),
    invalid("mask of", _BYTES, Attr(zero_points={SRC: 4})),
    unimplemented("weights is f32", product(2, 4, 6, "u8 f32 f32")),
    unimplemented("src is s32", product(2, 4, 6, "s32 s8 s32")),
    unimplemented("src is u8", _BYTES, Attr(dynamic_quantization=True)),
    unimplemented("src has scales", _FLOATS_BY_S8, Attr((), {SRC: 0}, dynamic_quantization=True)),
    unimplemented(
        "batch axis",
        Matmul(md((4, 2, 4), "s8"), md((4, 6), "s8")),
        Attr(scales={SRC: Quant(1, (2, 1, 1))}),
    ),
    unimplemented(
        "all its features",
        InnerProductForward(md((2, 4, 3), "s8"), md((6, 4, 3), "s8")),
        Attr(scales={WEIGHTS: 3}),
    ),
]

CONTRACT = [
    Case(
        Matmul(md((2, 7, 9), "u8"), md((2, 9, 19), "s8"), md((19,))),
        Attr(scales={WEIGHTS: 4}, zero_points={SRC: 0}),
    )
]

THREADED = [
    Case(product(203, 301, 197, "s8 s8 u8", "ab"), Attr([RELU], PER_CHANNEL, {SRC: 1})),
    Case(product(3, 1001, 703, "f32 s8 f32"), Attr((), {WEIGHTS: 2}, dynamic_quantization=True)),
]


def random_case(rng):
    m, k, n = (pick(rng, (*EDGES[:17], 12, 48, 96)) for _ in range(3))
    batch = [pick(rng, (1, 2, 3)) for _ in range(rng.integers(3))]
    some = [pick(rng, (1, size)) for size in batch]
    left, right = pick(rng, ((batch, some), (some, batch)))
    is_dynamic = rng.integers(5) == 0
    src = random_layout(rng, (*left, m, k), "f32" if is_dynamic else pick(rng, ("u8", "s8")))
    weights = random_layout(rng, (*right, k, n), pick(rng, ("s8", "s8", "u8", "s4")))
    weights = pick(rng, (weights, weights.with_tag("any")))
    dtype = pick(rng, ("s32", "f32", "s8", "u8", "bf16"))
    dst = random_layout(rng, (*batch, m, n), dtype, is_output=True)

    def quantisation():
        quants = {}
        for arg, desc in ((SRC, src), (WEIGHTS, weights), (DST, dst))[int(is_dynamic) :]:
            if rng.integers(2):
                divisors = [np.gcd(size, pick(rng, (1, 4, 6, 16))) for size in desc.dims[-2:]]
                quants[arg] = Quant(int(rng.integers(2**desc.rank)), tuple(map(int, divisors)))
        return quants

    bias = pick(rng, (None, md((n,)), md((n,), "s32"), md((m, 1))))
    chain = pick(rng, ([], [], [RELU], [post.sum()]))
    attr = Attr(chain, quantisation(), quantisation(), bool(is_dynamic))
    return Case(Matmul(src, weights, bias, dst), attr)
