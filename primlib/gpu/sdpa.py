"""Attention on the GPU: for each chunk of the scores, cuBLAS's products around one kernel."""

import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import DataType, size_of
from primlib.core.layout import divide_up
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, Step, Temporary
from primlib.core.stages import Sum, View
from primlib.gpu.device import Device, Queue
from primlib.gpu.elementwise import elementwise_steps
from primlib.gpu.formula import ZERO, Formula
from primlib.gpu.gemm import matrix_layout
from primlib.gpu.integers import read_integers
from primlib.gpu.product import allows_tf32, product_steps
from primlib.gpu.sdpa_weights import Chunk, Scores, weights_step
from primlib.ops.product import Product, transposed
from primlib.ops.sdpa import (
    Attention,
    Sdpa,
    SdpaBackward,
    SdpaForward,
    attention_of,
    check_lengths,
    views,
    with_strides,
)

# The scores that exist at once: enough work to hide the launches of a chunk, in 128 MB of f32.
_MOST_SCORES = 1 << 25
# Causal queries go in up to this many slabs, each of which stops at its diagonal.
_SLABS, _LOWEST_SLAB = 8, 256
# Tensor cores want rows that start at multiples of 16 bytes.
_ALIGNMENT = 8
# With more keys, even weights would be subnormal in f16.
_MOST_F16_KEYS = 1 << 14
_FACTORS = (Arg.QUERY, Arg.KEY, Arg.VALUE, Arg.DIFF_DST)
_SUMMED = (Arg.DIFF_KEY, Arg.DIFF_VALUE)


def attention(problem: Problem[Sdpa], device: Device) -> Program:
    sizes = attention_of(problem)
    problem = _for_cublas(with_strides(problem), sizes)
    tensors, steps = views(problem), list[Step]()
    if Arg.KV_LENGTHS in problem:
        # Its rows meet weights of 0, which would not cancel what an unfilled cache may hold.
        arg = Arg.KEY if Arg.DIFF_KEY in problem else Arg.VALUE
        tensors[arg], steps = _filled_part(device, tensors[arg], sizes)
    for arg in tensors.keys() & _SUMMED:
        steps += elementwise_steps(device, ZERO, tensors[arg])

    chunks = list(_chunks(sizes))
    most = max((math.prod(chunk.dims) * _pitch(chunk) for chunk in chunks), default=0)
    types = (problem.real_type, problem[Arg.VALUE].dtype) * (2 if Arg.DIFF_KEY in problem else 1)
    rooms = [Temporary(most * size_of(dtype)) for dtype in types]
    for chunk in chunks:
        scores = Scores(*map(_scores_view, rooms, types, itertools.repeat(chunk)))
        before, after = _products(tensors, chunk, scores)
        for product in before:
            steps += product_steps(device, product, allows_tf32(problem.attr))
        steps.append(weights_step(device, problem, tensors, chunk, scores))
        for product in after:
            steps += product_steps(device, product, allows_tf32(problem.attr))
    return Program("cublas:attention", problem.descs, steps)


def _for_cublas(problem: Problem[Sdpa], sizes: Attention) -> Problem[Sdpa]:
    """Factors become matrices of one type, here and not once for each chunk."""
    real, given = problem.real_type, {problem[arg].dtype for arg in _FACTORS if arg in problem}
    is_narrow = given == {"bf16"} or (given == {"f16"} and sizes.keys <= _MOST_F16_KEYS)
    types = dict.fromkeys(_FACTORS, given.pop() if is_narrow and real == "f32" else real)
    types |= dict.fromkeys((*_SUMMED, Arg.WORKSPACE), real)
    changes = {}
    for arg, view in views(problem).items():
        if arg in types and (view.desc.dtype != types[arg] or not matrix_layout(view.desc)):
            changes[arg] = MemoryDesc(problem[arg].dims, types[arg])
    return problem.using(changes)


