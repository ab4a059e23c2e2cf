"""Both families of recurrent ops against PyTorch: f64 pins the reference, and f32 the kernels."""

import dataclasses

import numpy as np
import pytest

import primlib as pl
from primlib import Arg
from primlib.testing import random_arguments
from tests.conformance.cases.rnn import RAGGED, rnn
from tests.conformance.cases.rnn_stack import stack

torch = pytest.importorskip("torch")

LENGTHS = [3, 6, 1, 6, 4]
SIZES = (6, len(LENGTHS), 11, 11)
FIRST, LAST = (Arg.SRC_ITER, Arg.SRC_ITER_C), (Arg.DST_ITER, Arg.DST_ITER_C)


@pytest.fixture(params=["f32", "f64"])
def dtype(request, engine):
    if request.param == "f64" and engine != pl.Engine("cpu"):
        pytest.skip("the reference runs on the default engine")
    return request.param


def train(op, engine):
    """Every argument's values after one step on random data."""
    pd = pl.PrimitiveDesc(dataclasses.replace(op, prop_kind="forward_training"), engine)
    stream, args = pl.Stream(engine), {}
    for each in (pd, *pd.backward()):
        args = random_arguments(each, {Arg.SEQ_LENGTHS: LENGTHS}, seed=len(args)) | args
        pl.Primitive(each).execute(stream, args)
    stream.wait()
    return pd, {arg: memory.read() for arg, memory in args.items()}


def torch_layer(cell, layers, directions, **options):
    kinds = {"lstm": torch.nn.LSTM, "lbr_gru": torch.nn.GRU}
    if cell not in kinds:
        options["nonlinearity"] = cell
    make = kinds.get(cell, torch.nn.RNN)
    return make(*SIZES[2:], layers, bidirectional=directions == 2, **options).double()


def assert_close(actual, expected):
    expected = expected.detach().numpy().reshape(actual.shape)
    tolerance = 1e-12 if actual.dtype == np.float64 else 1e-5
    np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max())


def check_data(layer, parameters, values):
    """Compares all but the gradients of `parameters`, which it leaves for the caller."""

    def tensor(arg):
        array = values[arg].reshape(-1, *values[arg].shape[-2:])
        return torch.tensor(array, dtype=torch.float64, requires_grad=True)

    leaves = {arg: tensor(arg) for arg in (Arg.SRC_LAYER, *FIRST) if arg in values}
    x, *first = leaves.values()
    if Arg.SEQ_LENGTHS in values:
        x = torch.nn.utils.rnn.pack_padded_sequence(x, LENGTHS, enforce_sorted=False)
    y, last = torch.func.functional_call(layer, parameters, (x, first if first[1:] else first[0]))
    if Arg.SEQ_LENGTHS in values:
        y, _ = torch.nn.utils.rnn.pad_packed_sequence(y)
    results = dict(zip((Arg.DST_LAYER, *LAST), (y, *(last if first[1:] else [last])), strict=False))
    sum((each * tensor(Arg[f"DIFF_{arg.name}"])).sum() for arg, each in results.items()).backward()
    for arg, result in results.items():
        assert_close(values[arg], result)
    for arg, leaf in leaves.items():
        assert_close(values[Arg[f"DIFF_{arg.name}"]], leaf.grad)


@pytest.mark.parametrize("has", [RAGGED, RAGGED[:-1]], ids=["packed", "full"])
@pytest.mark.parametrize(("layers", "directions"), [(1, 1), (3, 2)])
@pytest.mark.parametrize("cell", ["relu", "tanh", "lstm", "lbr_gru"])
def test_stack(cell, layers, directions, has, dtype, engine):
    pd, values = train(stack(cell, SIZES, layers, directions, has=has, dtype=dtype), engine)
    layer = torch_layer(cell, layers, directions)
    arrays = pl.rnn.split_parameters(pd, values[Arg.WEIGHTS])
    layer.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    np.testing.assert_array_equal(pl.rnn.flatten_parameters(pd, layer), values[Arg.WEIGHTS])
    parameters = dict(layer.named_parameters())
    check_data(layer, parameters, values)
    for name, gradient in pl.rnn.split_parameters(pd, values[Arg.DIFF_WEIGHTS]).items():
        assert_close(gradient, parameters[name].grad)


@pytest.mark.parametrize(("layers", "directions"), [(1, 2), (2, 1)])
@pytest.mark.parametrize("cell", ["tanh", "lstm", "lbr_gru", "projected"])
def test_onednn_form(cell, layers, directions, dtype, engine):
    projected = 7 if cell == "projected" else 0
    cell, layers = ("lstm", 1) if projected else (cell, layers)
    direction, types = ("left2right", "concat")[directions - 1], (dtype, dtype)
    op = rnn(cell, SIZES, direction, layers=layers, has=RAGGED, projected=projected, types=types)
    _, values = train(op, engine)
    names = (Arg.WEIGHTS_LAYER, Arg.WEIGHTS_ITER, Arg.BIAS, Arg.WEIGHTS_PROJECTION)
    leaves = {a: torch.tensor(values[a]).double().requires_grad_() for a in names if a in values}
    layer = torch_layer(cell, layers, directions, **({"proj_size": projected} if projected else {}))
    gates = {"tanh": [0], "lstm": [0, 1, 2, 3], "lbr_gru": [1, 0, 2]}[cell]
    parameters = {}
    for place in np.ndindex(layers, directions):
        w, u, bias, *projection = (leaf[place] for leaf in leaves.values())
        zeros = torch.zeros_like(bias[gates])
        own = {
            "weight_ih": w[:, gates].flatten(1).T,
            "weight_hh": u[:, gates].flatten(1).T,
            "bias_ih": bias[gates].flatten(),
            "bias_hh": (torch.cat([zeros[:2], bias[3:]]) if cell == "lbr_gru" else zeros).flatten(),
        }
        if projection:
            own["weight_hr"] = projection[0].T
        parameters |= {f"{k}_l{place[0]}{'_reverse' * place[1]}": v for k, v in own.items()}
    check_data(layer, parameters, values)
    for arg, leaf in leaves.items():
        assert_close(values[Arg[f"DIFF_{arg.name}"]], leaf.grad)


def test_a_layer_without_biases_gets_zeros(cpu):
    pd = pl.PrimitiveDesc(stack("tanh", SIZES), cpu)
    flat = pl.rnn.flatten_parameters(pd, torch_layer("tanh", 1, 1, bias=False))
    assert flat[:-22].all()
    assert not flat[-22:].any()
    with pytest.raises(pl.InvalidArgumentsError, match="weight_ih_l1"):
        pl.rnn.flatten_parameters(pd, torch_layer("tanh", 2, 1))
    with pytest.raises(pl.InvalidArgumentsError, match="weight_ih_l0 has dims"):
        pl.rnn.flatten_parameters(pd, torch_layer("lstm", 1, 1))


def test_the_parameter_helpers_refuse_another_cell_and_read_bf16(cpu):
    op = pl.RnnStackForward(pl.MemoryDesc((3, 2, 5), "f32"), cell="tanh", hidden_size=6)
    pd, layer = pl.PrimitiveDesc(op, cpu), torch.nn.RNN(5, 6, nonlinearity="relu")
    for given, cause in ((layer, "is 'relu'"), (list(layer.parameters()), "of type list")):
        with pytest.raises(pl.InvalidArgumentsError, match=cause):
            pl.rnn.flatten_parameters(pd, given)
    flat = torch.arange(78).bfloat16()
    assert pl.rnn.split_parameters(pd, flat)["bias_hh_l0"].tolist() == flat[-6:].tolist()
