import dataclasses

import numpy as np

from primlib import (
    Arg,
    Attr,
    SelectiveInnerProductBackwardData,
    SelectiveInnerProductBackwardWeights,
    SelectiveInnerProductForward,
    post,
)
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.layouts import EDGES, md, pick, random_layout


def directions(src, weights, bias, dst, softmax=False, **options):
    shares = dst if softmax else None
    ops = (
        SelectiveInnerProductForward(
            src, weights, bias, dst, max_selected=dst.dims[0], softmax=softmax
        ),
        SelectiveInnerProductBackwardData(dst, weights, src, shares, softmax=softmax),
        SelectiveInnerProductBackwardWeights(src, dst, weights, bias, shares, softmax=softmax),
    )
    # Most rows of the weights have no gradient under a sparse selection.
    return [Case(op, may_be_trivial=op is ops[2], **options) for op in ops]


def layer(rows, features, columns, capacity, types=("f32",) * 3, has_bias=True):
    src, weights, dst = map(md, ((rows, features), (columns, features), (capacity,)), types)
    return src, weights, md((columns,), types[1]) if has_bias else None, dst


def selection(rows, capacity=None):
    """The arguments for a list of each row's columns."""
    indices = np.array([column for row in rows for column in row], int)
    spare = 0 if capacity is None else capacity - len(indices)
    return {
        Arg.SELECTION_OFFSETS: np.cumsum([0, *map(len, rows)]),
        Arg.SELECTION_INDICES: np.pad(indices, (0, spare), constant_values=2**31 - 1),
    }


def known(name, cases, expected):
    for case, outputs in zip(cases, expected, strict=False):
        yield dataclasses.replace(case, name=f"{name}-{type(case.op).__name__}", expected=outputs)


def known_cases():
    # Columns that nothing selects must not reach any result, however dense the rest is.
    for columns in (4, 900):
        weights = np.full((columns, 2), np.nan)
        weights[:3] = [[1, 2], [3, 4], [5, 6]]
        values = {
            **selection([[2, 0, 2], [], [1]], capacity=6),
            Arg.SRC: [[1, -1], [np.nan, np.inf], [2, 1]],
            Arg.WEIGHTS: weights,
            Arg.BIAS: 10 * np.arange(columns),
            Arg.DIFF_DST: [1, 2, 4, 8, np.nan, np.nan],
        }
        gradients = np.zeros((columns, 3))
        gradients[:3] = [[2, -2, 2], [16, 8, 8], [5, -5, 5]]
        expected = (
            {Arg.DST: [19, -1, 19, 20, 0, 0]},
            {Arg.DIFF_SRC: [[27, 34], [0, 0], [24, 32]]},
            {Arg.DIFF_WEIGHTS: gradients[:, :2], Arg.DIFF_BIAS: gradients[:, 2]},
        )
        cases = directions(*layer(3, 2, columns, 6), values=values)
        yield from known(f"by hand-{columns}", cases, expected)
    values = {
        **selection([[0, 1, 0], [1], [0, 2], [3]], capacity=8),
        Arg.SRC: 0,
        Arg.BIAS: [300, -np.inf, np.nan, -300],
    }
    shares = [0.5, 0, 0.5, np.nan, np.nan, np.nan, 1, 0]
    cases = directions(*layer(4, 2, 4, 8), softmax=True, values=values)
    yield from known("softmax", cases, [{Arg.DST: shares}])
    for softmax in (False, True):
        cases = directions(*layer(3, 5, 7, 9), softmax, values=selection([[]] * 3, capacity=9))
        zeros = {Arg.DST: 0}, {Arg.DIFF_SRC: 0}, {Arg.DIFF_WEIGHTS: 0, Arg.DIFF_BIAS: 0}
        yield from known(f"nothing selected-{softmax}", cases, zeros)


def paddle_cases():
    rng = np.random.default_rng(0)
    rows = [np.sort(rng.choice(1024, rng.integers(30), replace=False)) for _ in range(100)]
    descs = layer(100, 512, 1024, sum(map(len, rows)), has_bias=False)
    yield from directions(*descs, values=selection(rows))
    for softmax in (False, True):
        yield from directions(*layer(9, 21, 35, 9 * 35), softmax, values=selection([range(35)] * 9))
    everything = selection([range(1024)] * 10)
    yield from on_hardware(directions(*layer(10, 512, 1024, 10 * 1024), values=everything))


