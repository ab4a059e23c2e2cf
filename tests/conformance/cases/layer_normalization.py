from primlib import Attr, LayerNormalizationBackward, LayerNormalizationForward, post
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.layouts import EDGES, md, pick, random_dims, random_layout
from tests.conformance.normalizations import (
    TRAINING,
    attribute_cases,
    directions,
    flagged,
    known_cases,
)


def forward(src, flags="CH", vector_type="f32", **fields):
    fields |= flagged(flags, src.dims[-1], vector_type)
    return LayerNormalizationForward(src, rms="M" in flags, **TRAINING, **fields)


def typed(src, dst):
    return LayerNormalizationForward(md((5, 37), src), md((5, 37), dst), md((37,)), md((37,)))


def shape_cases():
    for length in (*EDGES, 1031, 2100, 9001):
        yield from directions(forward(md((19, length))), may_be_trivial=length < 3)
    for dims in (40,), (2, 3, 2, 24), (100_003, 5), (1030, 4099):
        yield from directions(forward(md(dims)))
    for flags in ("CH", "CM"):
        yield from directions(forward(md((261, 37), "bf16"), flags))
    for flags in ("", "C", "H", "M", "CM", "G", "GCH", "GCHM"):
        for dtype in ("f32", "bf16", "f16", "f64"):
            yield from directions(forward(md((35, 70), dtype), flags, dtype))
    for tag in ("bac", "acb", "abC8c"):
        yield from directions(forward(md((3, 5, 20), "f32", tag), mean=md((3, 5))))


MATRIX = md((2, 3))

CASES = [
    *known_cases(lambda dims: forward(md(dims), "")),
    *on_hardware(shape_cases()),
    *directions(forward(md((3, 5, 300), "bf16", "bac"))),
    *directions(forward(md((2, 9001)), "CM")),
    *directions(forward(md((5, 21)), "GCH")),
    *attribute_cases(typed),
    invalid("scale has dims", LayerNormalizationForward(MATRIX, scale=md((2,)))),
    invalid("mean has dims", LayerNormalizationForward(MATRIX, mean=md((3,)))),
    invalid("mean is given", LayerNormalizationForward(MATRIX, mean=md((2,)), rms=True)),
    invalid("epsilon is -1", LayerNormalizationForward(MATRIX, epsilon=-1)),
    invalid("diff_dst is missing", LayerNormalizationBackward(MATRIX)),
    unimplemented("src is s32", LayerNormalizationForward(md((2, 3), "s32"))),
    unimplemented("src is s8", LayerNormalizationBackward(md((2, 3), "s8"), MATRIX)),
    unimplemented("post-op", LayerNormalizationBackward(MATRIX, MATRIX), Attr([post.sum()])),
]

DATA, VECTOR, STATISTIC = md((7, 3, 19)), md((19,)), md((7, 3))
CONTRACT = [
    Case(LayerNormalizationForward(DATA, DATA, VECTOR, VECTOR, STATISTIC, STATISTIC, **TRAINING)),
    Case(LayerNormalizationBackward(*[DATA] * 3, *[VECTOR] * 3, STATISTIC, STATISTIC)),
]

THREADED = [*directions(forward(md((1003, 301)))), *directions(forward(md((37, 4100)), "CM"))]


def random_case(rng):
    src = random_layout(rng, random_dims(rng, rng.integers(1, 4)))
    return pick(rng, directions(forward(src, pick(rng, ("CH", "CM")))))
