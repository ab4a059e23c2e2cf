import itertools

import numpy as np
from numpy import inf, nan

from primlib import Arg, Attr, Matmul, post
from tests.conformance.case import Case, invalid
from tests.conformance.cases.eltwise import KNOWN
from tests.conformance.layouts import EDGES, in_body_and_tail, md, pick, random_layout

eltwise, binary = post.eltwise, post.binary


def matmul(m, k, n, tags=(None, None, None), types=("f32",) * 3, bias=None):
    src, weights, dst = map(md, ((m, k), (k, n), (m, n)), types, tags)
    return Matmul(src, weights, bias, dst)


def small_integers(pd):
    """Factors on which the product must be exact."""
    rng = np.random.default_rng(0)
    return {arg: rng.integers(-4, 5, pd.args[arg].dims) for arg in pd.problem.inputs}


def edge_cases():
    for index, size in enumerate((*EDGES, 6, 12, 13, 14, 24, 25, 47, 48, 49, 257)):
        tags = (("ab", "ba")[index % 2], ("ab", "ba", "any")[index % 3], "ab")
        for sizes in ((size, 19, 35), (13, size, 35), (13, 19, size), (1, size, 35), (size, 35, 1)):
            yield Case(matmul(*sizes, tags))
    for tags in itertools.product(("ab", "ba"), ("ab", "ba", "any", "BA8a4b"), ("ab", "ba")):
        for sizes in ((37, 70, 51), (2, 300, 5), (131, 1100, 150)):
            yield Case(matmul(*sizes, tags), values=small_integers)


def band_cases():
    """Row-major weights beyond the second-level cache, under every height of strip."""
    for rows, columns in zip((1, 2, 3, 4, 5, 7, 11, 13), range(1100, 1200, 13), strict=True):
        for dtype in ("f32", "f16"):
            yield Case(matmul(rows, 1001, columns, types=("f32", dtype, "f32")))
    yield Case(matmul(13, 2001, 100), name="depth-in-parts")
    yield Case(matmul(101, 1030, 200, ("ab", "any", "ab")), name="all-rows-in-one-group")
    for depth, columns in ((1001, 1024), (1003, 1000)):
        yield Case(Matmul(md((1, depth)), md((depth, 1024)).submemory((depth, columns), (0, 0))))


def span_cases():
    """Few rows on transposed weights, and few columns: each width, height and tail of a span."""
    for index, few in enumerate((7, 8, 11, 12, 16, 17, 20, 21, 33, 36)):
        many, depth = 96 + index, (200 + index, 511 + index, 4095 + index)[index % 3]
        dtype = ("f32", "f32", "f16", "bf16")[index % 4]
        yield Case(matmul(few, depth, many, ("ab", "ba", "ab"), (dtype, "f32", "f32")))
        for tag in ("ab", "ba"):
            yield Case(matmul(many, depth, few, ("ab", tag, "ab"), ("f32", dtype, "f32")))
    for depth in (1030, 1032):
        yield Case(matmul(19, depth, 101, ("ab", "ba", "ab"), ("bf16", "bf16", "f32")))
    src = np.ones((60, 203))
    src[1, 202], src[2, 0], src[59, 201] = nan, inf, -inf
    values, sums = {Arg.SRC: src, Arg.WEIGHTS: 1}, {Arg.DST: src.sum(1, keepdims=True)}
    yield Case(matmul(60, 203, 11), name="nan-in-a-last-span", values=values, expected=sums)


def batch_cases():
    for left, right in (
        ((3,), (3,)),
        ((3,), ()),
        ((), (3,)),
        ((2, 1), (1, 3)),
        ((2, 3), (2, 1)),
        ((1, 2, 1, 2), (2, 1, 3, 1)),
    ):
        for tag in (None, "any"):
            yield Case(Matmul(md((*left, 7, 9)), md((*right, 9, 18), "f32", tag)))
    for bias in ((), (18,), (7, 1), (1, 7, 18), (3, 1, 1), (3, 7, 18)):
        yield Case(Matmul(md((3, 7, 9)), md((3, 9, 18)), md(bias)))
    yield Case(Matmul(md((2, 3, 7, 9), "f32", "acbd"), md((2, 3, 9, 7), "f32", "adbc")))


def typed_cases():
    for types in (
        ("bf16", "bf16", "bf16"),
        ("bf16", "bf16", "f32"),
        ("f16", "f16", "f16"),
        ("f32", "bf16", "f32"),
        ("f16", "f32", "s8"),
    ):
        for sizes in ((13, 70, 35), (1, 70, 35), (13, 3000, 5)):
            for tag in ("ab", "ba", "any"):
                yield Case(matmul(*sizes, ("ab", tag, "ab"), types, md((sizes[2],), types[1])))


def pair_cases():
    """bf16 by bf16 in layouts whose pairs must be made, at the edges of squares and of blocks."""
    tags = itertools.product(("ab", "ba"), ("ab", "ba", "any"), ("ab",))
    shapes = (33, 65, 49), (47, 31, 129), (100, 1025, 80), (64, 1100, 65)
    for (src, weights, dst), sizes in itertools.product(tags, shapes):
        op = matmul(*sizes, (src, weights, dst), ("bf16", "bf16", "f32"))
        yield Case(op, values=small_integers)


