"""Attention on the CPU. src_cpp/tiles/attention/attention.h says what the plans mean."""

from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.layout import divide_up
from primlib.core.problem import Problem
from primlib.core.program import Declined, Implementations, Program, Step, decline_types
from primlib.cpu.machine import Machine
from primlib.cpu.products.tiles import LONGEST_CHAIN
from primlib.ops.sdpa import (
    Attention,
    Sdpa,
    SdpaBackward,
    SdpaForward,
    attention_of,
    views,
    with_strides,
)

# Clearing and merging a part of backward costs about 3 % of this many rows.
_PART_ROWS = 128
# Work is cut into at least this many tasks where it can be, whatever the number of threads.
_ENOUGH_TASKS = 32
# A task of decoding reads 256 KB or more at 128 features, and sums within the tile's bound.
_SHORTEST_SEGMENT, _LONGEST_SEGMENT = 2 * LONGEST_CHAIN, 16 * LONGEST_CHAIN
# For the gradients of keys and values, of which each part of a head has its own.
_MOST_PARTIAL_BYTES = 32 << 20


class HeadTensor(NamedTuple):
    name: str
    buffer: int
    dtype: DataType
    offset: int
    strides: tuple[int, ...]


class Plan(NamedTuple):
    sizes: Attention
    tensors: list[HeadTensor]
    lengths_buffer: int | None
    key_block: int
    """The keys whose scores exist at once."""
    kept_keys: int
    """Those whose copies, if there are any, serve all the panels of a head."""
    parts: int
    """The tasks that share a head, and whose results are then merged."""


def decoding(problem: Problem[Sdpa], machine: Machine) -> Program:
    """Vectors run along the features or the keys, so even one query fills them."""
    decline_types(problem, "f64")
    sizes = attention_of(problem)
    # From here on a panel of one vector is faster, though some of its lanes are idle.
    if sizes.group * sizes.queries > max(machine.lanes * 3 // 4, 4):
        raise Declined("many queries share each key")
    if sizes.features > LONGEST_CHAIN * machine.lanes:
        raise Declined("the sums of a score would be too long")
    problem = with_strides(problem)
    for arg in (Arg.KEY, Arg.VALUE):
        if 1 not in (problem[arg].strides or ())[2:]:
            raise Declined(f"{arg.name.lower()} is contiguous along neither keys nor features")
    wanted = divide_up(_ENOUGH_TASKS, max(sizes.batch * sizes.heads, 1))
    parts = min(wanted, sizes.keys // _SHORTEST_SEGMENT)
    parts = max(parts, divide_up(sizes.keys, _LONGEST_SEGMENT), 1)
    segment = max(divide_up(sizes.keys, parts * machine.lanes), 1) * machine.lanes
    return _program(problem, machine, "Decoding", segment, parts)


def panels(problem: Problem[Sdpa], machine: Machine) -> Program:
    """Vectors run along the queries."""
    decline_types(problem, "f64")
    return _program(with_strides(problem), machine, "Forward", LONGEST_CHAIN, 1)


def backward(problem: Problem[Sdpa], machine: Machine) -> Program:
    decline_types(problem, "f64")
    sizes = attention_of(problem)
    heads = max(sizes.batch * sizes.heads, 1)
    partial_bytes = 4 * heads * sizes.keys * (sizes.features + sizes.value_features)
    parts = min(
        divide_up(_ENOUGH_TASKS // 2, heads),
        sizes.group * sizes.queries // _PART_ROWS,
        _MOST_PARTIAL_BYTES // max(partial_bytes, 1),
    )
    return _program(with_strides(problem), machine, "Backward", LONGEST_CHAIN, max(parts, 1))


def _program(
    problem: Problem[Sdpa], machine: Machine, kernel: str, key_block: int, parts: int
) -> Program:
    buffers = tuple(problem.descs)
    tensors = [
        HeadTensor(
            arg.name.lower(), buffers.index(arg), desc.dtype, desc.offset, desc.strides or ()
        )
        for arg, (_, desc) in views(problem).items()
    ]
    if machine.multiplies_pairs and kernel != "Decoding":
        tensors += _in_pairs(problem, buffers)
    lengths = buffers.index(Arg.KV_LENGTHS) if Arg.KV_LENGTHS in problem else None
    sizes = attention_of(problem)
    fitting = machine.l2_bytes // (4 * (sizes.features + sizes.value_features + 2 * machine.lanes))
    kept_keys = divide_up(min(sizes.keys, fitting), key_block) * key_block
    plan = Plan(sizes, tensors, lengths, key_block, kept_keys, parts)
    step = Step(machine.kernel(f"Attention{kernel}", plan), buffers)
    return Program(f"{machine.isa}:attention_{kernel.lower()}", problem.descs, [step])


def _in_pairs(problem: Problem[Sdpa], buffers: tuple[Arg, ...]) -> list[HeadTensor]:
    """The factors of the products over features, if all are bf16 and cut evenly into pairs."""
    others = (Arg.VALUE, Arg.DIFF_DST) if Arg.DIFF_DST in problem else ()
    descs, pairs = views(problem), []
    for arg in (Arg.QUERY, Arg.KEY, *others):
        desc = descs[arg].desc
        axes = zip(desc.dims, desc.strides or (), strict=True)
        *strides, step = (stride if size > 1 else 0 for size, stride in axes)
        is_even = not any(each % 2 for each in (desc.offset, desc.dims[-1], *strides))
        if desc.dtype != "bf16" or step != 1 or not is_even:
            return []
        name, halved = f"{arg.name.lower()}_pairs", (*(each // 2 for each in strides), 1)
        pairs.append(HeadTensor(name, buffers.index(arg), "f32", desc.offset // 2, halved))
    return pairs


IMPLEMENTATIONS: Implementations = {SdpaForward: (decoding, panels), SdpaBackward: (backward,)}
