"""Convolutions and their transposes."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from primlib.functional.arguments import (
    MaybeTensor,
    Sizes,
    Tensor,
    batched,
    batched_like,
    function,
    per_axis,
    refuse,
    require_dims,
    require_dtype,
    result_desc,
)
from primlib.ops.convolution import ConvolutionForward
from primlib.ops.deconvolution import DeconvolutionForward
from primlib.ops.window import Slide
from primlib.tracing.trace import Value, apply

Padding: TypeAlias = Literal["same", "valid"] | int | Sequence[int]


def _convolution(count: int) -> Tensor:
    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: MaybeTensor = None,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """`input` is ([N,] C, ...) and `weight` (O, C / groups, ...)."""
        x = _checked_input(count, input, weight, bias, groups)
        outputs, inputs, *kernel = weight.dims
        _require_channels(input, x, inputs * groups, bias, outputs)
        strides = per_axis("stride", stride, count, least=1)
        dilations = per_axis("dilation", dilation, count, least=1)
        if padding == "same":
            if set(strides) != {1}:
                refuse("stride", stride, "1, since padding is 'same'")
            spans = [(size - 1) * step for size, step in zip(kernel, dilations, strict=True)]
            before, after = tuple(it // 2 for it in spans), tuple(it - it // 2 for it in spans)
        else:
            before = after = per_axis("padding", 0 if padding == "valid" else padding, count, 0)
        slides = list(map(Slide, kernel, strides, dilations, before, after))
        sizes = tuple(map(Slide.result_for, slides, x.dims[2:]))
        if 0 in sizes:
            extents = tuple(slide.extent for slide in slides)
            refuse("input", input, f"room for a kernel that spans {extents}, with its padding")
        weights = weight if groups == 1 else _grouped(weight, groups)
        dst = result_desc((x.dims[0], outputs, *sizes), x, weight)
        window = {"strides": strides, "dilation": dilations, "padding": before, "padding_r": after}
        y = apply(ConvolutionForward, src=x, weights=weights, bias=bias, dst=dst, **window)
        return batched_like(y, input)

    return function(convolve, f"conv{count}d")


def _transposed_convolution(count: int) -> Tensor:
    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: MaybeTensor = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        """`input` is ([N,] C, ...) and `weight` (C, O / groups, ...)."""
        x = _checked_input(count, input, weight, bias, groups)
        inputs, outputs, *kernel = weight.dims
        _require_channels(input, x, inputs, bias, outputs * groups)
        strides = per_axis("stride", stride, count, least=1)
        dilations = per_axis("dilation", dilation, count, least=1)
        before = per_axis("padding", padding, count, least=0)
        added = per_axis("output_padding", output_padding, count, least=0)
        if any(
            extra >= max(steps) for extra, *steps in zip(added, strides, dilations, strict=True)
        ):
            refuse("output_padding", output_padding, "less than stride or than dilation")
        after = tuple(cut - extra for cut, extra in zip(before, added, strict=True))
        slides = map(Slide, kernel, strides, dilations, before, after)
        sizes = tuple(map(Slide.source_for, slides, x.dims[2:]))
        if min(sizes) < 1:
            refuse("padding", padding, f"less, since the output's sizes would be {sizes}")
        weights = _grouped(weight, groups).permute(0, 2, 1, *range(3, count + 3))
        dst = result_desc((x.dims[0], outputs * groups, *sizes), x, weight)
        window = {"strides": strides, "dilation": dilations, "padding": before, "padding_r": after}
        y = apply(DeconvolutionForward, src=x, weights=weights, bias=bias, dst=dst, **window)
        return batched_like(y, input)

    return function(convolve, f"conv_transpose{count}d")


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_convolution, (1, 2, 3))


def _checked_input(
    count: int, input: Value, weight: Value, bias: Value | None, groups: int
) -> Value:
    x = batched(input, count)
    require_dtype(input.dtype, weight=weight, bias=bias)
    if weight.rank != count + 2 or 0 in (weight.dims[0], *weight.dims[2:]):
        refuse("weight", weight, f"{count + 2} axes that are not empty")
    if groups < 1 or weight.dims[0] % groups:
        refuse("groups", groups, f"a divisor of weight's first size, {weight.dims[0]}")
    if 0 in x.dims[2:] and 0 not in x.dims[:2]:
        refuse("input", input, "spatial axes that are not empty")
    return x


def _require_channels(
    input: Value, x: Value, inputs: int, bias: Value | None, outputs: int
) -> None:
    if x.dims[1] != inputs:
        refuse("input", input, f"{inputs} channels, for that weight and groups")
    require_dims((outputs,), bias=bias)


def _grouped(weight: Value, groups: int) -> Value:
    first, *others = weight.dims
    return weight.reshape(groups, first // groups, *others)
