"""Every path of the CPU's matrix product, on data whose products are exact."""

import math

import ml_dtypes
import numpy as np
import pytest

import primlib as pl
from primlib import Arg

FLOATS = (np.float32, np.float32, np.float32, ml_dtypes.bfloat16, np.float16)
EDGES = (1, 1, 2, 3, 4, 5, 6, 7, 8, 13, 16, 17, 31, 48, 64, 65, 100, 129, 300)


def matmul(engine, a, b, dst=None, bias=None, packed=False, post_ops=(), operands=()):
    if dst is None:
        dst = np.full((*a.shape[:-1], b.shape[-1]), np.nan, np.float32)
    weights = pl.MemoryDesc(b.shape, b.dtype, "any") if packed else b
    pd = pl.PrimitiveDesc(pl.Matmul(a, weights, bias, dst), engine, pl.Attr(post_ops=post_ops))
    assert "reorder" not in pd.impl_name
    args = {Arg.SRC: a, Arg.WEIGHTS: pd.pack(Arg.WEIGHTS, b) if packed else b, Arg.DST: dst}
    if bias is not None:
        args[Arg.BIAS] = bias
    pl.Primitive(pd).execute(pl.Stream(engine), {**args, **dict(operands)})
    return dst


def scattered(rng, shape, dtype):
    """Small integers in a view that may be transposed, reversed or spread out, among NaNs."""
    order = rng.permutation(len(shape)) if rng.random() < 0.2 else np.arange(len(shape))
    if rng.random() < 0.4:
        order[-2:] = order[:-3:-1]
    steps = rng.choice([1] * 8 + [2, -1], len(shape))
    margin = rng.choice([0, 0, 3])
    whole = np.full([shape[axis] * abs(steps[axis]) + margin for axis in order], np.nan, dtype)
    view = whole.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view = view[tuple(map(slice, shape))]
    view[...] = rng.integers(-3, 4, shape, np.int8)
    return view


def random_sizes(rng):
    sizes = rng.choice(EDGES, 3)
    for _ in range(2):
        if rng.random() < 0.3:
            sizes[rng.integers(3)] = rng.choice([700, 1100, 2500, 4500])
    batch = tuple(rng.integers(1, 4, rng.integers(3)))
    if math.prod(sizes) * math.prod(batch) > 4e7:
        return random_sizes(rng)
    return batch, *sizes


@pytest.mark.parametrize("seed", range(8))
def test_any_sizes_strides_and_types(cpu_engine, seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        batch, m, k, n = random_sizes(rng)
        b_batch = tuple(rng.choice([1, size]) for size in batch)
        types = FLOATS if seed > 1 else [ml_dtypes.bfloat16]
        a = scattered(rng, (*batch, m, k), rng.choice(types))
        b = scattered(rng, (*b_batch, k, n), rng.choice(types))
        dst = scattered(rng, (*batch, m, n), rng.choice(FLOATS))
        expected = a.astype(np.float32) @ b.astype(np.float32)
        bias, post_ops, operands = None, [], []
        if rng.random() < 0.5:
            bias = scattered(rng, (1, n), np.float32)
            expected += bias
        if rng.random() < 0.3:
            post_ops.append(pl.post.sum(2))
            expected += 2 * dst.astype(np.float32)
        if rng.random() < 0.3:
            factor = scattered(rng, [rng.choice([1, size]) for size in dst.shape], np.float16)
            operands.append((Arg.post_op(len(post_ops)), factor))
            post_ops.append(pl.post.binary("mul", pl.Memory.from_array(factor).desc))
            expected *= factor
        matmul(cpu_engine, a, b, dst, bias, rng.random() < 0.3, post_ops, operands)
        assert np.array_equal(dst, expected.astype(dst.dtype)), (a.shape, b.shape, dst.strides)


@pytest.mark.parametrize("layout", ["rows", "columns", "packed"])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 3_000_000, 1), (2, 300_000, 16), (14, 4096, 64)])
@pytest.mark.parametrize("first", [0.1, 0.1 * 2**24])
def test_long_sums_do_not_drift(cpu_engine, layout, m, k, n, first):
    a = np.full((m, k), 0.1, np.float32)
    a[:, 0] = first
    b = np.ones((k, n), np.float32, order="F" if layout == "columns" else "C")
    exact = a[0].sum(dtype=np.float64)
    assert np.abs(matmul(cpu_engine, a, b, packed=layout == "packed") - exact).max() <= 1e-5 * exact


