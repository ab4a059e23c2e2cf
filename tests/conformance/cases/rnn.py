import dataclasses
import itertools

import numpy as np

from primlib import RUNTIME_DIM, Arg, Attr, RnnBackward, RnnForward, post
from primlib.core.problem import describe
from primlib.ops.rnn import ALL_MATRICES, DATA, DATA_SCALE, DATA_ZERO_POINT
from primlib.ops.rnn_network import direction_count, gate_count
from primlib.rnn import GATE_ROW_MASK, NCNN_DIRECTIONS
from tests.conformance.case import Case, invalid, unimplemented
from tests.conformance.layouts import EDGES, md, pick, random_layout

CELLS = ("relu", "tanh", "logistic", "lstm", "gru", "lbr_gru", "augru", "lbr_augru")
DIRECTIONS = ("left2right", "right2left", "concat", "sum")
INT8 = Attr(
    dynamic_quantization=True,
    scales={Arg.WEIGHTS_LAYER: GATE_ROW_MASK, Arg.WEIGHTS_ITER: GATE_ROW_MASK},
)


def rnn(
    cell,
    sizes,
    direction="left2right",
    *,
    layers=1,
    has=("bias", "src_iter", "dst_iter"),
    projected=None,
    state=None,
    types=("f32", "f32"),
    tags=(None, None),
):
    """`sizes` are T, N, I and H. `types` and `tags` are those of the data and of the weights."""
    steps, batch, inputs, hidden = sizes
    passes, gates = (layers, direction_count(direction)), gate_count(cell)
    outputs = projected or hidden
    state = state or outputs
    optional = {
        "bias": (*passes, gates + cell.startswith("lbr"), hidden),
        "src_iter": (*passes, batch, state),
        "dst_iter": (*passes, batch, outputs),
        "weights_peephole": (*passes, 3, hidden),
    }
    dims = {name: optional[name] for name in has if name in optional}
    if cell == "lstm":
        dims |= {f"{name}_c": (*passes, batch, hidden) for name in has if name.endswith("iter")}
    if projected:
        dims["weights_projection"] = (*passes, hidden, projected)
    if cell.endswith("augru"):
        dims["augru_attention"] = (steps, batch, 1)
    return RnnForward(
        md((steps, batch, inputs), types[0], tags[0]),
        *(md((*passes, depth, gates, hidden), types[1], tags[1]) for depth in (inputs, state)),
        **{name: md(each, types[0]) for name, each in dims.items()},
        seq_lengths=md((batch,), "s32") if "lengths" in has else None,
        cell=cell,
        direction=direction,
    )


def training(op, **options):
    """The op for inference and for training, and its backward ops."""
    trained = dataclasses.replace(op, prop_kind="forward_training")
    backward = trained.backward(describe(trained, Attr()).descs)
    return [Case(each, **options) for each in (op, trained, *backward)]


RAGGED = ("bias", "src_iter", "dst_iter", "lengths")


def cell_cases():
    for index, (cell, direction) in enumerate(itertools.product(CELLS, DIRECTIONS)):
        has = (RAGGED, RAGGED[:3], ("dst_iter", "lengths"), (), ("src_iter",))[index % 5]
        tags = ("ntc" if index % 3 else None, (None, "any", "ldgoi")[index % 3])
        yield from training(rnn(cell, (4, 5, 19, 19), direction, layers=2, has=has, tags=tags))
    for direction, has in itertools.product(DIRECTIONS, (RAGGED, ("weights_peephole", *RAGGED))):
        yield from training(rnn("lstm", (3, 4, 9, 21), direction, layers=2, has=has, projected=9))
    yield from training(rnn("lstm", (3, 4, 9, 21), has=("weights_peephole",)))
    for cell, projected in (("tanh", None), ("lstm", None), ("lstm", 40)):
        yield from training(rnn(cell, (1, 3, 9, 21), "sum", state=70, projected=projected))
    for cell in ("lstm", "lbr_gru"):
        op = training(rnn(cell, (3, 4, 9, 21), "concat", has=RAGGED))[-1].op
        yield Case(dataclasses.replace(op, accumulate=True))


