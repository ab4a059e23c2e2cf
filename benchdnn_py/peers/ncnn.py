"""ncnn: a network of one layer for each job, in f32, with pooled outputs in its packed layout."""

import math
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import NamedTuple

import ncnn
import numpy as np

import primlib as pl
from benchdnn_py import timing
from benchdnn_py.peers import convolutions
from benchdnn_py.peers.rnn_weights import layer_parameters, network_of
from benchdnn_py.race.job import Array, Entry, Job, lookup, require
from primlib import Arg
from primlib.core.problem import Problem
from primlib.ops.pooling import window_of

_MAGIC = 7767517
_F32_TAG, _S8_TAG = bytes(4), (0x000D4B38).to_bytes(4, "little")
_KEEP_PACKED = 1

_FUNCTIONS = {
    "abs": ("AbsVal", ""),
    "clip": ("Clip", "0={alpha:e} 1={beta:e}"),
    "elu": ("ELU", "0={alpha:e}"),
    "exp": ("UnaryOp", "0=7"),
    "gelu_erf": ("GELU", ""),
    "gelu_tanh": ("GELU", "0=1"),
    "hardsigmoid": ("HardSigmoid", "0={alpha:e} 1={beta:e}"),
    "hardswish": ("HardSwish", "0={alpha:e} 1={beta:e}"),
    "log": ("UnaryOp", "0=8"),
    "logistic": ("Sigmoid", ""),
    "mish": ("Mish", ""),
    "relu": ("ReLU", "0={alpha:e}"),
    "soft_relu": ("Softplus", ""),
    "sqrt": ("UnaryOp", "0=5"),
    "square": ("UnaryOp", "0=4"),
    "swish": ("Swish", ""),
    "tanh": ("TanH", ""),
}


class Layer(NamedTuple):
    kind: str
    parameters: str
    inputs: list[Array]
    output: Array
    """A view of the job's output that holds the layer's result in row-major order."""
    model: bytes = b""
    is_batch: bool = False
    """Whether `inputs` are the images of a batch, which the layer takes one at a time."""
    packing: int = 1
    """How many of an input's channels lie side by side."""


def _stored(job: Job, arg: Arg) -> Array:
    return job.array(arg).transpose(job.axis_order(Arg.SRC))