@pytest.mark.parametrize("layout", ["rows", "columns", "packed"])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(1, 5000, 333), (2, 20000, 3), (7, 1500, 211), (19, 701, 300), (203, 300, 3), (99, 131, 150)],
)
def test_same_bits_at_any_thread_count(cpu_engine, set_threads, layout, m, k, n):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    b = np.asfortranarray(b) if layout == "columns" else b
    results = set()
    for threads in (1, 2, 3, 7):
        set_threads(threads)
        results.add(matmul(cpu_engine, a, b, packed=layout == "packed").tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("layout", ["columns", "packed"])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        (1, 2, 1),
        (3, 2, 70),
        (1, 9000, 130),
        (5, 131, 17),
        (7, 4100, 65),
        (100, 258, 200),
        (70, 30, 1),
    ],
)
def test_bf16_by_bf16(cpu_engine, layout, m, k, n):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(ml_dtypes.bfloat16) for shape in ((2, m, k), (n, k)))
    expected = a.astype(np.float32) @ b.T.astype(np.float32)
    assert np.array_equal(matmul(cpu_engine, a, b.T, packed=layout == "packed"), expected)


@pytest.mark.parametrize(("order", "packed"), [("F", False), ("C", False), ("F", True)])
@pytest.mark.parametrize(("m", "k", "n"), [(2, 100_000, 64), (14, 4096, 64), (30, 9001, 64)])
def test_long_sums_of_bf16_do_not_drift(cpu_engine, order, packed, m, k, n):
    a = np.full((m, k), 0.99, ml_dtypes.bfloat16)
    a[:, 0] = 2**24  # Each of the others alone is lost beside it.
    b = np.ones((k, n), ml_dtypes.bfloat16, order=order)
    exact = a[0].astype(np.float64).sum()
    assert np.abs(matmul(cpu_engine, a, b, packed=packed) - exact).max() <= 1e-5 * exact


@pytest.mark.parametrize("bias_rows", [1, 30])
@pytest.mark.parametrize("k", [3, 1500, 4500])
def test_bias_and_relu_follow_the_whole_sum(cpu_engine, k, bias_rows):
    rng = np.random.default_rng(0)
    shapes = (30, k), (k, 150), (bias_rows, 150), (30, 150)
    a, b, bias, factor = (rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes)
    post_ops = [pl.post.eltwise("relu"), pl.post.binary("mul", pl.Memory.from_array(factor).desc)]
    dst = matmul(cpu_engine, a, b, None, bias, True, post_ops, [(Arg.post_op(1), factor)])
    assert np.array_equal(dst, np.maximum(a @ b + bias, 0) * factor)


def test_denormals_are_flushed_and_the_mode_restored(cpu_engine):
    tiny = np.full((20, 20), 1e-41, np.float32)
    assert not matmul(cpu_engine, np.ones_like(tiny), tiny).any()
    assert (tiny * np.float32(2)).all()


@pytest.mark.parametrize("packed", [False, True])
def test_nothing_to_sum_gives_the_bias(cpu_engine, packed):
    bias = np.arange(40, dtype=np.float32)[None]
    a, b = np.ones((9, 0), np.float32), np.ones((0, 40), np.float32)
    assert np.array_equal(matmul(cpu_engine, a, b, bias=bias, packed=packed), bias.repeat(9, 0))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("m", "k", "n"), [(2, 2048, 515), (5, 20003, 7), (3, 3001, 50)])
def test_post_ops_follow_a_depth_that_threads_share(cpu_engine, packed, m, k, n):
    rng = np.random.default_rng(0)
    a, b, bias, dst = (
        rng.integers(-3, 4, shape).astype(np.float32) for shape in ((m, k), (k, n), (1, n), (m, n))
    )
    expected = np.maximum(a @ b + bias, 0) + dst
    matmul(cpu_engine, a, b, dst, bias, packed, [pl.post.eltwise("relu"), pl.post.sum()])
    assert np.array_equal(dst, expected)


def test_one_packed_layout_serves_every_number_of_rows(cpu_engine):
    rng = np.random.default_rng(0)
    b = rng.integers(-3, 4, (70, 100)).astype(np.float32)
    weights = pl.MemoryDesc(b.shape, "f32", "any")
    pd = pl.PrimitiveDesc(
        pl.Matmul(pl.MemoryDesc((pl.RUNTIME_DIM, 70), "f32"), weights), cpu_engine
    )
    assert pd.weights_desc.format.blocks
    packed = pd.pack(Arg.WEIGHTS, b)
    for m in (1, 7, 200):
        a, dst = rng.integers(-3, 4, (m, 70)).astype(np.float32), np.empty((m, 100), np.float32)
        args = {Arg.SRC: a, Arg.WEIGHTS: packed, Arg.DST: dst}
        pl.Primitive(pd).execute(pl.Stream(cpu_engine), args)
        assert np.array_equal(dst, a @ b)
        assert "reorder" not in pl.PrimitiveDesc(pl.Matmul(a, packed), cpu_engine).impl_name
