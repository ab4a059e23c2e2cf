"""PyTorch's products of 8-bit integers: its own, and the packed ones of oneDNN and FBGEMM."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

import primlib as pl
from benchdnn_py import timing
from benchdnn_py.peers import convolutions
from benchdnn_py.peers.integer_layers import layer_of
from benchdnn_py.race.job import Array, Calls, Entry, Job, require
from primlib import Arg


def entries(job: Job) -> Iterator[Entry]:
    def outputs(call: Callable[[], Any]) -> dict[Arg, Array]:
        result = call()
        values = result.int_repr() if result.is_quantized else result
        return {Arg.DST: values.numpy().reshape(job.descs[Arg.DST].dims)}

    require(job.engine[0] == "cpu", "integer product on CUDA")
    warnings.filterwarnings("ignore", ".*quantiz")  # It says that these tensors are deprecated.
    is_convolution = isinstance(job.op, convolutions.FORWARD_OPS)
    for call in _convolutions(job.with_free_tag("axb")) if is_convolution else _calls(job):
        yield Entry(timing.on_host(call), partial(outputs, call))


def _calls(job: Job) -> Calls:
    layer = layer_of(job)
    src, weights, dst = (torch.from_numpy(job.array(a)) for a in (Arg.SRC, Arg.WEIGHTS, Arg.DST))
    if isinstance(job.op, pl.InnerProductForward):
        src, weights = src.flatten(1), weights.flatten(1).T
    require(weights.ndim == 2 and weights.dtype == torch.int8, "batched or unsigned weights")
    bias = torch.tensor(job.inputs[Arg.BIAS]).float().flatten() if Arg.BIAS in job.descs else None
    may_pack = Arg.WEIGHTS in job.free
    if dst.dtype == torch.int32:
        require(job.attr == pl.Attr() and bias is None, "epilogue on s32")
        for laid_out in (weights.contiguous(), weights.T.contiguous().T) if may_pack else [weights]:
            yield partial(torch._int_mm, src, laid_out, out=dst)
        return

    require(may_pack, "quantised product on plain weights")
    rows = weights.T.contiguous()
    grid = torch.tensor(layer.weight_scales), torch.tensor(layer.weight_zero_points)
    # Without AMX its s8 layouts meet oneDNN's reference, which would take minutes to lose.
    if src.dtype == torch.uint8 or (src.dtype == torch.int8 and torch.cpu._is_amx_tile_supported()):
        packed = torch.ops.onednn.qlinear_prepack(rows, src.shape)
        last: tuple[Any, ...] = dst.dtype, "relu" if layer.rectifies else "none", [], ""
        linear = torch.ops.onednn.qlinear_pointwise.default
        yield partial(linear, src, *layer.src, packed, *grid, bias, *layer.dst, *last)

    is_dynamic = job.attr.dynamic_quantization
    require(is_dynamic or src.dtype == dst.dtype == torch.uint8, "kernel for these types")
    torch.backends.quantized.engine = "fbgemm"
    quantised = torch._make_per_channel_quantized_tensor(rows, grid[0].double(), grid[1], 0)
    packed = torch.ops.quantized.linear_prepack(quantised, bias)
    name = "linear_relu" if layer.rectifies else "linear"
    if is_dynamic:
        yield partial(getattr(torch.ops.quantized, f"{name}_dynamic").default, src, packed)
    else:
        src = torch._make_per_tensor_quantized_tensor(src, *layer.src)
        yield partial(getattr(torch.ops.quantized, name).default, src, packed, *layer.dst)


def _convolutions(job: Job) -> Calls:
    """FBGEMM's. Its other convolutions are oneDNN's, which races by itself."""
    layer, window = layer_of(job), convolutions.layer_of(job)
    src, weights = (torch.from_numpy(job.array(arg)) for arg in (Arg.SRC, Arg.WEIGHTS))
    types = [job.descs[arg].dtype for arg in (Arg.SRC, Arg.WEIGHTS, Arg.DST)]
    require(types == ["u8", "s8", "u8"], "convolution on these types")
    require(Arg.WEIGHTS in job.free and not job.op.is_transposed, "such quantised convolution")
    require(window.before == window.after and min(window.before) >= 0, "uneven padding")
    torch.backends.quantized.engine = "fbgemm"
    filters = weights.reshape(-1, *weights.shape[1 - src.ndim :])
    grid = torch.tensor(layer.weight_scales).double(), torch.tensor(layer.weight_zero_points)
    quantised = torch._make_per_channel_quantized_tensor(filters, *grid, 0)
    bias = torch.tensor(job.inputs[Arg.BIAS]).float() if Arg.BIAS in job.descs else None
    name = f"conv{src.ndim - 2}d"
    prepack = getattr(torch.ops.quantized, f"{name}_prepack")
    packed = prepack(quantised, bias, window.strides, window.before, window.dilation, window.groups)
    convolve = getattr(torch.ops.quantized, name + "_relu" * layer.rectifies)
    src = torch._make_per_tensor_quantized_tensor(src, *layer.src)
    yield partial(convolve, src, packed, *layer.dst)
