import dataclasses

import numpy as np

from primlib import Arg, Attr, SdpaBackward, SdpaForward, post
from primlib.core.problem import describe
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.layouts import md, pick, random_layout

LOWEST = np.finfo(np.float32).min


def forward(queries, keys, features=16, heads=(2, 2), *, batch=1, dtype="f32", tag=None, **fields):
    key_features, value_features = np.broadcast_to(features, 2)
    query = md((batch, heads[0], queries, key_features), dtype, tag)
    key = md((batch, heads[1], keys, key_features), dtype, tag)
    return SdpaForward(query, key, md((*key.dims[:3], value_features), dtype, tag), **fields)


def backward_of(op):
    return op.backward(describe(op, Attr()).descs)[0]


def directions(op, **options):
    training = dataclasses.replace(op, prop_kind="forward_training")
    words = [op.causal or "", op.kv_lengths and "lengths", op.mask and f"mask{op.mask.dims}"]
    for each in (training, backward_of(op)):
        name = "-".join([str(Case(each)).split("-")[0], *map(str, filter(None, words))])
        sizes = "-".join(str(Case(op)).split("-")[1:4])
        yield Case(each, name=f"{name}-{sizes}", **options)


def known(name, expected, values, queries=1, keys=5, **fields):
    """With few queries and with a panel of them. Value j is j, and all scores are equal."""
    counting = np.arange(keys)[:, None]
    values = {Arg.QUERY: 0, Arg.KEY: 1, Arg.VALUE: counting, **values}
    for heads in (1, 19):
        op = forward(queries, keys, 3, (heads, 1), **fields)
        expect = {Arg.DST: np.reshape(expected, (-1, 1))}
        yield Case(op, name=f"{name}-{heads}", values=values, expected=expect, rtol=1e-5)


def known_cases():
    yield from known("one query sees the whole cache", 2, {}, causal="bottom_right")
    yield from known("one query sees the first key", 0, {}, causal="top_left")
    yield from known("early queries see nothing", [0, 0, 0, 0.5], {}, 4, 2, causal="bottom_right")
    mask = {"mask": md((5,))}
    yield from known("a row of -inf", 0, {Arg.MASK: -np.inf}, **mask)
    yield from known("some -inf", 3, {Arg.MASK: [-np.inf, -np.inf, 0, -np.inf, 0]}, **mask)
    yield from known("a row of the lowest float", 2, {Arg.MASK: LOWEST}, **mask)
    yield from known("NaN", np.nan, {Arg.MASK: [0, 0, np.nan, 0, 0]}, **mask)
    yield from known("infinity", np.nan, {Arg.MASK: [0, np.inf, 0, 0, 0]}, **mask)
    yield from known("large scores", 2, {Arg.QUERY: 1e4, Arg.KEY: 1e4})
    yield from known("all false", 0, {Arg.MASK: False}, mask=md((5,), "bool"))
    unfilled = np.array([1, 1, 1, np.nan, np.inf])[:, None]
    cache = {Arg.KEY: unfilled, Arg.VALUE: unfilled * np.arange(5)[:, None], Arg.KV_LENGTHS: 3}
    lengths = {"kv_lengths": md((1,), "s32")}
    yield from known("an unfilled cache", [0.5, 1], cache, 2, causal="bottom_right", **lengths)
    yield from known("an empty cache", 0, {**cache, Arg.KV_LENGTHS: 0}, **lengths)
    yield from known("no drift", 0.1, {Arg.VALUE: 0.1}, keys=300_007)


def shape_cases():
    for queries, keys in (1, 1), (1, 37), (3, 5), (13, 16), (17, 129), (65, 63), (130, 257):
        yield from directions(forward(queries, keys, (17, 5)), may_be_trivial=keys == 1)
        for causal in ("top_left", "bottom_right"):
            yield from directions(forward(queries, keys, causal=causal), may_be_trivial=True)
    for features in (1, 7, 33, 64, (80, 130), (300, 16)):
        yield from directions(forward(2, 21, features, scale=-0.3))
        yield from directions(forward(21, 21, features, causal=True))
    for queries, heads in (
        (1, (7, 1)),
        (1, (8, 2)),
        (1, (20, 1)),
        (3, (6, 3)),
        (5, (8, 1)),
        (41, (6, 2)),
    ):
        lengths = {"batch": 2, "kv_lengths": md((2,), "s32")}
        yield from directions(forward(queries, 50, 8, heads, causal="bottom_right", **lengths))
    for queries in (1, 3, 70):
        yield from directions(forward(queries, 4500, heads=(1, 1), causal="bottom_right"))
    for queries in (15, 20, 28, 49, 64):  # Each height of a first strip, and width of a panel.
        yield from directions(forward(queries, 133, (48, 80), (3, 1), causal="bottom_right"))
    for features in (2, 33, (260, 34)):
        yield from directions(forward(37, 45, features, (4, 2), dtype="bf16", scale=0.1))
    yield from directions(forward(50, 4500, 40, (1, 1), dtype="bf16"))
    yield from directions(forward(600, 600, heads=(1, 1), causal=True))


