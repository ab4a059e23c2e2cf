"""PyTorch's products on packed weights of 8 and 4 bits."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from benchdnn_py import timing
from benchdnn_py.peers.compressed_layers import CompressedLayer, layer_of
from benchdnn_py.race.job import Array, Entry, Job, lookup, require
from primlib import Arg

_TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}


def entries(job: Job) -> Iterator[Entry]:
    """Its fastest kernels take src in bf16, which it gets beforehand where `fpmath` allows."""
    require(job.engine[0] == "cpu", "packed product on CUDA")
    layer, dims = layer_of(job), job.descs[Arg.DST].dims
    src = torch.from_numpy(job.inputs[Arg.SRC].astype(np.float32)).flatten(0, -2)

    def outputs(call: Callable[[], Any]) -> dict[Arg, Array]:
        return {Arg.DST: call()[:, : dims[-1]].float().numpy().reshape(dims)}

    own = lookup(_TYPES, job.descs[Arg.SRC].dtype)
    for dtype in {own, torch.bfloat16} if job.attr.fpmath in ("bf16", "any") else {own}:
        call = (_on_bytes if layer.bits == 8 else _on_nibbles)(layer, src.to(dtype))
        yield Entry(timing.on_host(call), partial(outputs, call))


def _on_bytes(layer: CompressedLayer, src: Any) -> Callable[[], Any]:
    require(layer.is_symmetric and layer.scales.shape[1] == 1, "groups or zero points on 8 bits")
    codes = torch.from_numpy((layer.codes ^ 128).view(np.int8)).contiguous().clone()
    scales = torch.from_numpy(layer.scales[:, 0]).to(src.dtype)
    return partial(torch._weight_int8pack_mm, src, codes, scales)


def _on_nibbles(layer: CompressedLayer, src: Any) -> Callable[[], Any]:
    layer, group = layer.in_groups(256, 128, 64, 32)
    padding = (0, -len(layer.codes) % 16), (0, 0)
    offsets = (8 - layer.zero_points) * layer.scales
    factors = np.stack([np.pad(each, padding).T for each in (layer.scales, offsets)], -1)
    codes = torch.from_numpy(np.pad(layer.codes, padding)).to(torch.int32).contiguous()
    packed = torch._convert_weight_to_int4pack_for_cpu(codes, 1)
    grid = torch.from_numpy(factors).to(src.dtype).contiguous()
    return partial(torch._weight_int4pack_mm_for_cpu, src, packed, group, grid)
