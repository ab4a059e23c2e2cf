"""A frozen model's graphs: what they fuse, and that they mean what the Python code does."""

import collections
import copy
import itertools
import math
import os
import random
from concurrent.futures import ThreadPoolExecutor
from random import random as uniform

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn

from benchdnn_py.race.networks import resnet18  # noqa: E402
from primlib.torch.frozen import FrozenForward  # noqa: E402
from tests.functional.models import HEAVY, Operators, assert_close, flat, pair  # noqa: E402


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_a_frozen_resnet_is_one_call_in_pytorchs_format():
    theirs, ours = pair(resnet18(width=8, classes=10)[:6], frozen=True)
    for format in (torch.contiguous_format, torch.channels_last):
        x = torch.randn(2, 3, 32, 32).contiguous(memory_format=format)
        with Operators() as operators:
            y = ours(x)
        assert not operators.having(*HEAVY, "relu", "add")
        assert y.stride() == theirs(x).stride()
        assert_close([y], [theirs(x)])


def test_a_frozen_model_may_start_from_tokens():
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 4), nn.GELU(), nn.LayerNorm(4))
    (theirs, ours), tokens = pair(model, frozen=True), torch.tensor([[1, 8, 3]])
    with torch.no_grad(), Operators() as operators:
        y = ours(tokens)
    assert not operators.having(*HEAVY, "gelu")
    assert_close([y, ours(tokens)], [theirs(tokens)] * 2)


class Tangle(nn.Module):
    """Layers, sums and gates, each of which reads values that are drawn from the earlier ones."""

    def __init__(self, rng, channels):
        super().__init__()
        makers = [
            lambda: nn.Conv2d(channels, channels, 3, padding=1, groups=rng.choice([1, channels])),
            lambda: nn.Conv2d(channels, channels, 1, bias=False),
            lambda: nn.ConvTranspose2d(channels, channels, 3, padding=1),
            lambda: nn.BatchNorm2d(channels),
            lambda: nn.GroupNorm(1, channels),
            lambda: rng.choice([nn.ReLU, nn.Hardswish, nn.LeakyReLU])(inplace=rng.random() < 0.5),
            lambda: rng.choice([nn.Identity, nn.Dropout, nn.GELU, nn.Softsign])(),
            lambda: rng.choice([nn.MaxPool2d, nn.AvgPool2d])(3, 1, 1),
        ]
        self.layers = nn.ModuleList(make() for make in [makers[0], *rng.choices(makers, k=11)])
        self.squeeze, joins = nn.AdaptiveAvgPool2d(1), ["", "", "", "add", "add_", "gate"]
        self.wires = [(rng.choice(joins), rng.randint(0, at)) for at in range(12)]

    def forward(self, x):
        values = (x,)
        for layer, (join, other) in zip(self.layers, self.wires, strict=True):
            y = layer(values[-1])
            if join == "gate":
                y = y * self.squeeze(values[other]).sigmoid()
            elif join:
                y = getattr(y, join)(values[other])
            values += (y,)
        return values[-1], values[self.wires[-1][1]]


@pytest.mark.parametrize("seed", range(12))
def test_random_frozen_graphs(seed):
    rng = random.Random(seed)
    x = torch.randn(rng.randint(1, 2), rng.choice([3, 16, 40]), *rng.choices(range(2, 20), k=2))
    theirs, ours = pair(Tangle(rng, x.shape[1]), frozen=True)
    assert isinstance(ours.forward, FrozenForward)
    with torch.no_grad():
        assert_close(ours(x.clone()), theirs(x.clone()))


class Custom(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3)
        self.inner, self.calls = nn.Sequential(nn.Conv2d(3, 3, 1), nn.ReLU()), 0


class Aliases(Custom):
    def forward(self, x):
        y = before = self.conv(x)
        y += self.norm(y)
        x += y
        return nn.functional.relu(y, inplace=True), before, x


class Branches(Custom):
    def forward(self, x):
        return self.inner(x) if x.sum() > 0 else self.norm(self.conv(x))


class Counts(Custom):
    def forward(self, x):
        self.calls += 1
        return self.inner(x) * self.calls


class AsksTheType(Custom):
    def forward(self, x, other=None):
        return self.inner(x) if isinstance(x, torch.Tensor) else self.conv(x)


class Mixes(Custom):
    def forward(self, x, gain=2):
        y = self.norm(self.conv(x)).relu()
        z = torch.cat([y, self.inner(y).sigmoid() * x + 1], 1)
        return nn.functional.max_pool2d(self.conv(y), 2) * gain, z.view(x.size(0) + 0, -1)


@pytest.mark.parametrize("kind", [Aliases, Branches, Counts, AsksTheType, Mixes])
def test_freezing_keeps_what_python_code_means(kind):
    theirs, ours = pair(kind(), frozen=True)
    assert isinstance(ours.forward, FrozenForward) == (kind in (Aliases, Mixes))
    for shift in (1, -1, 1):
        x = torch.randn(2, 3, 6, 6) + shift
        with torch.no_grad():
            assert_close(flat(ours(x.clone())), flat(theirs(x.clone())))
    if kind is Mixes:
        assert_close(ours(x, gain=3), theirs(x, gain=3))


class Counter:
    count = 0

    def tick(self):
        self.count += 1
        return self.count


