"""What a GPU engine has beyond the conformance suite: host memory, exhaustion and a missing GPU."""

import os
import subprocess
import sys

import numpy as np
import pytest

import primlib as pl
from primlib import Arg, MemoryDesc

VALUES = np.arange(2 * 19 * 6, dtype=np.float32).reshape(2, 19, 6)
PLAIN = MemoryDesc(VALUES.shape, "f32")


def run(op, engine, args, attr=None):
    stream = pl.Stream(engine)
    pl.Primitive(pl.PrimitiveDesc(op, engine, attr)).execute(stream, args)
    stream.wait()


@pytest.mark.parametrize(
    "desc", [PLAIN, PLAIN.with_tag("aBc8b"), MemoryDesc(VALUES.shape, "f16", "cba")]
)
def test_reorder_moves_data_between_engines(gpu, desc):
    on_gpu = pl.Memory(desc, gpu)
    run(pl.Reorder(PLAIN, desc), gpu, {Arg.SRC: VALUES, Arg.DST: on_gpu})
    whole = np.ones((2, 19, 12), np.float32)
    with_gaps = whole[:, ::-1, ::2]
    run(
        pl.Reorder(desc, with_gaps),
        gpu,
        {Arg.SRC: on_gpu, Arg.DST: with_gaps},
        pl.Attr([pl.post.sum()]),
    )
    np.testing.assert_array_equal(with_gaps, VALUES + 1)
    np.testing.assert_array_equal(whole[:, :, 1::2], 1)


def test_to_copies_between_engines(gpu, cpu):
    on_gpu = pl.Memory.from_array(VALUES).to(PLAIN.with_tag("aBc16b"), gpu)
    back = on_gpu.to(PLAIN, cpu)
    assert (on_gpu.engine, back.engine) == (gpu, cpu)
    np.testing.assert_array_equal(np.asarray(back), VALUES)


@pytest.mark.parametrize("on_host", [VALUES, pl.Memory.from_array(VALUES)], ids=["array", "memory"])
def test_host_memory_is_refused(gpu, on_host):
    with pytest.raises(
        pl.InvalidArgumentsError, match=r"Arg.SRC is on the host; expected it on GPU 0"
    ):
        run(
            pl.SoftmaxForward(PLAIN, axis=1),
            gpu,
            {Arg.SRC: on_host, Arg.DST: pl.Memory(PLAIN, gpu)},
        )
    with pytest.raises(pl.InvalidArgumentsError, match="is on the host"):
        run(pl.Reorder(PLAIN, PLAIN), gpu, {Arg.SRC: on_host, Arg.DST: np.empty_like(VALUES)})
    with pytest.raises(pl.InvalidArgumentsError, match="buffer is on the host"):
        pl.Memory(PLAIN, gpu, on_host)


def test_the_cpu_refuses_device_memory_and_streams(gpu, cpu):
    primitive = pl.Primitive(pl.PrimitiveDesc(pl.Reorder(PLAIN, PLAIN), cpu))
    with pytest.raises(pl.InvalidArgumentsError, match=r"Arg.DST is on GPU 0"):
        primitive.execute(pl.Stream(cpu), {Arg.SRC: VALUES, Arg.DST: pl.Memory(PLAIN, gpu)})
    with pytest.raises(pl.InvalidArgumentsError, match="stream is on"):
        primitive.execute(pl.Stream(gpu), {Arg.SRC: VALUES, Arg.DST: np.empty_like(VALUES)})


def test_the_engine_outlives_exhaustion(gpu):
    with pytest.raises(pl.OutOfMemoryError):
        pl.Memory(MemoryDesc((1 << 42,), "f32"), gpu)
    memory = pl.Memory(PLAIN, gpu)
    memory.write(VALUES)
    run(pl.EltwiseForward(PLAIN, algorithm="square"), gpu, {Arg.SRC: memory, Arg.DST: memory})
    np.testing.assert_array_equal(memory.read(), VALUES**2)


def in_new_process(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_import_does_not_load_cupy():
    assert in_new_process("import sys, primlib; print('cupy' in sys.modules)").stdout == "False\n"


def test_a_missing_cupy_is_named():
    done = in_new_process("import sys, primlib; sys.modules['cupy'] = None; primlib.Engine('gpu')")
    assert "EngineError: the GPU engine needs CuPy: `pip install" in done.stderr


def test_a_missing_driver_or_device_is_named():
    pytest.importorskip("cupy")
    done = in_new_process("import primlib; primlib.Engine('gpu')", CUDA_VISIBLE_DEVICES="")
    assert "no usable NVIDIA driver" in done.stderr or "finds no GPU" in done.stderr
