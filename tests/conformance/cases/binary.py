from typing import get_args

import numpy as np

from primlib import Arg, Attr, Binary, post
from primlib.core.algorithms import BinaryAlgorithm
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.layouts import in_body_and_tail, md, pick, random_dims, random_layout

ALGORITHMS = get_args(BinaryAlgorithm)
NAN, INF = np.nan, np.inf


def known_cases():
    left, right = in_body_and_tail([NAN, 1, INF, -2, 0]), in_body_and_tail([1, NAN, INF, 3, 0])
    desc, values = md(left.shape), {Arg.SRC: left, Arg.SRC_1: right}
    for algorithm, results in {
        "max": [NAN, NAN, INF, 3, 0],
        "min": [NAN, NAN, INF, -2, 0],
        "sub": [NAN, NAN, NAN, -5, 0],
        "ge": [0, 0, 1, 0, 1],
        "ne": [1, 1, 0, 1, 0],
    }.items():
        op, expected = Binary(desc, desc, algorithm=algorithm), in_body_and_tail(results)
        yield Case(op, name=f"not finite-{algorithm}", values=values, expected={Arg.DST: expected})
        op = Binary(*[md(left.shape, "bf16")] * 2, algorithm=algorithm)
        yield from on_hardware([Case(op, values=values, expected={Arg.DST: expected})])
    yield Case(
        Binary(desc, desc, src_2=md(left.shape, "bool"), algorithm="select"),
        name="select ignores the other",
        values={**values, Arg.SRC_2: in_body_and_tail([0, 1, 1, 0, 1])},
        expected={Arg.DST: in_body_and_tail([1, 1, INF, 3, 0])},
    )


def broadcast_cases():
    for algorithm in ALGORITHMS:
        yield Case(Binary(md((1, 70)), md((301, 70)), algorithm=algorithm), may_be_trivial=True)
    for tag in ("nchw", "nhwc", "nChw8c"):
        for batch in (2, 40):
            full = md((batch, 19, 5, 7), "f32", tag)
            for dims in ((1, 19, 1, 1), (7,), (1,), (batch, 1, 5, 7))[: 1 if batch == 2 else 4]:
                yield Case(Binary(full, md(dims, "f32", "any"), algorithm="sub"))
    yield Case(Binary(md((12, 1)), md((1, 35)), algorithm="div"))
    yield Case(Binary(md((35,)), md((1,)), src_2=md((9, 35), "s8"), algorithm="select"))


def short_row_cases():
    for dtype in ("bf16", "f16"):
        sources = md((9, 35), dtype), md((35,), dtype)
        yield Case(Binary(*sources, src_2=md((9, 35), "s8"), algorithm="select"))
    for dtype in ("f32", "bf16", "f16"):
        for algorithm, dims in zip(
            ALGORITHMS, [(3,), (24,), (100,), (127,), (49,), (300,)], strict=False
        ):
            for operand in dims, (150, 1):
                yield Case(Binary(md((150, *dims), dtype), md(operand, dtype), algorithm=algorithm))


def typed_cases():
    for types in (("bf16",) * 3, ("f16", "f32", "f16"), ("s8", "u8", "f32"), ("s32",) * 3):
        yield Case(Binary(*(md((5, 67), dtype) for dtype in types), algorithm="add"))
    yield Case(Binary(md((5, 67)), md((67,)), md((5, 67), "bool"), algorithm="gt"))
    scaled = Attr([post.sum(0.5), post.eltwise("tanh")], scales={Arg.SRC: 0, Arg.SRC_1: 2})
    yield Case(Binary(md((5, 67), "s8"), md((1, 67), "u8"), md((5, 67)), algorithm="div"), scaled)
    yield Case(Binary(md((1, 67)), md((301, 67)), algorithm="max"), scaled)


CASES = [
    *known_cases(),
    *broadcast_cases(),
    *on_hardware(short_row_cases()),
    *typed_cases(),
    invalid("src_1 has dims", Binary(md((2, 3)), md((2, 4)), algorithm="add")),
    invalid("dst has dims", Binary(md((1, 3)), md((1, 3)), md((2, 3)), algorithm="add")),
    invalid("src_2 is missing", Binary(md((3,)), md((3,)), algorithm="select")),
    invalid("src_2 is given", Binary(md((3,)), md((3,)), src_2=md((3,)), algorithm="add")),
    invalid("algorithm is 'pow'", lambda: Binary(md((3,)), md((3,)), algorithm="pow")),
    unimplemented(
        "zero points", Binary(md((3,)), md((3,)), algorithm="add"), Attr(zero_points={Arg.SRC: 0})
    ),
]

CONTRACT = [Case(Binary(*[md((7, 3, 19))] * 3, algorithm="sub"))]

THREADED = [Case(Binary(md((8, 24, 40, 41)), md((24, 1, 1)), algorithm="mul"))]


def random_case(rng):
    dims = random_dims(rng, rng.integers(1, 5))
    sources = ([pick(rng, (size, size, 1)) for size in dims] for _ in range(2))
    src, src_1 = (random_layout(rng, each) for each in sources)
    return Case(Binary(src, src_1, algorithm=pick(rng, ALGORITHMS)))
