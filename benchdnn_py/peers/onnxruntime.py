"""ONNX Runtime: a small graph for each job, run on bound inputs and outputs."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import primlib as pl
from benchdnn_py import timing
from benchdnn_py.peers import (
    convolutions,
    onnx_attention,
    onnx_blocks,
    onnx_compressed,
    onnx_integers,
    onnx_layers,
)
from benchdnn_py.peers.compressed_layers import is_compressed_product
from benchdnn_py.peers.integer_layers import is_integer_product
from benchdnn_py.peers.rnn_weights import layer_parameters, network_of
from benchdnn_py.race.job import Entry, Job, lookup, require
from primlib import Arg
from primlib.core.problem import Problem
from primlib.ops.batch_normalization import PER_CHANNEL
from primlib.ops.pooling import window_of
from primlib.ops.rnn import MATRICES

Node = Any
_OPSET, _IR_VERSION = 22, 10

# The operator and its attributes, from alpha and beta.
_FUNCTIONS: dict[str, Callable[[float, float], tuple[str, dict[str, object]]]] = {
    "abs": lambda a, b: ("Abs", {}),
    "elu": lambda a, b: ("Elu", {"alpha": a}),
    "exp": lambda a, b: ("Exp", {}),
    "gelu_erf": lambda a, b: ("Gelu", {}),
    "gelu_tanh": lambda a, b: ("Gelu", {"approximate": "tanh"}),
    "hardsigmoid": lambda a, b: ("HardSigmoid", {"alpha": a, "beta": b}),
    "hardswish": lambda a, b: ("HardSwish", {}),
    "log": lambda a, b: ("Log", {}),
    "logistic": lambda a, b: ("Sigmoid", {}),
    "mish": lambda a, b: ("Mish", {}),
    "relu": lambda a, b: ("LeakyRelu", {"alpha": a}) if a else ("Relu", {}),
    "round": lambda a, b: ("Round", {}),
    "soft_relu": lambda a, b: ("Softplus", {}),
    "sqrt": lambda a, b: ("Sqrt", {}),
    "swish": lambda a, b: ("QuickGelu", {"alpha": a, "domain": "com.microsoft"}),
    "tanh": lambda a, b: ("Tanh", {}),
}


def _function(of: Any, source: str, result: str) -> Node:
    operator, attributes = lookup(_FUNCTIONS, of.algorithm)(float(of.alpha), float(of.beta))
    return helper.make_node(operator, [source], [result], **attributes)


def _reorder(job: Job) -> Iterator[Node]:
    job.require_plain_copy()
    to = helper.np_dtype_to_tensor_dtype(job.array(Arg.DST).dtype)
    yield helper.make_node("Cast", ["SRC"], ["DST"], to=to)


def _eltwise(job: Job) -> Iterator[Node]:
    yield _function(job.op, "SRC", "DST")


def _binary(job: Job) -> Iterator[Node]:
    require(job.op.algorithm in ("add", "sub", "mul", "div", "min", "max"), "results of this type")
    yield helper.make_node(job.op.algorithm.title(), ["SRC", "SRC_1"], ["DST"])


def _pooling(job: Job) -> Iterator[Node]:
    require(Arg.WORKSPACE not in job.descs, "training")
    slides = window_of(Problem(job.op, job.attr, job.descs))[2 - job.descs[Arg.SRC].rank :]
    operator = "MaxPool" if job.op.algorithm == "max" else "AveragePool"
    if all(slide.is_whole for slide in slides):
        yield helper.make_node(f"Global{operator}", ["SRC"], ["DST"])
        return
    kernel, strides, dilation, before, after, *_ = zip(*slides, strict=True)
    window: dict[str, Any] = {"kernel_shape": kernel, "strides": strides, "pads": before + after}
    window |= {"dilations": dilation} if max(dilation) > 1 else {}
    window |= {"count_include_pad": 1} if job.op.algorithm == "avg_include_padding" else {}
    yield helper.make_node(operator, ["SRC"], ["DST"], ceil_mode=job.op.ceil_mode, **window)


def _batch_normalization(job: Job) -> Iterator[Node]:
    require(job.op.has_global_stats and Arg.WORKSPACE not in job.descs, "training")
    defaults = {Arg.SCALE: 1, Arg.SHIFT: 0, Arg.MEAN: 0, Arg.VARIANCE: 1}
    for arg, default in defaults.items():
        values = job.inputs.get(arg, np.full_like(job.inputs[Arg.MEAN], default))
        yield helper.make_node(
            "Constant", [], [arg.name.lower()], value=numpy_helper.from_array(values)
        )
    inputs = ["SRC", *(arg.name.lower() for arg in defaults)]
    chain = [("BatchNormalization", inputs[1:], {"epsilon": job.op.epsilon})]
    chain += [("Add", ["SRC_1"], {})] * (Arg.SRC_1 in job.descs) + [
        ("Relu", [], {})
    ] * job.op.fuse_relu
    names = ["SRC", *(f"step_{index}" for index in range(1, len(chain))), "DST"]
    for (operator, others, attributes), source, result in zip(
        chain, names, names[1:], strict=False
    ):
        yield helper.make_node(operator, [source, *others], [result], **attributes)


def _sample_normalization(job: Job) -> Iterator[Node]:
    require(Arg.VARIANCE not in job.descs and Arg.SCALE in job.descs, "such normalisation")
    inputs = ["SRC", *(arg.name for arg in (Arg.SCALE, Arg.SHIFT) if arg in job.descs)]
    node = partial(helper.make_node, inputs=inputs, outputs=["DST"], epsilon=job.op.epsilon)
    if isinstance(job.op, pl.GroupNormalizationForward):
        yield node("GroupNormalization", num_groups=job.op.groups)
    else:
        yield node("SimplifiedLayerNormalization" if job.op.rms else "LayerNormalization")


def _softmax(job: Job) -> Iterator[Node]:
    operator = "LogSoftmax" if job.op.algorithm == "logsoftmax" else "Softmax"
    yield helper.make_node(operator, ["SRC"], ["DST"], axis=job.op.axis)


def _matmul(job: Job) -> Iterator[Node]:
    has_bias = Arg.BIAS in job.descs
    yield helper.make_node("MatMul", ["SRC", "WEIGHTS"], ["product" if has_bias else "DST"])
    if has_bias:
        yield helper.make_node("Add", ["product", "BIAS"], ["DST"])


def _inner_product(job: Job) -> Iterator[Node]:
    yield helper.make_node("Flatten", ["SRC"], ["rows"])
    yield helper.make_node("Flatten", ["WEIGHTS"], ["filters"])
    bias = ["BIAS"] if Arg.BIAS in job.descs else []
    yield helper.make_node("Gemm", ["rows", "filters", *bias], ["DST"], transB=1)


def _convolution(job: Job) -> Iterator[Node]:
    layer, weights = convolutions.layer_of(job), job.inputs[Arg.WEIGHTS]
    require(min(layer.before) >= 0, "negative padding")
    window: dict[str, Any] = {"strides": layer.strides, "dilations": layer.dilation}
    window |= {"group": layer.groups, "pads": layer.before + layer.after}
    grouped = layer.groups, *weights.shape[-2 - len(layer.kernel) :]
    yield helper.make_node("Constant", [], ["grouped_dims"], value_ints=grouped)
    yield helper.make_node("Reshape", ["WEIGHTS", "grouped_dims"], ["grouped"])
    order = [0, 2, 1] if job.op.is_transposed else [0, 1, 2]
    yield helper.make_node(
        "Transpose", ["grouped"], ["own"], perm=[*order, *range(3, len(grouped))]
    )
    yield helper.make_node(
        "Constant", [], ["dims"], value_ints=[-1, grouped[order[2]], *layer.kernel]
    )
    yield helper.make_node("Reshape", ["own", "dims"], ["filters"])
    inputs = ["SRC", "filters", *["BIAS"] * (Arg.BIAS in job.descs)]
    if job.op.is_transposed:
        yield helper.make_node(
            "ConvTranspose", inputs, ["DST"], output_padding=layer.unused, **window
        )
    else:
        yield helper.make_node("Conv", inputs, ["DST"], **window)


def _rnn(job: Job) -> Iterator[Node]:
    network = network_of(job)
    require(network.layers == 1 and Arg.WORKSPACE not in job.descs, "depth or training")
    given = layer_parameters(job, "onnx", 0)
    constants = {
        "W": given["weight_ih"],
        "R": given["weight_hh"],
        "B": np.hstack([given["bias_ih"], given["bias_hh"]]),
        **{
            f"{name}_dims": np.array(job.descs[Arg[name]].dims)
            for name in ("DST_LAYER", "DST_ITER")
        },
        "state_dims": np.array([network.directions, -1, network.hidden]),
    }
    for name, values in constants.items():
        yield helper.make_node("Constant", [], [name], value=numpy_helper.from_array(values))
    states = ["ITER", "ITER_C"][: 1 + (network.cell == "lstm")]
    for state in states:
        yield helper.make_node("Reshape", [f"SRC_{state}", "state_dims"], [f"first_{state}"])
    ways = {"left2right": "forward", "right2left": "reverse", "concat": "bidirectional"}
    options: dict[str, Any] = {"hidden_size": network.hidden, "direction": ways[network.direction]}
    if network.gates == 1:
        function = lookup(_FUNCTIONS, network.cell)(0, 0)[0]
        options["activations"] = [function] * network.directions
    elif network.linear_before_reset:
        options["linear_before_reset"] = 1
    lengths = "SEQ_LENGTHS" * (Arg.SEQ_LENGTHS in job.descs)
    inputs = ["SRC_LAYER", "W", "R", "B", lengths, *(f"first_{state}" for state in states)]
    operator = {1: "RNN", 3: "GRU", 4: "LSTM"}[network.gates]
    yield helper.make_node(operator, inputs, ["Y", *(f"last_{s}" for s in states)], **options)
    yield helper.make_node("Transpose", ["Y"], ["joined"], perm=[0, 2, 1, 3])
    yield helper.make_node("Reshape", ["joined", "DST_LAYER_dims"], ["DST_LAYER"])
    for state in states:
        yield helper.make_node("Reshape", [f"last_{state}", "DST_ITER_dims"], [f"DST_{state}"])


def _mse(job: Job) -> Iterator[Node]:
    rank = job.descs[Arg.SRC].rank
    axes = [axis for axis in range(rank) if rank == 1 or axis != job.op.batch_axis % rank]
    yield helper.make_node("Constant", [], ["axes"], value_ints=axes)
    half = numpy_helper.from_array(np.array([0.5], job.numpy_types[Arg.DST]))
    yield helper.make_node("Constant", [], ["half"], value=half)
    yield helper.make_node("Sub", ["SRC", "TARGET"], ["errors"])
    yield helper.make_node("ReduceSumSquare", ["errors", "axes"], ["sums"], keepdims=0)
    yield helper.make_node("Mul", ["sums", "half"], ["DST"])


# Nodes read and write logical tensors that are named as their arguments.
OPS: dict[type, Callable[[Job], Iterator[Node]]] = {
    **onnx_layers.OPS,
    pl.Reorder: _reorder,
    pl.EltwiseForward: _eltwise,
    pl.Binary: _binary,
    pl.PoolingForward: _pooling,
    pl.LayerNormalizationForward: _sample_normalization,
    pl.GroupNormalizationForward: _sample_normalization,
    pl.BatchNormalizationForward: _batch_normalization,
    pl.SoftmaxForward: _softmax,
    pl.MseForward: _mse,
    pl.Matmul: _matmul,
    pl.InnerProductForward: _inner_product,
    **dict.fromkeys(convolutions.FORWARD_OPS, _convolution),
    pl.RnnForward: _rnn,
    pl.RnnStackForward: _rnn,
}


_ON_IMAGES = (*convolutions.FORWARD_OPS, pl.PoolingForward)
"""The ops that it runs on channels-first data, or on a blocked form of that."""


def entries(job: Job) -> Iterator[Entry]:
    if isinstance(job.op, pl.SdpaForward):
        yield from onnx_attention.entries(job, open_session)
        return
    if is_compressed_product(job):
        for bare, nodes in onnx_compressed.graphs_of(job):
            yield from _entries_of(bare, nodes)
        return
    is_on_images = isinstance(job.op, _ON_IMAGES)
    if is_on_images:
        # Its integer convolution runs channels last, and the optimiser cancels the transposes.
        job = job.with_free_tag("axb" if is_integer_product(job) else "abx")
    if is_integer_product(job):
        job, nodes = onnx_integers.graph_of(job)
    else:
        nodes = list(lookup(OPS, type(job.op))(job))
    for index, post_op in enumerate(job.activations()):
        nodes[-1].output[0] = f"before_post_op_{index}"
        nodes.append(_function(post_op, nodes[-1].output[0], "DST"))
    yield from _entries_of(job, nodes)


def _entries_of(job: Job, nodes: list[Node]) -> Iterator[Entry]:
    is_recurrent = Arg.SRC_LAYER in job.descs
    may_pack = {Arg.WEIGHTS, *MATRICES} if is_recurrent else job.free & {Arg.WEIGHTS}
    constants = job.descs.keys() & ({Arg.BIAS, *PER_CHANNEL} | may_pack)
    stored = {
        arg: job.array(arg).transpose(job.axis_order(arg)) for arg in job.descs.keys() - constants
    }
    require(all(array.flags.c_contiguous for array in stored.values()), "gaps in a layout")

    model = _model(job, nodes, stored)
    session = open_session(model)
    binding = session.io_binding()
    for arg, array in stored.items():
        bind = binding.bind_output if arg in job.outputs else binding.bind_input
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        bind(_stored_name(job, arg), "cpu", 0, element, array.shape, array.ctypes.data)
    yield Entry(timing.on_host(partial(session.run_with_iobinding, binding)), job.output_arrays)
    has_blocks = isinstance(job.op, _ON_IMAGES) and not is_integer_product(job)
    if has_blocks and stored.keys() <= job.free & {Arg.SRC, Arg.DST}:
        yield from onnx_blocks.entries(job, model, open_session)


def open_session(model: Any, optimised_path: str = "") -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    options.log_severity_level = 4
    options.optimized_model_filepath = optimised_path
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=providers)


def _stored_name(job: Job, arg: Arg) -> str:
    """A row-major argument gets no transpose: the optimiser would keep it, as a copy."""
    order = job.axis_order(arg)
    return arg.name if order == sorted(order) else f"stored_{arg.name}"


def _model(job: Job, nodes: list[Node], stored: dict[Arg, Any]) -> Any:
    """Wrap the nodes in transposes from and to storage order."""
    inputs: list[Any] = []
    outputs: list[Any] = []
    for arg, array in stored.items():
        name, order = _stored_name(job, arg), job.axis_order(arg)
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        info = helper.make_tensor_value_info(name, element, array.shape)
        (outputs if arg in job.outputs else inputs).append(info)
        if name == arg.name:
            continue
        if arg in job.outputs:
            nodes.append(helper.make_node("Transpose", [arg.name], [name], perm=order))
        else:
            inverse = np.argsort(order).tolist()
            nodes.insert(0, helper.make_node("Transpose", [name], [arg.name], perm=inverse))
    constants = [
        numpy_helper.from_array(job.inputs[arg], arg.name) for arg in job.descs if arg not in stored
    ]
    return model_of(helper.make_graph(nodes, "job", inputs, outputs, constants))


def model_of(graph: Any) -> Any:
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
