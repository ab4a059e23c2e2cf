"""Small tensors on the routes of those that outgrow the caches, and loops that start midway."""

import numpy as np
import pytest

import primlib as pl
from primlib.cpu.machine import Machine
from primlib.testing import Trial, random_arguments, verify
from tests.conformance.layouts import md


def ops_on(src):
    """The forward ops that have a kernel which writes through an outlet."""
    channels, width = md(src.dims[1:2]), md(src.dims[-1:])
    slopes = md((1, src.dims[1], 1, 1), src.dtype)
    training = {"prop_kind": "forward_training"}
    return {
        "softmax": pl.SoftmaxForward(src, axis=src.format.order[-1], **training),
        "layer": pl.LayerNormalizationForward(src, scale=width, shift=width, **training),
        "group": pl.GroupNormalizationForward(src, scale=channels, groups=1, **training),
        "batch": pl.BatchNormalizationForward(src, scale=channels, **training),
        "binary": pl.Binary(src, slopes, algorithm="mul"),
        "prelu": pl.PreluForward(src, slopes, **training),
        "concat": pl.Concat([src, src.with_format(src.format)], axis=1),
        "lrn": pl.LrnForward(src, local_size=5, **training),
        "resampling": pl.ResamplingForward(src, factors=1.5, algorithm="linear", **training),
    }


NAMES = list(ops_on(md((1, 1, 1, 1))))
SOURCES = [
    md((2, 3, 2, 4201)),
    md((2, 5, 9, 71), "bf16"),
    md((2, 100, 7, 9), "f32", "axb"),
    md((1, 19, 30, 11), "f16", "axb"),
    md((2, 19, 9, 11), "f32", "aBx8b"),
]


@pytest.mark.parametrize("name", NAMES)
def test_results_that_go_past_the_caches(name, cpu_engine, monkeypatch):
    monkeypatch.setattr(Machine, "outgrows_caches", lambda machine, nbytes: True)
    for src in SOURCES:
        forward = pl.PrimitiveDesc.candidates(ops_on(src)[name], cpu_engine)[0]
        for pd in forward, *(() if name in ("binary", "concat") else forward.backward()):
            verify(pl.PrimitiveDesc.candidates(pd.op, cpu_engine)[0])


@pytest.mark.parametrize("name", ["softmax", "layer", "group", "batch"])
def test_streamed_bits_do_not_depend_on_the_address(name, cpu_engine, monkeypatch):
    monkeypatch.setattr(Machine, "outgrows_caches", lambda machine, nbytes: True)
    op = ops_on(md((2, 3, 5, 151)))[name]
    forward = pl.PrimitiveDesc.candidates(op, cpu_engine)[0]
    backward = pl.PrimitiveDesc.candidates(forward.backward()[0].op, cpu_engine)[0]
    for pd, arg in (forward, pl.Arg.DST), (backward, pl.Arg.DIFF_SRC):
        args, room = random_arguments(pd), np.empty(op.src.size + 7, np.float32)
        results = set()
        for start in 0, 7:
            result = room[start:][: op.src.size].reshape(op.src.dims)
            pl.Primitive(pd).execute(pl.Stream(cpu_engine), args | {arg: result})
            results.add(result.tobytes())
        assert len(results) == 1


@pytest.mark.parametrize("name", NAMES)
def test_the_bits_do_not_depend_on_where_a_loop_starts(name, cpu, set_threads):
    side = 70 * int(np.sqrt(cpu._target.l2_bytes / 2**19) + 1)
    pd = pl.PrimitiveDesc(ops_on(md((2, 11, side, side)))[name], cpu)
    results = []
    for threads in 1, 1, 2, 3:
        set_threads(threads)
        trial = Trial(pd)
        trial.execute()
        results.append(trial.outputs()[pl.Arg.DST])
    assert np.isfinite(results[0]).all()
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])
