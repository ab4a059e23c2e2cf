"""Compressed weights that the CPU cannot read where they lie are copied a slice at a time."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg, Attr, Quant
from primlib.testing import verify
from tests.conformance.layouts import md, pick, random_layout


def scratch_bytes(pd):
    buffers = {buffer for step in pd._program.steps for buffer in step.buffers}
    return sum(getattr(buffer, "nbytes", 0) for buffer in buffers)


@pytest.mark.parametrize("op", [pl.Matmul, pl.InnerProductForward])
@pytest.mark.parametrize(
    ("src_type", "dtype", "tag", "group", "is_dynamic"),
    [
        ("f32", "s4", "ab", 4095, False),
        ("f32", "f4_e2m1", "ba", 4095, False),
        ("f32", "f8_e4m3", "AB8a8b", 4095, False),
        ("u8", "u4", "ab", 4095, False),
        ("f32", "s4", "ba", 4095, True),
        ("s8", "s4", "any", 35, False),
    ],
)
def test_the_copy_is_bounded(cpu, op, src_type, dtype, tag, group, is_dynamic):
    quant = Quant(3, (group, 1) if op is pl.Matmul else (1, group))
    attr = Attr(scales={Arg.WEIGHTS: quant}, dynamic_quantization=is_dynamic)
    pd = pl.PrimitiveDesc(op(md((2, 4095), src_type), md((4095, 4095), dtype, tag)), cpu, attr)
    assert "reorder(weights" in pd.impl_name
    assert scratch_bytes(pd) < 5 << 20


@pytest.mark.parametrize("seed", range(42))
def test_random_products_in_slices(cpu_engine, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr("primlib.runtime.sliced_weights._SLICE_CODES", pick(rng, (40, 200)))
    monkeypatch.setattr("primlib.runtime.sliced_weights._PANEL", pick(rng, (1, 4)))
    src_type, is_dynamic = pick(rng, (("f32", False), ("f32", True), ("u8", False)))
    is_float = src_type == "f32" and not is_dynamic
    dtype = pick(rng, ("s4", "u4", "s4", "s8", *("f4_e2m1", "f8_e5m2") * is_float))
    rows, depth, columns = pick(rng, (1, 5)), pick(rng, (9, 24)), pick(rng, (27, 48))
    quant = Quant(3, (pick(rng, (1, 3)), pick(rng, (1, 3))))
    op, bias = pl.InnerProductForward, (columns,)
    src, weights, dst = (rows, depth), (columns, depth), (rows, columns)
    if seed % 3 == 0:
        op, quant = pl.Matmul, Quant(pick(rng, (0, 4, 6, 7)), quant.groups)
        left, right = pick(rng, ((1, 1), (3, 1), (1, 3), (3, 3)))
        src, weights, dst = (left, *src), (right, depth, columns), (max(left, right), *dst)
        bias = 1, 1, pick(rng, (1, columns))
    elif seed % 6 == 1:
        src, weights, quant = (rows, depth, 3), (columns, depth, 3), Quant(1)

    operand = md([pick(rng, (1, size)) for size in dst])
    attr = Attr(
        [pl.post.sum(), pl.post.binary("add", operand)][seed % 5 :],
        scales={Arg.WEIGHTS: quant, **({} if is_dynamic else {Arg.SRC: 1})},
        zero_points={Arg.WEIGHTS: quant} if dtype == "u4" else None,
        dynamic_quantization=is_dynamic,
    )
    tensors = (
        random_layout(rng, src, src_type),
        random_layout(rng, weights, dtype) if seed % 7 else md(weights, dtype, "any"),
        md(bias),
        random_layout(rng, dst, "f32", is_output=True),
    )
    verify(pl.PrimitiveDesc(op(*tensors), cpu_engine, attr))
