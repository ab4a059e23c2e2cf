"""Runs of neighbouring graph nodes that primlib can do together, in its own layouts."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch

from primlib.core.errors import UnimplementedError
from primlib.core.memory_desc import MemoryDesc
from primlib.functional import Packed, prepack
from primlib.functional.arguments import channels_last, is_channels_last
from primlib.torch.accelerated import REFUSALS, needs_gradient, suits
from primlib.torch.graphs import Node
from primlib.torch.layers import BatchNormalization, Convolution, Dense
from primlib.torch.translations import Translation, is_frozen_layer, translation_of
from primlib.tracing.calls import traced
from primlib.tracing.trace import Value, values_in

_Members: TypeAlias = dict[Node, Translation | None]
"""The nodes of a run. A frozen layer has no translation."""


def steps_of(nodes: list[Node]) -> Iterator["Node | Run"]:
    """A run starts at a frozen layer. Its other nodes are layers too, or go on from its values."""
    members: _Members = {}
    for node in nodes:
        translation = translation_of(node)
        is_layer = is_frozen_layer(node.target) and list(map(type, node.args)) == [Node]
        if (is_layer and not node.kwargs) or (
            translation and _continues(node, translation, members)
        ):
            members[node] = translation
            continue
        if members:
            yield Run(members)
            members = {}
        yield node


def _continues(node: Node, translation: Translation, members: _Members) -> bool:
    if not translation.shares_input:
        return any(it in members for it in node.inputs)
    # Values are never overwritten here, which makes no difference unless one is looked at again.
    source = node.args[0]
    is_inside = type(source) is Node and source in members
    return is_inside and all(user is node or user in members for user in source.users)


class Run:
    def __init__(self, members: _Members) -> None:
        self._members = members
        read = dict.fromkeys(it for node in members for it in node.inputs)
        self.inputs = [node for node in read if node not in members]
        self._outputs = [node for node in members if any(it not in members for it in node.users)]
        self._constants = {it: it.target.constants() for it in members if not members[it]}
        self._folded = {node: both for node in members if (both := self._fold(node))}
        self._call: Any = traced(self._on_values)

    def run(self, known: dict[Node, Any]) -> None:
        inputs, is_refused = [known[it] for it in self.inputs], False
        if (call := self._call) and all(map(suits, inputs)) and not needs_gradient(*inputs):
            try:
                known.update(zip(self._outputs, call(*inputs), strict=True))
                return
            except REFUSALS:
                is_refused = True
        own = dict(zip(self.inputs, inputs, strict=True))
        for node in self._members:
            node.run(own)
        known.update((node, own[node]) for node in self._outputs)
        if is_refused:  # The call was a valid one, so the run has something that primlib lacks.
            self._call = None

    def _on_values(self, *inputs: Value) -> Any:
        known: dict[Any, Any] = dict(zip(self.inputs, inputs, strict=True))
        trace, models, skipped = inputs[0].trace, list(inputs), set()
        for node, translation in self._members.items():
            args, kwargs = node.arguments(known)
            if translation or node in skipped:
                known[node] = translation.call(*args, **kwargs) if translation else args[0]
                continue
            layer, constants = node.target, self._constants[node]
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
        outputs = [known[node] for node in self._outputs]
        if len(values_in(outputs)) < len(outputs):
            raise UnimplementedError("a layer returns more than one array")
        if any(map(is_channels_last, models)):
            return tuple(outputs)
        return tuple(it.laid_out(MemoryDesc(it.dims, it.dtype)) for it in outputs)

    def _fold(self, node: Any) -> tuple[Any, SimpleNamespace] | None:
        """The batch norm that alone reads this layer, and constants that do the work of both."""
        user, *others = node.users or [None]
        if others or user not in self._members:
            return None
        layer, norm = node.target, user.target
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
