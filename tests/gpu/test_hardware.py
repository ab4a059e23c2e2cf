"""What only a real GPU shows: the order of streams, other libraries' arrays, and large sizes."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primlib as pl
from primlib import Arg, MemoryDesc
from primlib.testing import verify

pytestmark = pytest.mark.real_gpu

# About a tenth of a second.
DELAY_CYCLES = 200_000_000


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def square(gpu, desc):
    return pl.Primitive(pl.PrimitiveDesc(pl.EltwiseForward(desc, algorithm="square"), gpu))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int8"])
def test_torch_arrays_are_shared_both_ways(gpu, torch, dtype):
    src = torch.arange(12, device="cuda").reshape(3, 4).to(getattr(torch, dtype)).T
    memory = pl.Memory.from_array(src)
    assert memory.engine == gpu
    square(gpu, src).execute(pl.Stream(gpu), {Arg.SRC: src, Arg.DST: memory})
    exported = torch.from_dlpack(memory)
    assert (exported.data_ptr(), exported.stride(), exported.dtype) == (
        src.data_ptr(),
        (1, 4),
        src.dtype,
    )
    assert src.T.flatten().tolist() == [value**2 for value in range(12)]


def test_cupy_arrays_are_shared_both_ways(gpu):
    import cupy

    whole = cupy.arange(24, dtype=cupy.float32).reshape(4, 6)
    src, dst = whole[::-1, ::2], pl.Memory(MemoryDesc((4, 3), "f32"), gpu)
    square(gpu, src).execute(pl.Stream(gpu), {Arg.SRC: src, Arg.DST: dst})
    np.testing.assert_array_equal(cupy.from_dlpack(dst).get(), src.get() ** 2)
    np.testing.assert_array_equal(cupy.from_dlpack(pl.Memory.from_array(src)).get(), src.get())
    dst.raw[:] = 7
    np.testing.assert_array_equal(dst.read(), 7)
    np.testing.assert_array_equal(
        pl.Memory(MemoryDesc((24,), "f32"), gpu, whole).read(), np.arange(24)
    )


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_work_pending_on_an_array_comes_first_and_execute_does_not_wait(gpu, torch, on_side_stream):
    src, stream = torch.zeros(1000, device="cuda"), pl.Stream(gpu)
    primitive, dst = square(gpu, src), pl.Memory(MemoryDesc((1000,), "f32"), gpu)
    primitive.execute(stream, {Arg.SRC: src.fill_(1), Arg.DST: dst})
    torch.cuda.synchronize()
    producer = torch.cuda.Stream() if on_side_stream else torch.cuda.default_stream()
    with torch.cuda.stream(producer):
        torch.cuda._sleep(DELAY_CYCLES)
        primitive.execute(stream, {Arg.SRC: src.fill_(3), Arg.DST: dst})
    assert not producer.query()
    stream.wait()
    np.testing.assert_array_equal(dst.read(), 9)


def test_buffers_dropped_in_flight_are_not_reused_early(gpu, torch):
    desc, stream, side = MemoryDesc((1000,), "f32"), pl.Stream(gpu), torch.cuda.Stream()
    primitive, results = square(gpu, desc), [pl.Memory(desc, gpu) for _ in range(2)]
    ours = pl.Memory(desc, gpu)
    ours.write(np.full(1000, 3))
    with torch.cuda.stream(side):
        theirs = torch.full((1000,), 3.0, device="cuda")
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
            torch.cuda._sleep(DELAY_CYCLES)
        for src, dst in zip((ours, theirs), results, strict=True):
            primitive.execute(stream, {Arg.SRC: src, Arg.DST: dst})
        del ours, theirs, src
        gc.collect()
        _newcomers = pl.Memory(desc, gpu), torch.zeros(1000, device="cuda")
    stream.wait()
    np.testing.assert_array_equal([result.read() for result in results], 9)


def test_scratch_is_safe_across_streams(gpu):
    op = pl.Matmul(*(MemoryDesc((512, 512), "bf16"),) * 2)
    pd = pl.PrimitiveDesc(op, gpu, pl.Attr([pl.post.eltwise("sqrt")]))
    primitive = pl.Primitive(pd)

    def work(value):
        stream, src = pl.Stream(gpu), pd.pack(Arg.SRC, np.full((512, 512), value))
        args = {
            Arg.SRC: src,
            Arg.WEIGHTS: pd.pack(Arg.WEIGHTS, np.eye(512) * value),
            **pd.allocate(),
        }
        for _ in range(200):
            primitive.execute(stream, args)
        stream.wait()
        return np.unique(args[Arg.DST].read()).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(1, 9))) == [[value] for value in range(1, 9)]


def test_offsets_past_32_bits(gpu, torch):
    src = torch.zeros((70000, 65536), dtype=torch.int8, device="cuda")
    src[-1, -3] = 11
    square(gpu, src).execute(pl.Stream(gpu), {Arg.SRC: src, Arg.DST: src})
    assert src[-1, -4:].tolist() == [0, 121, 0, 0]
    dst = torch.empty(src.shape, dtype=torch.float16, device="cuda")
    softmax = pl.Primitive(pl.PrimitiveDesc(pl.SoftmaxForward(src, dst, axis=1), gpu))
    softmax.execute(pl.Stream(gpu), {Arg.SRC: src, Arg.DST: dst})
    assert dst[-1, -4:].tolist() == [0, 1, 0, 0]
    assert dst[-2, -1].item() == 2**-16


@pytest.mark.parametrize(
    ("dims", "dtype", "axis"),
    [
        ((3000, 1024), "f32", 1),
        ((3000, 1024), "bf16", 1),
        ((100000, 21), "f32", 1),
        ((64, 32768), "f32", 1),
        ((40, 50257), "f16", 1),
        ((16, 128000), "f32", 1),
        ((1, 5_000_000), "f32", 1),
        ((4096, 640), "f32", 0),
        ((8, 256, 784), "bf16", 1),
    ],
)
def test_softmax_at_sizes_that_fill_the_gpu(gpu, dims, dtype, axis):
    desc = MemoryDesc(dims, dtype)
    verify(pl.PrimitiveDesc(pl.SoftmaxForward(desc, axis=axis), gpu))
    verify(pl.PrimitiveDesc(pl.SoftmaxBackward(desc, desc, axis=axis), gpu))


def test_tf32_is_used_only_where_fpmath_allows_it(gpu):
    src = np.full((256, 256), 1 + 2**-12, np.float32)

    def result(fpmath):
        pd = pl.PrimitiveDesc(pl.Matmul(src, src), gpu, pl.Attr(fpmath=fpmath))
        args = {
            Arg.SRC: pd.pack(Arg.SRC, src),
            Arg.WEIGHTS: pd.pack(Arg.WEIGHTS, np.eye(256)),
            **pd.allocate(),
        }
        pl.Primitive(pd).execute(pl.Stream(gpu), args)
        return args[Arg.DST].read()[0, 0]

    assert (result("strict"), result("tf32")) == (1 + 2**-12, 1)
