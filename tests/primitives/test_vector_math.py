"""The error bounds that stand beside the functions of src_cpp/simd/math.h, and type conversion."""

import math

import numpy as np
import pytest

import primlib as pl
from primlib.core.algorithms import Eltwise
from primlib.core.args import Arg
from primlib.core.dtypes import convert, numpy_type
from primlib.core.program import Program
from primlib.core.stages import View
from primlib.cpu import eltwise
from primlib.cpu.elementwise import elementwise_step

# Some 200,000 floats of every sign and exponent, as many where the functions bend, and the edges.
EDGES = [0, 1, np.inf, np.nan, 1e-45, 1.1754944e-38, 3.4028235e38, 88.72283, 88.72284, 103.97]
FLOATS = np.concatenate(
    [
        np.arange(0, 2**32, 21_467).astype(np.uint32).view(np.float32),
        np.random.default_rng(0).normal(0, 2, 200_000),
        EDGES,
        np.negative(EDGES),
    ],
    dtype=np.float32,
)
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def execute(engine, op, x, y):
    primitive = pl.Primitive(next(iter(pl.PrimitiveDesc.candidates(op, engine))))
    primitive.execute(pl.Stream(engine), {Arg.SRC: x, Arg.DST: y})
    return y


@pytest.fixture
def stage(cpu_engine, monkeypatch):
    """Runs a native stage by its name, which need not be an algorithm of any op."""

    def run(name, x, alpha=1.0, beta=0.0):
        def only_the_stage(problem, machine):
            src, dst = (View(arg, problem[arg]) for arg in (Arg.SRC, Arg.DST))
            step = elementwise_step(machine, src, [Eltwise(name, alpha, beta)], dst)
            return Program(name, problem.descs, [step])

        monkeypatch.setitem(eltwise.IMPLEMENTATIONS, pl.EltwiseForward, (only_the_stage,))
        return execute(cpu_engine, pl.EltwiseForward(x, algorithm="abs"), x, np.empty_like(x))

    return run


def assert_within(actual, exact, ulps):
    rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    spacing = np.minimum(np.spacing(np.abs(rounded)), 2.0**104, dtype=np.float64)
    assert np.max((np.abs(actual - exact) / spacing / ulps)[finite]) <= 1


@pytest.mark.parametrize(
    ("name", "function", "ulps"),
    [
        ("exp", np.exp, 3),
        ("log", np.log, 2),
        ("tanh", np.tanh, 4),
        ("erf", erf, 3),
        ("elu", lambda x: np.where(x > 0, x, np.expm1(x)), 2),
    ],
)
def test_bound_over_all_floats(stage, name, function, ulps):
    assert_within(stage(name, FLOATS), function(FLOATS.astype(np.float64)), ulps)


@pytest.mark.parametrize("power", [0, 1, 2, 3, -1, -2, 0.5, -0.5, -0.25, 2.3, 17, -40.5])
def test_pow_bound_and_special_values(stage, power):
    power = float(np.float32(power))
    exact = FLOATS.astype(np.float64) ** np.full(FLOATS.shape, power)
    assert_within(stage("pow", FLOATS, 1.0, power), exact, 4 + abs(power))


@pytest.mark.parametrize(
    ("name", "function", "lowest", "ulps"),
    [
        ("logistic", lambda x: 1 / (1 + np.exp(-x)), -86, lambda x: 4 + np.abs(x) / 20),
        ("soft_relu", lambda x: np.logaddexp(0, x), -86, lambda x: 5 + np.abs(x) / 20),
        ("mish", lambda x: x * np.tanh(np.logaddexp(0, x)), -86, lambda x: 7 + np.abs(x) / 20),
        ("gelu_erf", lambda x: x * erfc(-x / 2**0.5) / 2, -12, lambda x: 10 + 2 * np.abs(x) ** 3),
    ],
)
def test_tails_keep_their_relative_accuracy(stage, name, function, lowest, ulps):
    x = np.linspace(lowest, 20, 100_001, dtype=np.float32)
    assert_within(stage(name, x), function(x.astype(np.float64)), ulps(x))


@pytest.mark.parametrize("name", ["tanh", "erf", "sqrt", "round"])
def test_zero_keeps_its_sign(stage, name):
    zeros = np.tile(np.float32([0.0, -0.0]), 35)
    assert stage(name, zeros).tobytes() == zeros.tobytes()


@pytest.mark.parametrize("dtype", ["bf16", "f16", "s32", "s8", "u8"])
def test_rounding_to_each_type(cpu_engine, dtype):
    ties = (np.arange(2**19, dtype=np.uint32) << 12).view(np.float32)[::3]
    x = np.concatenate([FLOATS, ties, -ties, np.arange(-300, 300, 0.5)], dtype=np.float32)
    y = np.empty(x.shape, numpy_type(dtype))
    execute(cpu_engine, pl.Reorder(x, y), x, y)
    np.testing.assert_array_equal(y.astype(np.float64), convert(x, dtype).astype(np.float64))


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_every_16_bit_value_widens_exactly(cpu_engine, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(numpy_type(dtype))
    y = np.empty(x.shape, np.float32)
    np.testing.assert_array_equal(execute(cpu_engine, pl.Reorder(x, y), x, y), x.astype(np.float32))


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
@pytest.mark.parametrize(
    ("name", "alpha"), [("relu", 0), ("abs", 0), ("linear", 1.5), ("log", 0), ("tanh", 0)]
)
def test_every_16_bit_value_gives_the_rounded_result_of_f32(stage, name, alpha, dtype):
    x = np.arange(2**16 + 21).astype(np.uint16).view(numpy_type(dtype))
    wide = convert(stage(name, x.astype(np.float32), alpha), dtype)
    np.testing.assert_array_equal(stage(name, x, alpha).astype(np.float32), wide.astype(np.float32))
