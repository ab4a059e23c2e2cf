"""Selections: how bad ones are refused, and where good ones come from."""

import copy
import dataclasses
import re

import numpy as np
import pytest

import primlib as pl
from primlib import Arg
from primlib.testing import Trial, verify
from tests.conformance.cases.selective_inner_product import directions, layer, selection
from tests.conformance.layouts import md

OFFSETS, INDICES = Arg.SELECTION_OFFSETS, Arg.SELECTION_INDICES
CAPACITY = 1200
GOOD = selection([[0, 8], [], np.arange(1100) % 9], CAPACITY)


@pytest.mark.parametrize("case", directions(*layer(3, 4, 9, CAPACITY), softmax=True), ids=str)
@pytest.mark.parametrize(
    ("arg", "place", "value", "expected"),
    [
        (OFFSETS, 0, 1, "0 to 0"),
        (OFFSETS, 0, -(2**31), "0 to 0"),
        (OFFSETS, 2, 1, "2 to 1200"),
        (OFFSETS, 1, 2**31 - 1, "0 to 1200"),
        (OFFSETS, 3, 1201, "2 to 1200"),
        (OFFSETS, 3, -1, "2 to 1200"),
        (INDICES, 0, 9, "0 to 8"),
        (INDICES, 700, -1, "0 to 8"),
        (INDICES, 1101, -(2**31), "0 to 8"),
    ],
)
def test_a_bad_selection_is_refused_at_every_run(case, arg, place, value, expected, engine):
    bad = GOOD[arg].copy()
    bad[place] = value
    trial, stream = Trial(case.pd(engine), {**GOOD, arg: bad}), pl.Stream(engine)
    pipeline = pl.Pipeline([(pl.Primitive(trial.pd), trial.args)])
    message = f"{arg.name.lower()}[{place}] is {value}; expected {expected}"
    for run in (trial.execute, lambda: pipeline.execute(stream)):
        with pytest.raises(pl.InvalidArgumentsError, match=re.escape(message)):
            run()
    stream.wait()
    trial.check_untouched()


@pytest.mark.parametrize("case", directions(*layer(11, 6, 10, 80)), ids=str)
def test_a_dense_product_in_several_blocks(case, engine, monkeypatch):
    four_rows = 4 * 10 * 4
    monkeypatch.setattr("primlib.cpu.selective_inner_product._BLOCK_BYTES", four_rows)
    monkeypatch.setattr("primlib.gpu.selected_entries._PART_BYTES", four_rows)
    case.verify(pl.PrimitiveDesc.candidates(case.op, engine)[0])


@pytest.mark.parametrize("case", directions(*layer(19, 150, 30, 70)), ids=str)
def test_weights_that_outgrow_the_caches(case, cpu_engine):
    """Forward then sorts the entries by column, and backward streams its results."""
    small = copy.copy(cpu_engine)
    small._target = dataclasses.replace(cpu_engine._target, l2_bytes=4096, l3_bytes=4096)
    case.verify(pl.PrimitiveDesc.candidates(case.op, small)[0])


def test_selecting_everything_is_the_inner_product(cpu_engine):
    src, weights, bias, entries = layer(6, 40, 1024, 6 * 1024)
    dst, rng = md((6, 1024)), np.random.default_rng(0)
    values = {
        arg: rng.integers(-4, 5, desc.dims)
        for arg, desc in {
            Arg.SRC: src,
            Arg.WEIGHTS: weights,
            Arg.BIAS: bias,
            Arg.DIFF_DST: dst,
        }.items()
    }
    selected = {
        **values,
        **selection([range(1024)] * 6),
        Arg.DIFF_DST: values[Arg.DIFF_DST].ravel(),
    }
    dense_ops = (
        pl.InnerProductForward(src, weights, bias, dst),
        pl.InnerProductBackwardData(dst, weights, src),
        pl.InnerProductBackwardWeights(src, dst, weights, bias),
    )
    for case, op in zip(directions(src, weights, bias, entries), dense_ops, strict=True):
        ours = verify(case.pd(cpu_engine), values=selected).outputs
        for arg, dense in verify(pl.PrimitiveDesc(op, cpu_engine), values=values).outputs.items():
            np.testing.assert_array_equal(ours[arg].ravel(), dense.ravel())


def test_f64_is_checked_too(cpu):
    case = directions(*layer(1, 4, 9, 2, ("f64",) * 3))[0]
    with pytest.raises(pl.InvalidArgumentsError, match=r"indices\[1\] is -1"):
        Trial(case.pd(cpu), selection([[0, -1]])).execute()


@pytest.mark.parametrize("capacity", [4, 9, pl.RUNTIME_DIM])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_a_scipy_matrix_selects_its_stored_entries(capacity, index_type, engine):
    sparse = pytest.importorskip("scipy.sparse")
    indices, offsets = np.array([4, 1, 1, 0], index_type), np.array([0, 3, 3, 4], index_type)
    matrix = sparse.csr_array((np.zeros(4), indices, offsets), shape=(3, 5))
    op = pl.SelectiveInnerProductForward(md((3, 1)), md((5, 1)), max_selected=capacity)
    pd = pl.PrimitiveDesc(op, engine)
    args = pl.pack_selection(pd, matrix)
    args[Arg.SRC] = pd.pack(Arg.SRC, [[1], [2], [3]])
    args[Arg.WEIGHTS] = pd.pack(Arg.WEIGHTS, [[10], [20], [30], [40], [50]])
    args[Arg.DST] = pl.Memory(md(args[INDICES].desc.dims), engine)
    pl.Primitive(pd).execute(pl.Stream(engine), args)
    assert args[Arg.DST].read().tolist() == [50, 20, 20, 30] + [0] * max(capacity - 4, 0)


def test_matrices_that_do_not_fit_are_refused(cpu):
    sparse = pytest.importorskip("scipy.sparse")
    pd = directions(*layer(3, 4, 5, 9))[0].pd(cpu)
    for matrix, message in (
        (np.eye(3, 5), "ndarray; expected CSR"),
        (sparse.csc_array(np.eye(3, 5)), "csc_array; expected CSR"),
        (sparse.csr_array(np.eye(3, 6)), r"shape \(3, 6\); expected \(3, 5\)"),
        (sparse.csr_matrix(np.ones((3, 5))), "15 entries; expected at most 9"),
    ):
        with pytest.raises(pl.InvalidArgumentsError, match=message):
            pl.pack_selection(pd, matrix)
    with pytest.raises(pl.InvalidArgumentsError, match="expected a selective op"):
        pl.pack_selection(pl.PrimitiveDesc(pl.Reorder(md((1,)), md((1,))), cpu), matrix)
