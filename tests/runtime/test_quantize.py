"""`primlib.quantize`, and products on what it makes."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg
from primlib.testing import verify
from tests.conformance.cases.compressed import INTEGERS, TYPES, scaled

WEIGHTS = np.random.default_rng(0).standard_normal((64, 96), np.float32)


@pytest.mark.parametrize("scale_dtype", ["f32", "bf16", "f16"])
@pytest.mark.parametrize("dtype", TYPES)
def test_each_weight_gets_its_nearest_code(dtype, scale_dtype):
    weights = WEIGHTS * (np.arange(96) % 3) + np.arange(96) % 2
    quantized = pl.quantize(weights, dtype, group=16, scale_dtype=scale_dtype)
    scales = quantized.scales.astype(np.float32).repeat(16, 0)
    relative = {"f8_e4m3": 2**-4, "f8_e5m2": 2**-3, "f4_e2m1": 2**-2}.get(dtype, 0)
    bound = np.maximum(scales / 2, relative * np.abs(weights)) * 1.001
    assert (np.abs(quantized.dequantize() - weights) <= bound).all()
    assert not quantized.dequantize()[weights == 0].any()
    assert (quantized.zero_points is not None) == dtype.startswith("u")


@pytest.mark.parametrize("group", [None, 32])
@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(("op", "axis"), [(pl.Matmul, -2), (pl.InnerProductForward, -1)])
def test_a_product_multiplies_by_the_dequantized_weights(cpu_engine, op, axis, dtype, group):
    quantized = pl.quantize(WEIGHTS, dtype, axis=axis, group=group)
    src = np.eye(WEIGHTS.shape[axis], dtype=np.float32)[:5]
    pd = pl.PrimitiveDesc(op(src, quantized.desc), cpu_engine, quantized.attr())
    args = {Arg.SRC: src, **quantized.pack(pd), **pd.allocate()}
    pl.Primitive(pd).execute(pl.Stream(cpu_engine), args)
    real = np.moveaxis(quantized.dequantize(), axis, 0)
    np.testing.assert_array_equal(args[Arg.DST].read(), real[:5])
    assert "reorder" not in pd.impl_name


def test_it_agrees_with_the_packed_products_of_pytorch(cpu):
    torch = pytest.importorskip("torch")
    quantized = pl.quantize(WEIGHTS, "u4", axis=-1, group=32)
    src = np.random.default_rng(1).standard_normal((3, 96), np.float32)
    pd = pl.PrimitiveDesc(pl.InnerProductForward(src, quantized.desc), cpu, quantized.attr())
    arrays = {arg: memory.read() for arg, memory in quantized.pack(pd).items()}
    ours = verify(pd, {Arg.SRC: src, **arrays}).outputs[Arg.DST]

    codes = torch.from_numpy(quantized.codes.astype(np.int32))
    offsets = (8 - quantized.zero_points.astype(np.float32)) * quantized.scales
    factors = torch.from_numpy(np.stack([quantized.scales.T, offsets.T], -1)).contiguous()
    packed = torch._convert_weight_to_int4pack_for_cpu(codes, 1)
    theirs = torch._weight_int4pack_mm_for_cpu(torch.from_numpy(src), packed, 32, factors)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("dims", [(1, 32, 50), (3, 32, 10)])
def test_a_gpu_expands_one_slice_at_a_time(gpu, monkeypatch, dims):
    monkeypatch.setattr("primlib.gpu.compressed._SLICE_BYTES", 32 * 25 * 4)
    op = pl.Matmul(pl.MemoryDesc((3, 2, 32), "f32"), pl.MemoryDesc(dims, "s4"))
    pd = pl.PrimitiveDesc(op, gpu, scaled(pl.Quant(7, (16, 2))))
    buffers = {buffer for step in pd._program.steps for buffer in step.buffers}
    assert max(getattr(buffer, "nbytes", 0) for buffer in buffers) <= 32 * 25 * 4
    assert not verify(pd).is_mistrusted


@pytest.mark.parametrize(
    ("message", "weights", "options"),
    [
        ("dtype is f32", WEIGHTS, {"dtype": "f32"}),
        ("scale_dtype is s8", WEIGHTS, {"scale_dtype": "s8"}),
        ("group is 48", WEIGHTS, {"group": 48}),
        ("group is 0", WEIGHTS, {"group": 0}),
        ("axis is 2", WEIGHTS, {"axis": 2}),
        ("at least 2 axes", WEIGHTS[0], {}),
        ("NaN", [[1.0], [np.nan]], {}),
        ("infinity", [[1.0], [-np.inf]], {"dtype": "u4"}),
        ("too large", [[1e9], [0.0]], {"scale_dtype": "f16"}),
    ],
)
def test_bad_input_is_named(message, weights, options):
    with pytest.raises(pl.InvalidArgumentsError, match=message):
        pl.quantize(weights, **options)
