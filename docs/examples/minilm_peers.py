"""The encoder of minilm.py on PyTorch and ONNX Runtime, with the same joined weights."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import primlib as pl
from benchdnn_py import timing
from benchdnn_py.race.job import Entry
from benchdnn_py.race.models import ModelJob
from docs.examples.minilm import Affine
from primlib import Arg


def _quantised(affine: Affine) -> tuple[np.ndarray, np.ndarray]:
    weights = pl.quantize(affine.weights, "s8", axis=-1)
    return weights.codes, weights.scales.ravel()


def torch_entries(job: ModelJob, int8: bool) -> Iterator[Entry]:
    """Plain linear layers and the two packed kinds that its compiler emits; in int8, FBGEMM's."""
    import torch
    from torch.nn import functional

    warnings.filterwarnings("ignore", ".*quantiz")  # It says that these tensors are deprecated.
    network, ids, kept = job.model, torch.tensor(job.inputs), {}
    mkldnn, mkl, tokens = torch.ops.mkldnn, torch.ops.mkl, len(ids)

    def constants(affine: Affine, pack: Callable | None = None) -> list[Any]:
        if id(affine) not in kept:
            weights, bias = map(torch.tensor, affine)
            kept[id(affine)] = [weights, bias, *([pack(weights, tokens)] if pack else [])]
        return kept[id(affine)]

    def plain(x: Any, affine: Affine, activates: bool = False) -> Any:
        y = functional.linear(x, *constants(affine))
        return functional.gelu(y) if activates else y

    def on_onednn(x: Any, affine: Affine, activates: bool = False) -> Any:
        _, bias, packed = constants(affine, mkldnn._reorder_linear_weight)
        last = ("gelu", [], "none") if activates else ("none", [], "")
        return mkldnn._linear_pointwise.default(x, packed, bias, *last)

    def on_mkl(x: Any, affine: Affine, activates: bool = False) -> Any:
        weights, bias, packed = constants(affine, mkl._mkl_reorder_linear_weight)
        y = mkl._mkl_linear.default(x, packed, weights, bias, tokens)
        return functional.gelu(y) if activates else y

    def quantised(x: Any, affine: Affine, activates: bool = False) -> Any:
        if id(affine) not in kept:
            codes, scales = map(torch.tensor, _quantised(affine))
            grid = scales.double(), torch.zeros(len(scales), dtype=torch.int64)
            weights = torch._make_per_channel_quantized_tensor(codes, *grid, 0)
            kept[id(affine)] = torch.ops.quantized.linear_prepack(
                weights, torch.tensor(affine.bias)
            )
        y = torch.ops.quantized.linear_dynamic(x, kept[id(affine)], True)
        return functional.gelu(y) if activates else y

    def norm(x: Any, affine: Affine) -> Any:
        return functional.layer_norm(x, affine.bias.shape, *constants(affine), network.epsilon)

    def run(linear: Callable, ids: Any) -> Any:
        x = norm(functional.embedding(ids, words).add_(positions), network.embedding_norm)
        for layer in network.layers:
            heads = linear(x, layer.query_key_value).view(1, tokens, 3, network.heads, -1)
            attended = functional.scaled_dot_product_attention(
                *heads.permute(2, 0, 3, 1, 4).unbind()
            )
            attended = attended.transpose(1, 2).reshape(tokens, -1)
            x = norm(linear(attended, layer.attention_output).add_(x), layer.attention_norm)
            expanded = linear(x, layer.expansion, activates=True)
            x = norm(linear(expanded, layer.contraction).add_(x), layer.output_norm)
        return functional.normalize(x.sum(0), dim=0)

    words, positions = torch.tensor(network.words), torch.tensor(network.positions[:tokens])
    on_floats = plain, on_onednn, *[on_mkl] * torch.backends.mkl.is_available()
    for linear in [quantised] if int8 else on_floats:
        kept.clear()
        # A trace keeps its own weights, and takes Python out of the timing.
        run(linear, ids)
        module = torch.nn.Module()
        module.forward = lambda x, how=linear: run(how, x)
        for key, packed in kept.items():
            if isinstance(packed, torch.ScriptObject):
                setattr(module, f"packed_{key}", packed)
        traced = torch.jit.trace(module, ids, check_trace=False)
        call = partial(traced, ids)
        yield Entry(timing.on_host(call), lambda call=call: {Arg.DST: call().numpy()})


def onnxruntime_entries(job: ModelJob, int8: bool) -> Iterator[Entry]:
    """The fused operators that its transformer optimiser emits, with each kind of attention."""
    for has_own_projection in (False,) if int8 else (True, False):
        yield _onnxruntime_entry(job, has_own_projection, int8)


def _onnxruntime_entry(job: ModelJob, has_own_projection: bool, int8: bool) -> Entry:
    from benchdnn_py.peers.onnx_graph import Graph

    network, ids, graph = job.model, job.inputs[None], Graph()
    node, fused = graph.node, partial(graph.node, domain="com.microsoft")

    def product(x: str, affine: Affine) -> str:
        if int8:
            codes, scales = _quantised(affine)
            return fused("DynamicQuantizeMatMul", x, codes.T.copy(), scales)
        return node("MatMul", x, affine.weights.T.copy())

    def attend(x: str, affine: Affine) -> str:
        if has_own_projection:
            return fused(
                "Attention", x, affine.weights.T.copy(), affine.bias, num_heads=network.heads
            )
        parts = (product(x, Affine(each, affine.bias)) for each in np.split(affine.weights, 3))
        return fused("MultiHeadAttention", *parts, affine.bias, num_heads=network.heads)

    def residual(x: str, branch: str, affine: Affine, norm: Affine) -> str:
        inputs = product(branch, affine), x, *norm, affine.bias
        return fused("SkipLayerNormalization", *inputs, epsilon=network.epsilon)

    x = node("Add", node("Gather", network.words, "ids"), network.positions[: ids.size])
    x = node("LayerNormalization", x, *network.embedding_norm, epsilon=network.epsilon)
    for layer in network.layers:
        attended = attend(x, layer.query_key_value)
        x = residual(x, attended, layer.attention_output, layer.attention_norm)
        expanded = fused("BiasGelu", product(x, layer.expansion), layer.expansion.bias)
        x = residual(x, expanded, layer.contraction, layer.output_norm)
    total = node("ReduceSum", x, np.array([0, 1]), keepdims=0)
    return graph.entry({"ids": ids}, node("LpNormalization", total), job.expected)
