"""oneDNN, in the layouts of the case, and in its own where the case says `any`."""

import ctypes
import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

import primlib as pl
from benchdnn_py.peers import convolutions, onednn_layers, onednn_rnn, onednn_sparse
from benchdnn_py.peers import dnnl_api as dnnl
from benchdnn_py.peers.compressed_layers import is_compressed_product
from benchdnn_py.peers.dnnl_api import ALGORITHMS, ARGUMENTS, ENGINE, Descs, Handle, primitive_desc
from benchdnn_py.race.job import Array, Entry, Job, Unsupported, lookup, require
from primlib import Arg
from primlib.core.attr import FpMath

_TRAINING = dnnl.PROPAGATIONS["forward_training"]
_EXACT_MODES: dict[str, FpMath] = {"bf16": "bf16", "f16": "f16"}
_SOFTMAX = {"softmax": "softmax_accurate", "logsoftmax": "softmax_log"}


def _propagation(op: Any) -> int:
    return dnnl.PROPAGATIONS[op.prop_kind]


def _reorder(op: Any, descs: Descs, attr: Handle) -> Handle:
    src, dst = descs("src dst")
    return primitive_desc("reorder", src, ENGINE, dst, ENGINE, attr)


def _eltwise(op: Any, descs: Descs, attr: Handle) -> Handle:
    function = ALGORITHMS[f"eltwise_{op.algorithm}"], *descs("src dst"), op.alpha, op.beta
    return primitive_desc("eltwise_forward", ENGINE, _propagation(op), *function, attr)


def _eltwise_backward(op: Any, descs: Descs, attr: Handle) -> Handle:
    algorithm, (data,) = ALGORITHMS[f"eltwise_{op.algorithm}"], descs(op.data_arg.name)
    forward = algorithm, data, data, op.alpha, op.beta
    hint = primitive_desc("eltwise_forward", ENGINE, _TRAINING, *forward, None)
    backward = algorithm, *descs("diff_src diff_dst"), data, op.alpha, op.beta
    return primitive_desc("eltwise_backward", ENGINE, *backward, hint, attr)


def _binary(op: Any, descs: Descs, attr: Handle) -> Handle:
    arguments = ENGINE, ALGORITHMS[f"binary_{op.algorithm}"], *descs("src src_1 src_2 dst"), attr
    return dnnl.create("primitive_desc", "binary_primitive_desc_create_v2", *arguments)


def _pooling(op: Any, descs: Descs, attr: Handle) -> Handle:
    """Its workspace numbers the taps as primlib's does."""
    slides = op.slides(next(iter(op.tensors().values())).rank - 2)
    axes = [(s.stride, s.kernel, s.dilation - 1, s.before, s.after) for s in slides]
    window = [dnnl.sizes(each) for each in zip(*axes, strict=True)]
    algorithm = ALGORITHMS[f"pooling_{op.algorithm}"]
    if Arg.DST in op.roles:
        forward = _propagation(op), algorithm, *descs("src dst"), *window
        return primitive_desc("pooling_forward", ENGINE, *forward, attr)
    backward = algorithm, *descs("diff_src diff_dst"), *window
    hint = primitive_desc("pooling_forward", ENGINE, _TRAINING, *backward, None)
    return primitive_desc("pooling_backward", ENGINE, *backward, hint, attr)


def _batch_normalization(op: Any, descs: Descs, attr: Handle) -> Handle:
    scale, shift, diff_scale, diff_shift = descs("scale shift diff_scale diff_shift")
    require(not any(descs("src_1 diff_src_1")), "fused addition")
    bits = op.has_global_stats, scale, shift or diff_shift, op.fuse_relu
    last = op.epsilon, sum(bool(bit) << place for place, bit in enumerate(bits))
    if Arg.DST in op.roles:
        forward = _propagation(op), *descs("src dst"), *last
        return primitive_desc("batch_normalization_forward", ENGINE, *forward, attr)
    require(not op.fuse_relu, "way to read primlib's workspace")
    forward = _TRAINING, *descs("src diff_dst"), *last
    hint = primitive_desc("batch_normalization_forward", ENGINE, *forward, None)
    kind = dnnl.PROPAGATIONS["backward" if diff_scale or diff_shift else "backward_data"]
    backward = kind, *descs("diff_src diff_dst src"), *last
    return primitive_desc("batch_normalization_backward", ENGINE, *backward, hint, attr)


