"""Every path of the CPU's direct convolution, on data whose sums are exact."""

import dataclasses
import math

import numpy as np
import pytest

import primlib as pl
from primlib.testing import verify
from primlib.testing.inputs import random_arguments

TYPES = ("f32", "f32", "f32", "f32", "bf16", "f16")
CHANNELS = (1, 2, 3, 5, 8, 15, 16, 17, 32, 48, 65, 128, 200)
PASSES = ("forward", "data", "weights")


@pytest.fixture(scope="module")
def cramped(cpu_engine):
    """An engine whose caches are so small that small problems are cut in every way."""
    engine = pl.Engine("cpu", isa=cpu_engine.isa)
    engine._target = dataclasses.replace(engine._target, l2_bytes=64 << 10, l3_bytes=128 << 10)
    return engine


def describe(engine, direction, src, weights, dst, post_ops=(), transposed=False, **parameters):
    family = "Deconvolution" if transposed else "Convolution"
    bias = pl.MemoryDesc(dst.dims[1:2], "f32")
    name, tensors = {
        "forward": ("Forward", (src, weights, bias, dst)),
        "data": ("BackwardData", (dst, weights, src)),
        "weights": ("BackwardWeights", (src, dst, weights, bias)),
    }[direction]
    op = getattr(pl, family + name)(*tensors, algorithm="direct", **parameters)
    return pl.PrimitiveDesc(op, engine, pl.Attr(post_ops=post_ops * (direction == "forward")))


