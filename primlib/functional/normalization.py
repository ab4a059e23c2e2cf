"""Normalisations."""

import math
from collections.abc import Sequence

import numpy as np

from primlib.core.args import Arg
from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.core.memory_desc import MemoryDesc
from primlib.functional.arguments import (
    MaybeTensor,
    Tensor,
    function,
    overwrite,
    refuse,
    require_dims,
    require_dtype,
    result_desc,
)
from primlib.ops.batch_normalization import BatchNormalizationForward
from primlib.ops.group_normalization import GroupNormalizationForward
from primlib.ops.layer_normalization import LayerNormalizationForward
from primlib.ops.lrn import LrnForward
from primlib.tracing.arithmetic import binary, real_type, reduced, scaled
from primlib.tracing.trace import Value, apply, record


@function
def batch_norm(
    input: Tensor,
    running_mean: MaybeTensor,
    running_var: MaybeTensor,
    weight: MaybeTensor = None,
    bias: MaybeTensor = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardises each channel: in training by the batch, which updates the running arrays."""
    running = {"running_mean": running_mean, "running_var": running_var}
    _check_channels(input, eps, weight=weight, bias=bias, **running)
    if (running_mean is None) != (running_var is None) or not (training or running_mean):
        unless = ", or neither" if training else ", since the input's own are not to be used"
        raise InvalidArgumentsError(f"expected both running_mean and running_var{unless}")
    fields = {"src": input, "dst": result_desc(input.dims, input), "epsilon": eps}
    fields |= {"scale": weight, "shift": bias}
    if not training:
        fields |= {"mean": running_mean, "variance": running_var, "use_global_stats": True}
        return apply(BatchNormalizationForward, **fields)
    count = input.dims[0] * math.prod(input.dims[2:])
    if count == 1:
        refuse("input", input, "more than one value in each channel, since training is True")
    if eps == 0:
        refuse("eps", eps, "more than 0, since training is True")
    args = record(BatchNormalizationForward, **fields, prop_kind="forward_training")
    if running_mean and count:
        _update(running, args[Arg.MEAN], args[Arg.VARIANCE], count, momentum)
    return args[Arg.DST]


@function
def instance_norm(
    input: Tensor,
    running_mean: MaybeTensor = None,
    running_var: MaybeTensor = None,
    weight: MaybeTensor = None,
    bias: MaybeTensor = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardises each channel of each sample."""
    dst = MemoryDesc(input.dims, input.dtype)
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps).laid_out(dst)
    running = {"running_mean": running_mean, "running_var": running_var}
    _check_channels(input, eps, weight=weight, bias=bias, **running)
    if (running_mean is None) != (running_var is None):
        raise InvalidArgumentsError("expected both running_mean and running_var, or neither")
    count, channels = math.prod(input.dims[2:]), input.dims[1]
    if count == 1:
        refuse("input", input, "more than one spatial value, since use_input_stats is True")
    fields = {"src": input, "dst": dst, "scale": weight, "shift": bias, "epsilon": eps}
    if running_mean:
        fields["prop_kind"] = "forward_training"
    args = record(GroupNormalizationForward, **fields, groups=max(channels, 1))
    if running_mean and dst.size:
        mean, variance = (reduced(args[arg], "mean", [0]) for arg in (Arg.MEAN, Arg.VARIANCE))
        _update(running, mean.reshape(channels), variance.reshape(channels), count, momentum)
    return args[Arg.DST]


@function
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: MaybeTensor = None,
    bias: MaybeTensor = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardises each group of each sample's channels."""
    _check_channels(input, eps, weight=weight, bias=bias)
    if num_groups < 1 or input.dims[1] % num_groups:
        refuse("num_groups", num_groups, f"a divisor of input's {input.dims[1]} channels")
    if input.desc.size == num_groups:
        refuse("input", input, "more than one value in each group")
    fields = {"scale": weight, "shift": bias, "epsilon": eps, "groups": num_groups}
    return apply(GroupNormalizationForward, src=input, dst=result_desc(input.dims, input), **fields)


@function
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: MaybeTensor = None,
    bias: MaybeTensor = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardises over the last axes, whose sizes are `normalized_shape`."""
    _check_parameters(input, eps, weight=weight, bias=bias)
    return _by_rows(input, normalized_shape, weight, bias, eps, rms=False)


@function
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: MaybeTensor = None,
    eps: float | None = None,
) -> Tensor:
    """Divides by the root of the mean square over the last axes."""
    if eps is None:
        eps = float(np.finfo(np.float64 if input.dtype == "f64" else np.float32).eps)
    _check_parameters(input, eps)
    return _by_rows(input, normalized_shape, weight, None, eps, rms=True)


@function
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divides by (k + alpha * the mean square of `size` neighbouring channels) ** beta."""
    if input.rank < 3:
        refuse("input", input, "at least 3 axes")
    if size < 1:
        refuse("size", size, "1 or more")
    if math.isinf(beta):
        raise UnimplementedError(f"beta is {beta}; expected a finite number")
    x = input if input.rank <= 5 else input.reshape(*input.dims[:2], math.prod(input.dims[2:]))
    y = apply(LrnForward, src=x, dst=x.alike(), local_size=size, alpha=alpha, beta=beta, k=k)
    return y.reshape(*input.dims)


def _by_rows(
    input: Value,
    shape: Sequence[int],
    weight: Value | None,
    bias: Value | None,
    eps: float,
    rms: bool,
) -> Value:
    dims = tuple(shape)
    if not dims or input.dims[-len(dims) :] != dims:
        refuse("normalized_shape", shape, f"the last sizes of input, {input.dims}")
    require_dims(dims, weight=weight, bias=bias)
    x = input.reshape(*input.dims[: -len(dims)], math.prod(dims))
    scale, shift = (it and it.reshape(x.dims[-1]) for it in (weight, bias))
    fields = {"scale": scale, "shift": shift, "epsilon": eps, "rms": rms}
    y = apply(LayerNormalizationForward, src=x, dst=MemoryDesc(x.dims, x.dtype), **fields)
    return y.reshape(*input.dims)


def _check_channels(input: Value, eps: float, **vectors: Value | None) -> None:
    if input.rank < 2:
        refuse("input", input, "at least 2 axes")
    require_dims(input.dims[1:2], **vectors)
    _check_parameters(input, eps, **vectors)


def _check_parameters(input: Value, eps: float, **tensors: Value | None) -> None:
    """Beside a 16-bit input they may all be f32."""
    if eps < 0:
        refuse("eps", eps, "0 or more")
    if math.isinf(eps):
        raise UnimplementedError(f"eps is {eps}; expected a finite number")
    if any(it and it.dtype != real_type(input) for it in tensors.values()):
        require_dtype(input.dtype, **tensors)


def _update(
    running: dict[str, Value], mean: Value, variance: Value, count: int, momentum: float
) -> None:
    unbiased = scaled(variance, count / (count - 1))
    for (name, old), new in zip(running.items(), (mean, unbiased), strict=True):
        overwrite(name, old, binary(scaled(old, 1 - momentum), "add", scaled(new, momentum)))
