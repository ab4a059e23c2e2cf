"""Problems that reach each way in which the CPU softmax lays out its vectors and pieces."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg
from primlib.testing import verify

PANELS = {
    "gathered-rows": ((70, 3), "ab", 1),
    "rows-under-a-vector": ((1030, 7), "ab", 1),
    "overlapped-rows": ((403, 21), "ab", 1),
    "last-piece-under-a-line": ((2, 4097), "ab", 1),
    "rows-in-pieces": ((3, 9001), "ab", 1),
    "gradient-rows-in-pieces": ((5, 2051), "ab", 1),
    "interleaved-rows": ((131, 7, 4), "abc", 1),
    "interleaved-rows-under-a-vector": ((70, 3, 2), "abc", 1),
    "interleaved-rows-in-pieces": ((2, 11, 1031), "aBc8b", 2),
    "narrow-columns": ((9, 40, 5), "abc", 1),
    "narrow-columns-in-pieces": ((5, 530, 11), "abc", 1),
    "ragged-columns-in-pieces": ((300, 81), "ab", 0),
    "lines-a-page-apart": ((9, 1024), "ab", 0),
    "small-blocks": ((5, 7, 37), "aBc4b", 1),
    "blocks-of-several-vectors": ((2, 21, 9), "aBc16b", 1),
    "wide-columns-of-few-blocks": ((2, 19, 41), "aBc8b", 1),
    "wide-columns-of-few-lines": ((4, 131), "ab", 0),
    "one-padded-block": ((2, 5, 300), "aBc8b", 1),
    "most-lines-in-registers": ((2, 6, 1100), "abc", 1),
    "least-lines-in-passes": ((2, 7, 1100), "abc", 1),
    "whole-axis-in-l2": ((4, 259, 131), "abc", 1),
    "blocks-in-pieces": ((1, 4203, 5), "aBc8b", 1),
}


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("algorithm", ["softmax", "logsoftmax"])
@pytest.mark.parametrize("panel", PANELS)
def test_in_place_and_without_the_adapter(cpu_engine, panel, algorithm, dtype):
    dims, tag, axis = PANELS[panel]
    md = pl.MemoryDesc(dims, dtype, tag)
    for op in (
        pl.SoftmaxForward(md, axis=axis, algorithm=algorithm),
        pl.SoftmaxBackward(md, md, axis=axis, algorithm=algorithm),
    ):
        pd = pl.PrimitiveDesc(op, cpu_engine)
        assert "reorder" not in pd.impl_name
        verify(pd, in_place=True)


@pytest.mark.parametrize("algorithm", ["softmax", "logsoftmax"])
@pytest.mark.parametrize("dims", [(403, 21), (2, 4097)])
def test_rows_of_mixed_types(cpu_engine, dims, algorithm):
    narrow, wide = pl.MemoryDesc(dims, "f16"), pl.MemoryDesc(dims, "f32")
    for op in (pl.SoftmaxForward, pl.SoftmaxBackward):
        verify(pl.PrimitiveDesc(op(narrow, wide, axis=1, algorithm=algorithm), cpu_engine))


def test_post_ops_leave_the_last_block_of_the_axis_clean(cpu_engine):
    md = pl.MemoryDesc((3, 19, 5), "s8", "aBc8b")
    attr = pl.Attr([pl.post.eltwise("linear", 90, 7)])
    verify(pl.PrimitiveDesc(pl.SoftmaxForward(md, axis=1), cpu_engine, attr))


@pytest.mark.parametrize(("dtype", "length"), [("bf16", 360_000), ("f32", 1_060_000)])
def test_an_axis_too_long_to_keep_its_terms(cpu, dtype, length):
    op = pl.SoftmaxForward(pl.MemoryDesc((length, 3), dtype), axis=0)
    rising = np.linspace(-30, 30, length)[:, None]
    verify(pl.PrimitiveDesc(op, cpu), values={Arg.SRC: rising}, in_place=True)


@pytest.mark.parametrize("length", [67, 859, 4099])
def test_the_gradient_has_the_same_bits_at_any_alignment(cpu_engine, length):
    """The same row, over and over, starts at every place of a cache line."""
    y, dy = np.tile(np.random.default_rng(0).random((2, 1, length), np.float32), (1, 17, 1))
    pd = pl.PrimitiveDesc(pl.SoftmaxBackward(y, dy, axis=1), cpu_engine)
    verify(pd)
    dx = np.empty_like(dy)
    args = {Arg.DST: y, Arg.DIFF_DST: dy, Arg.DIFF_SRC: dx}
    pl.Primitive(pd).execute(pl.Stream(cpu_engine), args)
    assert (dx == dx[0]).all()
