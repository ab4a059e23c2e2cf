import copy
import pickle

import pytest

import primlib as pl

torch = pytest.importorskip("torch")
nn = torch.nn

from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

from benchdnn_py.race.networks import resnet18  # noqa: E402
from primlib.torch import accelerate  # noqa: E402
from tests.functional.models import HEAVY, Operators, assert_close, flat, pair  # noqa: E402


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def step(model, x, call):
    """The outputs, the gradients, and the state afterwards."""
    x = x.clone().requires_grad_()
    outputs = flat(call(model, x))
    loss = sum((it * it.detach().cos()).sum() for it in outputs)
    gradients = torch.autograd.grad(loss, [x, *model.parameters()])
    return [*outputs, *gradients, *model.state_dict().values()]


def check_both_ways(model, x, call=nn.Module.__call__, tolerance=1e-4):
    theirs, ours = pair(model)
    with Operators() as operators:
        actual = step(ours, x, call)
    assert_close(actual, step(theirs, x, call), tolerance)
    with torch.no_grad():
        expected = flat(call(theirs.eval(), x))
        for frozen in (False, True):
            accelerate(ours.eval(), frozen)
            with operators:
                assert_close(flat(call(ours, x)), expected, tolerance)
    assert not operators.having(*HEAVY)


LAYERS = [
    ((2, 4, 9), lambda: nn.Conv1d(4, 6, 4, padding="same", groups=2)),
    ((2, 3, 9, 8), lambda: nn.Conv2d(3, 5, 3, 2, (1, 2), padding_mode="reflect")),
    ((3, 9, 8), lambda: nn.Conv2d(3, 5, 3, padding=1, padding_mode="circular", bias=False)),
    ((1, 2, 4, 5, 6), lambda: nn.Conv3d(2, 3, 2, padding=1, padding_mode="replicate")),
    ((2, 4, 5, 6), lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2)),
    ((2, 3, 7), lambda: nn.Linear(7, 5)),
    ((6, 3), lambda: nn.BatchNorm1d(3, momentum=None)),
    ((2, 3, 4, 5), lambda: nn.BatchNorm2d(3, affine=False)),
    ((2, 3, 2, 4, 5), lambda: nn.BatchNorm3d(3, track_running_stats=False)),
    ((2, 3, 4, 5), lambda: nn.InstanceNorm2d(3, affine=True, track_running_stats=True)),
    ((2, 3, 4, 5), lambda: nn.LayerNorm((4, 5))),
    ((2, 3, 20), lambda: nn.RMSNorm(20)),
    ((2, 6, 5), lambda: nn.GroupNorm(2, 6)),
    ((2, 6, 5), lambda: nn.LocalResponseNorm(3)),
    ((2, 3, 9, 8), lambda: nn.MaxPool2d(3, 2, ceil_mode=True)),
    ((2, 3, 9), lambda: nn.AvgPool1d(3, 2, 1, count_include_pad=False)),
    ((2, 3, 9, 8), lambda: nn.AdaptiveAvgPool2d((4, 3))),
    ((5, 3, 4), lambda: nn.LSTM(4, 6, 2)),
    ((5, 4), lambda: nn.LSTM(4, 6, 2, bidirectional=True, proj_size=3)),
    ((3, 5, 4), lambda: nn.GRU(4, 6, 2, batch_first=True, bidirectional=True)),
    ((5, 3, 4), lambda: nn.GRU(4, 6, bias=False)),
    ((5, 3, 4), lambda: nn.RNN(4, 6, 3, nonlinearity="relu")),
    ((6, 4), lambda: nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.GELU())),
    ((6, 5, 4), lambda: nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh())),
    ((2, 3, 9), lambda: nn.Sequential(nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.Flatten())),
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("dims", "make"), LAYERS, ids=lambda it: "" if callable(it) else str(it))
def test_layers(dims, make):
    check_both_ways(make(), torch.randn(dims))


def test_resnet():
    check_both_ways(resnet18(width=16, classes=10), torch.randn(4, 3, 64, 64), tolerance=2e-3)


@pytest.mark.parametrize("batch", [7, 8, 16])
def test_lstms_wide_enough_for_packed_tiles(batch):
    check_both_ways(nn.LSTM(64, 64, 2), torch.randn(12, batch, 64))


def test_output_size():
    layer = nn.ConvTranspose1d(3, 4, 3, 2)
    check_both_ways(layer, torch.randn(2, 3, 5), lambda it, x: it(x, output_size=[12]))


@pytest.mark.parametrize("lengths", [None, [5, 3, 1], [2, 5, 3]])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_first_states_and_packed_sequences(kind, lengths):
    def call(layer, x):
        h = x[:4].sin()
        if lengths:
            x = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=lengths[0] == 5)
        return layer(x, (h, h * 2) if kind is nn.LSTM else h)

    check_both_ways(kind(6, 6, 2, bidirectional=True), torch.randn(5, 3, 6), call)


def test_dropout_between_layers_follows_the_seed():
    layer, x = accelerate(nn.GRU(4, 16, 2, dropout=0.5)), torch.randn(5, 3, 4)
    runs = [(torch.manual_seed(seed), step(layer, x, nn.Module.__call__))[1] for seed in (1, 1, 2)]
    assert_close(runs[0], runs[1], 0)
    assert not torch.equal(runs[0][0], runs[2][0])