class Calls(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.counter, self.log = body, Counter(), []
        self.seen, self.ticks, self.total = set(), itertools.count(1), torch.zeros(4)
        self.linear, self.attention = nn.Linear(4, 4), nn.MultiheadAttention(4, 2)

    def forward(self, x):
        return self.body(self, self.linear(x))


def squares_in_place(self, y):
    before = y
    y **= 2
    return before


def catches(self, y):
    try:
        return y * int(y.size(0))
    except TypeError:
        return y


def asks_for_none(self, y):
    y, weights = self.attention(y, y, y, need_weights=False)
    return y if weights is None else -y


def adds_to_a_list(self, y):
    log = self.log
    log += [y]
    return sum(log)


def collects(self, y):
    rows, columns = y.shape
    parts = [y / math.sqrt(columns)]
    parts.append(torch.arange(rows)[:, None] * y)
    return {"joined": torch.cat(parts, dim=-1), "parts": parts}


def matches(self, y):
    match y:
        case torch.Tensor():
            return y
    return -y


TRACED = [
    lambda self, y: y * torch.rand(1).item(),
    lambda self, y: y * self.total.add_(1),
    lambda self, y: y + self.attention(y, y, y)[0],
    squares_in_place,
    collects,
]
LEFT_TO_PYTHON = [
    lambda self, y: y * self.counter.tick(),
    lambda self, y: y * self.ticks.__next__(),
    lambda self, y: y * uniform(),
    lambda self, y: y * len(os.environ),
    lambda self, y: self.seen.add(len(self.seen)) or y * len(self.seen),
    lambda self, y: self.log.extend([y]) or sum(self.log),
    lambda self, y: sum(it if isinstance(it, torch.Tensor) else -it for it in (y, y)),
    lambda self, y: y if y.dtype is torch.float32 else -y,
    lambda self, y: y if "32" in f"{y.dtype}" else -y,
    lambda self, y: y * {torch.float32: 2}.get(y.dtype, 3),
    lambda self, y: y if y.shape[0] == 3 else -y,
    lambda self, y: y if y.grad_fn is None else -y,
    lambda self, y: y if getattr(y, "tag", None) is None else -y,
    lambda self, y: y if callable(y) else -y,
    lambda self, y: collections.OrderedDict(y=y),
    torch.no_grad()(lambda self, y: y * self.counter.tick()),
    adds_to_a_list,
    catches,
    matches,
    asks_for_none,
]


@pytest.mark.parametrize("body", [*TRACED, *LEFT_TO_PYTHON])
@torch.no_grad()
def test_freezing_looks_into_all_the_code_that_runs(body):
    def calls(model):
        torch.manual_seed(0), random.seed(0)
        return model(x), model(x)

    (theirs, ours), x = pair(Calls(body), frozen=True), torch.randn(3, 4)
    assert isinstance(ours.forward, FrozenForward) == (body in TRACED)
    expected, actual = calls(theirs), calls(ours)
    assert type(actual[0]) is type(expected[0])
    torch.testing.assert_close(actual, expected)


SETTINGS = {"gain": 1.0}


class Tuned(nn.Module):
    shift = 0.0

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.LeakyReLU(), nn.Dropout(1.0))
        self.scale, self.powers, self.last = 1.0, [1], None

    def forward(self, x):
        y = self.layers[:](x) * self.scale * SETTINGS["gain"] + self.shift
        y = sum(y**power for power in self.powers)
        return y if self.last is None else self.last(y)


@pytest.mark.parametrize(
    "change",
    [
        lambda model, patch: setattr(model, "scale", 3.0),
        lambda model, patch: setattr(model, "last", nn.Tanh()),
        lambda model, patch: model.powers.append(2),
        lambda model, patch: patch.setitem(SETTINGS, "gain", 2.0),
        lambda model, patch: patch.setitem(globals(), "SETTINGS", {"gain": 2.0}),
        lambda model, patch: patch.setattr(Tuned, "shift", 1.0),
        lambda model, patch: patch.setattr(Tuned, "forward", lambda self, x: -self.layers(x)),
        lambda model, patch: setattr(model.layers[0], "stride", (2, 2)),
        lambda model, patch: setattr(model.layers[1], "negative_slope", 0.5),
        lambda model, patch: setattr(model.layers[1], "forward", torch.sin),
        lambda model, patch: model.layers[2].train(),
        lambda model, patch: model.layers.append(nn.Sigmoid()),
        lambda model, patch: model.layers.register_forward_hook(
            lambda *args: setattr(model, "scale", model.scale + 1)
        ),
        lambda model, patch: model.layers[0].register_forward_hook(
            lambda *args: setattr(model, "scale", model.scale + 1)
        ),
    ],
)
@torch.no_grad()
def test_a_graph_follows_all_that_it_was_made_from(change, monkeypatch):
    (theirs, ours), x = pair(Tuned(), frozen=True), torch.randn(2, 3, 6, 6)
    assert isinstance(ours.forward, FrozenForward)
    assert_close([ours(x)], [theirs(x)])
    for model in (theirs, ours):
        change(model, monkeypatch)
    assert_close([ours(x), ours(x)], [theirs(x), theirs(x)])


@torch.no_grad()
def test_a_graph_serves_any_shape_and_outlasts_many_changes():
    theirs, ours = pair(Tuned(), frozen=True)
    for scale in range(8):
        theirs.scale = ours.scale = scale
        x = torch.randn(*[2] * (scale % 2), 3, 4 + scale, 5)
        assert_close([ours(x)], [theirs(x)])
    with pytest.raises(RuntimeError, match="type"):
        ours(x.double())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_scripted_modules_are_left_alone():
    scripted = torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.ReLU()))
    (theirs, ours), x = (
        pair(nn.Sequential(nn.Linear(4, 4), scripted), frozen=True),
        torch.randn(3, 4),
    )
    assert_close([ours(x)], [theirs(x)])


def test_threads_may_all_make_the_first_call():
    theirs, ours = pair(resnet18(width=4, classes=10)[:5], frozen=True)
    x = torch.randn(1, 3, 16, 16)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda model: model(x), [copy.deepcopy(ours), theirs] * 4)
        assert_close(results, [theirs(x)] * 8)