def mask_cases(queries):
    for dtype in ("f32", "bool"):
        for dims in (2, 4, queries, 40), (queries, 40), (2, 1, 1, 40), (4, 1, 40), (queries, 1):
            op = forward(queries, 40, 8, (4, 2), batch=2, mask=md(dims, dtype))
            yield from directions(op, may_be_trivial=dims[-1] == 1)


def layout_cases(queries):
    for tag in ("acbd", "abdc", "abCd8c"):
        yield from directions(forward(queries, 35, 20, (4, 2), batch=2, tag=tag))
    for dtype in ("bf16", "f16", "f64"):
        yield from directions(forward(queries, 35, 20, dtype=dtype))
    op = forward(queries, 35, 20, dtype="bf16", tag="abdc")
    cache = md((1, 2, 64, 20), "f16").submemory(op.value.dims, (0, 0, 3, 0))
    yield from directions(dataclasses.replace(op, value=cache, dst=md(op.query.dims)))


CASES = [
    *known_cases(),
    *on_hardware(shape_cases()),
    *directions(forward(35, 300, (17, 5), (4, 2), causal="bottom_right")),
    *directions(forward(1, 9, heads=(8, 2))),
    *mask_cases(2),
    *on_hardware(mask_cases(35)),
    *on_hardware(directions(forward(150, 150, mask=md((150, 150), "bf16"), causal=True))),
    *on_hardware(directions(forward(150, 150, mask=md((150,), "f16"), causal=True))),
    *layout_cases(33),
    *on_hardware(layout_cases(2)),
    invalid("causal is True", forward(1, 5, causal=True)),
    invalid("causal is True", forward(5, 5, causal=True, kv_lengths=md((1,), "s32"))),
    invalid("causal is 'lower'", lambda: forward(5, 5, causal="lower")),
    invalid("key has 2 heads", forward(2, 2, heads=(3, 2))),
    invalid("key has 0 heads", forward(2, 2, heads=(3, 0))),
    invalid("mask has dims", forward(2, 3, mask=md((3, 2)))),
    invalid("kv_lengths has dims", forward(2, 3, kv_lengths=md((2,), "s32"))),
    invalid("query has dims", SdpaForward(*[md((2, 3, 4))] * 3)),
    invalid("value has dims", SdpaForward(*[md((1, 1, 3, 4))] * 2, md((1, 1, 4, 4)))),
    invalid("scale is inf", forward(2, 2, scale=np.inf)),
    invalid("dst is missing", SdpaBackward(*[md((1, 1, 3, 4))] * 3)),
    unimplemented("query is s8", forward(2, 2, dtype="s8")),
    unimplemented("mask is s32", forward(2, 2, mask=md((2,), "s32"))),
    unimplemented("kv_lengths is f32", forward(2, 2, kv_lengths=md((1,)))),
    unimplemented("post-op", forward(2, 2), Attr([post.sum()])),
]

_EVERYTHING = forward(
    7,
    9,
    (5, 6),
    (4, 2),
    batch=2,
    mask=md((2, 4, 7, 9)),
    dst=md((2, 4, 7, 6)),
    kv_lengths=md((2,), "s32"),
    causal="bottom_right",
)
CONTRACT = [Case(op, free_axes=tuple("BLSEV")) for op in (_EVERYTHING, backward_of(_EVERYTHING))]

THREADED = [
    *directions(forward(300, 300, 32, (4, 1), causal=True)),
    Case(forward(150, 4200, 16, (1, 1), dtype="f16", causal="bottom_right")),
    Case(forward(1, 3000, 32, (4, 2))),
]


def random_case(rng):
    batch, heads, group = (int(rng.integers(1, 3)) for _ in range(3))
    queries, keys, *features = (pick(rng, (1, 2, 5, 16, 19, 35)) for _ in range(4))
    causal = pick(rng, (False, "top_left", "bottom_right"))
    op = forward(queries, keys, features, (heads * group, heads), batch=batch, causal=causal)
    # Each other layout would cost the emulator a kernel of its own.
    arg, desc = pick(rng, list(op.tensors().items()))
    op = dataclasses.replace(op, **{arg.name.lower(): random_layout(rng, desc.dims)})
    return Case(pick(rng, (op, backward_of(op))))