def shape_cases():
    for index, size in enumerate(EDGES[1::2]):
        cell, tags = ("lstm", "lbr_gru", "gru")[index % 3], (None, ("any", None)[index % 2])
        for sizes in ((3, size, 5, 6), (2, 1, size, 6), (2, 2, 5, size)):
            yield from training(rnn(cell, sizes, has=RAGGED, tags=tags), may_be_trivial=True)
    for tag in (None, "ldgoi", "any"):
        yield from training(rnn("gru", (2, 1, 70, 90), tags=(None, tag)))
    # One gate of many panels and a part of one, and a depth of more than one block.
    for batch in (1, 8):
        yield from training(rnn("tanh", (2, batch, 530, 340), tags=(None, "any")))[::2]
    yield Case(rnn("lstm", (1, 8, 530, 70), tags=(None, "any")))
    # Input weights that are packed block by block, 7 rows in one strip, and a streamed tape.
    for weights in ("f32", "bf16"):
        yield from training(rnn("gru", (24, 7, 530, 150), types=("f32", weights)))[1:]
    # Plain weights with their gates as one.
    for cell, tag, hidden in (("lstm", None, 17), ("lbr_gru", "ldgoi", 33), ("lbr_augru", None, 5)):
        has = (*RAGGED, "weights_peephole") if cell == "lstm" else RAGGED
        yield from training(rnn(cell, (4, 9, 21, hidden), "concat", has=has, tags=(None, tag)))[:2]
    yield training(rnn("tanh", (350, 64, 19, 32)))[1]
    yield from training(rnn("lstm", (450, 1, 4, 8), "concat"), may_be_trivial=True)
    yield from training(rnn("lbr_gru", (5, 300, 4, 8), "sum", has=RAGGED))


def typed_cases():
    pairs = (("bf16", "bf16"), ("f16", "f16"), ("f32", "bf16"), ("f16", "f32"))
    for types, (cell, direction) in itertools.product(pairs, zip(CELLS[3:], DIRECTIONS)):  # noqa: B905
        for steps, tag in ((5, "any"), (5, None), (1, None), (1, "ldgoi")):
            op = rnn(cell, (steps, 3, 21, 21), direction, layers=2, types=types, tags=(None, tag))
            yield from training(op)[:: 1 if tag is None else 3]


# The (I, T, H) of ncnn's tests, by whether the layer has states and both directions.
_COMMON = [(8, 2, 2), (16, 8, 7), (17, 8, 8), (19, 15, 8), (5, 16, 16), (3, 16, 8)]
_STATELESS = [*_COMMON, (8, 16, 16), (2, 5, 17)]
NCNN_CASES = [
    *(((), way, sizes) for way in (0, 1) for sizes in ((4, 1, 1), *_STATELESS)),
    *(((), 2, sizes) for sizes in ((4, 1, 2), (31, 3, 31), *_STATELESS)),
    *(
        (states, way, sizes)
        for states in (("src_iter", "dst_iter"), ("src_iter",), ("dst_iter",))
        for way in range(3)
        for sizes in (*_COMMON, *([(4, 4, 1), (2, 5, 79)] if way else [(4, 2, 1), (2, 5, 17)]))
    ),
]


def ncnn_gru(states, way, sizes, types, tag="any"):
    (inputs, steps, hidden), direction = sizes, NCNN_DIRECTIONS[way]
    has, tags = ("bias", *states), (None, tag)
    return rnn("lbr_gru", (steps, 1, inputs, hidden), direction, has=has, types=types, tags=tags)


def ncnn_cases():
    for index, row in enumerate(NCNN_CASES):
        activations = ("f32", "f16", "bf16")[index % 3]
        yield Case(ncnn_gru(*row, (activations, "f32")))
        yield Case(ncnn_gru(*row, (activations, "s8")), INT8)


def int8_cases():
    for index, cell in enumerate(CELLS):
        tags = (None, (None, "any", "ldgoi")[index % 3])
        op = rnn(cell, (2, 6, 35, 35), "concat", has=RAGGED, types=("f32", "s8"), tags=tags)
        yield Case(op, INT8)
    for cell, batch in itertools.product(("tanh", "lbr_gru"), (1, 9)):
        yield Case(rnn(cell, (1, batch, 67, 340), types=("f32", "s8")), INT8)
    op = rnn("lstm", (2, 1, 5, 70), projected=9, types=("f32", "s8"))
    for mask in (0, 0b10000, 0b01010):
        yield Case(op, Attr(dynamic_quantization=True, scales=dict.fromkeys(INT8.scales, mask)))
    op, unscaled = (
        rnn("relu", (1, 1, 4, 40), has=(), types=("f32", "s8")),
        Attr(dynamic_quantization=True),
    )
    for name, x, weight, result in (
        ("no-saturation", -127, -128, 4 * 127 * 128),
        ("ties-away-from-zero", [127, 0.5, 2.5, -4.5], 1, 127 + 1 + 3 - 5),
        ("zero-row", 0, 5, 0),
        ("nan", [1, np.nan, 2, 3], 1, np.nan),
    ):
        values = {Arg.SRC_LAYER: x, Arg.WEIGHTS_LAYER: weight}
        yield Case(op, unscaled, name=name, values=values, expected={Arg.DST_LAYER: result})


