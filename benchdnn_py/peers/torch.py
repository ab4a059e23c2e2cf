"""PyTorch, on the CPU or on CUDA, through its `out=` forms where it has them."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch

import primlib as pl
from benchdnn_py import timing
from benchdnn_py.peers import (
    convolutions,
    torch_attention,
    torch_compressed,
    torch_convolution,
    torch_integers,
    torch_layers,
    torch_normalization,
    torch_pooling,
    torch_rnn,
    torch_sample_normalization,
)
from benchdnn_py.peers.compressed_layers import is_compressed_product
from benchdnn_py.peers.integer_layers import is_integer_product
from benchdnn_py.race.job import Activated, Array, Calls, Entry, Job, lookup, require
from primlib import Arg

torch.set_grad_enabled(False)
torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = False

Tensor = Any
aten = torch.ops.aten

# Each takes (src, alpha, beta, out). A form that ignores a parameter loses the check of values.
_FORWARD: dict[str, Callable[..., object]] = {
    "abs": lambda x, a, b, out: torch.abs(x, out=out),
    "clip": lambda x, a, b, out: torch.clamp(x, a, b, out=out),
    "elu": lambda x, a, b, out: torch._C._nn.elu(x, a, out=out),
    "exp": lambda x, a, b, out: torch.exp(x, out=out),
    "gelu_erf": lambda x, a, b, out: torch._C._nn.gelu(x, out=out),
    "gelu_tanh": lambda x, a, b, out: torch._C._nn.gelu(x, approximate="tanh", out=out),
    "hardswish": lambda x, a, b, out: torch._C._nn.hardswish(x, out=out),
    "log": lambda x, a, b, out: torch.log(x, out=out),
    "logistic": lambda x, a, b, out: torch.sigmoid(x, out=out),
    "mish": lambda x, a, b, out: torch._C._nn.mish(x, out=out),
    "relu": lambda x, a, b, out: (
        torch._C._nn.leaky_relu(x, a, out=out) if a else torch.clamp_min(x, 0, out=out)
    ),
    "round": lambda x, a, b, out: torch.round(x, out=out),
    "soft_relu": lambda x, a, b, out: torch._C._nn.softplus(x, a, out=out),
    "sqrt": lambda x, a, b, out: torch.sqrt(x, out=out),
    "square": lambda x, a, b, out: torch.mul(x, x, out=out),
    "swish": lambda x, a, b, out: torch._C._nn.silu(x, out=out),
    "tanh": lambda x, a, b, out: torch.tanh(x, out=out),
}
# Each takes (diff_dst, src or dst, alpha, out).
_BACKWARD: dict[str, Callable[..., object]] = {
    "elu": lambda dy, x, a, out: aten.elu_backward(dy, a, 1, 1, False, x, grad_input=out),
    "exp_use_dst_for_bwd": lambda dy, y, a, out: torch.mul(dy, y, out=out),
    "gelu_erf": lambda dy, x, a, out: aten.gelu_backward(dy, x, grad_input=out),
    "gelu_tanh": lambda dy, x, a, out: aten.gelu_backward(
        dy, x, approximate="tanh", grad_input=out
    ),
    "log": lambda dy, x, a, out: torch.div(dy, x, out=out),
    "logistic_use_dst_for_bwd": lambda dy, y, a, out: aten.sigmoid_backward(dy, y, grad_input=out),
    "mish": lambda dy, x, a, out: aten.mish_backward(dy, x),
    "relu": lambda dy, x, a, out: aten.threshold_backward(dy, x, 0, grad_input=out),
    "soft_relu": lambda dy, x, a, out: aten.softplus_backward(dy, x, a, 20, grad_input=out),
    "swish": lambda dy, x, a, out: aten.silu_backward(dy, x, grad_input=out),
    "tanh_use_dst_for_bwd": lambda dy, y, a, out: aten.tanh_backward(dy, y, grad_input=out),
}

Tensors = dict[Arg, Tensor]


def _reorder(job: Job, tensors: Tensors) -> Calls:
    job.require_plain_copy()
    yield partial(tensors[Arg.DST].copy_, tensors[Arg.SRC])


def _eltwise(job: Job, tensors: Tensors) -> Calls:
    function = lookup(_FORWARD, job.op.algorithm.removesuffix("_use_dst_for_bwd"))
    yield partial(function, tensors[Arg.SRC], job.op.alpha, job.op.beta, tensors[Arg.DST])


def _eltwise_backward(job: Job, tensors: Tensors) -> Calls:
    data = tensors[job.op.data_arg]
    function = lookup(_BACKWARD, job.op.algorithm)
    yield partial(function, tensors[Arg.DIFF_DST], data, job.op.alpha, tensors[Arg.DIFF_SRC])


def _binary(job: Job, tensors: Tensors) -> Calls:
    name, sources = job.op.algorithm, (tensors[Arg.SRC], tensors[Arg.SRC_1])
    if name == "select":
        yield partial(torch.where, tensors[Arg.SRC_2].bool(), *sources, out=tensors[Arg.DST])
    else:
        function = getattr(torch, {"min": "minimum", "max": "maximum"}.get(name, name))
        yield partial(function, *sources, out=tensors[Arg.DST])


def _softmax(job: Job, tensors: Tensors) -> Calls:
    order = job.axis_order(Arg.SRC)
    src, dst = (tensors[arg].permute(order) for arg in (Arg.SRC, Arg.DST))
    axis = order.index(job.op.axis % len(order))
    function = torch._log_softmax if job.op.algorithm == "logsoftmax" else torch._softmax
    yield partial(function, src, axis, False, out=dst)
    yield partial(function, tensors[Arg.SRC], job.op.axis, False)


def _softmax_backward(job: Job, tensors: Tensors) -> Calls:
    order = job.axis_order(Arg.DST)
    y, dy, dx = (tensors[arg].permute(order) for arg in (Arg.DST, Arg.DIFF_DST, Arg.DIFF_SRC))
    axis = order.index(job.op.axis % len(order))
    if job.op.algorithm == "logsoftmax":
        yield partial(torch._log_softmax_backward_data, dy, y, axis, y.dtype, out=dx)
    else:
        yield partial(torch._softmax_backward_data, dy, y, axis, y.dtype, grad_input=dx)


def _product(job: Job, tensors: Tensors, src: Tensor, weights: Tensor) -> Calls:
    dst = tensors[Arg.DST]
    bias = tensors[Arg.BIAS].to(dst.dtype) if Arg.BIAS in tensors else None
    if bias is not None and bias.numel() == bias.shape[-1]:
        bias = bias.flatten()
    may_pack = Arg.WEIGHTS in job.free
    layouts = (weights.contiguous(), weights.mT.contiguous().mT) if may_pack else (weights,)
    for laid_out in layouts:
        if bias is None:
            yield partial(torch.matmul, src, laid_out, out=dst)
        else:
            yield partial(
                torch.addmm if dst.ndim == 2 else torch.baddbmm, bias, src, laid_out, out=dst
            )
    if may_pack and weights.ndim == 2 and src.is_cpu:
        rows = weights.T.contiguous()
        packed = torch.ops.mkldnn._reorder_linear_weight(rows, len(src))
        yield partial(torch.ops.mkldnn._linear_pointwise.default, src, packed, bias, "none", [], "")
        if torch.backends.mkl.is_available() and src.dtype == torch.float32:
            packed = torch.ops.mkl._mkl_reorder_linear_weight(rows, len(src))
            yield partial(torch.ops.mkl._mkl_linear.default, src, packed, rows, bias, len(src))


def _matmul(job: Job, tensors: Tensors) -> Calls:
    return _product(job, tensors, tensors[Arg.SRC], tensors[Arg.WEIGHTS])


def _inner_product(job: Job, tensors: Tensors) -> Calls:
    return _product(job, tensors, tensors[Arg.SRC].flatten(1), tensors[Arg.WEIGHTS].flatten(1).T)


def _inner_product_backward_data(job: Job, tensors: Tensors) -> Calls:
    yield partial(torch.mm, tensors[Arg.DIFF_DST], tensors[Arg.WEIGHTS].flatten(1))


def _inner_product_backward_weights(job: Job, tensors: Tensors) -> Calls:
    src, diff_dst = tensors[Arg.SRC].flatten(1), tensors[Arg.DIFF_DST]
    diff_weights = src.new_empty(diff_dst.shape[1], src.shape[1])

    def run() -> tuple[Tensor, ...]:
        torch.mm(diff_dst.T, src, out=diff_weights)
        return (diff_weights, diff_dst.sum(0)) if Arg.DIFF_BIAS in tensors else (diff_weights,)

    yield run


def _selection(job: Job, tensors: Tensors, values: Tensor) -> Tensor:
    require(not job.op.softmax and Arg.BIAS not in tensors, "softmax or bias on a selection")
    pattern = tensors[Arg.SELECTION_OFFSETS], tensors[Arg.SELECTION_INDICES]
    weights = tensors[Arg.WEIGHTS if Arg.WEIGHTS in tensors else Arg.DIFF_WEIGHTS]
    with warnings.catch_warnings(action="ignore"):  # It says that CSR is in beta.
        return torch.sparse_csr_tensor(*pattern, values, (len(pattern[0]) - 1, len(weights)))


def _selective(job: Job, tensors: Tensors) -> Calls:
    dst = tensors[Arg.DST]
    pattern, result = (_selection(job, tensors, each) for each in (torch.zeros_like(dst), dst))
    factors = tensors[Arg.SRC], tensors[Arg.WEIGHTS].T
    yield lambda: torch.sparse.sampled_addmm(pattern, *factors, beta=0, out=result).values()
    yield lambda: torch.sparse.sampled_addmm(pattern, *factors, beta=0).values()


def _selective_backward_data(job: Job, tensors: Tensors) -> Calls:
    gradient = _selection(job, tensors, tensors[Arg.DIFF_DST])
    yield partial(torch.mm, gradient, tensors[Arg.WEIGHTS], out=tensors[Arg.DIFF_SRC])


def _selective_backward_weights(job: Job, tensors: Tensors) -> Calls:
    require(Arg.DIFF_BIAS not in tensors, "gradient of a selected bias")
    gradient = _selection(job, tensors, tensors[Arg.DIFF_DST]).t()
    yield partial(torch.mm, gradient, tensors[Arg.SRC], out=tensors[Arg.DIFF_WEIGHTS])


def _sparse_matmul(job: Job, tensors: Tensors) -> Calls:
    """COO is also raced as CSR with the conversion included, which is often faster."""
    op, dst = job.op, tensors[Arg.DST]
    require(Arg.BIAS not in tensors and dst.dtype == torch.float32, "sparse product of this kind")
    values, dense, *pattern = (tensors[arg] for arg in (*op.factors, *op.pattern))

    def multiply(matrix: Tensor) -> Tensor:
        return torch.mm(*((matrix, dense) if op.sparse == "src" else (dense, matrix)), out=dst)

    warnings.filterwarnings("ignore", "Sparse")  # It says that CSR is in beta.
    if op.encoding == "csr":
        yield partial(multiply, torch.sparse_csr_tensor(*pattern, values, op.shape))
        return
    matrix = torch.sparse_coo_tensor(torch.stack(pattern), values, op.shape, is_coalesced=True)
    yield partial(multiply, matrix)
    yield lambda: multiply(matrix.to_sparse_csr())


def _mse(job: Job, tensors: Tensors) -> Calls:
    src, target, dst = (tensors[arg] for arg in (Arg.SRC, Arg.TARGET, Arg.DST))
    errors = torch.empty_like(src)
    batch_axis = job.op.batch_axis % src.ndim if src.ndim > 1 else None
    axes = [axis for axis in range(src.ndim) if axis != batch_axis]
    yield lambda: torch.sub(src, target, out=errors).square_().sum(axes).mul_(0.5)
    yield (
        lambda: (
            torch.linalg.vector_norm(torch.sub(src, target, out=errors), dim=axes)
            .square_()
            .mul_(0.5)
        )
    )
    if len(dst) == 1:
        yield lambda: torch.nn.functional.mse_loss(src, target, reduction="sum").mul_(0.5)


def _mse_backward(job: Job, tensors: Tensors) -> Calls:
    src, target, diff_src = (tensors[arg] for arg in (Arg.SRC, Arg.TARGET, Arg.DIFF_SRC))
    share = src.new_tensor(0.5 / (src.shape[job.op.batch_axis] if src.ndim > 1 else 1))
    summed = 2  # PyTorch's number for that reduction
    yield partial(aten.mse_loss_backward, share, src, target, summed, grad_input=diff_src)


# A call writes the output tensors that it was given, or returns new ones in `job.outputs`' order.
OPS: dict[type, Callable[[Job, Tensors], Calls]] = {
    **torch_layers.OPS,
    pl.Reorder: _reorder,
    pl.EltwiseForward: _eltwise,
    pl.EltwiseBackward: _eltwise_backward,
    pl.Binary: _binary,
    pl.PoolingForward: torch_pooling.forward,
    pl.PoolingBackward: torch_pooling.backward,
    pl.LayerNormalizationForward: torch_sample_normalization.layer_forward,
    pl.LayerNormalizationBackward: torch_sample_normalization.layer_backward,
    pl.GroupNormalizationForward: torch_sample_normalization.group_forward,
    pl.GroupNormalizationBackward: torch_sample_normalization.group_backward,
    pl.BatchNormalizationForward: torch_normalization.forward,
    pl.BatchNormalizationBackward: torch_normalization.backward,
    pl.SoftmaxForward: _softmax,
    pl.SoftmaxBackward: _softmax_backward,
    pl.MseForward: _mse,
    pl.MseBackward: _mse_backward,
    pl.SelectiveInnerProductForward: _selective,
    pl.SelectiveInnerProductBackwardData: _selective_backward_data,
    pl.SelectiveInnerProductBackwardWeights: _selective_backward_weights,
    pl.Matmul: _matmul,
    pl.SparseMatmul: _sparse_matmul,
    pl.InnerProductForward: _inner_product,
    pl.InnerProductBackwardData: _inner_product_backward_data,
    pl.InnerProductBackwardWeights: _inner_product_backward_weights,
    **dict.fromkeys((pl.RnnForward, pl.RnnBackward, pl.RnnStackForward), torch_rnn.calls),
    **dict.fromkeys((pl.SdpaForward, pl.SdpaBackward), torch_attention.calls),
    **dict.fromkeys(convolutions.OPS, torch_convolution.calls),
}


def entries(job: Job) -> Iterator[Entry]:
    if is_integer_product(job):
        yield from torch_integers.entries(job)
        return
    calls = lookup(OPS, type(job.op))
    if is_compressed_product(job):
        yield from torch_compressed.entries(job)
        return
    activations = job.activations()
    kind, index = job.engine
    if kind == "gpu":
        require(torch.cuda.is_available(), "CUDA in this build")
        torch.cuda.set_device(index)
    tensors = {arg: _tensor(job.array(arg), kind) for arg in job.descs}
    for call in calls(job, tensors):
        for post_op in () if isinstance(call, Activated) else activations:
            call = partial(_activate, call, lookup(_FORWARD, post_op.algorithm), post_op)
        stopwatch = (
            timing.on_device(call, _mark, _seconds) if kind == "gpu" else timing.on_host(call)
        )
        yield Entry(stopwatch, partial(_outputs, job, tensors, call))


def _mark() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _seconds(start: Any, stop: Any) -> float:
    stop.synchronize()
    return float(start.elapsed_time(stop)) / 1e3


def _activate(call: Callable[[], Tensor], function: Callable[..., Tensor], post_op: Any) -> Tensor:
    result = call()
    return function(result, post_op.alpha, post_op.beta, result)


def _tensor(array: Array, kind: str) -> Tensor:
    if array.dtype == ml_dtypes.bfloat16:
        tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(array)
    return tensor.cuda() if kind == "gpu" else tensor


def _outputs(job: Job, tensors: Tensors, call: Callable[[], Any]) -> dict[Arg, Array]:
    returned = call()
    if not isinstance(returned, dict):
        returned = dict(zip(job.outputs, returned if type(returned) is tuple else [returned]))  # noqa: B905
    outputs = {}
    for arg, new in returned.items():
        tensor = tensors[arg] if new.data_ptr() == tensors[arg].data_ptr() else new
        outputs[arg] = tensor.float().cpu().numpy().reshape(job.descs[arg].dims)
    return outputs
