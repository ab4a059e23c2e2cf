"""The checks themselves must fail on a broken kernel."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg
from primlib.core.arrays import flat_array
from primlib.reference import Expected
from primlib.testing import Trial, check_zero_tail, dirty_padding, random_arguments, verify
from tests.conformance.layouts import md, view

BLOCKED, GAPPED = md((2, 19), "f32", "aB8b"), view((2, 19), "f32", (1, 2))
LAST, PADDING = 42, 43


@pytest.mark.parametrize(
    ("desc", "arg", "index", "fault", "message"),
    [
        (BLOCKED, Arg.DST, LAST, lambda right: right * (1 + 2e-6), r"1 of 38 .* at \(1, 18\)"),
        (BLOCKED, Arg.DST, LAST, lambda right: np.nan, "wrong"),
        (BLOCKED, Arg.DST, PADDING, lambda right: 1, "padded"),
        (BLOCKED, Arg.DST, 48, lambda right: 0, "untouched"),
        (BLOCKED, Arg.DST, -1, lambda right: 0, "untouched"),
        (BLOCKED, Arg.SRC, 0, lambda right: 0, "Arg.SRC.*untouched"),
        (BLOCKED, Arg.SRC, PADDING, lambda right: 0, "Arg.SRC.*untouched"),
        (GAPPED, Arg.DST, 1, lambda right: 0, "untouched"),
    ],
    ids=["tail", "nan", "padding", "overrun", "underrun", "input", "input-padding", "gap"],
)
def test_a_fault_is_caught(desc, arg, index, fault, message, cpu):
    trial = Trial(pl.PrimitiveDesc(pl.EltwiseForward(desc, desc, algorithm="exp"), cpu))
    trial.execute()
    trial.check()
    element = flat_array(trial.args[arg].raw.ctypes.data + 4 * index, 4, "f32")
    element[0] = fault(element[0])
    with pytest.raises(AssertionError, match=message):
        trial.check()


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16", "f64"])
def test_whatever_holds_no_input_starts_as_nan(dtype, cpu):
    trial = Trial(pl.PrimitiveDesc(pl.Reorder(md((2, 19), dtype, "aB8b")), cpu))
    src, dst = (trial.args[arg].raw.astype(np.float32) for arg in (Arg.SRC, Arg.DST))
    assert (np.isnan(src).sum(), np.isnan(dst).sum()) == (10, 48)


def test_a_kernel_that_writes_nothing_fails(engine):
    with pytest.raises(AssertionError, match="38 of 38"):
        Trial(pl.PrimitiveDesc(pl.Reorder(md((2, 19))), engine)).check()


def test_a_dropped_term_or_lost_precision_fails(cpu):
    pd = pl.PrimitiveDesc(pl.Matmul(md((4, 1000)), md((1000, 4))), cpu)
    trial = Trial(pd)
    src, weights = trial.inputs[Arg.SRC], trial.inputs[Arg.WEIGHTS]
    trial.args[Arg.DST].write(src @ weights)
    trial.check()
    for wrong in (src[:, 1:] @ weights[1:], src.astype(np.float16) @ weights):
        trial.args[Arg.DST].write(wrong)
        with pytest.raises(AssertionError, match="wrong"):
            trial.check()


def test_check_zero_tail(engine):
    memory = random_arguments(pl.PrimitiveDesc(pl.Reorder(BLOCKED), engine))[Arg.SRC]
    values = memory.read()
    check_zero_tail(memory)
    dirty_padding(memory)
    with pytest.raises(AssertionError, match="10 padded elements"):
        check_zero_tail(memory)
    np.testing.assert_array_equal(memory.read(), values)


@pytest.mark.parametrize(("value", "is_mistrusted"), [(5, False), (0, True), (500, True)])
def test_zero_or_saturated_results_are_mistrusted(value, is_mistrusted, cpu):
    pd = pl.PrimitiveDesc(pl.Reorder(md((20,)), md((20,), "s8")), cpu)
    assert verify(pd, {Arg.SRC: value}).is_mistrusted == is_mistrusted


@pytest.mark.parametrize(
    ("expected", "dtype", "right", "wrong"),
    [
        ((2.5, 0), "s8", [2], [3]),
        ((2.5, 1e-7), "s8", [2, 3], [1, 4]),
        ((np.nan, 0), "u8", [0], [1]),
        ((np.nan, 0), "f32", [np.nan], [0, np.inf]),
        ((1e39, 1e32), "f32", [np.inf], [3.4e38, np.nan]),
        ((2049.5, 0.01), "f16", [2050], [2048, 2052]),
        ((460, 10), "f8_e4m3", [448, np.nan], [416]),
        ((500, 10), "f8_e4m3", [np.nan], [448]),
        ((-70, 1e3), "f8_e4m3", [-72, 448, np.nan], []),
        ((6.6, 0), "s4", [7], [6]),
        ((0, np.inf), "f32", [np.nan, -5], []),
        ((0, 0), "bool", [False], [True]),
        ((np.nan, 0), "bool", [True], [False]),
    ],
)
def test_what_a_bound_admits(expected, dtype, right, wrong):
    values, bound = expected
    admitted = Expected(np.array([values], float), bound).admits(np.array(right + wrong), dtype)
    assert admitted.tolist() == [True] * len(right) + [False] * len(wrong)
