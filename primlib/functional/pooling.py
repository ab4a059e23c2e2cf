"""Pooling by a sliding window."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from primlib.core.args import Arg
from primlib.core.errors import UnimplementedError
from primlib.core.memory_desc import Dims, MemoryDesc
from primlib.functional.arguments import (
    Sizes,
    Tensor,
    batched,
    batched_like,
    function,
    per_axis,
    refuse,
    result_desc,
)
from primlib.ops.pooling import PoolingForward
from primlib.ops.window import Slide
from primlib.tracing.arithmetic import binary, converted, eltwise, filled, power, scaled
from primlib.tracing.trace import Indices, Value, record

# Indices are worked out in f32, which must also tell each tap's row from the next.
_MOST_INDEXED = 2**22
# A table of a plane's windows is quicker to add than one for each axis, but the plan keeps it.
_MOST_TABULATED = 2**14


def _max_pool(count: int) -> Tensor:
    def pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: int | Sequence[int] | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Tensor:
        """The maximum of each window and, on request, its index in the flattened plane."""
        x, slides = _window(count, input, kernel_size, stride, padding, dilation, ceil_mode)
        y, taps = pooled(x, slides, "max", ceil_mode, notes_taps=return_indices)
        if taps is None:
            return batched_like(y, input)
        starts = [np.arange(it.result) * it.stride - it.before for it in slides]
        return batched_like(y, input), indices(input, batched_like(taps, input), slides, starts)

    return function(pool, f"max_pool{count}d")


def _avg_pool(count: int) -> Tensor:
    def pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: int | Sequence[int] | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The mean of each window, or its sum over `divisor_override`."""
        x, slides = _window(count, input, kernel_size, stride, padding, 1, ceil_mode)
        _require_room_to_average(input, slides)
        if divisor_override is None:
            algorithm = "avg_include_padding" if count_include_pad else "avg_exclude_padding"
            return batched_like(pooled(x, slides, algorithm, ceil_mode)[0], input)
        if divisor_override == 0:
            refuse("divisor_override", divisor_override, "a number that is not 0")
        # With padding under every tap, each mean divides by their number.
        slides = [slide._replace(after=max(slide.overhang, 0)) for slide in slides]
        means, _ = pooled(x, slides, "avg_include_padding")
        y = scaled(means, math.prod(slide.kernel for slide in slides) / divisor_override)
        return batched_like(converted(y, input.dtype), input)

    return function(pool, f"avg_pool{count}d")


def _lp_pool(count: int) -> Tensor:
    def pool(
        input: Tensor,
        norm_type: float,
        kernel_size: Sizes,
        stride: int | Sequence[int] | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        """The root of each window's sum of powers. A partial window is scaled up to a whole one."""
        x, slides = _window(count, input, kernel_size, stride, 0, 1, ceil_mode)
        if norm_type == 0:
            refuse("norm_type", norm_type, "a number that is not 0")
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            y = scaled(pooled(scaled(eltwise(x, "abs"), sign), slides, "max", ceil_mode)[0], sign)
        else:
            _require_room_to_average(input, slides)
            means, _ = pooled(power(x, norm_type), slides, "avg_include_padding", ceil_mode)
            y = power(scaled(means, math.prod(slide.kernel for slide in slides)), 1 / norm_type)
        return batched_like(converted(y, input.dtype), input)

    return function(pool, f"lp_pool{count}d")


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool2d, avg_pool3d = map(_avg_pool, (2, 3))
lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, (1, 2, 3))
_avg_pool1d = _avg_pool(1)


@function
def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: int | Sequence[int] | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window."""
    return _avg_pool1d(input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def _window(
    count: int,
    input: Value,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> tuple[Value, list[Slide]]:
    x = batched(input, count)
    if 0 in x.dims[1:]:
        refuse("input", input, "no empty axis but the batch")
    kernel = per_axis("kernel_size", kernel_size, count, least=1)
    strides = kernel if stride is None or stride == () else per_axis("stride", stride, count, 1)
    before = per_axis("padding", padding, count, least=0)
    dilations = per_axis("dilation", dilation, count, least=1)
    slides = list(map(Slide, kernel, strides, dilations, before, before, x.dims[2:]))
    if any(slide.before > slide.kernel // 2 for slide in slides):
        refuse("padding", padding, f"at most half of kernel_size, {kernel_size}")
    slides = [it._replace(result=it.result_for(it.source, ceil_mode)) for it in slides]
    if any(slide.result == 0 for slide in slides):
        refuse("input", input, f"room for a window of kernel_size {kernel_size}")
    return x, slides


def _require_room_to_average(input: Value, slides: Sequence[Slide]) -> None:
    """PyTorch asks this only with three axes."""
    if len(slides) == 3 and any(slide.kernel > slide.source for slide in slides):
        refuse("input", input, "spatial sizes of at least kernel_size")


def pooled(
    x: Value,
    slides: Sequence[Slide],
    algorithm: str,
    ceil_mode: bool = False,
    notes_taps: bool = False,
) -> tuple[Value, Value | None]:
    """The result and, if `notes_taps`, which tap each maximum was."""
    names = "kernel", "strides", "dilation", "padding", "padding_r"
    fields: dict[str, Any] = dict(zip(names, zip(*slides, strict=True), strict=False))
    if notes_taps:
        fields["prop_kind"] = "forward_training"
    dst = result_desc((*x.dims[:2], *(slide.result for slide in slides)), x)
    args = record(
        PoolingForward, src=x, dst=dst, algorithm=algorithm, ceil_mode=ceil_mode, **fields
    )
    return args[Arg.DST], args[Arg.WORKSPACE] if notes_taps else None


def indices(input: Value, taps: Value, slides: Sequence[Slide], starts: Sequence[Any]) -> Indices:
    """Where in its plane of `input` each tap lies. `starts` has each axis's places of tap 0."""
    plane = MemoryDesc(input.dims[-len(slides) :], "f32")
    kernel: Dims = tuple(slide.kernel for slide in slides)
    if max(plane.size, math.prod(kernel)) > _MOST_INDEXED:
        raise UnimplementedError("return_indices is True; that takes planes of up to 2**22 values")
    strides = plane.strides or ()
    firsts = np.ix_(*(it * stride for it, stride in zip(starts, strides, strict=True)))
    total, undone = scaled(taps, slides[-1].dilation), slides[-1].dilation * kernel[-1]
    for axis in reversed(range(len(slides) - 1)):
        # Each step along an axis also undoes a whole row of steps along the next.
        inner, step = math.prod(kernel[axis + 1 :]), slides[axis].dilation * strides[axis]
        rows = eltwise(eltwise(taps, "linear", 1 / inner, 0.5 / inner - 0.5), "round")
        total, undone = binary(scaled(rows, step - undone), "add", total), step * kernel[axis]
    for part in [sum(firsts)] if plane.size <= _MOST_TABULATED else firsts:
        total = binary(total, "add", taps.trace.constant(np.asarray(part, np.float32)))
    halves = filled(0, taps.trace.new(MemoryDesc((*taps.dims, 2), "s32")))
    # A window that holds only padding has no index of its own.
    total = eltwise(total, "clip", 0, plane.size - 1)
    total.copy(halves.narrow(taps.rank, 0, 1).reshape(*taps.dims))
    return Indices(halves)
