"""Paths of pooling, resampling and batch normalisation that small tensors seldom take."""

import dataclasses

import numpy as np
import pytest

import primlib as pl
from primlib import Arg
from primlib.cpu import pooling, pooling_pass, pooling_scatter
from primlib.testing import Trial, verify
from tests.conformance.cases import batch_normalization
from tests.conformance.cases.pooling import TRAINING, random_case
from tests.conformance.layouts import md


@pytest.mark.parametrize("seed", range(3))
def test_every_route_and_method_of_pooling(seed, cpu_engine, monkeypatch):
    rng, cost = np.random.default_rng(seed), pooling._cost
    monkeypatch.setattr(pooling, "_FEW_TAPS", 0)
    monkeypatch.setattr(pooling, "_cost", lambda passes: rng.random() * 1e9 + cost(passes))
    monkeypatch.setattr(pooling_pass, "_cycles", lambda *_: rng.random())
    monkeypatch.setattr(pooling_pass, "_SHORTEST_SEGMENT", 8)
    machine = dataclasses.replace(cpu_engine._target, l3_bytes=512)
    monkeypatch.setattr(cpu_engine, "_target", machine)
    for _ in range(12):
        op = random_case(rng).op
        for scattering in 0.01, 1e12, 1e12:
            monkeypatch.setattr(pooling_scatter, "_ADD_NANOSECONDS", scattering)
            verify(pl.PrimitiveDesc.candidates(op, cpu_engine)[0])


@pytest.mark.parametrize(("channels", "tag"), [(19, "aBx16b"), (19, "axb"), (75, "axb")])
def test_wide_pixels_are_interpolated_past_the_caches(channels, tag, cpu_engine, monkeypatch):
    monkeypatch.setattr(cpu_engine, "_target", dataclasses.replace(cpu_engine._target, l3_bytes=64))
    src, dst = md((2, channels, 5, 61), "f32", tag), md((2, channels, 7, 53), "f32", tag)
    op = pl.ResamplingForward(src, dst, algorithm="linear")
    verify(pl.PrimitiveDesc.candidates(op, cpu_engine)[0])


@pytest.mark.parametrize(("tag", "kernel"), [("abx", 3), ("axb", 3), ("abx", 17)])
def test_a_workspace_of_any_contents_touches_nothing_else(tag, kernel, engine):
    src = md((2, 17, 18, 19), "f32", tag)
    forward = pl.PoolingForward(src, algorithm="max", kernel=kernel, padding=1, **TRAINING)
    (pd,) = pl.PrimitiveDesc(forward, engine).backward()
    for number in (0, 255, -1, 2**31 - 1):
        trial = Trial(pd, {Arg.WORKSPACE: number})
        trial.execute()
        assert np.isfinite(trial.outputs()[Arg.DIFF_SRC]).all()


@pytest.mark.parametrize("kernel", [(1001,), (601, 2), (2, 601)])
def test_the_gradients_of_one_maximum_do_not_drift(kernel, cpu_engine):
    src = np.zeros((1, 1, *[2 * taps - 1 for taps in kernel]), np.float32)
    src.flat[src.size // 2] = 1
    op = pl.PoolingForward(src, algorithm="max", kernel=kernel, strides=1, **TRAINING)
    forward = pl.PrimitiveDesc(op, cpu_engine)
    (backward,) = forward.backward()
    args = {Arg.SRC: src, **forward.allocate()}
    pl.Primitive(forward).execute(pl.Stream(cpu_engine), args)
    trial = Trial(backward, {Arg.WORKSPACE: args[Arg.WORKSPACE].read(), Arg.DIFF_DST: 0.1})
    trial.execute()
    assert trial.outputs()[Arg.DIFF_SRC].max() == pytest.approx(0.1 * np.prod(kernel), rel=2e-6)


def test_the_hint_gives_the_layout_of_the_workspace(cpu):
    src, window = md((2, 5, 6, 8)), {"algorithm": "max", "kernel": 2}
    forward = pl.PrimitiveDesc(pl.PoolingForward(src.with_tag("axb"), **window, **TRAINING), cpu)
    op = pl.PoolingBackward(forward.dst_desc.with_tag("abx"), src, **window)
    backward = pl.PrimitiveDesc(op, cpu, hint=forward)
    assert backward.workspace_desc == forward.workspace_desc
    verify(backward)


def test_pooling_takes_image_sizes_at_run_time(cpu):
    sized = (2, 3, pl.RUNTIME_DIM, pl.RUNTIME_DIM)
    op = pl.PoolingForward(md(sized), algorithm="avg_exclude_padding", kernel=3, padding=1)
    pd = pl.PrimitiveDesc(op, cpu)
    for size, result in (7, 3), (20, 7):
        verify(pd, descs={Arg.SRC: md((2, 3, size, 9)), Arg.DST: md((2, 3, result, 3))})


@pytest.mark.parametrize("tag", ["abx", "axb"])
def test_batch_normalization_past_the_caches(tag, cpu_engine, monkeypatch):
    machine = dataclasses.replace(cpu_engine._target, l2_bytes=1 << 12, l3_bytes=1 << 14)
    monkeypatch.setattr(cpu_engine, "_target", machine)
    for case in batch_normalization.directions(md((3, 24, 17, 19), "f32", tag), "CHA"):
        case.verify(pl.PrimitiveDesc.candidates(case.op, cpu_engine)[0])


def test_batch_normalization_merges_many_parts_in_a_launch_of_its_own(gpu, monkeypatch):
    monkeypatch.setattr("primlib.gpu.batch_normalization._MOST_BATCHES", 1)
    for case in batch_normalization.directions(md((1100, 64))):
        case.verify(pl.PrimitiveDesc.candidates(case.op, gpu)[0])