def _sample_normalization(op: Any, descs: Descs, attr: Handle) -> Handle:
    scale, shift, diff_scale, diff_shift = descs("scale shift diff_scale diff_shift")
    is_layer = "rms" in op.parameters
    bits = {0: op.has_global_stats, 1: scale, 2: shift or diff_shift, 5: is_layer and op.rms}
    last = op.epsilon, sum(bool(bit) << place for place, bit in bits.items())
    own = descs("variance")[0] if is_layer else ctypes.c_int64(op.groups)
    name = "layer_normalization" if is_layer else "group_normalization"
    if Arg.DST in op.roles:
        forward = _propagation(op), *descs("src dst"), own, *last
        descriptor = primitive_desc(f"{name}_forward", ENGINE, *forward, attr)
    else:
        forward = _TRAINING, *descs("src diff_dst"), own, *last
        hint = primitive_desc(f"{name}_forward", ENGINE, *forward, None)
        kind = dnnl.PROPAGATIONS["backward" if diff_scale or diff_shift else "backward_data"]
        backward = kind, *descs("diff_src diff_dst src"), own, *last
        descriptor = primitive_desc(f"{name}_backward", ENGINE, *backward, hint, attr)
    require(not dnnl.impl_name(descriptor).startswith("ref"), "kernel but the reference")
    return descriptor


def _softmax(op: Any, descs: Descs, attr: Handle) -> Handle:
    algorithm, axis = ALGORITHMS[lookup(_SOFTMAX, op.algorithm)], op.axis % op.src.rank
    forward = _propagation(op), algorithm, *descs("src dst"), axis
    return primitive_desc("softmax_forward", ENGINE, *forward, attr)


def _softmax_backward(op: Any, descs: Descs, attr: Handle) -> Handle:
    algorithm, axis = ALGORITHMS[lookup(_SOFTMAX, op.algorithm)], op.axis % op.dst.rank
    forward = _TRAINING, algorithm, *descs("dst dst"), axis
    hint = primitive_desc("softmax_forward", ENGINE, *forward, None)
    backward = algorithm, *descs("diff_src diff_dst dst"), axis
    return primitive_desc("softmax_backward", ENGINE, *backward, hint, attr)


def _matmul(op: Any, descs: Descs, attr: Handle) -> Handle:
    return primitive_desc("matmul", ENGINE, *descs("src weights bias dst"), attr)


def _inner_product(op: Any, descs: Descs, attr: Handle) -> Handle:
    tensors = descs("src weights bias dst")
    return primitive_desc("inner_product_forward", ENGINE, _propagation(op), *tensors, attr)


def _inner_product_backward_data(op: Any, descs: Descs, attr: Handle) -> Handle:
    forward = descs("diff_src weights bias diff_dst")
    hint = primitive_desc("inner_product_forward", ENGINE, _TRAINING, *forward, None)
    tensors = descs("diff_src weights diff_dst")
    return primitive_desc("inner_product_backward_data", ENGINE, *tensors, hint, attr)


def _inner_product_backward_weights(op: Any, descs: Descs, attr: Handle) -> Handle:
    tensors = descs("src diff_weights diff_bias diff_dst")
    hint = primitive_desc("inner_product_forward", ENGINE, _TRAINING, *tensors, None)
    return primitive_desc("inner_product_backward_weights", ENGINE, *tensors, hint, attr)


def _convolution(op: Any, descs: Descs, attr: Handle) -> Handle:
    """All six ops. oneDNN has no Winograd on x86, and counts dilation from 0."""
    family = "deconvolution" if op.is_transposed else "convolution"
    algorithm = ALGORITHMS[f"{family}_direct"]
    slides = op.slides(op.tensors()[op.parts[1]].dims[2 - op.tensors()[op.parts[0]].rank :])
    axes = [(slide.stride, slide.dilation - 1, slide.before, slide.after) for slide in slides]
    window = [dnnl.sizes(each) for each in zip(*axes, strict=True)]

    def create(direction: str, first: list[int], names: str, *last: Handle | None) -> Handle:
        arguments = *first, algorithm, *descs(names), *window, *last
        return primitive_desc(f"{family}_{direction}", ENGINE, *arguments)

    if Arg.DST in op.roles:
        descriptor = create("forward", [_propagation(op)], "src weights bias dst", attr)
    elif Arg.DIFF_SRC in op.roles:
        hint = create("forward", [_TRAINING], "diff_src weights bias diff_dst", None)
        descriptor = create("backward_data", [], "diff_src weights diff_dst", hint, attr)
    else:
        names = "src diff_weights diff_bias diff_dst"
        hint = create("forward", [_TRAINING], names, None)
        descriptor = create("backward_weights", [], names, hint, attr)
    # Its scalar loops would take minutes to lose.
    parts = dnnl.impl_name(descriptor).split("+")
    require(not any(part.startswith("ref") for part in parts), "kernel but the reference")
    return descriptor


