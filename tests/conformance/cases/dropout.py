import itertools

from numpy import inf, nan

from primlib import Arg, Attr, InnerProductForward, Matmul, post
from tests.conformance.case import Case, on_hardware, unimplemented
from tests.conformance.cases import eltwise, softmax
from tests.conformance.cases.matmul import matmul
from tests.conformance.layouts import md

SEEDED, MASKED = Attr(dropout=0.3), Attr(dropout=0.4, dropout_mask=True)
PLAIN = md((3, 19, 37))


def layout_cases():
    for tag, dtype in (("abc", "bf16"), ("acb", "f32"), ("aBc8b", "f32"), ("abc", "f64")):
        data = md(PLAIN.dims, dtype, tag)
        ops = [
            eltwise.forward(data, algorithm="tanh"),
            eltwise.backward(data, algorithm="tanh"),
            *(softmax.forward(data, axis) for axis in range(3)),
            Matmul(md((3, 19, 5), dtype), md((5, 37), dtype), md((37,)), data),
        ]
        yield from itertools.starmap(Case, itertools.product(ops, (SEEDED, MASKED)))
    yield Case(matmul(2, 20_000, 9), MASKED)
    yield Case(matmul(13, 19, 35, (None, None, "any")), MASKED)
    yield Case(eltwise.forward(md((70,), "s32"), algorithm="abs"), SEEDED)
    for size in (1, 15, 1023, 1024, 1025):
        yield Case(eltwise.forward(md((size,)), algorithm="exp"), MASKED)


CASES = [
    Case(eltwise.forward(PLAIN, algorithm="tanh"), MASKED),
    Case(eltwise.backward(PLAIN, algorithm="tanh"), SEEDED),
    Case(softmax.forward(md(PLAIN.dims, "f32", "acb"), 1), MASKED),
    *on_hardware(layout_cases()),
    Case(
        matmul(13, 19, 35, bias=md((35,))),
        Attr([post.eltwise("linear", 1, 5)], dropout=1.0),
        name="after-the-bias-and-before-post-ops",
        expected={Arg.DST: 5},
    ),
    Case(
        eltwise.forward(PLAIN, algorithm="tanh"),
        Attr(dropout_mask=True),
        name="nothing-dropped",
        expected={Arg.DROPOUT_MASK: 1},
    ),
    Case(
        eltwise.forward(md((3,))),
        Attr(dropout=1.0),
        name="dropping-multiplies-by-zero",
        values={Arg.SRC: [nan, inf, 2]},
        expected={Arg.DST: [nan, nan, 0]},
    ),
    unimplemented("dropout", InnerProductForward(md((2, 3)), md((5, 3))), SEEDED),
    unimplemented("dropout", softmax.backward(PLAIN, 1), SEEDED),
    unimplemented("dropout", eltwise.backward(PLAIN, algorithm="exp_use_dst_for_bwd"), SEEDED),
]

CONTRACT = on_hardware([Case(eltwise.forward(md((3, 19, 5)), algorithm="tanh"), MASKED)])

THREADED = on_hardware([Case(softmax.forward(md((301, 1003)), 1), MASKED)])