def static(op, levels, states=None, dst=None, mask=GATE_ROW_MASK):
    """The op with 8-bit data and s8 matrices, and attributes for them."""
    types = dict.fromkeys(ALL_MATRICES, "s8") | dict.fromkeys(DATA, states or levels)
    types |= {Arg.SRC_LAYER: levels, Arg.DST_LAYER: dst or levels}
    descs = {**describe(op, Attr()).descs}
    op = op.with_tensors({arg: descs[arg].with_dtype(types[arg]) for arg in types.keys() & descs})
    scales = {Arg.SRC_LAYER: 0, **dict.fromkeys(INT8.scales, mask)}
    if op.weights_projection:
        scales[Arg.WEIGHTS_PROJECTION] = mask and 0b1011
    return op, Attr(scales=scales, zero_points={Arg.SRC_LAYER: 0})


def static_cases():
    for index, cell in enumerate(CELLS):
        tags = ("ntc" if index % 2 else None, (None, "any", "ldgoi")[index % 3])
        op = rnn(cell, (3, 7, 35, 35), DIRECTIONS[index % 4], layers=2, has=RAGGED, tags=tags)
        types = (
            ("u8", "s8")[index % 3 == 1],
            (None, "f32")[index % 2],
            (None, "f32")[index % 5 == 4],
        )
        yield Case(
            *static(op, *types, mask=GATE_ROW_MASK if index % 3 else 0),
            is_emulated=index in (3, 4, 5),
        )
    for levels, batch, has in (("u8", 1, ("weights_peephole", *RAGGED)), ("s8", 9, ("dst_iter",))):
        yield Case(*static(rnn("lstm", (2, batch, 67, 70), has=has, projected=131), levels))
    yield Case(*static(rnn("gru", (2, 1, 5, 340), "sum"), "s8", "bf16", "f16"))
    op, attr = static(rnn("relu", (2, 1, 4, 40), has=("lengths",)), "u8", dst="f32", mask=0)
    for name, zero_point, x, weight, scale, result in (
        ("highest-level", 0, 255, 127, 2**-10, 127),
        ("lowest-level", 128, 0, -128, 2**-10, 64),
        ("saturates", 55, 255, 1, 1, 200),
        ("ties-to-even", 3, [4, 3, 3, 3], 5, 0.5, 2),
    ):
        values = {
            **{Arg.SRC_LAYER: x, Arg.WEIGHTS_LAYER: weight, Arg.SEQ_LENGTHS: 1},
            **{DATA_SCALE: 1, DATA_ZERO_POINT: zero_point, Arg.scales(Arg.WEIGHTS_LAYER): scale},
        }
        expected = {Arg.DST_LAYER: column(result, 0)}
        yield Case(op, attr, name=name, values=values, expected=expected)


def column(*values):
    return np.reshape(values, (-1, 1, 1))


def known_cases():
    ones = {Arg.WEIGHTS_LAYER: 1, Arg.WEIGHTS_ITER: 1}
    for direction, result in (("left2right", (1, 3, 0)), ("right2left", (3, 2, 0))):
        for padding in (100, np.nan):
            yield Case(
                rnn("relu", (3, 1, 1, 1), direction, has=("dst_iter", "lengths")),
                name=f"{direction}-ends-at-its-length-before-{padding}",
                values={**ones, Arg.SRC_LAYER: column(1, 2, padding), Arg.SEQ_LENGTHS: 2},
                expected={Arg.DST_LAYER: column(*result), Arg.DST_ITER: 3},
            )
    yield Case(
        rnn("relu", (3, 2, 1, 1), has=("lengths",)),
        name="length-zero",
        values={**ones, Arg.SRC_LAYER: 1, Arg.SEQ_LENGTHS: [2, 0]},
        expected={Arg.DST_LAYER: [[[1], [0]], [[2], [0]], [[0], [0]]]},
    )
    yield Case(
        rnn("relu", (1, 1, 1, 1), "concat", layers=2, has=()),
        name="directions-are-separate-stacks",
        values={**ones, Arg.SRC_LAYER: 1},
        expected={Arg.DST_LAYER: 1},
    )
    for hidden, (cell, h, bias, result) in itertools.product(
        (1, 35),
        (
            ("lbr_gru", 0, [0, 0, 0, 1], 0.231059),
            ("gru", 0, [0, 0, 1], 0.380797),
            ("lbr_gru", 1, [2, -2, 0, 0], 0.880797),
            ("gru", 1, [2, -2, 0], 0.880797),
            ("relu", 0, [np.nan], np.nan),
            ("lstm", 0, [np.inf, -np.inf, np.inf, 200], 0.761594),
        ),
    ):
        values = {**dict.fromkeys(ones, 0), Arg.SRC_ITER: h, Arg.BIAS: column(*bias)[..., 0]}
        op, name = rnn(cell, (1, 1, 1, hidden)), f"{cell}-{hidden}-bias-{bias}"
        yield Case(op, name=name, values=values, expected={Arg.DST_LAYER: result}, rtol=3e-6)