def _filled_part(device: Device, cache: View, sizes: Attention) -> tuple[View, list[Step]]:
    """A copy with zeros past each length. Its first step waits for the lengths, and checks them."""

    def mark(queue: Queue, addresses: Sequence[int]) -> None:
        lengths = read_integers(device, queue, addresses[0], sizes.batch)
        check_lengths(lengths, sizes.keys)
        marks = np.arange(sizes.keys) < lengths[:, None]
        if marks.size:
            device.copy(addresses[1], marks.ctypes.data, marks.nbytes, queue)

    marks = MemoryDesc((sizes.batch, 1, 1, sizes.keys, 1), "bool")
    dense = MemoryDesc(cache.desc.dims, cache.desc.dtype)
    is_filled = View(Temporary(marks.nbytes), marks.broadcast_to(dense.dims))
    copy = View(Temporary(dense.nbytes), dense)
    copying = elementwise_steps(device, Formula("in[1] != 0 ? in[0] : 0", (cache, is_filled)), copy)
    return copy, [Step(mark, (Arg.KV_LENGTHS, is_filled.buffer)), *copying]


def _chunks(sizes: Attention) -> Iterator[Chunk]:
    whole = sizes.batch, sizes.heads, sizes.group, sizes.queries
    limits = list(whole)
    if sizes.causal != "none":
        limits[3] = min(sizes.queries, max(divide_up(sizes.queries, _SLABS), _LOWEST_SLAB))
    room, steps = _MOST_SCORES // max(sizes.keys, 1), list[int]()
    for limit in reversed(limits):
        steps.insert(0, max(min(limit, room), 1))
        room //= steps[0]
    for starts in itertools.product(*map(range, (0,) * 4, whole, steps)):
        dims = tuple(map(min, steps, map(operator.sub, whole, starts)))
        end = starts[3] + dims[3]
        seen = {"top_left": end, "bottom_right": end + sizes.keys - sizes.queries}
        yield Chunk(starts, dims, max(min(seen.get(sizes.causal, sizes.keys), sizes.keys), 0))


def _pitch(chunk: Chunk) -> int:
    return divide_up(chunk.keys, _ALIGNMENT) * _ALIGNMENT


def _scores_view(room: Temporary, dtype: DataType, chunk: Chunk) -> View:
    padded = MemoryDesc((*chunk.dims, _pitch(chunk)), dtype)
    return View(room, padded.submemory((*chunk.dims, chunk.keys), (0,) * 5))


def _products(
    tensors: Mapping[Arg, View], chunk: Chunk, scores: Scores
) -> tuple[list[Product], list[Product]]:
    """Those that come before the kernel, and those after it."""
    key, value = chunk.of_keys(tensors[Arg.KEY]), chunk.of_keys(tensors[Arg.VALUE])
    query = chunk.of_queries(tensors[Arg.QUERY])
    before = [Product(query, transposed(key), scores.dots)]
    if scores.diff_weights is None or scores.diff_dots is None:
        return before, [Product(scores.weights, value, chunk.of_queries(tensors[Arg.DST]))]
    diff_dst = chunk.of_queries(tensors[Arg.DIFF_DST])
    before.append(Product(diff_dst, transposed(value), scores.diff_weights))
    after = [Product(scores.diff_dots, key, chunk.of_queries(tensors[Arg.DIFF_QUERY]))]
    sums = (scores.diff_dots, query, Arg.DIFF_KEY), (scores.weights, diff_dst, Arg.DIFF_VALUE)
    for (left, right, arg), member in itertools.product(sums, range(chunk.dims[2])):
        operands = transposed(left), right, chunk.of_keys(tensors[arg])
        left, right, result = (_member(operand, member) for operand in operands)
        after.append(Product(left, right, result, [Sum(1.0, 0, result.desc.dtype)]))
    return before, after


def _member(view: View, index: int) -> View:
    """The part that belongs to one query head of each group."""
    return View(view.buffer, view.desc.permute((2, 0, 1, 3, 4)).at(index))


IMPLEMENTATIONS: Implementations = {SdpaForward: (attention,), SdpaBackward: (attention,)}
