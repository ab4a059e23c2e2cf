import itertools

from numpy import inf, nan

from primlib import Arg, Attr, MemoryDesc, Quant, Reorder, post
from primlib.core.dtypes import WIDENED
from tests.conformance.case import Case, invalid, unimplemented
from tests.conformance.layouts import EDGES, in_body_and_tail, md, pick, random_dims, random_layout

TYPES = ("f32", "bf16", "f16", "s32", "s8", "u8")
TAGS = ("abcd", "acdb", "dcba", "aBcd8b", "aBcd16b", "ABcd4b16a4b", "BAcd3a5b")
BOTH = (Arg.SRC, Arg.DST)

CONVERSIONS = [
    ("f32", "s8", [0.5, 1.5, 2.5, -2.5, 127.5, -129, nan, inf], [0, 2, 2, -2, 127, -128, 0, 127]),
    ("f32", "u8", [-0.6, 254.5, 255.5, 1e30, -inf, nan], [0, 254, 255, 255, 0, 0]),
    ("f32", "s32", [2**31, -(2**31), 3e38, -inf, nan], [2**31 - 1, -(2**31)] * 2 + [0]),
    ("s32", "s8", [2**31 - 1, -(2**31), 256, -128, 127], [127, -128, 127, -128, 127]),
    ("s32", "s32", [2**31 - 1, 2**24 + 1, -(2**31) + 1], [2**31 - 1, 2**24 + 1, -(2**31) + 1]),
    ("s8", "u8", [-128, -1, 127], [0, 0, 127]),
    ("u8", "s8", [255, 128, 127], [127, 127, 127]),
    ("f32", "bf16", [257, 259, 3.4e38, nan, 2.0**-130], [256, 260, inf, nan, 2.0**-130]),
    ("f32", "bf16", [257, 259, 3.4e38, nan, -inf], [256, 260, inf, nan, -inf]),
    ("f16", "bf16", [257, 259, 2.0**-24, nan], [256, 260, 2.0**-24, nan]),
    ("f32", "f16", [2049, 2051, 65519, 65520, nan], [2048, 2052, 65504, inf, nan]),
    ("f32", "f16", [2.0**-24, 2.0**-25, 3 * 2.0**-25], [2.0**-24, 0, 2.0**-23]),
    ("f16", "f32", [2.0**-24, -inf, nan], [2.0**-24, -inf, nan]),
    ("f32", "bool", [0, -0.0, 0.25, -2, nan], [0, 0, 1, 1, 1]),
]


def reorder(dims, src=("f32",), dst=("f32",)):
    return Reorder(md(dims, *src), md(dims, *dst))


def layout_cases():
    for src, dst in itertools.product(TAGS, repeat=2):
        yield Case(reorder((18, 19, 2, 5), ("f32", src), ("f32", dst)))
    for dtype in ("f32", "bf16", "u8"):
        for rows, columns in zip(EDGES, EDGES[7:] + EDGES[:7], strict=True):
            yield Case(reorder((rows, columns), (dtype, "ab"), (dtype, "ba")))
        repeated = MemoryDesc((19, 67), dtype, strides=(1, 0))
        yield Case(Reorder(repeated, md((19, 67), dtype)), is_emulated=False)
        # Rows and columns that crowd into a few sets of the first cache.
        yield Case(reorder((1024, 72), (dtype, "ab"), (dtype, "ba")))
        yield Case(reorder((72, 1024), (dtype, "ab"), (dtype, "ba")))
    yield Case(reorder(()))
    yield Case(reorder((2, 3, 1) * 4, dst=("f32", "lkjihgfedcba")))


def typed_cases():
    for src, dst in itertools.product(TYPES, repeat=2):
        yield Case(reorder((3, 19, 9), (src,), (dst,)))
        yield Case(reorder((3, 19, 9), (src,), (dst, "aBc8b")))
    # Bytes that widen as they move: odd and even counts of runs, past one band, in several blocks.
    for dims, block in (((2, 48, 67), 8), ((1, 1040, 35), 16), ((1, 16, 2), 8), ((3, 536, 131), 8)):
        orders = itertools.permutations(("acb", f"aBc{block}b"))
        for src, tags in itertools.product(("s8", "u8"), orders):
            yield Case(reorder(dims, (src, tags[0]), ("f32", tags[1])), is_emulated=False)
    for place in (0, 511, 512, 1602):
        x = [2.0**-130 if index == place else 3.0 for index in range(1603)]
        values, expected = {Arg.SRC: x}, {Arg.DST: x}
        op = reorder((1603,), dst=("bf16",))
        yield Case(op, name=f"one-denormal-at-{place}", values=values, expected=expected)
    for narrow in WIDENED:
        for src, dst in (("f32", narrow), (narrow, "bf16"), (narrow, narrow)):
            yield Case(
                reorder((3, 19, 9), (src, "bca"), (dst, "aBc8b")), is_emulated=narrow == "s4"
            )
    for src, dst in (("bool", "bool"), ("bool", "f32"), ("f64", "f64")):
        yield Case(reorder((3, 19, 9), (src,), (dst, "cba")))
    for src, dst, given, results in CONVERSIONS:
        x, y = in_body_and_tail(given), in_body_and_tail(results)
        for tag in ("ab", "ba"):
            op = reorder(x.shape, (src,), (dst, tag))
            yield Case(op, name=f"{src}-to-{dst}-{tag}", values={Arg.SRC: x}, expected={Arg.DST: y})