OPS: dict[type, Callable[[Any, Descs, Handle], Handle]] = {
    **onednn_layers.OPS,
    pl.Reorder: _reorder,
    pl.EltwiseForward: _eltwise,
    pl.EltwiseBackward: _eltwise_backward,
    pl.Binary: _binary,
    pl.PoolingForward: _pooling,
    pl.PoolingBackward: _pooling,
    pl.LayerNormalizationForward: _sample_normalization,
    pl.LayerNormalizationBackward: _sample_normalization,
    pl.GroupNormalizationForward: _sample_normalization,
    pl.GroupNormalizationBackward: _sample_normalization,
    pl.BatchNormalizationForward: _batch_normalization,
    pl.BatchNormalizationBackward: _batch_normalization,
    pl.SoftmaxForward: _softmax,
    pl.SoftmaxBackward: _softmax_backward,
    pl.Matmul: _matmul,
    pl.InnerProductForward: _inner_product,
    pl.InnerProductBackwardData: _inner_product_backward_data,
    pl.InnerProductBackwardWeights: _inner_product_backward_weights,
    **dict.fromkeys(convolutions.OPS, _convolution),
}


def entries(job: Job) -> Iterator[Entry]:
    if isinstance(job.op, pl.RnnForward | pl.RnnBackward):
        yield from onednn_rnn.entries(job)
        return
    if isinstance(job.op, convolutions.OPS):
        yield from _convolution_entries(job)
        return
    if job.free and lookup(OPS, type(job.op)) in (_pooling, _batch_normalization):
        # These cannot choose a layout for their source.
        for tag in ("axb", "aBx16b", "aBx8b"):
            yield _entry(job, {arg: job.descs[arg].with_tag(tag) for arg in job.free})
        return
    if isinstance(job.op, pl.SparseMatmul):
        yield onednn_sparse.entry(job)
        return
    lookup(OPS, type(job.op))
    if is_compressed_product(job):
        yield from _compressed_entries(job)
        return
    # Its own choice of layout is not always its fastest, so plain weights get a turn too.
    packed = job.free & {Arg.WEIGHTS, Arg.DIFF_WEIGHTS}
    yield _entry(job, {arg: job.descs[arg].with_tag("abx") for arg in packed})
    if job.free:
        yield _entry(job, {arg: job.descs[arg].with_tag("any") for arg in job.free})


def _compressed_entries(job: Job) -> Iterator[Entry]:
    """It decompresses to the type that its fpmath mode names, which may always be that of src."""
    weights, src_type = job.descs[Arg.WEIGHTS], job.descs[Arg.SRC].dtype
    tags = ("any", "abx", "ba")[: 2 + (weights.rank == 2)] if Arg.WEIGHTS in job.free else ()
    modes = {job.attr.fpmath, _EXACT_MODES.get(src_type, "strict")}
    for mode, desc in itertools.product(modes, [*map(weights.with_tag, tags)] or [weights]):
        with suppress(Unsupported):
            yield _entry(replace(job, attr=replace(job.attr, fpmath=mode)), {Arg.WEIGHTS: desc})
    raise Unsupported("no kernel but the reference")


def _convolution_entries(job: Job) -> Iterator[Entry]:
    """Its own choice of layouts is not always its fastest, so its two families get a turn too."""
    free = {arg: job.descs[arg].with_tag("any") for arg in job.free}
    data = job.free & set(job.op.parts[::2])
    for tag in ("axb", "aBx16b", "aBx8b") if data else ():
        with suppress(Unsupported):
            yield _entry(job, free | {arg: job.descs[arg].with_tag(tag) for arg in data})
    yield _entry(job, free)