def _eltwise(job: Job) -> Iterator[Layer]:
    kind, parameters = lookup(_FUNCTIONS, job.op.algorithm)
    src = _stored(job, Arg.SRC)
    channels = src.reshape(math.gcd(src.size // 16, 64), 1, -1)  # Threads share out channels.
    parameters = parameters.format(alpha=job.op.alpha, beta=job.op.beta)
    yield Layer(kind, parameters, [channels], _stored(job, Arg.DST))


def _binary(job: Job) -> Iterator[Layer]:
    number = lookup({"add": 0, "sub": 1, "mul": 2, "div": 3, "max": 4, "min": 5}, job.op.algorithm)
    require(job.descs[Arg.SRC] == job.descs[Arg.SRC_1], "broadcast")
    sources = [_stored(job, arg) for arg in (Arg.SRC, Arg.SRC_1)]
    channels = [each.reshape(math.gcd(each.size // 16, 64), 1, -1) for each in sources]
    yield Layer("BinaryOp", f"0={number}", channels, _stored(job, Arg.DST))


def _on_images(job: Job, kind: str, parameters: str, model: bytes = b"") -> Iterator[Layer]:
    """With packed channels where the layout is free. It has no form with channels last."""
    src, is_free = job.inputs[Arg.SRC], Arg.SRC in job.free
    require(is_free or job.array(Arg.SRC).flags.c_contiguous, "such layout")
    packings = [size for size in (16, 8, 4) if is_free and src.shape[1] % size == 0]
    for packing in packings[:2] or [1]:
        yield Layer(kind, parameters, list(src), job.array(Arg.DST), model, True, packing)


def _pooling(job: Job) -> Iterator[Layer]:
    require(job.descs[Arg.SRC].rank == 4 and Arg.WORKSPACE not in job.descs, "such pooling")
    _, height, width = window_of(Problem(job.op, job.attr, job.descs))
    require(height.dilation == width.dilation == 1, "dilation")
    numbered = {0: job.op.algorithm != "max", 4: height.is_whole and width.is_whole, 5: 1}
    numbered |= {6: job.op.algorithm == "avg_include_padding"}
    for numbers, slide in ((1, 2, 3, 14), width), ((11, 12, 13, 15), height):
        numbered |= zip(
            numbers, (slide.kernel, slide.stride, slide.before, slide.after), strict=True
        )
    return _on_images(
        job, "Pooling", " ".join(f"{n}={int(value)}" for n, value in numbered.items())
    )


def _batch_normalization(job: Job) -> Iterator[Layer]:
    args = Arg.SCALE, Arg.MEAN, Arg.VARIANCE, Arg.SHIFT
    require(set(job.inputs) == {Arg.SRC, *args} and not job.op.fuse_relu, "such normalisation")
    parameters = f"0={job.inputs[Arg.MEAN].size} 1={job.op.epsilon:e}"
    model = b"".join(job.inputs[arg].tobytes() for arg in args)
    return _on_images(job, "BatchNorm", parameters, model)


def _softmax(job: Job) -> Iterator[Layer]:
    require(job.op.algorithm != "logsoftmax", "logsoftmax")
    src = _stored(job, Arg.SRC)
    axis = job.axis_order(Arg.SRC).index(job.op.axis % src.ndim)
    shape = math.prod(src.shape[:axis]), src.shape[axis], math.prod(src.shape[axis + 1 :])
    src = src.reshape(shape[:2] if shape[2] == 1 else shape)
    yield Layer("Softmax", "0=1 1=1", [src], _stored(job, Arg.DST))


def _packed_product(job: Job, src: Array, filters: Array) -> Iterator[Layer]:
    (n, k), dst, bias = filters.shape, job.array(Arg.DST), job.inputs.get(Arg.BIAS)
    require(bias is None or bias.size == n, "this bias")
    model = _F32_TAG + filters.tobytes()
    parameters = f"0={n} 1={int(bias is not None)} 2={n * k}"
    with_bias = model + (b"" if bias is None else bias.tobytes())
    yield Layer("InnerProduct", parameters, [src[0] if len(src) == 1 else src], dst, with_bias)
    if bias is None:
        yield Layer("Gemm", f"3=1 5=1 6=1 8={n} 9={k} 10=-1", [src], dst, model)


def _matmul(job: Job) -> Iterator[Layer]:
    src, weights = job.array(Arg.SRC), job.array(Arg.WEIGHTS)
    if Arg.WEIGHTS in job.free and weights.ndim == 2:
        yield from _packed_product(job, src, weights.T)
        return
    require(Arg.BIAS not in job.descs and src.ndim <= 4, "this product")
    transposed = not weights.flags.c_contiguous
    operands = [src, weights.mT if transposed else weights]
    yield Layer("MatMul", f"0={int(transposed)}", operands, job.array(Arg.DST))


def _inner_product(job: Job) -> Iterator[Layer]:
    require(Arg.WEIGHTS in job.free, "plain weights")
    src, weights = job.array(Arg.SRC), job.array(Arg.WEIGHTS)
    return _packed_product(job, src.reshape(len(src), -1), weights.reshape(len(weights), -1))


def _convolution(job: Job) -> Iterator[Layer]:
    require(Arg.WEIGHTS in job.free, "plain weights")
    layer, src, weights = convolutions.layer_of(job), job.inputs[Arg.SRC], job.inputs[Arg.WEIGHTS]
    require(min(layer.before) >= 0, "negative padding")
    activations, bias = job.activations(), job.inputs.get(Arg.BIAS)
    require(activations in ([], [pl.post.eltwise("relu")]), "activation but relu")
    rank, outputs = len(layer.kernel), job.descs[Arg.DST].dims[1]
    numbered = {0: outputs, 5: bias is not None, 6: weights.size, 7: layer.groups}
    numbered[9] = len(activations)
    # The numbers of the parameters for the width, the height and the depth.
    for numbers, sizes in (
        ((1, 11, 21), layer.kernel),
        ((2, 12, 22), layer.dilation),
        ((3, 13, 23), layer.strides),
        ((4, 14, 24), layer.before),
        ((15, 16, 17), layer.after),
        ((18, 19, 20), layer.unused if job.op.is_transposed else []),
    ):
        numbered |= zip(numbers, sizes[::-1], strict=False)
    kind = "Deconvolution" if job.op.is_transposed else "Convolution"
    kind += "DepthWise" * (layer.groups > 1) + ("1D", "", "3D")[rank - 1]
    parameters = " ".join(f"{number}={int(value)}" for number, value in numbered.items())
    model = _F32_TAG + weights.tobytes() + (b"" if bias is None else bias.tobytes())
    packings = [size for size in (16, 8, 4) if Arg.SRC in job.free and src.shape[1] % size == 0]
    for packing in packings[:2] or [1]:
        yield Layer(kind, parameters, list(src), job.array(Arg.DST), model, True, packing)


def _rnn(job: Job) -> Iterator[Layer]:
    network, src = network_of(job), job.array(Arg.SRC_LAYER)
    require(network.layers == src.shape[1] == 1, "depth or batch")
    require(not {Arg.WORKSPACE, Arg.SEQ_LENGTHS} & job.descs.keys(), "training or lengths")
    kind = lookup({"lstm": "LSTM", "lbr_gru": "GRU", "tanh": "RNN"}, network.cell)
    given = layer_parameters(job, "ncnn", 0)
    bias = given["bias_ih"] + given["bias_hh"]
    if kind == "GRU":
        last = 2 * network.hidden
        bias = np.hstack([bias[:, :last], given["bias_ih"][:, last:], given["bias_hh"][:, last:]])
    model = b"".join(
        (_S8_TAG if each.dtype == np.int8 else _F32_TAG) + each.tobytes() + bytes(-each.nbytes % 4)
        for each in (given["weight_ih"], bias, given["weight_hh"])
    )
    way = pl.rnn.NCNN_DIRECTIONS.index(network.direction)
    parameters = f"0={network.hidden} 1={given['weight_ih'].size} 2={way}"
    if job.attr.dynamic_quantization:
        model += (1 / np.stack([given["scale_ih"], given["scale_hh"]])).tobytes()
        parameters += " 8=2"
    states = [arg for arg in (Arg.SRC_ITER, Arg.SRC_ITER_C) if arg in job.descs]
    inputs = [src[:, 0], *(job.array(arg).reshape(-1, network.hidden) for arg in states)]
    yield Layer(kind, parameters, inputs, job.array(Arg.DST_LAYER), model)


OPS: dict[type, Callable[[Job], Iterator[Layer]]] = {
    pl.EltwiseForward: _eltwise,
    pl.Binary: _binary,
    pl.PoolingForward: _pooling,
    pl.BatchNormalizationForward: _batch_normalization,
    pl.SoftmaxForward: _softmax,
    pl.Matmul: _matmul,
    pl.InnerProductForward: _inner_product,
    **dict.fromkeys(convolutions.FORWARD_OPS, _convolution),
    pl.RnnForward: _rnn,
    pl.RnnStackForward: _rnn,
}


def entries(job: Job) -> Iterator[Entry]:
    layers = lookup(OPS, type(job.op))
    types = {"f32", "s8"} if job.attr.dynamic_quantization else {"f32"}
    if not job.attr.dynamic_quantization and layers is not _convolution:
        job.require_no_attributes()
    require(all(desc.dtype in types for desc in job.descs.values()), "types other than f32")
    for layer in layers(job):
        yield _entry(job, layer)


def _entry(job: Job, layer: Layer) -> Entry:
    net = ncnn.Net()
    net.opt.num_threads = int(os.environ["OMP_NUM_THREADS"])
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    names = [f"in{index}" for index in range(1 if layer.is_batch else len(layer.inputs))]
    lines = [
        f"{_MAGIC}\n{len(names) + 1} {len(names) + 1}",
        *(f"Input {name} 0 1 {name}" for name in names),
        f"{layer.kind} layer {len(names)} 1 {' '.join(names)} out {layer.parameters}\n",
    ]
    net.load_param_mem("\n".join(lines))
    with tempfile.NamedTemporaryFile() as model:
        model.write(layer.model)
        model.flush()
        net.load_model(model.name)
    arrays = [np.ascontiguousarray(array) for array in layer.inputs]
    mats = [ncnn.Mat(array).clone() for array in arrays]
    if layer.packing > 1:
        mats = [ncnn.convert_packing(mat, layer.packing, net.opt) for mat in mats]
    samples = [[mat] for mat in mats] if layer.is_batch else [mats]
    batch = [list(zip(names, sample, strict=True)) for sample in samples]

    def run(inputs: list[tuple[str, ncnn.Mat]], packing: int) -> ncnn.Mat:
        extractor, result = net.create_extractor(), ncnn.Mat()
        extractor.set_blob_allocator(_POOL)
        for name, mat in inputs:
            extractor.input(name, mat)
        extractor.extract("out", result, packing)
        return result

    def outputs() -> dict[Arg, Array]:
        results = [run(inputs, packing=0) for inputs in batch]
        layer.output[...] = np.reshape([np.array(each) for each in results], layer.output.shape)
        first = job.outputs[0]
        return {first: job.array(first)}

    def run_batch() -> None:
        for inputs in batch:
            run(inputs, _KEEP_PACKED)

    return Entry(timing.on_host(run_batch), outputs)


_POOL = ncnn.UnlockedPoolAllocator()
