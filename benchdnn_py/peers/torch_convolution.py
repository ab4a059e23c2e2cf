"""PyTorch's convolutions: in both memory formats, and on packed weights with a fused relu."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import primlib as pl
from benchdnn_py.peers.convolutions import Layer, layer_of
from benchdnn_py.race.job import Activated, Calls, Job, require
from primlib import Arg

torch.backends.cudnn.benchmark = True

Tensor = Any
_RELU = [pl.post.eltwise("relu")]


def calls(job: Job, tensors: dict[Arg, Tensor]) -> Calls:
    layer, op = layer_of(job), job.op
    require(layer.before == layer.after and min(layer.before) >= 0, "uneven padding")
    src_arg, weights_arg, dst_arg = op.parts[:: -1 if op.is_transposed else 1]
    weights = _from_groups(tensors[weights_arg], layer, op.is_transposed)
    unused = layer.unused if op.is_transposed else [0] * len(layer.unused)
    window = layer.strides, layer.before, layer.dilation, op.is_transposed, unused, layer.groups
    choices = (
        _formats(tensors[src_arg], src_arg in job.free),
        _formats(weights, weights_arg in job.free),
        _formats(tensors[dst_arg], dst_arg in job.free),
    )
    for src, weights, dst in dict.fromkeys(zip(*choices, strict=True)):
        if Arg.DST not in tensors:
            yield partial(_gradients, job, layer, (dst, src, weights, dst.shape[1:2], *window))
            continue
        bias = tensors[Arg.BIAS].to(src.dtype) if Arg.BIAS in tensors else None
        yield partial(torch.convolution, src, weights, bias, *window)
        if not op.is_transposed and src.ndim > 3:
            yield from _fused(job, layer, src, weights, bias)


def _formats(tensor: Tensor, is_free: bool) -> Iterator[Tensor]:
    """Channels first and then last, where the peer may choose."""
    if not is_free:
        return itertools.repeat(tensor, 2)
    return iter((tensor.contiguous(), tensor.movedim(1, -1).contiguous().movedim(-1, 1)))


def _from_groups(weights: Tensor, layer: Layer, is_transposed: bool) -> Tensor:
    """([G,] O, I, ...) as (G * O, I, ...), or for a deconvolution as (G * I, O, ...)."""
    grouped = weights if weights.ndim > len(layer.kernel) + 2 else weights[None]
    return (grouped.transpose(1, 2) if is_transposed else grouped).flatten(0, 1)


def _fused(job: Job, layer: Layer, src: Tensor, weights: Tensor, bias: Tensor) -> Calls:
    rectifies = job.activations() == _RELU
    if src.is_cuda and rectifies:
        window = layer.strides, layer.before, layer.dilation, layer.groups
        yield Activated(torch.cudnn_convolution_relu, src, weights, bias, *window)
    elif src.is_cpu and Arg.WEIGHTS in job.free:
        window = layer.before, layer.strides, layer.dilation, layer.groups
        packed = torch.ops.mkldnn._reorder_convolution_weight(weights, *window, src.shape)
        kind, function = (Activated, "relu") if rectifies else (partial, "none")
        convolve = torch.ops.mkldnn._convolution_pointwise.default
        yield kind(convolve, src, packed, bias, *window, function, [], "")


def _gradients(job: Job, layer: Layer, arguments: tuple[Any, ...]) -> dict[Arg, Tensor]:
    names = Arg.DIFF_SRC, Arg.DIFF_WEIGHTS, Arg.DIFF_BIAS
    wanted = [name in job.descs for name in names]
    gradients = list(torch.ops.aten.convolution_backward.default(*arguments, wanted))
    if job.op.is_transposed and Arg.DIFF_WEIGHTS in job.descs:
        gradients[1] = gradients[1].unflatten(0, (layer.groups, -1)).transpose(1, 2)
    return dict(itertools.compress(zip(names, gradients, strict=True), wanted))
