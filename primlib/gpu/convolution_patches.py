"""Convolutions as matrix products on patches of the source, a bounded chunk of pixels at a time."""

import itertools
import math
from collections.abc import Iterator, Sequence

from primlib.core import layout
from primlib.core.dtypes import DataType, size_of
from primlib.core.layout import divide_up
from primlib.core.memory_desc import Dims
from primlib.core.program import Step
from primlib.core.stages import Stage, Sum, View, operands, with_operands
from primlib.gpu.device import Device
from primlib.gpu.elementwise import elementwise_steps, map_steps
from primlib.gpu.formula import FRAGMENT_BYTES, Operands, copy_of
from primlib.gpu.gemm import matrix_layout
from primlib.gpu.product import product_steps, product_types
from primlib.gpu.taps import Slider, Sweep, joined, room, sweep_step, unrolled_count
from primlib.ops.convolution_passes import Convolution
from primlib.ops.product import Product, strides_of, transposed

_CHUNK_BYTES = 64 << 20
# Two of cuBLAS's tiles: a smaller image is not a matrix of its own.
_IMAGE_PIXELS = 256
_PIXELS_THEN_CHANNELS = (0, 1, 3, 4, 5, 2)
_AS_GIVEN = (0, 1, 2, 3, 4, 5)


def forward_steps(device: Device, conv: Convolution, tf32: bool) -> list[Step]:
    factor_type, sum_type = product_types(conv.src, conv.weights, conv.dst)
    weights, steps = _weights_matrix(device, conv, factor_type)

    def multiply(rows: View, result: View, stages: Sequence[Stage] = ()) -> list[Step]:
        images, groups = result.desc.dims[:2]
        right = weights.desc.broadcast_to((images, groups, *weights.desc.dims[1:]))
        product = Product(rows, transposed(View(weights.buffer, right)), result, stages)
        return product_steps(device, product, tf32)

    for chunk in _chunks(conv, factor_type):
        images = _matrix_count(chunk.dst, *operands(chunk.stages))
        rows, unfolding = _patches(device, chunk, factor_type, images or 1)
        steps += unfolding
        if images:
            stages = with_operands(chunk.stages, _pixel_rows, images)
            steps += multiply(rows, _pixel_rows(chunk.dst, images), stages)
        else:
            sums = _room_like(chunk.dst, sum_type)
            steps += multiply(rows, _pixel_rows(sums, 1))
            steps += map_steps(device, sums, chunk.stages, chunk.dst)
    return steps


def weights_steps(device: Device, conv: Convolution, tf32: bool) -> list[Step]:
    factor_type, sum_type = product_types(conv.src, conv.dst, conv.weights)
    sums = room(conv.weights.desc.dims, sum_type, _depth_order(conv), aligned_from=4)
    dims = (1, *sums.desc.dims[:2], conv.geometry.inputs * conv.geometry.taps)
    result, steps = _reshaped(sums, _depth_order(conv), dims), list[Step]()
    for chunk in _chunks(conv, factor_type):
        stages = [Sum(1.0, 0, sum_type)] if steps else []
        rows, unfolding = _patches(device, chunk, factor_type, 1)
        steps += unfolding
        gradient = chunk.dst
        if _matrix_count(gradient) != 1:
            gradient = _room_like(gradient, factor_type)
            steps += elementwise_steps(device, copy_of(chunk.dst), gradient)
        product = Product(transposed(_pixel_rows(gradient, 1)), rows, result, stages)
        steps += product_steps(device, product, tf32)
    return steps + elementwise_steps(device, copy_of(sums), conv.weights)