def random_channels(rng):
    kind = rng.random()
    if kind < 0.4:
        each = rng.choice([1, 1, 1, 1, 2, 4, 8])
        return rng.choice([2, 3, 8, 19, 40, 300 // each]), each, each
    if kind < 0.6:
        return rng.integers(2, 6), *rng.choice(CHANNELS[:-2], 2)
    return 1, *rng.choice(CHANNELS, 2)


def random_axis(rng, longest, shape=None):
    """(source, result, kernel, stride, dilation, before, after)."""
    kernel, stride = rng.choice([1, 1, 2, 3, 3, 5]), rng.choice([1, 1, 1, 2, 2, 3, 4])
    dilation = rng.choice([1, 1, 1, 2, 3])
    kernel, stride, dilation = shape or (kernel, stride, dilation)
    before, after = rng.integers(-1, kernel + 2, 2) * (rng.random() < 0.7)
    result = rng.integers(1, longest + 1)
    source = (result - 1) * stride + (kernel - 1) * dilation + 1 - before - after
    if source < 1:
        return random_axis(rng, longest, shape)
    return tuple(map(int, (source, result, kernel, stride, dilation, before, after)))


def sliding_axes(rng):
    """A window that the sliding tiles have."""
    steps = [(1, 1), (1, 1), (2, 1), (2, 1), (1, 2), (1, 3)]
    width = rng.choice([3, 3, 5, 7]), *steps[rng.integers(6)]
    height = width if rng.random() < 0.6 else (rng.integers(1, 5), *steps[rng.integers(6)])
    return [random_axis(rng, 40, height), random_axis(rng, rng.choice([30, 140]), width)]


def random_problem(rng, engine, direction):
    groups, inputs, outputs = map(int, random_channels(rng))
    rank, batch = rng.choice([1, 2, 2, 2, 3]), int(rng.integers(1, 4))
    axes = [random_axis(rng, (300, 24, 6)[rank - 1]) for _ in range(rank)]
    if rank == 2 and (inputs == outputs == 1 or (inputs <= 17 and rng.random() < 0.7)):
        axes = sliding_axes(rng)
    source, result, kernel, *window = zip(*axes, strict=True)
    products = math.prod(result) * math.prod(kernel) * max(inputs, 8) * max(outputs, 8)
    if batch * groups * products > 2e7 or batch * groups * 200 * math.prod(source) > 2e7:
        return random_problem(rng, engine, direction)
    transposed = rng.random() < 0.3
    if transposed:
        source, result = result, source

    types = ["bf16"] if rng.random() < 0.25 else TYPES

    def tensor(*dims):
        return pl.MemoryDesc(dims, rng.choice(types), rng.choice(["any", "abx", "axb"]))

    dst = tensor(batch, groups * outputs, *result)
    post_ops = [
        pl.post.sum(rng.choice([1, 1, 2])),
        pl.post.binary("add", tensor(*dst.dims)),
        pl.post.eltwise("relu"),
    ]
    return describe(
        engine,
        direction,
        tensor(batch, groups * inputs, *source),
        tensor(groups, outputs, inputs, *kernel),
        dst,
        [post_op for post_op in post_ops if rng.random() < 0.3],
        transposed,
        **dict(zip(("strides", "dilation", "padding", "padding_r"), window, strict=True)),
    )


def small_integers(pd, rng):
    return {arg: rng.integers(-2, 3, pd.args[arg].dims) for arg in pd.problem.inputs}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("direction", PASSES)
def test_any_geometry_layout_and_type(cpu_engine, cramped, direction, seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        pd = random_problem(rng, cramped if seed % 2 else cpu_engine, direction)
        verify(pd, small_integers(pd, rng))


@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2)])
def test_depthwise_planes_at_any_padding(cpu_engine, direction, kernel, stride):
    rng = np.random.default_rng(0)
    for width, (before, after) in zip(
        (63, 64, 97, 130), ((1, 1), (0, 3), (-1, 0), (6, 6)), strict=True
    ):
        source = 70 + before, width
        result = [(size + before + after - kernel) // stride + 1 for size in source]
        src, dst = (pl.MemoryDesc((2, 3, *sizes), "f32") for sizes in (source, result))
        weights = pl.MemoryDesc((3, 1, 1, kernel, kernel), "f32", "any")
        post_ops = [pl.post.eltwise("relu"), pl.post.binary("mul", dst)][: width % 3]
        window = {"strides": stride, "padding": before, "padding_r": after}
        pd = describe(cpu_engine, direction, src, weights, dst, post_ops, **window)
        assert pd.impl_name.endswith("planes")
        verify(pd, small_integers(pd, rng))


@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("tag", "groups"), [("abx", 19), ("axb", 19), ("axb", 1)])
def test_an_infinity_reaches_only_its_windows(cpu_engine, direction, stride, tag, groups):
    src = pl.MemoryDesc((1, 19 if groups > 1 else 3, 20, 61), "f32", tag)
    dst = pl.MemoryDesc((1, 19, 19 // stride + 1, 60 // stride + 1), "f32", tag)
    weights = pl.MemoryDesc((groups, 19 // groups, src.dims[1] // groups, 3, 3), "f32", "any")
    pd = describe(cpu_engine, direction, src, weights, dst, strides=stride, padding=1)
    given = pl.Arg.DIFF_DST if direction == "data" else pl.Arg.SRC
    values = {arg: np.ones(pd.args[arg].dims) for arg in pd.problem.inputs}
    values[given][0, 0, 0, -1] = values[given][0, 1, -1, 0] = values[given][0, 2, 5, 16] = np.inf
    verify(pd, values)


def plain(engine, direction, groups, inputs, outputs, source, kernel, tag="axb", **parameters):
    """A pass with no padding."""
    dilation = parameters.get("dilation", 1)
    result = [size - (taps - 1) * dilation for size, taps in zip(source, kernel, strict=True)]
    return describe(
        engine,
        direction,
        pl.MemoryDesc((1, groups * inputs, *source), "f32", tag),
        pl.MemoryDesc((groups, outputs, inputs, *kernel), "f32", "any"),
        pl.MemoryDesc((1, groups * outputs, *result), "f32", tag),
        **parameters,
    )


@pytest.mark.parametrize(
    "sizes",
    [
        ("forward", 1, 30_000, 17, (4,), (3,)),
        ("forward", 1, 1, 3, (9002,), (9000,)),
        ("forward", 1, 32_000, 3, (4,), (3,)),
        ("forward", 2, 1, 1, (9002,), (9000,)),
        ("data", 1, 8, 30_000, (4,), (3,)),
        ("weights", 1, 1, 2, (600, 600), (1, 2)),
        ("weights", 1, 8, 8, (300, 300), (1, 2)),
        ("weights", 2, 2, 2, (300, 300), (1, 2)),
        ("weights", 2, 1, 1, (401, 403), (3, 3)),
        ("weights", 2, 1, 1, (401, 403), (3, 3), "abx"),
        ("weights", 1, 3, 16, (201, 203), (3, 3)),
    ],
    ids=str,
)
def test_long_sums_do_not_drift(cpu_engine, sizes):
    pd = plain(cpu_engine, *sizes)
    verify(pd, dict.fromkeys(pd.problem.inputs, 0.1))


@pytest.mark.parametrize("direction", PASSES)
def test_a_dilated_window_wider_than_any_copy(cpu_engine, direction):
    pd = plain(cpu_engine, direction, 1, 16, 5, (20_003,), (3,), "abx", dilation=10_000)
    verify(pd, small_integers(pd, np.random.default_rng(0)))


@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize(
    "channels", [(1, 40, 130), (1, 35, 21), (1, 3, 32), (70, 1, 1), (20, 4, 4), (3, 16, 8)]
)
def test_same_bits_however_threads_cut_it(cpu_engine, set_threads, direction, channels):
    pd = plain(cpu_engine, direction, *channels, (51, 47), (3, 3))
    args, results = random_arguments(pd), set()
    for threads in (1, 3, 16):
        set_threads(threads)
        pl.Primitive(pd).execute(pl.Stream(cpu_engine), args)
        results.add(tuple(args[arg].raw.tobytes() for arg in pd.problem.outputs))
    assert len(results) == 1


@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize("tag", ["nchw", "nhwc"])
def test_plain_1x1_weights_need_no_reorder(cpu_engine, direction, tag):
    src, dst = (pl.MemoryDesc((1, channels, 5, 7), "f32", tag) for channels in (24, 70))
    weights = pl.MemoryDesc((70, 24, 1, 1), "f32")
    pd = describe(cpu_engine, direction, src, weights, dst, [pl.post.binary("mul", dst)])
    assert pd.impl_name.endswith("pointwise")
    verify(pd, small_integers(pd, np.random.default_rng(0)))


@pytest.mark.parametrize("mask", range(4))
@pytest.mark.parametrize("channels", [4, 24])
def test_weight_scales_by_group_or_within_one(cpu_engine, mask, channels):
    src = pl.MemoryDesc((2, 3 * channels, 5, 5), "f32", "nhwc")
    weights = pl.MemoryDesc((3, channels, channels, 3, 3), "f32", "any")
    op = pl.ConvolutionForward(src, weights, algorithm="direct")
    verify(pl.PrimitiveDesc(op, cpu_engine, pl.Attr(scales={pl.Arg.WEIGHTS: mask})))


@pytest.mark.parametrize("inputs", [3, 32, 200])
@pytest.mark.parametrize("outputs", [4, 24, 70])
def test_a_residual_sum_far_larger_than_the_products(cpu_engine, inputs, outputs):
    src, dst = (pl.MemoryDesc((1, size, 9, 7), "f32", "nhwc") for size in (inputs, outputs))
    weights = pl.MemoryDesc((outputs, inputs, 1, 1), "f32", "any")
    pd = describe(cpu_engine, "forward", src, weights, dst, [pl.post.sum()])
    verify(pd, {pl.Arg.DST: np.random.default_rng(0).normal(0, 1e5, dst.dims)})