def quantised_cases():
    dims = (6, 20, 9)
    for tag in ("abc", "acb", "aBc8b"):
        for mask in (0, 1, 2, 4, 5, 7):
            masks = {Arg.SRC: mask, Arg.DST: 2}
            yield Case(reorder(dims, ("u8",), ("s8", tag)), Attr([post.sum(0.5, 3)], masks, masks))
        yield Case(reorder(dims, dst=("u8", tag)), Attr(scales={Arg.DST: 2}))
        groups = {Arg.SRC: Quant(7, (5, 3))}
        yield Case(reorder(dims, ("s8", tag), ("bf16",)), Attr(scales=groups, zero_points=groups))
    narrow = Attr(scales={Arg.SRC: Quant(2, (), "f16")}, zero_points={Arg.SRC: Quant(2, (), "u8")})
    yield Case(reorder(dims, ("u8",)), narrow)
    yield Case(reorder(dims, dst=("s8",)), Attr([post.sum(dtype="u8")]))
    yield Case(reorder(dims), Attr([post.sum(-2)]))
    yield Case(
        reorder((4, 67), ("u8",), ("s8",)),
        Attr([post.sum(2, 1)], dict.fromkeys(BOTH, 0), dict.fromkeys(BOTH, 0)),
        name="order-of-the-steps",
        values={
            Arg.SRC: 200,
            Arg.zero_points(Arg.SRC): 128,
            Arg.scales(Arg.SRC): 0.5,
            Arg.DST: 4,
            Arg.scales(Arg.DST): 4,
            Arg.zero_points(Arg.DST): -3,
        },
        expected={Arg.DST: 8},  # (0.5 * 72 + 2 * 3) / 4 - 3 is 7.5, and ties go to even
    )


CASES = [
    *layout_cases(),
    *typed_cases(),
    *quantised_cases(),
    invalid("dst has dims", Reorder(md((2, 3)), md((3, 2)))),
    invalid("dst has dims", Reorder(md((2, 3)), md((6,)))),
    invalid("overlap", Reorder(md((2, 3)), MemoryDesc((2, 3), "f32", strides=(0, 1)))),
    invalid("mask", reorder((2, 3)), Attr(scales={Arg.SRC: 4})),
    invalid("groups", reorder((2, 3)), Attr(scales={Arg.SRC: Quant(3, (1, 2))})),
    invalid("sum's dtype", reorder((2, 3)), Attr([post.sum(dtype="s8")])),
    unimplemented("post-op", reorder((2, 3)), Attr([post.eltwise("relu")])),
    unimplemented("WEIGHTS", reorder((2, 3)), Attr(scales={Arg.WEIGHTS: 0})),
]

CONTRACT = [
    Case(reorder((3, 19, 5))),
    Case(reorder((3, 19, 5), dst=("s8", "aBc8b")), Attr([post.sum()], {Arg.SRC: 2})),
]

THREADED = [
    Case(reorder((701, 503), dst=("f32", "ba"))),
    Case(reorder((3, 35, 3001), dst=("s8", "aBc16b")), Attr([post.sum()], {Arg.SRC: 2})),
]


def random_case(rng):
    dims = random_dims(rng, rng.integers(1, 7))
    src, dst = pick(
        rng, [("f32", "f32"), ("u8", "u8"), ("bf16", "bf16"), ("f32", "s8"), ("s4", "u4")]
    )
    op = Reorder(random_layout(rng, dims, src), random_layout(rng, dims, dst, is_output=True))
    if src == dst:
        return Case(op)
    return Case(op, Attr([post.sum()], {Arg.SRC: int(rng.integers(2 ** len(dims)))}))