def _chunks(conv: Convolution, dtype: DataType) -> Iterator[Convolution]:
    """Cuts the pixels of dst evenly, along its outermost axes."""
    _, batch, groups, inputs, outputs, window = conv.geometry
    if _is_pointwise(conv) and _matrix_count(conv.src, conv.dst, *operands(conv.stages)) == 1:
        yield conv
        return
    pixel_bytes = groups * max(inputs * conv.geometry.taps * size_of(dtype), outputs * 4)
    sizes, lengths = (batch, *(slide.result for slide in window)), []
    for axis, size in enumerate(sizes):
        fitting = max(_CHUNK_BYTES // pixel_bytes // math.prod(sizes[axis + 1 :]), 1)
        lengths.append(divide_up(size, divide_up(size, fitting)))
    for starts in itertools.product(*map(range, [0] * 4, sizes, lengths)):
        box = [range(a, min(a + n, end)) for a, n, end in zip(starts, lengths, sizes, strict=True)]
        depth, height, width = (
            slide._replace(before=slide.before - part.start * slide.stride, result=len(part))
            for slide, part in zip(window, box[1:], strict=True)
        )
        yield conv._replace(
            geometry=conv.geometry._replace(batch=len(box[0]), window=(depth, height, width)),
            src=_cut(conv.src, [box[0], *(range(slide.source) for slide in window)]),
            dst=_cut(conv.dst, box),
            stages=with_operands(conv.stages, _cut, box),
        )


def _cut(data: View, box: Sequence[range]) -> View:
    ranges = [box[0], *map(range, data.desc.dims[1:3]), *box[1:]]
    desc = data.desc.submemory([len(each) for each in ranges], [each.start for each in ranges])
    return View(data.buffer, desc)


def _patches(
    device: Device, conv: Convolution, dtype: DataType, images: int
) -> tuple[View, list[Step]]:
    """The matrices (images, G, pixels, depth), and the steps that make them."""
    _, batch, groups, inputs, _, window = conv.geometry
    if _is_pointwise(conv) and _matrix_count(conv.src) in (1, images):
        return _pixel_rows(conv.src, images), []
    slider = Slider(conv.src.desc, window)
    loops = [slider.across(groups, 1), slider.across(batch, 0), *slider.pixels()]
    loops += [slider.across(inputs, 2), *slider.taps()]
    pixels = (1, 2, 3, 4)
    depth = tuple(axis + 3 for axis in _depth_order(conv)[2:])
    order = (0, *pixels, *depth) if _reads_channel_runs(conv.src) else (0, *depth, *pixels)
    patches = room(tuple(loop.size for loop in loops), dtype, order, aligned_from=4)

    strides = strides_of(patches.desc)
    rolled = len(loops) - unrolled_count(loops[6:])
    taps = joined(loops, [], [strides])[rolled:]
    sweep = Sweep((0, *slider.origin()), joined(loops[:rolled], [strides]), taps)
    step = sweep_step(device, "unfold.cu", Operands(copy_of(conv.src), patches), slider, sweep, ())
    rows = math.prod(loop.size for loop in loops[1:5]) // images
    matrices = _reshaped(
        patches, (0, *pixels, *depth), (groups, images, rows, inputs * conv.geometry.taps)
    )
    return View(matrices.buffer, matrices.desc.permute((1, 0, 2, 3))), [step]


def _weights_matrix(device: Device, conv: Convolution, dtype: DataType) -> tuple[View, list[Step]]:
    """The matrices (G, O, depth), and the steps that copy them if cuBLAS needs that."""
    weights, order = conv.weights, _depth_order(conv)
    dims = (*weights.desc.dims[:2], math.prod(weights.desc.dims[2:]))
    if weights.desc.dtype == dtype and _reshapes(weights, order, dims):
        matrices = _reshaped(weights, order, dims)
        if _is_quick_matrix(matrices):
            return matrices, []
    copy = room(weights.desc.dims, dtype, order, aligned_from=4)
    return _reshaped(copy, order, dims), elementwise_steps(device, copy_of(weights), copy)


def _is_pointwise(conv: Convolution) -> bool:
    return all(
        (slide.kernel, slide.stride, slide.before, slide.source) == (1, 1, 0, slide.result)
        for slide in conv.geometry.window
    )


def _reads_channel_runs(data: View) -> bool:
    """Whether a pixel's channels fill a 32-byte sector of memory."""
    return strides_of(data.desc)[2] == 1 and data.desc.dims[2] * size_of(data.desc.dtype) >= 32


def _depth_order(conv: Convolution) -> Dims:
    """The axes of the weights, so that the last four run as a patch does."""
    return _PIXELS_THEN_CHANNELS if _reads_channel_runs(conv.src) else _AS_GIVEN


def _room_like(data: View, dtype: DataType) -> View:
    if strides_of(data.desc)[2] == 1:
        return room(data.desc.dims, dtype, (1, 0, 3, 4, 5, 2), aligned_from=1)
    return room(data.desc.dims, dtype, (1, 2, 0, 3, 4, 5), aligned_from=4)


def _matrix_count(*data: View) -> int | None:
    """Whether the pixels of all views are the rows of one matrix, or of one for each image."""
    batch, _, _, *space = data[0].desc.dims
    if all(_reshapes(view, *_row_shape(view, 1)) for view in data):
        return 1
    if math.prod(space) >= _IMAGE_PIXELS and all(_reshapes(v, *_row_shape(v, batch)) for v in data):
        return batch if _is_quick_matrix(_pixel_rows(data[0], batch)) else None
    return None


def _row_shape(data: View, images: int) -> tuple[Dims, Dims]:
    batch, groups, channels, *space = data.desc.dims
    return (1, 0, 3, 4, 5, 2), (groups, images, batch // images * math.prod(space), channels)


def _pixel_rows(data: View, images: int) -> View:
    """(images, G, pixels, C)."""
    return View(data.buffer, _reshaped(data, *_row_shape(data, images)).desc.permute((1, 0, 2, 3)))


def _is_quick_matrix(view: View) -> bool:
    """Tensor cores need aligned lines."""
    matrix, item_bytes = matrix_layout(view.desc), size_of(view.desc.dtype)
    return matrix is not None and (item_bytes > 2 or matrix[1] * item_bytes % FRAGMENT_BYTES == 0)


def _reshapes(view: View, order: Dims, dims: Dims) -> bool:
    desc = view.desc.permute(order)
    axes = layout.reshaped(desc.axes, desc.dims, dims)
    return axes is not None and all(len(layout.merged(axis)) <= 1 for axis in axes)


def _reshaped(view: View, order: Dims, dims: Dims) -> View:
    return View(view.buffer, view.desc.permute(order).reshape(dims))
