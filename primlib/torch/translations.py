"""What a graph node without weights does, as a function of traced values."""

import inspect
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from primlib import functional
from primlib.core.errors import UnimplementedError
from primlib.core.parameters import checked
from primlib.functional.arguments import axis_of, broadcast_dims, refuse, require_array
from primlib.torch.accelerated import Accelerated
from primlib.torch.graphs import Node
from primlib.tracing.arithmetic import binary, converted, scaled
from primlib.tracing.trace import Value


class Translation(NamedTuple):
    call: Callable[..., Any]
    shares_input: bool = False
    """Whether PyTorch's result may lie in the memory of the first argument."""


# Each has attributes with the names of its function's parameters.
_ACTIVATIONS = {
    nn.ReLU: "relu",
    nn.ReLU6: "relu6",
    nn.LeakyReLU: "leaky_relu",
    nn.Hardtanh: "hardtanh",
    nn.ELU: "elu",
    nn.SELU: "selu",
    nn.GELU: "gelu",
    nn.SiLU: "silu",
    nn.Mish: "mish",
    nn.Hardswish: "hardswish",
    nn.Hardsigmoid: "hardsigmoid",
    nn.Sigmoid: "sigmoid",
    nn.Tanh: "tanh",
    nn.Softplus: "softplus",
}
_POOLINGS = ("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d")
_FUNCTIONS = {
    **{getattr(nn.functional, name): name for name in (*_ACTIVATIONS.values(), *_POOLINGS)},
    **{getattr(torch, name): name for name in ("relu", "sigmoid", "tanh")},
    **{name: name for name in ("relu", "sigmoid", "tanh")},
}
_OPERATORS = {
    **dict.fromkeys((operator.add, operator.iadd, torch.add, "add", "add_"), "add"),
    **dict.fromkeys((operator.mul, operator.imul, torch.mul, "mul", "mul_"), "mul"),
}
_IN_PLACE = (operator.iadd, operator.imul, "add_", "mul_")


def is_frozen_layer(module: Any) -> bool:
    is_layer = isinstance(module, Accelerated) and not isinstance(module, nn.RNNBase)
    return is_layer and module.constants() is not None


def translation_of(node: Node) -> Translation | None:
    original = node.target
    if not node.args:
        return None
    if isinstance(original, nn.Module):
        return _of_module(original) if len(node.args) == 1 and not node.kwargs else None
    if original in _FUNCTIONS:
        return _of_function(getattr(functional, _FUNCTIONS[original]), node.args, node.kwargs)
    if original in _OPERATORS and len(node.args) == 2 and not node.kwargs:
        return Translation(partial(_combined, _OPERATORS[original]), original in _IN_PLACE)
    return Translation(_flattened, True) if original in (torch.flatten, "flatten") else None


def _of_module(module: Any) -> Translation | None:
    kind = type(module)
    if kind in _ACTIVATIONS:
        function = getattr(functional, _ACTIVATIONS[kind])
        names = list(inspect.signature(function).parameters)[1:]
        options = {name: getattr(module, name) for name in names}
        is_in_place = bool(options.pop("inplace", False))
        return Translation(partial(function, **options), is_in_place)
    if kind is nn.Identity or (kind in (nn.Dropout, nn.Dropout2d) and not module.training):
        return Translation(lambda x: x, True)
    if kind is nn.Flatten:
        return Translation(lambda x: _flattened(x, module.start_dim, module.end_dim), True)
    return None


def _of_function(function: Any, args: Any, kwargs: Any) -> Translation | None:
    signature = inspect.signature(function)
    try:
        is_in_place = signature.bind(*args, **kwargs).arguments.get("inplace", False)
    except TypeError:
        return None

    def call(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        return function(**{name: it for name, it in given.items() if name != "inplace"})

    return Translation(call, bool(is_in_place))


def _combined(algorithm: str, x: Any, y: Any) -> Value:
    x, y = (x, y) if isinstance(x, Value) else (y, x)
    x = require_array("an operand", x)
    if isinstance(y, int | float):
        return converted(scaled(x, y) if algorithm == "mul" else scaled(x, 1, y), x.dtype)
    if require_array("an operand", y).dtype != x.dtype:
        raise UnimplementedError(f"the operands are {x.dtype} and {y.dtype}; expected one type")
    broadcast_dims(input=x.dims, other=y.dims)
    return binary(x, algorithm, y, x.dtype)


def _flattened(input: Any, start_dim: int = 0, end_dim: int = -1) -> Value:
    x = require_array("input", input)
    start, end = (axis_of(checked("dim", it, int), x) for it in (start_dim, end_dim))
    if start > end:
        refuse("start_dim", start_dim, f"at most end_dim, {end_dim}")
    return x.reshape(*x.dims[:start], math.prod(x.dims[start : end + 1]), *x.dims[end + 1 :])
