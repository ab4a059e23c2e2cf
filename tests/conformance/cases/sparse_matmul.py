import itertools

import numpy as np
from numpy import inf

from primlib import Arg, Attr, SparseMatmul, post
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.layouts import EDGES, md, pick, random_layout

FORMS = [
    {"sparse": sparse, "encoding": encoding}
    for sparse, encoding in itertools.product(("src", "weights"), ("csr", "coo"))
]
OFFSETS, INDICES = Arg.SELECTION_OFFSETS, Arg.SELECTION_INDICES


def product(lines, depth, features, count, form, tags=(None, None), types=("f32",) * 3, bias=None):
    """`lines` is M for a sparse src and N for sparse weights; `features` is the other one."""
    values = md((count,), types[0])
    if form["sparse"] == "src":
        dense, dst = map(md, ((depth, features), (lines, features)), types[1:], tags)
        return SparseMatmul(values, dense, bias, dst, shape=(lines, depth), **form)
    dense, dst = map(md, ((features, depth), (features, lines)), types[1:], tags)
    return SparseMatmul(dense, values, bias, dst, shape=(depth, lines), **form)


def shape_cases():
    layouts = itertools.cycle(itertools.product(("ab", "ba", "any"), ("ab", "ba")))
    for form in FORMS:
        for features in (1, 2, 3, 4, 7, 15, 16, 17, 33, 64, 65, 130, 1100):
            # Fewer entries than the depth, more, and enough for the dense product.
            for depth, count in ((200, 70), (200, 400), (9, 90)):
                yield Case(product(13, depth, features, count, form, next(layouts)))
        next(layouts)
        for sizes in ((4, 4, 4), (32, 32, 32)):  # One block, which is a plain layout in disguise.
            yield Case(product(*sizes, 12, form, ("AB{0}a{0}b".format(sizes[0]),) * 2))
        for sizes in ((3, 500, 35, 1400), (3, 500, 1, 1400), (40, 5, 7, 150)):
            yield Case(product(*sizes, form))
        for sizes in ((0, 5, 3), (5, 0, 3), (5, 0, 35), (5, 3, 0), (5, 3, 35)):
            yield Case(product(*sizes, 0, form, ("ba", "ab")), values={}, expected={Arg.DST: 0})


def typed_cases():
    mixes = ("bf16",) * 3, ("f16",) * 3, ("f32", "bf16", "f32"), ("f16", "f32", "bf16")
    for form, types, features in itertools.product(FORMS, mixes, (1, 7, 35)):
        yield Case(product(13, 40, features, 90, form, types=types))


def attribute_cases():
    for form, features, dtype in itertools.product(FORMS, (2, 35), ("f32", "bf16")):
        m, n = product(13, 40, features, 90, form).dst.dims
        op = product(13, 40, features, 90, form, types=(dtype,) * 3, bias=md((n,)))
        yield Case(op, Attr([post.binary("mul", md((m, 1))), post.eltwise("tanh")]))
        yield Case(op, Attr([post.sum(0.5)]))


def pitfalls():
    for form, features in itertools.product(FORMS[::2], (1, 35)):
        op, name = product(1, 1, features, 100_000, form), f"{form['sparse']}-{features}"
        sparse, dense = op.factors
        values = {sparse: 0.1, dense: 1, OFFSETS: [0, 100_000], INDICES: 0}
        yield Case(op, name=f"no-drift-{name}", values=values, expected={Arg.DST: 1e4}, rtol=1e-5)
        op, factor = product(2, 2, features, 2, form), np.array([[1], [inf]])
        orient = np.asarray if form["sparse"] == "src" else np.transpose
        values = {sparse: [3, 4], dense: orient(factor), OFFSETS: [0, 1, 2], INDICES: [0, 1]}
        expected = {Arg.DST: orient([[3], [inf]])}
        yield Case(op, name=f"unstored-meets-infinity-{name}", values=values, expected=expected)


CASES = [
    *(Case(product(5, 7, 19, 23, form)) for form in FORMS),
    *on_hardware([*shape_cases(), *typed_cases(), *attribute_cases(), *pitfalls()]),
    invalid("shape is", SparseMatmul(md((3,)), md((4, 5)), shape=(4,))),
    invalid("shape is", SparseMatmul(md((3,)), md((4, 5)), shape=(-1, 4))),
    invalid("weights has dims", SparseMatmul(md((3,)), md((4, 5)), shape=(2, 3))),
    invalid("src has dims", SparseMatmul(md((2, 4)), md((4, 5)), shape=(2, 4))),
    invalid("encoding", lambda: SparseMatmul(shape=(2, 4), encoding="csc")),
    unimplemented("weights is s8", SparseMatmul(md((3,)), md((4, 5), "s8"), shape=(2, 4))),
]

CONTRACT = on_hardware(
    [
        Case(product(5, 7, 19, 23, FORMS[0], bias=md((19,))), free_axes=("N", "S")),
        Case(product(5, 7, 3, 23, FORMS[3]), free_axes=("M", "S")),
    ]
)

THREADED = on_hardware(
    Case(product(lines, 301, features, 9000, form))
    for form in FORMS[::3]
    for lines, features in ((203, 2), (203, 11), (3, 300), (203, 70))
)


def random_case(rng):
    lines, depth, features = (pick(rng, EDGES[:17]) for _ in range(3))
    op = product(lines, depth, features, int(rng.integers(200)), pick(rng, FORMS))
    descs = {
        arg: random_layout(rng, desc.dims, is_output=arg is Arg.DST)
        for arg, desc in op.tensors().items()
    }
    return Case(op.with_tensors(descs))
