"""The paths of the CPU's element-wise kernel that small tensors do not reach."""

import math

import numpy as np
import pytest

import primlib as pl
from primlib import Arg
from primlib.core.dtypes import numpy_type
from primlib.cpu.machine import Machine
from primlib.testing import check_zero_tail, verify
from tests.conformance.layouts import md, pick, random_layout

SIZES = (1, 2, 3, 4, 9, 17, 24, 64, 100, 257, 1024)
TYPES = ("f32", "bf16", "f16", "s32", "s8", "u8")


@pytest.fixture(params=["cached", "streamed"])
def stores(request, monkeypatch):
    """Lets tensors of any size take the route of those that outgrow the caches."""
    if request.param == "streamed":
        monkeypatch.setattr(Machine, "outgrows_caches", lambda machine, nbytes: True)
    return request.param


def dims_of_many_blocks(rng):
    while True:
        dims = tuple(pick(rng, SIZES) for _ in range(rng.integers(2, 5)))
        if 10_000 < math.prod(dims) < 60_000:
            return dims


def random_reorder(rng, src_type, dst_type):
    while True:
        dims = dims_of_many_blocks(rng)
        src, dst = random_layout(rng, dims, src_type), random_layout(rng, dims, dst_type, True)
        if src.nbytes + dst.nbytes < 4 << 20:
            return pl.Reorder(src, dst)


@pytest.mark.parametrize("dtype", ["u8", "bf16", "f32", "f64"])
def test_any_two_layouts(dtype, stores, cpu_engine):
    rng = np.random.default_rng([*f"{dtype} {stores}".encode()])
    for _ in range(12):
        verify(pl.PrimitiveDesc(random_reorder(rng, dtype, dtype), cpu_engine))


def test_any_two_layouts_with_types_and_attributes(stores, cpu_engine):
    rng = np.random.default_rng([*stores.encode()])
    for _ in range(30):
        op = random_reorder(rng, pick(rng, TYPES), pick(rng, TYPES))
        scales, zero_points = (
            {arg: pick(rng, (0, 0, 1, 2)) for arg in (Arg.SRC, Arg.DST) if rng.integers(2)}
            for _ in range(2)
        )
        post_ops = [pl.post.sum()] if rng.integers(4) == 0 else []
        verify(pl.PrimitiveDesc(op, cpu_engine, pl.Attr(post_ops, scales, zero_points)))


@pytest.mark.parametrize("dtype", ["u8", "f16", "f32", "f64"])
@pytest.mark.parametrize(
    ("dims", "tags"),
    [
        ((2, 2, 301), ("abc", "acb")),
        ((2, 3, 301), ("abc", "acb")),
        ((2, 3, 301), ("abc", "aBc16b")),
        ((2, 3, 301), ("acb", "aBc8b")),
        ((32, 40, 9), ("abc", "ABc4b16a4b")),
        ((1, 37, 4096), ("abc", "acb")),
        ((2, 35, 512), ("abc", "aBc16b")),
        ((2, 48, 80), ("abc", "acb")),
        ((1, 512, 21), ("abc", "acb")),
        ((2, 8, 67), ("abc", "acb")),
        ((1, 13, 17), ("abc", "acb")),
        ((2, 25, 79), ("abc", "aBc8b")),
        ((1, 24, 141), ("abc", "acb")),
    ],
)
def test_a_round_trip_keeps_every_bit(dims, tags, dtype, cpu_engine):
    """Random bytes hold denormals and signalling NaNs, and soil the source's padding."""
    src, middle, back = (pl.Memory(md(dims, dtype, tag), cpu_engine) for tag in (*tags, tags[0]))
    rng = np.random.default_rng(0)
    for memory in (src, middle, back):
        memory.raw.view(np.uint8)[:] = rng.integers(256, size=memory.desc.nbytes)
    for source, result in ((src, middle), (middle, back)):
        pd = pl.PrimitiveDesc(pl.Reorder(source, result), cpu_engine)
        pl.Primitive(pd).execute(pl.Stream(cpu_engine), {Arg.SRC: source, Arg.DST: result})
        check_zero_tail(result)
    assert back.raw.tobytes() == src.raw.tobytes()


