"""The ResNets of resnet.py on PyTorch and ONNX Runtime, with the same folded weights."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchdnn_py import timing
from benchdnn_py.race.job import Entry
from benchdnn_py.race.models import ModelJob
from docs.examples.resnet import Layer, Network
from primlib import Arg


def features(network: Network, x: Any, convolve: Callable, pool: Callable) -> Any:
    """`convolve(x, layer, rectifies, addend)` and `pool(x)` are a library's."""
    x = pool(convolve(x, network.stem, True, None))
    for (*layers, last), shortcut in network.blocks:
        branch = x
        for layer in layers:
            branch = convolve(branch, layer, True, None)
        x = convolve(branch, last, True, convolve(x, shortcut, False, None) if shortcut else x)
    return x


def torch_entries(job: ModelJob) -> Iterator[Entry]:
    """Plain calls in both memory formats, and the packed, fused calls that its compiler emits."""
    import torch
    from torch.nn import functional

    mkldnn, network, packed = torch.ops.mkldnn, job.model, {}

    def plain(x: Any, layer: Layer, rectifies: bool, addend: Any) -> Any:
        if id(layer) not in packed:
            weights = torch.tensor(layer.weights).contiguous(memory_format=layout)
            packed[id(layer)] = weights, torch.tensor(layer.bias), layer.stride, layer.padding
        y = functional.conv2d(x, *packed[id(layer)])
        y = y if addend is None else y.add_(addend)
        return y.relu_() if rectifies else y

    def fused(x: Any, layer: Layer, rectifies: bool, addend: Any) -> Any:
        if id(layer) not in packed:
            window = [layer.padding] * 2, [layer.stride] * 2, [1, 1], 1
            weights = mkldnn._reorder_convolution_weight(
                torch.tensor(layer.weights), *window, x.shape
            )
            packed[id(layer)] = weights, torch.tensor(layer.bias), *window
        last = "relu" if rectifies else "none", [], ""
        if addend is None:
            return mkldnn._convolution_pointwise.default(x, *packed[id(layer)], *last)
        return mkldnn._convolution_pointwise_.binary(addend, x, *packed[id(layer)], "add", 1, *last)

    def run(convolve: Callable, image: Any) -> Any:
        x = features(network, image, convolve, lambda x: functional.max_pool2d(x, 3, 2, 1))
        return functional.linear(x.mean((2, 3)), *head)

    head = torch.tensor(network.head.weights), torch.tensor(network.head.bias)
    first, last = torch.contiguous_format, torch.channels_last
    for convolve, layout in (plain, first), (plain, last), (fused, last):
        packed.clear()
        image = torch.tensor(job.inputs).contiguous(memory_format=layout)
        # A trace keeps its own weights, and takes Python out of the timing.
        run(convolve, image)
        call = partial(
            torch.jit.trace(lambda x, how=convolve: run(how, x), image, check_trace=False), image
        )
        yield Entry(timing.on_host(call), lambda call=call: {Arg.DST: call().numpy()})


def onnxruntime_entries(job: ModelJob) -> Iterator[Entry]:
    """Its optimiser fuses the graph, and moves it to its own blocked layout."""
    from benchdnn_py.peers.onnx_graph import Graph

    graph = Graph()
    node = graph.node

    def convolve(x: str, layer: Layer, rectifies: bool, addend: str | None) -> str:
        window = {"strides": [layer.stride] * 2, "pads": [layer.padding] * 4}
        y = node("Conv", x, layer.weights, layer.bias, **window)
        y = node("Add", y, addend) if addend else y
        return node("Relu", y) if rectifies else y

    pool = partial(node, "MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = node("Flatten", node("GlobalAveragePool", features(job.model, "image", convolve, pool)))
    logits = node("Gemm", x, job.model.head.weights, job.model.head.bias, transB=1)
    yield graph.entry({"image": job.inputs}, logits, job.expected)
