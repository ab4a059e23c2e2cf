"""Compressed weights that the adapter must copy: the product runs on one slice after another."""

import math
from collections.abc import Sequence

from primlib.core.args import Arg
from primlib.core.layout import Factor, padded_size
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.core.program import Buffer, Step, Temporary, renamed
from primlib.ops.compressed import COMPRESSED_TYPES
from primlib.ops.inner_product import InnerProductForward
from primlib.ops.matmul import Matmul
from primlib.ops.slices import by_halves, cut, every, holding_bytes, slices

# About a second-level cache of codes, in whole panels of the widest tile.
_SLICE_CODES = 1 << 20
_PANEL = 64

_OF_SRC = {Arg.SRC, Arg.scales(Arg.SRC), Arg.zero_points(Arg.SRC)}
_OF_WEIGHTS = {Arg.WEIGHTS, Arg.scales(Arg.WEIGHTS), Arg.zero_points(Arg.WEIGHTS)}


def is_sliceable(problem: Problem[Op]) -> bool:
    """A dropout mask is drawn for the whole of dst."""
    return (
        isinstance(problem.op, Matmul | InnerProductForward)
        and problem[Arg.WEIGHTS].dtype in COMPRESSED_TYPES
        and problem[Arg.WEIGHTS].size > _SLICE_CODES
        and Arg.DROPOUT_SEED not in problem
    )


def sliced(problem: Problem[Op]) -> list[Problem[Op]]:
    """Cuts the batch and then the columns, between groups and blocks. Layouts must be settled."""
    weights, is_matmul = problem[Arg.WEIGHTS], isinstance(problem.op, Matmul)
    columns = -1 if is_matmul else 0
    batch = range(-weights.rank, -2) if is_matmul else ()

    # For each axis of the weights: that of each argument that varies along it, and its group.
    followers: dict[int, dict[Arg, tuple[int, int]]] = {axis: {} for axis in (*batch, columns)}
    units = dict.fromkeys(followers, 1)
    for axis, found in followers.items():
        for arg, desc in problem.descs.items():
            own = -1 if axis == columns and arg not in _OF_WEIGHTS else axis
            if (axis == columns and arg in _OF_SRC) or desc.rank < -own or desc.dims[own] == 1:
                continue
            group = max(weights.dims[axis] // desc.dims[own], 1)
            found[arg] = own, group
            units[axis] = math.lcm(units[axis], group * padded_size(desc.axes[own][1:]))

    panel_codes = _PANEL * (weights.dims[-2] if is_matmul else weights.size // weights.dims[0])
    parts = []
    for cuts in slices(weights.dims, units, max(_SLICE_CODES // panel_codes, 1) * panel_codes):
        descs = dict(problem.descs)
        for axis, (start, length) in cuts.items():
            for arg, (own, group) in followers[axis].items():
                descs[arg] = cut(descs[arg], {own: (start // group, length // group)})
        parts.append(problem.using(descs))
    return parts


def gathered(desc: MemoryDesc) -> tuple[MemoryDesc, list[tuple[MemoryDesc, MemoryDesc]]]:
    """A 4-bit tensor without its wide gaps, and the copies of bytes that make it: from, and to.

    A reorder would spread all of the buffer. Each value stays in its half of a byte.
    """
    factors = [
        (abs(factor.stride), axis, place)
        for axis, each in enumerate(desc.axes)
        for place, factor in enumerate(each)
        if factor.size > 1 and factor.stride
    ]
    axes, first, run, extent = [list(axis) for axis in desc.axes], desc.offset, 1, 1
    old, new = list[Factor](), list[Factor]()
    for distance, axis, place in sorted(factors):
        size, stride = axes[axis][place]
        if not old and distance <= run + 1:
            first += min((size - 1) * stride, 0)
            run = extent = run + (size - 1) * distance
        else:
            # Two runs never share a byte.
            pitch = extent + 1 + (extent + 1 + stride) % 2
            axes[axis][place] = Factor(size, pitch)
            old.append(Factor(size, stride))
            new.append(Factor(size, pitch))
            extent += (size - 1) * pitch

    def run_starts(outer: list[Factor], offset: int) -> MemoryDesc:
        dims = tuple(size for size, _ in outer)
        return desc.with_axes(dims, tuple((each,) for each in outer), offset - desc.offset)

    source, target = run_starts(old, first), run_starts(new, first % 2)
    copies = [
        (holding_bytes(every(source, *half), run), holding_bytes(every(target, *half), run))
        for half in by_halves(source)
    ]
    return desc.with_axes(desc.dims, tuple(map(tuple, axes)), first % 2 - first), copies


def sharing_temporaries(parts: Sequence[Sequence[Step]]) -> list[Step]:
    """The steps of all parts in turn. The nth largest temporary of each is the same one."""
    owned = []
    for steps in parts:
        used = dict.fromkeys(b for step in steps for b in step.buffers if isinstance(b, Temporary))
        owned.append(sorted(used, key=lambda each: -each.nbytes))
    shared: dict[Buffer, Buffer] = {}
    for place in range(max(map(len, owned))):
        peers = [each[place] for each in owned if place < len(each)]
        shared |= dict.fromkeys(peers, Temporary(max(each.nbytes for each in peers)))
    return renamed([step for steps in parts for step in steps], shared)