@pytest.mark.parametrize("offset", [0, 5])
@pytest.mark.parametrize("src_type", ["f32", "bf16"])
@pytest.mark.parametrize("size", [3, 20_011])
def test_the_last_stage_writes_wherever_dst_starts(size, src_type, offset, stores, cpu_engine):
    dst = md((size + offset,)).submemory((size,), (offset,))
    src = md((size,), src_type)
    for op in (pl.EltwiseForward(src, dst, algorithm="exp"), pl.MseBackward(src, src, dst)):
        verify(pl.PrimitiveDesc.candidates(op, cpu_engine)[0])


def test_blocks_too_large_to_stage(cpu_engine):
    dims = (520, 523)
    verify(pl.PrimitiveDesc(pl.Reorder(md(dims), md(dims, "s8", "AB512b512a")), cpu_engine))


@pytest.mark.parametrize(
    "types", [("f32",) * 3, ("bf16",) * 3, ("f16",) * 3, ("f16", "u8", "bf16")]
)
@pytest.mark.parametrize("columns", [3, 8, 31, 67, 200, 2101])
def test_broadcasts_along_and_across_rows(columns, types, stores, cpu_engine):
    """Short rows are joined, and dst starts within a cache line. All the results are exact."""
    rng, rows = np.random.default_rng(columns), 20_000 // columns
    src = rng.integers(9, size=(rows, columns)).astype(numpy_type(types[0]))
    row, column = (
        rng.integers(9, size=dims).astype(numpy_type(types[1]))
        for dims in ((1, columns), (rows, 1))
    )
    for factor, terms in (row, []), (column, []), (row, [column]):
        whole = np.full(src.size + 6, -1, numpy_type(types[2]))
        dst = whole[3:-3].reshape(src.shape)
        attr = pl.Attr([pl.post.binary("add", term) for term in terms])
        pd = pl.PrimitiveDesc(pl.Binary(src, factor, dst, algorithm="mul"), cpu_engine, attr)
        args = {Arg.SRC: src, Arg.SRC_1: factor, Arg.DST: dst}
        args |= {Arg.post_op(0): term for term in terms}
        pl.Primitive(pd).execute(pl.Stream(cpu_engine), args)
        expected = src.astype(int) * factor.astype(int) + sum(term.astype(int) for term in terms)
        np.testing.assert_array_equal(
            whole.astype(int), np.pad(expected.ravel(), 3, "constant", constant_values=-1)
        )


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("tag", ["aBcd8b", "acdb"])
@pytest.mark.parametrize("kept", [(1, 19, 1, 1), (9, 19, 1, 1), (1, 1, 1, 7), (9, 1, 21, 7)])
def test_broadcasts_that_leave_small_tiles(kept, tag, dtype, stores, cpu_engine):
    op = pl.Binary(md((9, 19, 21, 7), dtype, tag), md(kept), algorithm="add")
    verify(pl.PrimitiveDesc(op, cpu_engine))


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
@pytest.mark.parametrize("tag", ["aBc4b", "aBc8b", "aBc16b"])
@pytest.mark.parametrize("dims", [(3, 3, 1), (2, 37, 9), (1, 21, 1301)])
def test_padding_that_the_last_stage_masks(dims, tag, dtype, stores, cpu_engine):
    src = md(dims, dtype, tag)
    for op, post_ops in (
        (pl.EltwiseForward(src, algorithm="exp"), []),
        (pl.Binary(src, md((dims[1], 1), dtype), algorithm="div"), []),
        (pl.Binary(src, src, algorithm="add"), [pl.post.eltwise("linear", 1, 3)]),
    ):
        verify(pl.PrimitiveDesc(op, cpu_engine, pl.Attr(post_ops)))