def shape_cases():
    for index, size in enumerate((*EDGES[::2], 12, 96, 200, 2060)):
        softmax, has_bias = index % 3 == 0, index % 2
        yield from directions(*layer(3, size, 8 if size > 200 else 90, 13, has_bias=has_bias))
        if size < 200:
            yield Case(directions(*layer(3, 4, 4000, 3 * size), softmax)[0].op, may_be_trivial=True)
    for softmax in (False, True):
        for sizes in ((1, 8, 50, 700), (300, 3, 2, 900), (40, 8, 2000, 300), (2, 0, 5, 9)):
            yield from directions(*layer(*sizes), softmax, values={})
    constant = {Arg.SRC: 0.1, Arg.WEIGHTS: 0.1, Arg.DIFF_DST: 0.1}
    yield directions(*layer(1, 300_007, 5, 1), values=constant)[0]
    yield from directions(*layer(1, 3, 1, 300_007), values=constant)[1:]
    in_one_place = {**constant, **selection([[0] * 50_021])}
    yield from directions(*layer(1, 3, 250_007, 50_021), values=in_one_place)[1:]
    yield from directions(*layer(1, 3, 9, 300_007), softmax=True)


def typed_cases():
    for types in (("bf16",) * 3, ("f16",) * 3, ("f32", "bf16", "f16"), ("f64",) * 3):
        yield from directions(*layer(7, 40, 450, 20, types))
        yield from directions(*layer(7, 35, 9, 50, types), softmax=True)


def attribute_cases():
    chains = (
        [post.sum()],
        [post.eltwise("tanh"), post.sum(0.5), post.eltwise("linear", 2, 1)],
        [post.binary("mul", md((50,))), post.binary("add", md((1,), "bf16")), post.prelu(1)],
    )
    for chain in chains:
        for columns, softmax in ((9, False), (2000, False), (2000, True)):
            yield Case(directions(*layer(7, 5, columns, 50), softmax)[0].op, Attr(chain))


def forward(*descs, max_selected=5):
    return SelectiveInnerProductForward(*map(md, descs), max_selected=max_selected)


CASES = [
    *known_cases(),
    *paddle_cases(),
    *shape_cases(),
    *typed_cases(),
    *attribute_cases(),
    # One block is a plain layout, whose row stride is not that of its blocks.
    *on_hardware(directions(*[md((8, 8), "f32", "AB8a8b")] * 2, None, md((15,)))),
    invalid("weights has dims", forward((2, 3), (3, 4))),
    invalid("src has dims", forward((2, 3, 1), (4, 3))),
    invalid("bias has dims", forward((2, 3), (4, 3), (5,))),
    invalid("dst has dims", forward((2, 3), (4, 3), (4,), (2, 4))),
    invalid("max_selected is -1", forward((2, 3), (4, 3), max_selected=-1)),
    invalid("2147483648 entries", forward((2, 3), (4, 3), max_selected=2**31)),
    invalid("diff_src is missing", SelectiveInnerProductBackwardData(md((5,)), md((4, 3)))),
    invalid(
        "dst is missing",
        SelectiveInnerProductBackwardData(md((5,)), md((4, 3)), md((2, 3)), softmax=True),
    ),
    invalid("only with softmax", SelectiveInnerProductBackwardData(*[md((5,))] * 4)),
    unimplemented("scales", forward((2, 3), (4, 3)), Attr(scales={Arg.SRC: 0})),
]

CONTRACT = directions(*layer(7, 5, 19, 23), softmax=True, free_axes=("N", "I", "O"))

THREADED = [
    *directions(*layer(131, 301, 2003, 4001), softmax=True),
    *directions(*layer(3, 70, 1009, 9001)),
]


def random_case(rng):
    sizes = pick(rng, EDGES[:14]), pick(rng, EDGES), pick(rng, (1, 9, 150)), pick(rng, EDGES)
    layouts = [random_layout(rng, desc.dims, is_output=True) for desc in layer(*sizes)]
    return pick(rng, directions(*layouts, softmax=pick(rng, (False, True))))
