"""The paths of the CPU's element-wise kernel that small tensors do not reach."""

import math

import numpy as np
import pytest

import primlib as pl
from primlib import Arg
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
