import numpy as np

from primlib import Arg, Attr, Sum, post
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.layouts import EDGES, md, random_dims, random_layout

CASES = [
    Case(
        Sum([md((4,))] * 2, scales=(2, -1)),
        name="not finite",
        values={Arg.SRC: [1, np.nan, np.inf, np.inf], Arg.SRC_1: [5, 0, 1, np.inf]},
        expected={Arg.DST: [-3, np.nan, np.inf, np.nan]},
    ),
    Case(
        Sum([md((3,), "bf16")] * 41),
        name="many sources are rounded once",
        values={Arg.SRC: 256, **{Arg.src(index): 1 for index in range(1, 41)}},
        expected={Arg.DST: 296},
    ),
    Case(Sum([md((2, 3, 5), "s8", "aBc8b"), md((2, 3, 5), "f16")], scales=(0.25, 2))),
    *on_hardware(Case(Sum([md((3, size))] * 3, scales=(1, 0.5, -3))) for size in EDGES),
    *on_hardware([Case(Sum([md((5, 7))], md((5, 7), "u8", "ba")))]),
    invalid("src_1 has dims", Sum([md((2, 3)), md((1, 3))])),
    invalid("scales are", Sum([md((2, 3))] * 2, scales=(1,))),
    unimplemented("post-op", Sum([md((2, 3))] * 2), Attr([post.sum()])),
]

CONTRACT = [Case(Sum([md((7, 3, 19))] * 2, md((7, 3, 19)), scales=(0.5, 3)))]

THREADED = [Case(Sum([md((301, 1003))] * 3))]


def random_case(rng):
    dims = random_dims(rng, rng.integers(1, 5))
    sources = [random_layout(rng, dims) for _ in range(rng.integers(1, 4))]
    return Case(Sum(sources, random_layout(rng, dims, is_output=True)))
