"""What the tests of `primlib.torch` share."""

import copy

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn

from primlib.torch import accelerate  # noqa: E402

HEAVY = ("conv", "addmm", "linear", "norm", "lstm", "gru", "rnn", "pool")


class Operators(torch.overrides.TorchFunctionMode):
    """Notes the names of the PyTorch functions that run inside it."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.add(function.__name__)
        return function(*args, **(kwargs or {}))

    def having(self, *parts):
        return [name for name in self.names if any(part in name for part in parts)]


def pair(model, frozen=False):
    """The model, with statistics that are not the first ones, and its accelerated copy."""
    for name, tensor in model.state_dict().items():
        if "running" in name or (tensor.dim() == 1 and name.endswith("weight")):
            tensor.uniform_(0.5, 1.5)
    return model.train(not frozen), accelerate(copy.deepcopy(model), frozen)


def flat(result):
    if isinstance(result, nn.utils.rnn.PackedSequence):
        return [result.data]
    return [it for each in result for it in flat(each)] if type(result) is tuple else [result]


def assert_close(actual, expected, tolerance=1e-4):
    for ours, theirs in zip(actual, expected, strict=True):
        scale = max(theirs.abs().max().item(), 1)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * scale)
