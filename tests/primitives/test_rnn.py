"""What the tables of cases cannot say about the recurrent ops."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest

import primlib as pl
from primlib import Arg
from primlib.reference import compute
from primlib.reference.dropout import keeps
from primlib.testing import Trial, random_arguments
from tests.conformance.cases.rnn import CELLS, INT8, RAGGED, rnn, training
from tests.conformance.cases.rnn_stack import SINGA, stack


def for_training(op, engine):
    return pl.PrimitiveDesc(dataclasses.replace(op, prop_kind="forward_training"), engine)


def execute(pds, args):
    stream = pl.Stream(pds[0].engine)
    for pd in pds:
        pl.Primitive(pd).execute(stream, args)
    stream.wait()


def step_arguments(pd):
    args = random_arguments(pd)
    for backward in pd.backward():
        args = random_arguments(backward, seed=1) | args
    return args


@pytest.mark.parametrize("length", [-1, 4, 2**31 - 1])
@pytest.mark.parametrize(
    "op", [rnn("gru", (3, 2, 4, 5), has=RAGGED), stack("lstm", (3, 2, 4, 5), 2, has=RAGGED)]
)
def test_a_bad_length_is_refused_before_anything_is_written(op, length, engine):
    for case in training(op):
        trial = Trial(case.pd(engine), {Arg.SEQ_LENGTHS: [3, length]})
        with pytest.raises(pl.InvalidArgumentsError, match=rf"seq_lengths\[1\] is {length}"):
            trial.execute()
        trial.check_untouched()


@pytest.mark.parametrize("position", range(3), ids=["forward", "data", "weights"])
def test_a_missing_workspace_or_weights_of_another_size_are_refused(position, cpu):
    forward = for_training(SINGA[0], cpu)
    pd, args = (forward, *forward.backward())[position], step_arguments(forward)
    flat = Arg.WEIGHTS if Arg.WEIGHTS in pd.args else Arg.DIFF_WEIGHTS
    before = {arg: memory.read() for arg, memory in args.items()}
    for name, wrong in (
        ("workspace", {arg: memory for arg, memory in args.items() if arg is not Arg.WORKSPACE}),
        ("weights", args | {flat: np.zeros(83, np.float32)}),
    ):
        with pytest.raises(pl.InvalidArgumentsError, match=f"(?i){name}"):
            execute([pd], wrong)
    for arg, values in before.items():
        np.testing.assert_array_equal(args[arg].read(), values)


@pytest.mark.parametrize("weights", ["f32", "bf16", "s8"])
@pytest.mark.parametrize("cell", ["tanh", "lstm", "gru"])
def test_bits_depend_on_neither_the_batch_nor_the_run(cell, weights, cpu_engine):
    """One row has a tile of its own, and runs alternate in their order through the weights."""

    def described(batch):
        options = {"has": ("bias",), "types": ("f32", weights), "tags": (None, "any")}
        op = rnn(cell, (3, batch, 140, 150), "concat", **options)
        return pl.PrimitiveDesc(op, cpu_engine, INT8 if weights == "s8" else None)

    args, alone = random_arguments(described(3)), described(1)
    execute([described(3)], args)
    primitive, expected = pl.Primitive(alone), args[Arg.DST_LAYER].read()[:, :1]
    args[Arg.SRC_LAYER] = args[Arg.SRC_LAYER].read()[:, :1].copy()
    for _ in range(2):
        args |= alone.allocate()
        primitive.execute(pl.Stream(cpu_engine), args)
        np.testing.assert_array_equal(args[Arg.DST_LAYER].read(), expected)


_WIDE = {"layers": 2, "types": ("f64", "f64"), "has": RAGGED}


@pytest.mark.parametrize(
    "op",
    [
        *(rnn(cell, (3, 3, 4, 4), "sum", **_WIDE) for cell in CELLS),
        rnn("lstm", (3, 3, 4, 5), projected=4, **_WIDE | {"has": ("weights_peephole", *RAGGED)}),
        stack("lbr_gru", (3, 3, 4, 5), 3, 2, dtype="f64", dropout=0.4),
    ],
    ids=lambda op: op.cell,
)
def test_reference_gradients_match_finite_differences(op, cpu):
    pd = for_training(op, cpu)
    args, rng = step_arguments(pd), np.random.default_rng(0)
    execute([pd, *pd.backward()], args)
    twins = {arg: Arg.__members__.get(f"DIFF_{arg.name}") for arg in pd.args}
    gradients = {arg: args[twin].read() for arg, twin in twins.items() if twin}

    def loss(arg, values):
        execute([pd], args | {arg: values})
        return sum((args[a].read() * gradients[a]).sum() for a in pd.problem.outputs if twins[a])

    for arg in gradients.keys() - pd.problem.outputs:
        values, nudge = args[arg].read(), 1e-6 * rng.standard_normal(pd.args[arg].dims)
        change = (loss(arg, values + nudge) - loss(arg, values - nudge)) / 2
        assert change == pytest.approx((gradients[arg] * nudge).sum(), rel=1e-6), arg


@pytest.mark.parametrize(("op", "count"), list(zip(SINGA, (84, 16, 16), strict=True)))
def test_inference_between_forward_and_backward_disturbs_nothing(op, count, engine):
    pd, inference = for_training(op, engine), pl.PrimitiveDesc(op, engine)
    assert pd.weights_desc.dims == (count,)
    calm, disturbed = step_arguments(pd), step_arguments(pd)
    execute([pd, *pd.backward()], calm)
    execute([pd], disturbed)
    execute([inference], random_arguments(inference, seed=5))
    execute(pd.backward(), disturbed)
    for arg in (Arg.DIFF_SRC_LAYER, Arg.DIFF_SRC_ITER, Arg.DIFF_WEIGHTS):
        assert calm[arg].read().any()
        np.testing.assert_array_equal(calm[arg].read(), disturbed[arg].read())


def test_allocate_leaves_the_workspace_to_forward(cpu):
    pd = for_training(SINGA[0], cpu)
    assert Arg.WORKSPACE in pd.allocate()
    assert all(Arg.WORKSPACE not in backward.allocate() for backward in pd.backward())


def test_dropout_drops_its_share_independently():
    keys = (0, 1), (1, 1), (0, 2)
    masks = [keeps(*key, 1000, 100, 0.25).reshape(20, 50, 100) for key in keys]
    assert np.mean(masks, (1, 2, 3)) == pytest.approx(0.75, abs=0.0075)
    masks += [np.roll(masks[0], 1, axis) for axis in range(3)]
    correlations = np.corrcoef(np.reshape(masks, (len(masks), -1)))
    np.testing.assert_allclose(correlations, np.eye(len(masks)), atol=0.015)


def test_a_long_int8_sequence_is_right_at_each_step(engine):
    """A flipped rounding feeds back, so each step is checked from the kernel's own last state."""
    steps, options = 200, {"has": ("bias", "src_iter"), "types": ("f32", "s8")}
    trial = Trial(pl.PrimitiveDesc(rnn("lbr_gru", (steps, 1, 9, 40), **options), engine, INT8))
    trial.execute()
    inputs, states = trial.inputs, trial.outputs()[Arg.DST_LAYER][:, 0]
    values = {Arg.SRC_LAYER: inputs[Arg.SRC_LAYER][1:, 0], Arg.SRC_ITER: states[:-1]}
    single = pl.PrimitiveDesc(rnn("lbr_gru", (1, steps - 1, 9, 40), **options), engine, INT8)
    expected = compute(single.problem, Trial(single, inputs | values).inputs)[Arg.DST_LAYER]
    np.testing.assert_allclose(states[1:], expected.values[0], atol=1e-5)


_LONG_RUN = """
import resource, numpy as np, primlib as pl
engine, x = pl.Engine("cpu"), np.ones((300_000, 1, 16), np.float32)
pd = pl.PrimitiveDesc(pl.RnnStackForward(x, cell="lstm", hidden_size=16), engine)
weights = pl.Memory(pd.weights_desc, engine)
args = {pl.Arg.SRC_LAYER: x, pl.Arg.DST_LAYER: x + 1, pl.Arg.WEIGHTS: weights}
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
pl.Primitive(pd).execute(pl.Stream(engine), args)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss counts kilobytes only on Linux")
def test_inference_scratch_does_not_grow_with_the_steps():
    """The gates of all steps would take 77 MB."""
    kilobytes = subprocess.check_output([sys.executable, "-c", _LONG_RUN])
    assert int(kilobytes) < 8 * 1024