def changed(op, **fields):
    return lambda: dataclasses.replace(op, **fields)


_GRU = rnn("gru", (3, 2, 4, 5))
_S8_GRU = rnn("gru", (3, 2, 4, 5), types=("f32", "s8"))
_U8_GRU, _STATIC = static(_GRU, "u8")

CASES = [
    *cell_cases(),
    *shape_cases(),
    *typed_cases(),
    *ncnn_cases(),
    *int8_cases(),
    *static_cases(),
    *known_cases(),
    invalid("cell is", changed(_GRU, cell="vanilla")),
    invalid("weights_layer has dims", changed(_GRU, cell="lstm")),
    invalid("weights_layer has dims", changed(_GRU, direction="concat")),
    invalid("bias has dims", changed(_GRU, cell="lbr_gru")),
    invalid("weights_iter has dims", rnn("tanh", (2, 2, 4, 5), state=6)),
    invalid("weights_iter has dims", rnn("gru", (1, 2, 4, 5), state=6)),
    invalid("weights_iter has dims", rnn("tanh", (1, 2, 4, 5), state=6, has=RAGGED)),
    invalid("2 layers that read 4", rnn("gru", (3, 2, 4, 5), layers=2)),
    invalid("src_iter_c is given", changed(_GRU, src_iter_c=_GRU.src_iter)),
    invalid("augru_attention is missing", changed(_GRU, cell="augru")),
    invalid("augru_attention is given", changed(_GRU, augru_attention=md((3, 2, 1)))),
    invalid("seq_lengths has dims", changed(_GRU, seq_lengths=md((3,), "s32"))),
    invalid("dst_layer has dims", changed(_GRU, dst_layer=md((3, 2, 10)))),
    invalid(
        "diff_dst_layer is missing", RnnBackward(*list(_GRU.tensors().values())[:3], cell="gru")
    ),
    unimplemented("seq_lengths is f32", changed(_GRU, seq_lengths=md((2,)))),
    unimplemented("weights_layer is s8", _S8_GRU),
    unimplemented("weights_layer is f32", _GRU, INT8),
    unimplemented("does not take", changed(_S8_GRU, prop_kind="forward_training"), INT8),
    unimplemented(
        "summed axis", _S8_GRU, Attr(dynamic_quantization=True, scales={Arg.WEIGHTS_ITER: 4})
    ),
    Case(dataclasses.replace(_U8_GRU, prop_kind="forward_training"), _STATIC, is_emulated=False),
    unimplemented("src_layer is u8", _U8_GRU.backward(_U8_GRU.tensors())[0]),
    unimplemented("weights_iter is f32", changed(_U8_GRU, weights_iter=_GRU.weights_iter), _STATIC),
    unimplemented("dst_layer is s8", changed(_U8_GRU, dst_layer=md((3, 2, 5), "s8")), _STATIC),
    unimplemented("expected 0", _U8_GRU, Attr(zero_points={Arg.SRC_LAYER: 4})),
    unimplemented("dynamic_quantization", _U8_GRU, INT8),
    unimplemented("post-op", _GRU, Attr([post.sum()])),
    unimplemented("RUNTIME_DIM", rnn("gru", (3, 2, RUNTIME_DIM, 5))),
]

_EVERYTHING = rnn("lstm", (3, 5, 7, 9), "concat", has=("weights_peephole", *RAGGED), projected=6)
CONTRACT = training(_EVERYTHING, free_axes=("T", "N"))[::2]

THREADED = [
    *training(rnn("lstm", (6, 1, 70, 270), has=("weights_peephole", *RAGGED), projected=150)),
    *training(rnn("gru", (6, 2, 70, 270), "concat", has=RAGGED)),
    *training(rnn("lbr_augru", (4, 37, 40, 40), "sum", layers=2, has=RAGGED)),
    Case(rnn("lbr_gru", (6, 1, 70, 400), types=("f32", "s8")), INT8),
    Case(*static(rnn("lstm", (6, 1, 70, 400), has=RAGGED, projected=300), "u8")),
]


def random_case(rng):
    cell, layers = pick(rng, CELLS), int(rng.integers(1, 3))
    hidden = pick(rng, EDGES[:14])
    sizes = (*rng.integers(1, 6, 2), hidden if layers > 1 else pick(rng, EDGES[:14]), hidden)
    has = [name for name in RAGGED if rng.random() < 0.6]
    case = pick(rng, training(rnn(cell, sizes, pick(rng, DIRECTIONS), layers=layers, has=has)))
    return with_random_layouts(rng, case)


def with_random_layouts(rng, case):
    return case.with_tensors(
        {
            arg: random_layout(rng, desc.dims, is_output=case.op.role(arg).is_output)
            for arg, desc in case.op.tensors().items()
            if desc.dtype == "f32" and rng.random() < 0.5
        }
    )
