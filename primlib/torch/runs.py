"""Runs of neighbouring graph nodes that primlib can do together, in its own layouts."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import fx

from primlib.core.errors import UnimplementedError
from primlib.core.memory_desc import MemoryDesc
from primlib.functional import Packed, prepack
from primlib.functional.arguments import channels_last, is_channels_last
from primlib.torch.accelerated import REFUSALS, needs_gradient, suits
from primlib.torch.layers import BatchNormalization, Convolution, Dense
from primlib.torch.translations import Translation, is_frozen_layer, translation_of
from primlib.tracing.calls import traced
from primlib.tracing.trace import Value, values_in


class _Step(NamedTuple):
    """A node as it was before the graph changed."""

    node: Any
    args: Any
    kwargs: Any
    original: Any
    translation: Translation | None
    """None for a frozen layer."""


def runs_of(graph: Any) -> Iterator["Run"]:
    """Each starts at a frozen layer. Its other nodes are layers too, or go on from its values."""
    steps: dict[Any, _Step] = {}
    for node in graph.graph.nodes:
        original = graph.get_submodule(node.target) if node.op == "call_module" else node.target
        translation = translation_of(node, original)
        is_layer = is_frozen_layer(original) and len(node.args) == 1 and not node.kwargs
        if is_layer or (translation and _continues(node, translation, steps)):
            steps[node] = _Step(node, node.args, node.kwargs, original, translation)
        elif steps:
            yield Run(steps)
            steps = {}


def _continues(node: Any, translation: Translation, steps: dict[Any, _Step]) -> bool:
    if not translation.shares_input:
        return any(it in steps for it in node.all_input_nodes)
    # Values are never overwritten here, which makes no difference unless one is looked at again.
    source = node.args[0]
    return source in steps and all(user is node or user in steps for user in source.users)


class Run:
    def __init__(self, steps: dict[Any, _Step]) -> None:
        self._steps, self.nodes = steps, list(steps)
        read = dict.fromkeys(it for node in steps for it in node.all_input_nodes)
        self.inputs = [node for node in read if node not in steps]
        self.outputs = [node for node in steps if any(user not in steps for user in node.users)]
        self._constants = {
            node: step.original.constants() for node, step in steps.items() if not step.translation
        }
        self._folded = {node: both for node in steps if (both := self._fold(node))}
        self._call: Any = traced(self._on_values)

    def __call__(self, *inputs: Any) -> Any:
        if self._call is None or not all(map(suits, inputs)) or needs_gradient(*inputs):
            return self._on_pytorch(inputs)
        try:
            return self._call(*inputs)
        except REFUSALS:
            pass
        outputs = self._on_pytorch(inputs)
        self._call = None  # The call was a valid one, so the run has something that primlib lacks.
        return outputs

    def _on_pytorch(self, inputs: tuple[Any, ...]) -> Any:
        known = dict(zip(self.inputs, inputs, strict=True))
        for node, step in self._steps.items():
            args, kwargs = fx.map_arg((step.args, step.kwargs), known.__getitem__)
            call = (
                getattr(torch.Tensor, step.original) if node.op == "call_method" else step.original
            )
            known[node] = call(*args, **kwargs)
        return [known[node] for node in self.outputs]

    def _on_values(self, *inputs: Value) -> Any:
        known: dict[Any, Any] = dict(zip(self.inputs, inputs, strict=True))
        trace, models, skipped = inputs[0].trace, list(inputs), set()
        for node, step in self._steps.items():
            args, kwargs = fx.map_arg((step.args, step.kwargs), known.__getitem__)
            if step.translation or node in skipped:
                known[node] = (
                    step.translation.call(*args, **kwargs) if step.translation else args[0]
                )
                continue
            layer, constants = step.original, self._constants[node]
            if node in self._folded and args[0].rank == len(constants.weight.shape):
                norm, constants = self._folded[node]
                skipped.add(norm)
            weights = {
                name: trace.constant(it) if isinstance(it, Packed) else it
                for name, it in vars(constants).items()
            }
            known[node] = y = layer.compute(args[0], SimpleNamespace(**weights))
            if isinstance(layer, Convolution) and y.rank == weights["weight"].rank:
                models.append(weights["weight"])
                known[node] = y.laid_out(channels_last(y.dims, y.dtype))
        outputs = [known[node] for node in self.outputs]
        if len(values_in(outputs)) < len(outputs):
            raise UnimplementedError("a layer returns more than one array")
        if any(map(is_channels_last, models)):
            return tuple(outputs)
        return tuple(it.laid_out(MemoryDesc(it.dims, it.dtype)) for it in outputs)

    def _fold(self, node: Any) -> tuple[Any, SimpleNamespace] | None:
        """The batch norm that alone reads this layer, and constants that do the work of both."""
        user, *others = node.users or [None]
        if others or user not in self._steps:
            return None
        layer, norm = self._steps[node].original, self._steps[user].original
        if not (isinstance(layer, Convolution | Dense) and isinstance(norm, BatchNormalization)):
            return None
        own, its = self._constants[node], self._constants[user]
        channels, *rest = own.weight.shape
        if not its.running_mean or its.running_mean.shape != (channels,):
            return None
        if 1 + len(rest) not in norm._ranks:
            return None
        factor = _exact(its.weight, 1) / (_exact(its.running_var, 1) + norm.eps).sqrt()
        bias = (_exact(own.bias, 0) - _exact(its.running_mean, 0)) * factor + _exact(its.bias, 0)
        weight = torch.from_dlpack(own.weight.values)
        scaled = weight * factor.reshape(channels, *[1] * len(rest))
        weight, bias = (prepack(it.to(weight.dtype)) for it in (scaled, bias))
        return user, SimpleNamespace(weight=weight, bias=bias)


def _exact(packed: Packed | None, absent: float) -> Any:
    return absent if packed is None else torch.from_dlpack(packed.values).double()
