"""Memory stays within the stated limits. Peaks are measured in a process of their own."""

import multiprocessing
import resource
import subprocess
import sys
import weakref
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import primlib as pl
from primlib.runtime.primitive_desc import CACHE_ENTRIES
from tests.conformance.cases.selective_inner_product import directions, layer
from tests.conformance.layouts import md

MB = 2**20
SCRATCH_A_THREAD = 8 * MB
THREADS = 2

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory"),
    pytest.mark.measures_memory,
]

# Each has a tensor of 32 MB, and weights of next to nothing.
ROWS = 2**23
PLAIN_PROBLEMS = [
    pl.Reorder(md((ROWS // 64, 64)), md((ROWS // 64, 64), "s8", "ba")),
    pl.EltwiseForward(md((ROWS // 64, 64)), md((ROWS // 64, 64), "f32", "ba"), algorithm="exp"),
    pl.SoftmaxForward(md((1, ROWS)), axis=1),
    pl.SoftmaxForward(md((2, ROWS), "bf16"), axis=1),
    pl.SoftmaxForward(md((ROWS // 16, 16)), axis=0),
    pl.SoftmaxForward(md((2, ROWS // 2)), axis=0),
    pl.SoftmaxForward(md((2048, 4096)), md((2048, 4096), "f32", "ba"), axis=1),
    pl.SoftmaxBackward(md((2, ROWS), "bf16"), md((2, ROWS), "bf16"), axis=1),
    pl.SoftmaxBackward(md((2048, 4096)), md((2048, 4096), "f32", "ba"), axis=1),
    pl.MseForward(md((ROWS // 64, 64)), md((ROWS // 64, 64)), batch_axis=1),
    pl.Matmul(md((ROWS // 32, 64), "bf16", "ba"), md((64, 32), "bf16")),
    pl.Matmul(md((4096, 2), "f16"), md((2, 4096), "f16")),
    pl.InnerProductForward(md((ROWS // 64, 8, 8), "f32", "acb"), md((4, 8, 8))),
    pl.InnerProductBackwardData(
        md((ROWS // 64, 4)), md((4, 8, 8)), md((ROWS // 64, 8, 8), tag="acb")
    ),
    pl.InnerProductBackwardWeights(md((ROWS // 64, 64)), md((ROWS // 64, 4)), None, md((4,))),
    *(
        pl.ConvolutionForward(
            md(src, dtype, tag), md(weights, dtype), padding=1, algorithm=algorithm
        )
        for src, weights, dtype, tag, algorithm in (
            ((1, 16, 1024, 512), (16, 16, 3, 3), "f32", "nchw", "winograd"),
            ((1, 16, 2, ROWS // 16), (16, 16, 3, 3), "bf16", "nhwc", "winograd"),
            ((1, 16, 2, ROWS // 32), (4, 16, 3, 3), "f32", "nchw", "direct"),
            ((1, 8, 128, 128, 128), (8, 1, 1, 3, 3, 3), "f16", "ncdhw", "direct"),
        )
    ),
    pl.DeconvolutionForward(md((1, 8, 512, 512)), md((8, 8, 4, 4)), strides=2),
]

# The whole product would take 400 MB.
SAMPLES, OUTPUTS, SELECTED = 2000, 50_000, 64
SELECTIVE = directions(*layer(SAMPLES, 8, OUTPUTS, SAMPLES * SELECTED), softmax=True)
PLAIN_PROBLEMS += [case.op for case in SELECTIVE]


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def prepared(op):
    engine = pl.Engine("cpu")
    pd = pl.PrimitiveDesc(op, engine)
    args = {arg: pl.Memory(desc, engine) for arg, desc in pd.args.items()}
    for memory in args.values():
        memory.raw.fill(0)
    if pl.Arg.SELECTION_OFFSETS in args:
        offsets, indices = args[pl.Arg.SELECTION_OFFSETS], args[pl.Arg.SELECTION_INDICES]
        offsets.write(np.arange(offsets.desc.size) * SELECTED)
        indices.write(np.arange(indices.desc.size) % OUTPUTS)
    return lambda: pl.Primitive(pd).execute(pl.Stream(engine), args)


def growth_in_execution(op):
    pl.set_num_threads(THREADS)
    execute = prepared(op)
    before = peak_bytes()
    execute()
    return peak_bytes() - before


def growth_over_many_widths():
    peaks = []
    for width in range(1, 3001):
        prepared(pl.Matmul(md((2, 8)), md((8, width))))()
        peaks.append(peak_bytes())
    return peaks[-1] - peaks[0], peaks[-1] - peaks[2200]


def in_new_process(function, *arguments):
    """A fork server's children start with a low peak, whatever the tests have used."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(function, *arguments).result()


@pytest.mark.parametrize("op", PLAIN_PROBLEMS, ids=lambda op: type(op).__name__)
def test_scratch_on_plain_layouts(op):
    assert in_new_process(growth_in_execution, op) < THREADS * SCRATCH_A_THREAD


def test_attention_forms_no_matrix_of_scores():
    """That of this problem would take 1 GB."""
    op = pl.SdpaForward(*[md((1, 1, 16384, 4))] * 3, causal=True)
    assert in_new_process(growth_in_execution, op) < THREADS * SCRATCH_A_THREAD


def test_memory_levels_off_over_many_widths():
    in_all, at_the_end = in_new_process(growth_over_many_widths)
    assert in_all < 32 * MB
    assert at_the_end < MB


def test_the_cache_forgets(cpu):
    def make(size):
        return pl.PrimitiveDesc(pl.Reorder(md((0, size))), cpu)

    first = weakref.ref(make(0))
    assert first() is not None
    for size in range(CACHE_ENTRIES):
        make(size + 1)
    assert first() is None


def test_importing_loads_no_more_than_it_needs():
    script = "import sys, primlib; print(*sys.modules); primlib.testing.check_zero_tail"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "primlib" in loaded
    unneeded = {"torch", "cupy", "threadpoolctl", "primlib.reference", "primlib.cpu.matmul"}
    assert not unneeded & set(loaded)
