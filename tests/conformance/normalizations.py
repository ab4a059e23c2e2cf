"""What the tables of layer and group normalisation share."""

import numpy as np

from primlib import Arg, Attr, post
from primlib.core.problem import describe
from tests.conformance.case import Case
from tests.conformance.layouts import md

TRAINING = {"prop_kind": "forward_training"}


def flagged(flags, channels, dtype="f32"):
    """The fields for benchdnn's flags: global statistics, scale and shift."""
    vectors = {"scale": "C", "shift": "H"}
    fields = {name: md((channels,), dtype) for name, flag in vectors.items() if flag in flags}
    return fields | {"use_global_stats": "G" in flags}


def label(op):
    present = [arg.name.lower() for arg in op.tensors() if arg is not Arg.SRC]
    parameters = [f"{name}={getattr(op, name)}" for name in ("rms", "groups") if name in vars(op)]
    words = *op.src.dims, op.src.dtype, op.src.tag, *present, *parameters, op.has_global_stats
    return "-".join(map(str, (type(op).__name__, *words)))


def directions(op, **options):
    ops = op, *op.backward(describe(op, Attr()).descs)
    return [Case(each, name=label(each), **options) for each in ops]


def known_cases(make):
    """`make(dims)` is a training op without scale or shift, whose sets are the rows of a matrix."""

    def known(name, src, expected, rtol=0.0):
        op = make(np.shape(src))
        dims = op.src.dims
        expected = {
            arg: np.reshape(each, dims) if np.ndim(each) > 1 else each
            for arg, each in expected.items()
        }
        return Case(
            op, name=name, values={Arg.SRC: np.reshape(src, dims)}, expected=expected, rtol=rtol
        )

    yield known("constant", np.full((2, 256), 1234), {Arg.DST: 0, Arg.MEAN: 1234, Arg.VARIANCE: 0})
    for length in (6, 70):
        for value in (0.1, -3e30):
            yield known(f"{length} of {value}", np.full((2, length), value), {Arg.VARIANCE: 0})
    for dims in (1, 4), (3, 68):
        standard = np.resize([-1.341635, -0.447212, 0.447212, 1.341635], dims)
        steps = np.resize([10000, 10001, 10002, 10003], dims)
        yield known(f"large mean {dims}", steps, {Arg.DST: standard, Arg.VARIANCE: 1.25}, 2e-6)
    for length in (6, 70):
        yield known(f"{length} of 3e38", np.full((2, length), 3e38), {Arg.DST: 0, Arg.VARIANCE: 0})
        rows = [[3e38, -3e38], [3.2e38, 2.8e38], [1e19, -1e19], [1e25, 0], [1e-3, -1e-3]]
        standard = np.tile([[1, -1]] * 4 + [[0.3015113, -0.3015113]], length // 2)
        yield known(f"{length} huge", np.tile(rows, length // 2), {Arg.DST: standard}, 1e-5)
        op = make((2, length))
        (backward,) = op.backward(describe(op, Attr()).descs)
        constant = {Arg.SRC: 3e38, Arg.MEAN: 3e38, Arg.VARIANCE: 0}
        yield Case(backward, name=f"gradient at {length} of 3e38", values=constant)
    mixed = np.random.default_rng(1).normal(size=(300, 70))
    mixed[70] *= 1e30
    mixed[[3, 150]] += 1e4
    yield known("a few odd rows among many", mixed, {})
    sizes = np.random.default_rng(0).uniform(0.5, 2, (48, 1))
    yield known("two values, off centre", sizes * np.resize([2.8, 4.8], 2048), {})
    yield known("one far off", [[-3.4e38] + [3.4e38] * 69] * 2, {})
    normal = np.random.default_rng(0).normal(size=(4, 70_002))
    yield known("long, with a large mean", normal + 1e5, {})
    for place in (0, 9590, 35_001, -1):
        normal[place % 4, place] = 1e4
    yield known("outliers", normal, {})
    not_finite = normal[:, 2:72].copy()
    not_finite[:3, 35], not_finite[2, -1] = (np.inf, np.nan, 0), -np.inf
    yield known("not finite", not_finite, {})
    yield known("short and not finite", not_finite[:, 35:41], {})


def attribute_cases(make):
    """`make(src's type, dst's type)` is an inference op."""
    dims = make("f32", "f32").src.dims
    chain = [post.binary("add", md(dims)), post.eltwise("swish")]
    scales = {Arg.SRC: 0, Arg.DST: 0}
    yield Case(make("f32", "f32"), Attr(chain), name="post-ops")
    yield Case(make("f32", "f32"), Attr([post.sum(0.5)]), name="sum")
    yield Case(make("bf16", "bf16"), Attr(chain), name="post-ops on bf16")
    yield Case(make("u8", "s8"), Attr(chain, scales=scales), name="scales")
    yield Case(make("s8", "f32"), name="s8")
    yield Case(make("bf16", "f32"), name="two types")
