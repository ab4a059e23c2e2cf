"""Runs the layers of a PyTorch model on primlib. Only this import needs PyTorch."""

from typing import TypeVar

try:
    from torch import nn
except ImportError as error:
    raise ImportError("primlib.torch needs PyTorch: `pip install torch`") from error

from primlib.core.errors import require_type
from primlib.core.parameters import checked
from primlib.torch import layers, recurrent
from primlib.torch.accelerated import Accelerated
from primlib.torch.frozen import FrozenForward, freeze

__all__ = ["accelerate"]

ModuleT = TypeVar("ModuleT")

_TWINS = {twin.__bases__[-1]: twin for twin in (*layers.TWINS, *recurrent.TWINS)}


def accelerate(model: ModuleT, frozen: bool = False) -> ModuleT:
    """Changes `model` in place, and returns it.

    Each layer that primlib has becomes a subclass of itself, with the same parameters, buffers and
    hooks, which it reads at every call. `frozen` is for inference: it calls `model.eval()`, keeps
    packed copies of the weights, and folds batch norms, activations and sums into other layers.
    """
    require_type("model", model, nn.Module)
    root: nn.Module = model
    frozen = checked("frozen", frozen, bool)
    if frozen:
        root.eval()
    for module in root.modules():
        if isinstance(vars(module).get("forward"), FrozenForward):
            del module.forward
        if type(module) in _TWINS:
            module.__class__ = _TWINS[type(module)]
        if isinstance(module, Accelerated):
            module.set_frozen(frozen)
    if frozen:
        freeze(root)
    return model
