import numpy as np

from primlib import Arg, Attr, ResamplingBackward, ResamplingForward, post
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.layouts import md, pick, random_layout

METHODS = [
    {"algorithm": "nearest"},
    {"algorithm": "nearest", "align_corners": True},
    {"algorithm": "nearest_floor"},
    {"algorithm": "linear"},
    {"algorithm": "linear", "align_corners": True},
]


def directions(src, dst, **method):
    """A gradient is mostly zero where few values of src are read."""
    backward = Case(ResamplingBackward(dst, src, **method), may_be_trivial=True)
    return [Case(ResamplingForward(src, dst, **method)), backward]


def known(src, expected, dtype="f32", **method):
    tensors = (md((1, 1, len(each)), dtype) for each in (src, expected))
    values = {"values": {Arg.SRC: src}, "expected": {Arg.DST: expected}}
    return Case(ResamplingForward(*tensors, **method), name=f"{src}-{method}", **values)


def shape_cases():
    sizes = [((5,), (13,)), ((1, 9), (4, 1)), ((7, 6), (14, 12)), ((3, 11, 4), (5, 3, 4))]
    for tag, channels in ("abx", 3), ("axb", 3), ("axb", 35), ("aBx8b", 11):
        for pair in sizes:
            src, dst = (md((2, channels, *each), "f32", tag) for each in pair)
            for method in METHODS[::3] if channels > 3 else METHODS:
                yield from directions(src, dst, **method)
    for types in ("bf16", "bf16"), ("f16", "f32"), ("u8", "u8"), ("f32", "s8"), ("s32", "f32"):
        for method in METHODS[::3]:
            yield Case(ResamplingForward(*map(md, ((2, 3, 5, 7), (2, 3, 8, 20)), types), **method))
        for channels, tag in (19, "aBx16b"), (1043, "axb"):
            src, dst = (
                md((2, channels, 5, 11), types[0], tag),
                md((2, channels, 7, 9), types[1], tag),
            )
            yield Case(ResamplingForward(src, dst, algorithm="linear"))


CASES = [
    known([0, 4], [0, 1, 3, 4], algorithm="linear"),
    known([0, 4], [0, 1, 2, 3, 4], algorithm="linear", align_corners=True),
    known([1, np.inf, 3], [1, np.inf, np.inf, np.inf, 3], algorithm="linear", align_corners=True),
    known([0, 6, 12], [0, 3, 7, 11], algorithm="linear", ratios=(2 / 3,)),
    *directions(md((2, 3, 9, 50)), md((2, 3, 20, 31)), algorithm="linear", ratios=(0.6, 1.3)),
    invalid("ratios are", ResamplingForward(md((2, 3, 4)), factors=2, ratios=(0.5, 0.5))),
    known([1, 2, 3, 4], [2, 4], algorithm="nearest"),
    known([1, 2, 3, 4], [1, 3], algorithm="nearest_floor"),
    known([2**31 - 1, 2**31 - 2**22], [2**31 - 1] * 2 + [2**31 - 2**22] * 2, "s32"),
    Case(
        ResamplingBackward(md((1, 1, 700, 700)), md((1, 1, 1, 1)), algorithm="linear"),
        values={Arg.DIFF_DST: 0.1},
    ),
    *directions(
        md((2, 8, 3, 5), "f16", "nhwc"), md((2, 8, 7, 4), "f16", "any"), algorithm="linear"
    ),
    Case(
        ResamplingForward(md((2, 3, 4, 5), "bf16", "nChw8c"), factors=(1.5, 2)),
        Attr([post.sum(), post.binary("add", md((1, 3, 1, 1)))]),
    ),
    *on_hardware(shape_cases()),
    invalid("dst has dims", ResamplingForward(md((2, 3, 4)), md((2, 4, 8)))),
    invalid("dst has dims .2, 3, 9.", ResamplingForward(md((2, 3, 4)), md((2, 3, 9)), factors=2)),
    invalid("dst is missing.*or factors", ResamplingForward(md((2, 3, 4)))),
    invalid("factors are", ResamplingForward(md((2, 3, 4)), factors=(2, 2))),
    invalid("src has 2 axes", ResamplingForward(md((2, 3)), factors=2)),
    invalid("src has an empty axis", ResamplingForward(md((2, 3, 0)), md((2, 3, 4)))),
    unimplemented("diff_dst is s8", ResamplingBackward(md((2, 3, 4), "s8"), md((2, 3, 2)))),
]

SRC, DST, FREE = md((3, 5, 4, 6)), md((3, 5, 9, 5)), ("N", "C", "dst height")
CONTRACT = [
    Case(ResamplingForward(SRC, DST, algorithm="linear"), free_axes=FREE),
    Case(ResamplingBackward(DST, SRC, algorithm="linear"), free_axes=FREE),
]

THREADED = [
    *directions(md((2, 5, 50, 61)), md((2, 5, 100, 97)), algorithm="linear"),
    *directions(md((1, 3, 20_011), tag="nwc"), md((1, 3, 33_000), tag="nwc"), algorithm="linear"),
]


def random_case(rng):
    rank, head = rng.integers(1, 4), (pick(rng, (1, 2)), pick(rng, (1, 3, 17)))
    src, dst = (
        random_layout(rng, (*head, *rng.integers(1, 9, rank)), is_output=True) for _ in range(2)
    )
    return pick(rng, directions(src, dst, **pick(rng, METHODS)))
