import numpy as np

from primlib import Arg, LrnBackward, LrnForward
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.layouts import EDGES, md, pick, random_dims, random_layout

ALGORITHMS = "across_channels", "within_channel"


def directions(src, **parameters):
    return [Case(LrnForward(src, **parameters)), Case(LrnBackward(src, src, **parameters))]


def shape_cases():
    for size in EDGES:
        yield from directions(md((3, size)))
    for algorithm in ALGORITHMS:
        for tag in ("abx", "axb", "aBx8b"):
            for dims, size in ((2, 19, 9), 4), ((2, 3, 7, 40), 5), ((1, 5, 4, 3, 6), 3):
                yield from directions(md(dims, "f32", tag), algorithm=algorithm, local_size=size)
        yield from directions(md((2, 5, 3, 4), "f16"), algorithm=algorithm, local_size=1000, beta=2)
    for dtype, tag in ("f32", "aBx16b"), ("bf16", "aBx8b"), ("f16", "aBx4b"), ("f16", "abx"):
        for dims in (2, 1, 3), (1, 32, 5, 5), (2, 35, 1101):
            yield Case(LrnForward(md(dims, dtype, tag), alpha=2))
    yield from directions(md((1, 300, 15, 15)), alpha=2, k=3)
    yield Case(LrnForward(md((2, 7, 5), "bf16"), md((2, 7, 5), "f32", "acb")))


CASES = [
    Case(
        LrnForward(md((1, 7)), local_size=3, alpha=3, beta=0.5, k=0),
        name="an infinity stays in its windows",
        values={Arg.SRC: [3, 4, 0, 1, np.inf, 1, 0]},
        expected={Arg.DST: [0.6, 0.8, 0, 0, np.nan, 0, 0]},
        rtol=1e-6,
    ),
    *directions(md((2, 3, 4, 5), "bf16", "nChw8c"), algorithm="within_channel", local_size=2),
    *on_hardware(shape_cases()),
    invalid("local_size is 0", LrnForward(md((2, 3)), local_size=0)),
    invalid("at least 2 axes", LrnForward(md((3,)))),
    invalid("diff_dst has dims", LrnBackward(md((2, 3)), md((2, 4)))),
    unimplemented("src is s8", LrnForward(md((2, 3), "s8"))),
]

DATA = md((3, 7, 19))
CONTRACT = [Case(LrnForward(DATA, DATA)), Case(LrnBackward(DATA, DATA, DATA))]

THREADED = directions(md((3, 96, 27, 27)))


def random_case(rng):
    src = random_layout(rng, random_dims(rng, rng.integers(2, 6)))
    window = {"algorithm": pick(rng, ALGORITHMS), "local_size": int(rng.integers(1, 7))}
    return pick(rng, directions(src, beta=pick(rng, (0.75, 0.3)), **window))
