"""Strided views as cuBLAS's column-major batches."""

import itertools
import operator
from collections.abc import Sequence

from primlib.core.dtypes import size_of
from primlib.core.loops import Loop, fused
from primlib.core.memory_desc import MemoryDesc
from primlib.core.program import Step
from primlib.core.stages import View
from primlib.gpu.device import Device, Gemm, GemmOperand, Launch, Queue
from primlib.ops.product import transposed

_INT_LIMIT = 2**31
LONGEST_SUM = 16384
"""cuBLAS may add a whole length in sequence. Longer sums are cut up, so that they do not drift."""


def matrix_layout(desc: MemoryDesc) -> tuple[bool, int] | None:
    """Whether the last two axes are column-major, and their leading stride; None if neither."""
    assert desc.strides is not None
    (rows, columns), (row_stride, column_stride) = desc.dims[-2:], desc.strides[-2:]
    for is_column_major, size, stride, lines, leading in (
        (False, columns, column_stride, rows, row_stride),
        (True, rows, row_stride, columns, column_stride),
    ):
        leading = leading if lines > 1 else size
        if (size == 1 or stride == 1) and size <= leading < _INT_LIMIT:
            return is_column_major, leading
    return None


def gemm_step(
    device: Device, left: View, right: View, result: View, beta: float, tf32: bool
) -> Step:
    matrix = matrix_layout(result.desc)
    assert matrix is not None
    if matrix[0]:
        left, right, result = transposed(right), transposed(left), transposed(result)
    # A row-major C = A B is the column-major C' = B' A'.
    views = (right, left, result)
    descs = [view.desc for view in views]
    strides = [desc.strides or () for desc in descs]
    (rows, columns), length = result.desc.dims[-2:], left.desc.dims[-1]
    batches = list(fused(map(Loop, result.desc.dims[:-2], zip(*strides, strict=True))))
    for loop in batches[::-1]:
        # Batches that share the right factor and follow on from each other are only more rows.
        if loop.strides == (0, rows * strides[1][-2], rows * strides[2][-2]) and rows > 1:
            batches.remove(loop)
            rows *= loop.size
    inner = max(batches, default=Loop(1, (0, 0, 0)))
    if batches:
        batches.remove(inner)
    a, b, c = [
        GemmOperand(desc.dtype, *(matrix_layout(desc) or (False, 0)), stride)
        for desc, stride in zip(descs, inner.strides, strict=True)
    ]
    sizes = [size_of(desc.dtype) for desc in descs]

    calls: list[tuple[Launch, Sequence[int]]] = []
    for start in range(0, length, LONGEST_SUM):
        part = min(LONGEST_SUM, length - start)
        gemm = Gemm(
            columns, rows, part, inner.size, a, b, c, beta=1.0 if start else beta, tf32=tf32
        )
        firsts = (start * strides[0][-2], start * strides[1][-1], 0)
        calls.append(
            (
                device.gemm(gemm),
                [(d.offset + f) * s for d, f, s in zip(descs, firsts, sizes, strict=True)],
            )
        )
    return Step(_each_batch(calls, batches, sizes), tuple(view.buffer for view in views))


def _each_batch(
    calls: Sequence[tuple[Launch, Sequence[int]]], batches: Sequence[Loop], sizes: Sequence[int]
) -> Launch:
    """Makes the calls, at their byte offsets, for each batch that cuBLAS does not step through."""
    if not batches and len(calls) == 1 and not any(calls[0][1]):
        return calls[0][0]

    def launch(queue: Queue, addresses: Sequence[int]) -> None:
        for indices in itertools.product(*(range(loop.size) for loop in batches)):
            starts = [
                address
                + size
                * sum(i * loop.strides[place] for i, loop in zip(indices, batches, strict=True))
                for place, (address, size) in enumerate(zip(addresses, sizes, strict=True))
            ]
            for call, offsets in calls:
                call(queue, list(map(operator.add, starts, offsets)))

    return launch