def attribute_cases():
    full, row, column = md((13, 35), "bf16", "ba"), md((35,)), md((13, 1), "s8")
    chains = [
        [post.sum()],
        [eltwise("relu", 0.1), post.sum(0.25, 2), eltwise("gelu_tanh"), post.sum(-1)],
        [binary("add", row), binary("mul", column), binary("div", full), binary("sub", md(()))],
        [binary("min", row), binary("max", column), post.prelu(3)],
        [post.select(row, md((13, 35), "bool")), eltwise("swish")],
        [eltwise("elu"), eltwise("mish"), eltwise("hardswish"), eltwise("gelu_erf")],
        [eltwise("soft_relu"), eltwise("sqrt"), eltwise("log"), eltwise("abs"), eltwise("square")],
        [eltwise("tanh"), eltwise("exp"), eltwise("pow", 1, 1.5), eltwise("logistic")],
        *([eltwise("round"), binary(name, column), post.sum()] for name in COMPARISONS),
    ]
    for chain, tag in itertools.product(chains, ("ab", "ba")):
        yield Case(matmul(13, 19, 35, (None, None, tag), bias=row), Attr(chain))
    yield Case(matmul(13, 5000, 35), Attr(chains[1]))
    for masks in ((0, 0, 0), (1, 2, 2)):
        scales = dict(zip((Arg.SRC, Arg.WEIGHTS, Arg.DST), masks, strict=True))
        op = matmul(13, 19, 35, types=("f32", "f32", "s8"), bias=row)
        yield Case(op, Attr([post.sum()], scales, {Arg.DST: masks[2]}))
    yield Case(matmul(64, 64, 64), Attr(fpmath="tf32"))


COMPARISONS = ("ge", "gt", "le", "lt", "eq", "ne")
ONES = {Arg.SRC: 1, Arg.WEIGHTS: 1}


def pitfalls():
    yield Case(matmul(5, 3, 7), name="ones", values=ONES, expected={Arg.DST: 3})
    yield Case(matmul(4, 0, 4), name="empty-sum", values={}, expected={Arg.DST: 0})
    yield Case(matmul(0, 4, 3), name="empty-result")
    yield Case(
        matmul(4, 0, 4, bias=md((4,))),
        Attr([eltwise("square")]),
        name="empty-sum-with-bias",
        values={Arg.BIAS: 3},
        expected={Arg.DST: 9},
    )
    for m, n, tag in ((1, 1, "ab"), (7, 17, "ab"), (2, 3, "ba")):
        op, tenths = matmul(m, 100_000, n, ("ab", tag, "ab")), {Arg.SRC: 0.1, Arg.WEIGHTS: 1}
        yield Case(op, name=f"no-drift-{m}x{n}", values=tenths, expected={Arg.DST: 1e4}, rtol=1e-5)
    src = np.ones((7, 9))
    src[1, 8], src[6, 0] = nan, inf
    for tag in ("ab", "ba", "any"):
        op, values = matmul(7, 9, 19, ("ab", tag, "ab")), {Arg.SRC: src, Arg.WEIGHTS: 1}
        sums = {Arg.DST: src.sum(1, keepdims=True)}
        yield Case(op, name=f"nan-stays-in-its-row-{tag}", values=values, expected=sums)
    for function, given, results in KNOWN:
        x, y = in_body_and_tail(given).reshape(1, -1), in_body_and_tail(results).reshape(1, -1)
        yield Case(
            matmul(7, 1, x.size),
            Attr([eltwise(**function)]),
            name=f"known-{function['algorithm']}-post-op",
            values={Arg.SRC: 1, Arg.WEIGHTS: x},
            expected={Arg.DST: y},
        )


CASES = [
    *edge_cases(),
    *band_cases(),
    *span_cases(),
    *batch_cases(),
    *typed_cases(),
    *pair_cases(),
    *attribute_cases(),
    *pitfalls(),
    invalid("weights has dims", Matmul(md((2, 3)), md((4, 5)))),
    invalid("weights has dims", Matmul(md((2, 2, 3)), md((3, 3, 5)))),
    invalid("src has dims", Matmul(md((3,)), md((3, 5)))),
    invalid("weights is missing", Matmul(md((2, 3)))),
    invalid("bias has dims", matmul(2, 3, 5, bias=md((2,)))),
    invalid("bias has dims", matmul(2, 3, 5, bias=md((4, 2, 5)))),
    invalid("dst has dims", Matmul(md((2, 3)), md((3, 5)), None, md((5, 2)))),
    invalid("dst has dims", Matmul(md((4, 2, 3)), md((3, 5)), None, md((1, 2, 5)))),
    invalid("post_op", matmul(1, 3, 5), Attr([binary("add", md((2, 5)))])),
]

CONTRACT = [Case(Matmul(md((2, 7, 9)), md((2, 9, 19)), md((19,))))]

THREADED = [
    Case(matmul(203, 301, 197, bias=md((197,))), Attr([post.sum(), eltwise("gelu_erf")])),
    Case(matmul(1, 1001, 703)),
    Case(matmul(3, 1001, 703, ("ab", "ba", "ab"))),
    Case(matmul(5, 100_003, 7)),
    Case(Matmul(md((37, 33, 40), "bf16"), md((37, 40, 35), "bf16"))),
]


def random_case(rng):
    m, k, n = (pick(rng, EDGES[:17]) for _ in range(3))
    batch = [pick(rng, (1, 2, 3)) for _ in range(rng.integers(3))]

    def broadcast(dims):
        return [pick(rng, (1, size)) for size in dims]

    left, right = pick(rng, ((batch, broadcast(batch)), (broadcast(batch), batch)))
    src, weights = random_layout(rng, (*left, m, k)), random_layout(rng, (*right, k, n))
    weights = pick(rng, (weights, weights, weights.with_tag("any")))
    dst = random_layout(rng, (*batch, m, n), is_output=True)
    if rng.integers(2):
        return Case(Matmul(src, weights, None, dst))
    bias, operand = (random_layout(rng, broadcast(dst.dims)) for _ in range(2))
    return Case(Matmul(src, weights, bias, dst), Attr([binary("mul", operand), post.sum()]))
