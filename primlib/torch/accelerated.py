"""What every accelerated layer does: choose its weights, and leave to PyTorch what it must."""

import operator
from types import SimpleNamespace
from typing import Any

import torch

from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.functional import prepack
from primlib.tracing.pytorch import is_plain

REFUSALS = InvalidArgumentsError, UnimplementedError
"""After one of these PyTorch takes over, to do the work or to raise its own error."""

HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
_TYPES = {torch.float32, torch.bfloat16, torch.float16}
_CLASSES = {torch.Tensor, torch.nn.Parameter}


def is_eager() -> bool:
    """Whether PyTorch is neither recording nor transforming the calls that it runs."""
    is_changed = torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu")
    return not is_changed and is_plain(requires_grad=False)


def suits(x: Any) -> bool:
    """Whether primlib should take `x`."""
    return is_eager() and type(x) in _CLASSES and x.is_cpu and x.dtype in _TYPES


def needs_gradient(*tensors: Any) -> bool:
    return torch.is_grad_enabled() and any(getattr(it, "requires_grad", False) for it in tensors)


def is_plain_module(module: Any) -> bool:
    """Whether a call of it runs its class's `forward`, and nothing else."""
    attributes = vars(module)
    return "forward" not in attributes and not any(attributes[name] for name in HOOKS)


def _can_be_packed(tensor: Any) -> bool:
    is_of_a_type = tensor.dtype in _TYPES or tensor.dtype == torch.int64  # a batch norm's counter
    return type(tensor) in _CLASSES and tensor.is_cpu and is_of_a_type


class Accelerated(torch.nn.Module):  # type: ignore[misc]
    """Comes before the PyTorch class among a layer's bases."""

    _is_frozen = False
    _constants: SimpleNamespace | None = None
    _copied: tuple[Any, ...] = ()
    """The tensors that the constants were taken from."""

    def compute(self, x: Any, weights: Any) -> Any:
        """`weights` is the layer itself, or has constants under the same names."""
        raise NotImplementedError

    def forward(self, input: Any) -> Any:
        y = self.attempt(input)
        return super().forward(input) if y is None else y

    def attempt(self, x: Any, **options: Any) -> Any:
        """None if the call is left to PyTorch."""
        try:
            return self.compute(x, self.weights_for(x), **options) if suits(x) else None
        except REFUSALS:
            return None

    def weights_for(self, *inputs: Any) -> Any:
        return (self._is_frozen and not needs_gradient(*inputs) and self.constants()) or self

    def set_frozen(self, is_frozen: bool) -> None:
        self._is_frozen, self._constants = is_frozen, None
        self.constants()

    def constants(self) -> SimpleNamespace | None:
        """None unless it is frozen. A hook or a parametrisation may be computing the weights."""
        if not self._is_frozen or self.training or self._forward_pre_hooks or self._modules:
            return None
        tensors, copied = (*self._parameters.values(), *self._buffers.values()), self._copied
        if len(tensors) != len(copied) or not all(map(operator.is_, tensors, copied)):
            self._constants = None
        if self._constants is None and self._has_plain_weights():
            self._constants, self._copied = self.copy_weights(), tensors
        return self._constants

    def _has_plain_weights(self) -> bool:
        """A tensor in an ordinary attribute has taken the place of a parameter."""
        is_replaced = any(isinstance(it, torch.Tensor) for it in vars(self).values())
        return not is_replaced and all(map(_can_be_packed, (*self.parameters(), *self.buffers())))

    def copy_weights(self) -> SimpleNamespace:
        tensors = {**self._parameters, **self._buffers}
        floats = (name for name, it in tensors.items() if it is not None and it.dtype in _TYPES)
        return SimpleNamespace(**tensors | {name: prepack(tensors[name]) for name in floats})

    # Each of these announces new weights, so the copies are taken again when they are next needed.

    def train(self, mode: bool = True) -> Any:
        if mode:
            self._constants = None
        return super().train(mode)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._constants = None
        return super()._apply(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._constants = None
        super()._load_from_state_dict(*args, **kwargs)
