"""Convolution, linear, normalisation and pooling layers."""

import inspect
from typing import Any

import torch
from torch import nn

from primlib import functional
from primlib.core.errors import InvalidArgumentsError
from primlib.torch.accelerated import Accelerated


def _rank(x: Any) -> int:
    return int(x.dim() if isinstance(x, torch.Tensor) else x.rank)


class Convolution(Accelerated):
    def compute(self, x: Any, weights: Any) -> Any:
        padding = self.padding
        if self.padding_mode != "zeros":
            pad = nn.functional.pad if isinstance(x, torch.Tensor) else functional.pad
            x, padding = pad(x, self._reversed_padding_repeated_twice, self.padding_mode), 0
        window = self.stride, padding, self.dilation, self.groups
        return self._function(x, weights.weight, weights.bias, *window)


class _TransposedConvolution(Accelerated):
    def forward(self, input: Any, output_size: Any = None) -> Any:
        if output_size is None:
            return super().forward(input)
        window = self.stride, self.padding, self.kernel_size, len(self.stride), self.dilation
        added = self._output_padding(input, output_size, *window)
        y = self.attempt(input, output_padding=added)
        return super(Accelerated, self).forward(input, output_size) if y is None else y

    def compute(self, x: Any, weights: Any, output_padding: Any = None) -> Any:
        added = output_padding or self.output_padding
        window = self.stride, self.padding, added, self.groups, self.dilation
        return self._function(x, weights.weight, weights.bias, *window)


class Dense(Accelerated):
    def compute(self, x: Any, weights: Any) -> Any:
        return self._function(x, weights.weight, weights.bias)


class BatchNormalization(Accelerated):
    def compute(self, x: Any, weights: Any) -> Any:
        _require_rank(x, self._ranks)
        training, tracks, momentum = self.training, self.track_running_stats, self.momentum
        counter = self.num_batches_tracked if training and tracks else None
        if momentum is None:
            momentum = 0.0 if counter is None else 1 / (int(counter) + 1)
        mean, variance = weights.running_mean, weights.running_var
        running = (None, None) if training and not tracks else (mean, variance)
        training = training or mean is None
        y = self._function(x, *running, weights.weight, weights.bias, training, momentum, self.eps)
        if counter is not None:
            counter.add_(1)
        return y


class _InstanceNorm(Accelerated):
    def compute(self, x: Any, weights: Any) -> Any:
        _require_rank(x, self._ranks)
        tensors = weights.running_mean, weights.running_var, weights.weight, weights.bias
        uses_input = self.training or not self.track_running_stats
        return self._function(x, *tensors, uses_input, self.momentum or 0.0, self.eps)


class _LayerNorm(Accelerated):
    def compute(self, x: Any, weights: Any) -> Any:
        return self._function(x, self.normalized_shape, weights.weight, weights.bias, self.eps)


class _RMSNorm(Accelerated):
    def forward(self, x: Any) -> Any:
        return super().forward(x)

    def compute(self, x: Any, weights: Any) -> Any:
        return self._function(x, self.normalized_shape, weights.weight, self.eps)


class _GroupNorm(Accelerated):
    def compute(self, x: Any, weights: Any) -> Any:
        return self._function(x, self.num_groups, weights.weight, weights.bias, self.eps)


class _Unweighted(Accelerated):
    """Its function's parameters are attributes of the layer."""

    def compute(self, x: Any, weights: Any) -> Any:
        return self._function(x, *[getattr(self, name) for name in self._attributes])


def _require_rank(x: Any, ranks: tuple[int, ...]) -> None:
    if _rank(x) not in ranks:
        raise InvalidArgumentsError(f"input has {_rank(x)} axes; expected one of {ranks}")


def _twin(behaviour: type, name: str, function: str, *ranks: int) -> type:
    """A subclass of PyTorch's layer, which pickle finds here under the same name."""
    called = getattr(functional, function)
    attributes = list(inspect.signature(called).parameters)[1:]
    members = {"_function": staticmethod(called), "_ranks": ranks, "_attributes": attributes}
    twin = type(name, (behaviour, getattr(nn, name)), {"__module__": __name__, **members})
    globals()[name] = twin
    return twin


def _twins_with_axes(count: int) -> list[type]:
    axes, rank = f"{count}d", count + 2
    batch_ranks = (2, rank) if count == 1 else (rank,)
    return [
        _twin(Convolution, f"Conv{axes}", f"conv{axes}"),
        _twin(_TransposedConvolution, f"ConvTranspose{axes}", f"conv_transpose{axes}"),
        _twin(BatchNormalization, f"BatchNorm{axes}", "batch_norm", *batch_ranks),
        _twin(_InstanceNorm, f"InstanceNorm{axes}", "instance_norm", rank),
        _twin(_Unweighted, f"MaxPool{axes}", f"max_pool{axes}"),
        _twin(_Unweighted, f"AvgPool{axes}", f"avg_pool{axes}"),
        _twin(_Unweighted, f"AdaptiveAvgPool{axes}", f"adaptive_avg_pool{axes}"),
    ]


TWINS = [
    _twin(Dense, "Linear", "linear"),
    _twin(_LayerNorm, "LayerNorm", "layer_norm"),
    _twin(_RMSNorm, "RMSNorm", "rms_norm"),
    _twin(_GroupNorm, "GroupNorm", "group_norm"),
    _twin(_Unweighted, "LocalResponseNorm", "local_response_norm"),
    *(twin for count in (1, 2, 3) for twin in _twins_with_axes(count)),
]
