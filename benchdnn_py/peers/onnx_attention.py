"""ONNX Runtime's three attention operators, each on the layouts that it takes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from benchdnn_py import timing
from benchdnn_py.race.job import Array, Entry, Job, aligned_bytes, require
from primlib import Arg

_OPSET, _IR_VERSION = 23, 10


def entries(job: Job, open_session: Callable[[Any], Any]) -> Iterator[Entry]:
    require(not job.descs.keys() & {Arg.WORKSPACE, Arg.KV_LENGTHS}, "training or lengths")
    query, key, value = (job.inputs[arg] for arg in (Arg.QUERY, Arg.KEY, Arg.VALUE))
    (batch, heads, queries, _), (_, key_heads, keys, _) = query.shape, key.shape
    causal = job.op.causal if queries > 1 or job.op.causal != "bottom_right" else False
    require(not causal or queries == keys, "causality off the square")
    scale = {} if job.op.scale is None else {"scale": job.op.scale}
    mask = {"mask": job.inputs[Arg.MASK]} if Arg.MASK in job.descs else {}
    entry = partial(_entry, job, open_session, scale)

    whole = {
        name: np.broadcast_to(each, (*each.shape[:2], queries, keys)) for name, each in mask.items()
    }
    inputs = {"query": query, "key": key, "value": value, **whole}
    with suppress(errors.NotImplemented):
        yield entry("Attention", list(inputs), inputs, is_causal=int(bool(causal)))
    own = {"domain": "com.microsoft", "num_heads": heads}
    if heads == key_heads:
        inputs = {**inputs, "query": _heads_last(query)}
        names = ["query", "key", "value", "", "", *whole]
        yield entry("MultiHeadAttention", names, inputs, unidirectional=int(bool(causal)), **own)
    if not mask and (causal or queries == 1) and key.shape == value.shape:
        # It writes the newest keys and values into the cache, which already holds them.
        inputs = {
            "query": _heads_last(query),
            "key": _heads_last(key[:, :, -queries:]),
            "value": _heads_last(value[:, :, -queries:]),
            "key_cache": key,
            "value_cache": value,
            "last": np.full(batch, keys - 1, np.int32),
            "total": np.full(1, keys, np.int32),
        }
        yield entry("GroupQueryAttention", list(inputs), inputs, kv_num_heads=key_heads, **own)


def _heads_last(array: Array) -> Array:
    return array.swapaxes(1, 2).reshape(len(array), array.shape[2], -1)


def _aligned(array: Array) -> Array:
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _entry(
    job: Job,
    open_session: Callable[[Any], Any],
    scale: Mapping[str, float],
    operator: str,
    names: list[str],
    inputs: Mapping[str, Array],
    **attributes: Any,
) -> Entry:
    inputs = {name: _aligned(array) for name, array in inputs.items()}
    dst = np.zeros(job.descs[Arg.DST].dims, job.numpy_types[Arg.DST])
    is_flat = inputs["query"].ndim == 3
    outputs = {"dst": _aligned(_heads_last(dst) if is_flat else dst)}
    outputs |= {f"new_{name}": inputs[name] for name in inputs if name.endswith("cache")}

    def element(array: Array) -> int:
        return int(helper.np_dtype_to_tensor_dtype(array.dtype))

    def infos(arrays: Mapping[str, Array]) -> list[Any]:
        return [helper.make_tensor_value_info(n, element(a), a.shape) for n, a in arrays.items()]

    node = helper.make_node(operator, names, list(outputs), **{**attributes, **scale})
    graph = helper.make_graph([node], "job", infos(inputs), infos(outputs))
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid("com.microsoft", 1)]
    session = open_session(helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION))
    binding = session.io_binding()
    for bind, arrays in (binding.bind_input, inputs), (binding.bind_output, outputs):
        for name, array in arrays.items():
            bind(name, "cpu", 0, element(array), array.shape, array.ctypes.data)

    def results(_keep_alive: object = inputs) -> dict[Arg, Array]:
        batch, heads, queries, _ = dst.shape
        result = outputs["dst"]
        return {
            Arg.DST: result.reshape(batch, queries, heads, -1).swapaxes(1, 2) if is_flat else result
        }

    return Entry(timing.on_host(partial(session.run_with_iobinding, binding)), results)
