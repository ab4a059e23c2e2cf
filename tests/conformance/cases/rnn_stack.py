import itertools

from primlib import Arg, RnnStackBackwardData, RnnStackForward
from tests.conformance.case import Case, invalid, unimplemented
from tests.conformance.cases.rnn import changed, training, with_random_layouts
from tests.conformance.layouts import EDGES, md, pick

CELLS = ("relu", "tanh", "lstm", "lbr_gru")
STATES = ("src_iter", "dst_iter")
RAGGED = (*STATES, "lengths")


def stack(cell, sizes, layers=1, directions=1, *, has=STATES, dtype="f32", tag=None, dropout=0.0):
    """`sizes` are T, N, I and H."""
    steps, batch, inputs, hidden = sizes
    names = [name for name in has if name in STATES]
    names += [f"{name}_c" for name in names if cell == "lstm"]
    return RnnStackForward(
        md((steps, batch, inputs), dtype, tag),
        **dict.fromkeys(names, md((layers * directions, batch, hidden), dtype)),
        seq_lengths=md((batch,), "s32") if "lengths" in has else None,
        cell=cell,
        hidden_size=hidden,
        num_layers=layers,
        bidirectional=directions == 2,
        dropout=dropout,
    )


SINGA = [
    stack("relu", (5, 6, 3, 7)),
    stack("relu", (6, 6, 4, 2), has=RAGGED),
    stack("relu", (6, 6, 4, 2), has=RAGGED, tag="ntc"),
]


def stack_cases():
    for index, (cell, layers, directions) in enumerate(itertools.product(CELLS, (1, 3), (1, 2))):
        options = {
            "has": (RAGGED, STATES, ("lengths",))[index % 3],
            "dtype": ("f32", "bf16", "f32", "f16", "f32")[index % 5],
            "dropout": 0.3 * (index % 3 != 1),
        }
        for sizes, tag in (((4, 5, 11, 19), "ntc"), ((2, 2, 40, 9), None)):
            op = stack(cell, sizes, layers, directions, tag=tag, **options)
            yield from training(op, may_be_trivial=cell == "relu")
    yield from training(stack("tanh", (3, 2, 4, 5), 2, dropout=1.0), may_be_trivial=True)
    for op in SINGA:
        yield from training(op, may_be_trivial=True)


_GRU = stack("lbr_gru", (3, 2, 4, 5))

CASES = [
    *stack_cases(),
    Case(
        stack("relu", (1, 1, 1, 1), 2, 2, has=()),
        name="layers-read-both-directions",
        values={Arg.SRC_LAYER: 1, Arg.WEIGHTS: [1] * 10 + [0] * 8},
        expected={Arg.DST_LAYER: 2},
    ),
    invalid("cell is", changed(_GRU, cell="gru")),
    invalid("hidden_size is 0", changed(_GRU, hidden_size=0)),
    invalid("num_layers is -1", changed(_GRU, num_layers=-1)),
    invalid("dropout is 1.5", changed(_GRU, dropout=1.5)),
    invalid("src_iter has dims", changed(_GRU, bidirectional=True)),
    invalid("dst_iter_c is given", changed(_GRU, dst_iter_c=_GRU.dst_iter)),
    invalid(
        "diff_src_layer is missing", RnnStackBackwardData(md((3, 2, 5)), cell="relu", hidden_size=5)
    ),
    unimplemented("src_layer is s8", changed(_GRU, src_layer=md((3, 2, 4), "s8"))),
]

_FORWARD, _, *_BACKWARD = training(
    stack("lstm", (3, 5, 7, 9), 2, 2, has=RAGGED, dropout=0.2), free_axes=("T", "N")
)
CONTRACT = [_FORWARD, *_BACKWARD]

THREADED = [
    *training(stack("lbr_gru", (5, 1, 70, 260), 2, dropout=0.5))[1:],
    *training(stack("lstm", (5, 21, 30, 40), 2, 2, has=RAGGED, dropout=0.5))[1:],
]


def random_case(rng):
    sizes = (*rng.integers(1, 6, 2), pick(rng, EDGES[:14]), pick(rng, EDGES[:14]))
    has = [name for name in RAGGED if rng.random() < 0.6]
    op = stack(
        pick(rng, CELLS), sizes, *rng.integers(1, 3, 2), has=has, dropout=pick(rng, (0, 0.4))
    )
    return with_random_layouts(rng, pick(rng, training(op)))
