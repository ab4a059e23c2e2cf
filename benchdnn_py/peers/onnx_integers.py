"""ONNX Runtime's products of 8-bit integers, as the fused nodes that its optimiser emits."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

import primlib as pl
from benchdnn_py.peers import convolutions
from benchdnn_py.peers.integer_layers import layer_of
from benchdnn_py.race.job import Job, require
from primlib import Arg


def graph_of(job: Job) -> tuple[Job, list[Any]]:
    """The job without its attributes, and nodes that hold those as constants."""
    layer, types, dst = layer_of(job), job.numpy_types, job.descs[Arg.DST].dtype
    nodes: list[Any] = []

    def node(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"value_{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def constant(values: Any, dtype: Any = np.float32) -> str:
        return node("Constant", value=numpy_helper.from_array(np.array(values).astype(dtype)))

    src, weights, bias = "SRC", "WEIGHTS", "BIAS" * (Arg.BIAS in job.descs)
    if isinstance(job.op, pl.InnerProductForward):
        src, weights = node("Flatten", src), node("Transpose", node("Flatten", weights))
    if bias:
        bias = node("Reshape", bias, constant([-1], np.int64))
    # One zero point for all columns takes a faster path.
    zero_points = layer.weight_zero_points
    zero_points = zero_points if np.ptp(zero_points) else zero_points[0]
    a_scale, a_zero = constant(layer.src.scale), constant(layer.src.zero_point, types[Arg.SRC])
    b_scale, b_zero = constant(layer.weight_scales), constant(zero_points, types[Arg.WEIGHTS])
    grid = constant(layer.dst.scale), constant(layer.dst.zero_point, types[Arg.DST])
    is_rectified = not layer.rectifies or (dst == "u8" and layer.dst.zero_point == 0)

    if isinstance(job.op, convolutions.FORWARD_OPS):
        window, filters = convolutions.layer_of(job), job.inputs[Arg.WEIGHTS]
        require(not job.op.is_transposed and min(window.before) >= 0, "such integer convolution")
        require(types[Arg.SRC] == types[Arg.DST] and is_rectified, "convolution to this grid")
        filters = filters.reshape(-1, *filters.shape[-1 - len(window.kernel) :])
        factors = src, a_scale, a_zero, constant(filters, filters.dtype), b_scale, b_zero
        if bias:
            levels = job.inputs[Arg.BIAS] / (layer.src.scale * layer.weight_scales)
            bias = constant(np.rint(levels), np.int32)
        padding, steps = window.before + window.after, {"strides": window.strides}
        steps["dilations"] = window.dilation
        node("QLinearConv", *factors, *grid, bias, group=window.groups, pads=padding, **steps)
    elif dst == "s32":
        require(not (job.attr.scales or bias or layer.rectifies), "epilogue on s32")
        node("MatMulInteger", src, weights, a_zero, b_zero)
    elif types[Arg.SRC] == types[Arg.DST] and dst != "f32" and is_rectified and not bias:
        node("QLinearMatMul", src, a_scale, a_zero, weights, b_scale, b_zero, *grid)
    else:
        if job.attr.dynamic_quantization:
            operator, inputs = "DynamicQuantizeMatMul", [b_scale, b_zero]
        else:
            operator, inputs = "MatMulIntegerToFloat", [a_scale, b_scale, a_zero, b_zero]
        result = node(operator, src, weights, *inputs, bias, domain="com.microsoft")
        result = result if is_rectified else node("Relu", result)
        if dst != "f32":
            node("QuantizeLinear", result, *grid)
    nodes[-1].output[0] = "DST"
    own = {Arg.SRC, Arg.WEIGHTS, Arg.BIAS, Arg.DST} & job.descs.keys()
    descs = {arg: job.descs[arg] for arg in own}
    files = {arg: file for arg, file in job.input_files.items() if arg in own}
    return replace(job, attr=pl.Attr(), descs=descs, input_files=files), nodes