MODELS = [
    ((2, 3, 8, 8), lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.SiLU())),
    ((2, 3, 4), lambda: nn.Linear(4, 4)),
    ((5, 2, 4), lambda: nn.LSTM(4, 6, 2)),
]


@pytest.mark.parametrize(("dims", "make"), MODELS)
@pytest.mark.parametrize("frozen", [False, True])
def test_only_a_frozen_model_keeps_copies(dims, make, frozen):
    model, x = make().eval(), torch.randn(dims)
    theirs, parameters = copy.deepcopy(model), list(model.parameters())
    assert accelerate(model, frozen) is model
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert list(model.state_dict()) == list(theirs.state_dict())
    flat(model(x))
    for each in [model] if frozen else [model, theirs]:
        for parameter in each.parameters():
            parameter.data.mul_(2)
            parameter.grad = torch.ones_like(parameter)
        torch.optim.Adam(each.parameters(), 0.1, fused=True).step()
    assert_close(flat(model(x)), flat(theirs(x)))
    theirs = make().eval()
    model.load_state_dict(theirs.state_dict())
    for each in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(flat(each(x)), flat(theirs(x)))


@pytest.mark.parametrize(("dims", "make"), MODELS)
def test_a_frozen_model_still_trains_and_converts(dims, make):
    (theirs, ours), x = pair(make(), frozen=True), torch.randn(dims)
    for mode in (False, True, False):
        results = [step(it.train(mode), x, nn.Module.__call__) for it in (ours, theirs)]
        assert_close(*results)
        assert_close(flat(ours(x)), flat(theirs(x)))
    assert_close(flat(ours.double()(x.double())), flat(theirs.double()(x.double())))


def test_a_frozen_model_takes_new_tensors():
    dims, make = MODELS[0]
    (theirs, ours), x = pair(make(), frozen=True), torch.randn(dims)
    doubled = {name: it * 2 for name, it in theirs.state_dict().items()}
    assert_close(*([torch.func.functional_call(it, doubled, x), it(x)] for it in (ours, theirs)))
    for model in (ours, theirs):
        model[1].running_mean = torch.ones(4)
    assert_close([ours(x)], [theirs(x)])
    for model in (ours, theirs):
        del model[0].weight
        model[0].weight = doubled["0.weight"]
    assert_close([ours(x)], [theirs(x)])


def test_recurrent_results_may_be_changed_in_place():
    def call(layer, x):
        return tuple(it.relu_() for it in layer(x))

    check_both_ways(nn.GRU(4, 6), torch.randn(5, 3, 4), call)


@pytest.mark.parametrize("frozen", [False, True])
def test_hooks_run_whenever_they_were_added(frozen):
    dims, make = MODELS[0]
    theirs, x = make().eval(), torch.randn(dims)
    theirs[1].register_forward_pre_hook(lambda module, args: args[0] + 1)
    ours = accelerate(copy.deepcopy(theirs), frozen)
    assert_close([ours(x)], [theirs(x)])
    for model in (ours, theirs):
        model[0].register_forward_hook(lambda module, args, y: y * 2)
        model[2] = nn.Tanh()
    assert_close([ours(x)], [theirs(x)])


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize(("dims", "make"), MODELS)
def test_other_types(dims, make, dtype):
    x = torch.randn(dims, dtype=dtype)
    for frozen in (False, True):
        theirs, ours = pair(make().to(dtype), frozen)
        assert_close(flat(ours(x)), flat(theirs(x)), 0.03)
        assert_close(*(step(it, x, nn.Module.__call__) for it in (ours, theirs)), 0.1)


def test_subclasses_are_left_alone():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    theirs, ours = pair(nn.Sequential(Doubled(4, 4), nn.Linear(4, 2)), frozen=True)
    assert type(ours[0]) is Doubled
    assert_close([ours(x := torch.randn(3, 4))], [theirs(x)])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pytorch_takes_what_primlib_cannot():
    (theirs, ours), x = pair(nn.Sequential(nn.Linear(4, 3), nn.ReLU())), torch.randn(5, 4)
    with torch.autocast("cpu"):
        assert ours(x).dtype == torch.bfloat16
    assert_close([torch.func.jacrev(ours)(x)], [torch.func.jacrev(theirs)(x)])
    assert_close([torch.jit.trace(ours, x)(x + 1)], [theirs(x + 1)])
    frozen = accelerate(copy.deepcopy(theirs), frozen=True)
    assert_close([torch.jit.trace(frozen, x)(x + 1)], [theirs(x + 1)])
    assert_close([make_fx(frozen)(x)(x + 1)], [theirs(x + 1)])
    nn.utils.parametrize.register_parametrization(frozen[0], "weight", nn.Tanh())
    assert_close([frozen(x)], [(x @ frozen[0].weight.T + frozen[0].bias).relu()])
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        ours(torch.randn(5, 6))


def test_bad_arguments():
    with pytest.raises(pl.InvalidArgumentsError, match="model is of type function"):
        accelerate(lambda x: x)
    with pytest.raises(pl.InvalidArgumentsError, match="frozen is 'yes'"):
        accelerate(nn.Linear(2, 2), "yes")