def _entry(job: Job, chosen: Mapping[Arg, pl.MemoryDesc]) -> Entry:
    layouts = {**job.descs, **chosen}
    by_name = {arg.name: dnnl.memory_desc(desc) for arg, desc in layouts.items()}
    attr, numbers = _attributes(job.attr, layouts)
    is_compressed = is_compressed_product(job)
    if is_compressed:  # The last argument allows integer weights beside a float src.
        dnnl.call("primitive_attr_set_fpmath_mode_v2", attr, dnnl.FPMATH_MODES[job.attr.fpmath], 1)
    descriptor = OPS[type(job.op)](
        job.op, lambda names: [by_name.get(name) for name in names.upper().split()], attr
    )
    require(not (is_compressed and "ref" in dnnl.impl_name(descriptor)), "kernel but the reference")
    for index, arg in enumerate(getattr(job.op, "source_args", ())):
        numbers[arg] = ARGUMENTS["MULTIPLE_SRC"] + index
    memories = {}
    for arg in layouts:
        number = numbers.get(arg) or lookup(ARGUMENTS, arg.name)
        memory = dnnl.Memory(dnnl.argument_desc(descriptor, number) or by_name[arg.name])
        numbers[arg], memories[number] = number, memory
        if arg in job.inputs:
            dnnl.row_major(job.inputs[arg]).copy_to(memory)

    def outputs() -> dict[Arg, Array]:
        arrays = {arg: np.empty(layouts[arg].dims, job.numpy_types[arg]) for arg in job.outputs}
        for arg, array in arrays.items():
            memories[numbers[arg]].copy_to(dnnl.row_major(array))
        return arrays

    return Entry(dnnl.stopwatch(dnnl.primitive(descriptor), memories), outputs)


def _attributes(
    attr: pl.Attr, layouts: Mapping[Arg, pl.MemoryDesc]
) -> tuple[Handle, dict[Arg, int]]:
    """The attributes, and the numbers of the arguments that they add."""
    handle = dnnl.create("primitive_attr", "primitive_attr_create")
    post_ops = dnnl.create("post_ops", "post_ops_create")
    numbers = {}
    for kind in ("scales", "zero_points"):
        for arg, quant in getattr(attr, kind).items():
            number = lookup(ARGUMENTS, arg.name)
            numbers[getattr(Arg, kind)(arg)] = ARGUMENTS[f"ATTR_{kind.upper()}"] | number
            groups = len(quant.groups), dnnl.sizes(quant.groups)
            dtype = lookup(dnnl.DATA_TYPES, quant.dtype)
            dnnl.call(f"primitive_attr_set_{kind}", handle, number, quant.mask, *groups, dtype)
    for index, post_op in enumerate(attr.post_ops):
        operand = _append(post_ops, post_op, layouts.get(Arg.post_op(index)))
        numbers[Arg.post_op(index)] = ARGUMENTS["ATTR_POST_OP"] * (index + 1) | operand
    dnnl.call("primitive_attr_set_post_ops", handle, post_ops)
    return handle, numbers


def _append(post_ops: Handle, post_op: object, operand: pl.MemoryDesc | None) -> int:
    """Append a post-op, and tell which of its arguments the operand is."""
    match post_op:
        case pl.post.Eltwise(algorithm, alpha, beta):
            function = ALGORITHMS[f"eltwise_{algorithm}"], alpha, beta
            dnnl.call("post_ops_append_eltwise", post_ops, *function)
        case pl.post.Sum(scale, zero_point, dtype):
            dtype_code = dnnl.DATA_TYPES[dtype or "undef"]
            dnnl.call("post_ops_append_sum", post_ops, scale, zero_point, dtype_code)
        case pl.post.BinaryPostOp(algorithm) if operand:
            binary = ALGORITHMS[f"binary_{algorithm}"], dnnl.memory_desc(operand)
            dnnl.call("post_ops_append_binary", post_ops, *binary)
        case pl.post.PreluPostOp(mask):
            dnnl.call("post_ops_append_prelu", post_ops, mask)
            return ARGUMENTS["WEIGHTS"]
        case _:
            raise Unsupported(f"no {type(post_op).__name__}")
    return ARGUMENTS["SRC_1"]
