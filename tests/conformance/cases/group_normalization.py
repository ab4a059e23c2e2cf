import dataclasses

from primlib import GroupNormalizationBackward, GroupNormalizationForward
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.layouts import md, pick, random_dims, random_layout
from tests.conformance.normalizations import (
    TRAINING,
    attribute_cases,
    directions,
    flagged,
    known_cases,
)


def forward(src, groups, flags="CH"):
    return GroupNormalizationForward(src, groups=groups, **TRAINING, **flagged(flags, src.dims[1]))


def typed(src, dst):
    dims = 2, 6, 7
    return GroupNormalizationForward(md(dims, src), md(dims, dst), md((6,)), md((6,)), groups=2)


def layout_cases(tag):
    for case in known_cases(
        lambda dims: forward(md((dims[0], 2, dims[1] // 2), "f32", tag), 1, "")
    ):
        yield dataclasses.replace(case, name=f"{case.name}-{tag}")
    sizes = ((3, 24, 15, 16), 4), ((2, 100, 7, 7), 10), ((2, 3, 40, 33), 3), ((2, 1101, 3), 3)
    sizes += ((1, 2, 70_001), 1), ((2, 2050, 2), 1), ((9, 30), 2), ((1, 64, 260, 260), 32)
    for dims, groups in sizes:
        yield from directions(forward(md(dims, "f32", tag), groups))
    for flags in ("", "C", "H", "G", "GCH"):
        for dtype in ("f32", "bf16", "f16", "f64"):
            yield from directions(forward(md((2, 20, 5, 7), dtype, tag), 4, flags))


def block_cases():
    """Groups that straddle blocks, that fill them, and that leave padding."""
    for tag in ("aBx8b", "aBx16b", "aBx32b"):
        for channels, groups in (96, 8), (64, 2), (35, 5):
            yield from directions(forward(md((2, channels, 17, 19), "f32", tag), groups))


CASES = [
    *on_hardware(layout_cases("abx")),
    *on_hardware(layout_cases("axb")),
    *on_hardware(block_cases()),
    *directions(forward(md((2, 12, 5, 8)), 3)),
    *directions(forward(md((2, 12, 5, 8), "f16", "axb"), 3)),
    *directions(forward(md((2, 8, 37), "f32", "axb"), 8)),
    *directions(forward(md((2, 6, 7), "f32", "aBx8b"), 2, "GCH")),
    *on_hardware(attribute_cases(typed)),
    invalid("groups is 4", GroupNormalizationForward(md((2, 6, 3)), groups=4)),
    invalid("groups is 0", GroupNormalizationForward(md((2, 6, 3)), groups=0)),
    invalid("src has dims", GroupNormalizationForward(md((6,)), groups=1)),
    invalid("mean has dims", GroupNormalizationForward(md((2, 6)), mean=md((2, 6)), groups=2)),
    unimplemented("src is s32", GroupNormalizationForward(md((2, 6), "s32"), groups=2)),
]

DATA, VECTOR, STATISTICS = md((7, 6, 19)), md((6,)), [md((7, 2))] * 2
CONTRACT = [
    Case(op, free_axes=("axis 0", "axis 2"))
    for op in (
        GroupNormalizationForward(DATA, DATA, VECTOR, VECTOR, *STATISTICS, groups=2, **TRAINING),
        GroupNormalizationBackward(*[DATA] * 3, *[VECTOR] * 3, *STATISTICS, groups=2),
    )
]

THREADED = [
    *directions(forward(md((3, 24, 61, 63)), 4)),
    *directions(forward(md((3, 24, 61, 63), "f32", "axb"), 4)),
]


def random_case(rng):
    dims = random_dims(rng, rng.integers(2, 5))
    groups = pick(rng, [each for each in range(1, dims[1] + 1) if dims[1] % each == 0])
    return pick(rng, directions(forward(random_layout(rng, dims), groups)))
