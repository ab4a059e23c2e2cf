"""Integer results keep all 32 bits, of which f32 holds 24. The reference allows them no error."""

from typing import get_args

import numpy as np
import pytest

import primlib as pl
from primlib import Arg, Attr, MemoryDesc, post
from primlib.core.algorithms import BinaryAlgorithm
from primlib.testing import verify

# As floats, their bits are denormals, infinities and both kinds of NaN.
EDGES = [
    0,
    1,
    -1,
    3,
    2**24,
    2**24 + 1,
    46341,
    -46341,
    2**31 - 1,
    -(2**31),
    0x7F800001,
    -(2**23) + 1,
]


def emulated_if_in(chosen, name):
    return name if name in chosen else pytest.param(name, marks=pytest.mark.large)


def run(op, engine, values, attr=None):
    pd = pl.PrimitiveDesc(op, engine, attr)
    assert "reference" not in pd.impl_name
    return verify(pd, values).outputs[Arg.DST]


def large(dims):
    return 2**30 + np.random.default_rng(0).integers(-40, 40, dims) * np.int64(2**20 + 1) // 2**20


@pytest.mark.parametrize(
    "algorithm",
    [emulated_if_in(("mul", "eq"), name) for name in (*get_args(BinaryAlgorithm), "select")],
)
@pytest.mark.parametrize("shape", [(1, -1), (-1, 1)])
def test_binary(algorithm, shape, engine):
    right = np.int32(EDGES * 2).reshape(shape)
    left = right.T + np.zeros_like(right)
    condition = MemoryDesc(left.shape, "s8") if algorithm == "select" else None
    op = pl.Binary(left, right, src_2=condition, algorithm=algorithm)
    run(op, engine, {Arg.SRC: left, Arg.SRC_1: right})


def test_binary_of_mixed_integers(engine):
    op = pl.Binary(*(MemoryDesc((2,), dtype) for dtype in ("s8", "s32", "s32")), algorithm="add")
    assert run(op, engine, {Arg.SRC: [1, 127], Arg.SRC_1: [2**24, 2**31 - 2]}).tolist() == [
        2**24 + 1,
        2**31 - 1,
    ]


@pytest.mark.parametrize("algorithm", ["max", "avg_include_padding", "avg_exclude_padding"])
@pytest.mark.parametrize(
    "tag", [emulated_if_in(["abcd"], tag) for tag in ("abcd", "acdb", "aBcd8b")]
)
def test_pooling(algorithm, tag, engine):
    src = MemoryDesc((2, 11, 7, 6), "s32", tag)
    window = {"kernel": (3, 2), "strides": 2, "padding": 1, "dilation": (1, 2)}
    op = pl.PoolingForward(src, algorithm=algorithm, prop_kind="forward_training", **window)
    assert len(np.unique(run(op, engine, {Arg.SRC: large(src.dims)}) % 64)) > 10


@pytest.mark.parametrize(
    "algorithm", [emulated_if_in(["mean"], name) for name in ("sum", "mean", "min", "max", "mul")]
)
@pytest.mark.parametrize(
    ("tag", "kept"), [("abc", (3, 300, 1)), ("aBc8b", (1, 300, 1)), ("cab", (3, 1, 2))]
)
def test_reduction(algorithm, tag, kept, engine):
    src = MemoryDesc((3, 300, 2), "s32", tag)
    op = pl.Reduction(src, MemoryDesc(kept, "s32"), algorithm=algorithm)
    values = large(src.dims) // {"sum": 311, "mul": 30011}.get(algorithm, 1)
    run(op, engine, {Arg.SRC: values})


def test_reduction_takes_post_ops_and_other_types(cpu_engine):
    src = MemoryDesc((5, 19, 3), "s32")
    for dtype, attr in (("bf16", None), ("s8", None), ("s32", Attr([post.sum()]))):
        run(pl.Reduction(src, MemoryDesc((1, 19, 1), dtype), algorithm="max"), cpu_engine, {}, attr)


def test_a_long_sum_of_bytes(engine):
    op = pl.Reduction(MemoryDesc((70001,), "u8"), MemoryDesc((1,), "s32"), algorithm="sum")
    assert run(op, engine, {Arg.SRC: 255}).tolist() == [255 * 70001]
