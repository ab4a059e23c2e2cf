"""Sizes, values and layouts that tables share."""

import numpy as np

import primlib as pl
from primlib.core.tags import Block, Format

EDGES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129)
"""Each side of every vector width, and of its first multiples."""

# Odd, and past four of the widest vectors: each value of a pattern meets the body and a tail.
_REPEATS = 67


def md(dims, dtype="f32", tag=None):
    return pl.MemoryDesc(dims, dtype, tag)


def in_body_and_tail(pattern):
    """A row for each rotation of `pattern`, which it repeats."""
    rotations = [np.roll(pattern, shift) for shift in range(len(pattern))]
    return np.array([np.resize(rotation, _REPEATS) for rotation in rotations])


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_dims(rng, rank, most=4000):
    while True:
        dims = tuple(pick(rng, (1, 1, 2, 3, 5, 8, 9, 16, 19, 35, 70)) for _ in range(rank))
        if np.prod(dims) <= most:
            return dims


def random_format(rng, rank, blocks):
    sizes = (2, 3, 4, 8, 16) if blocks < 3 else (2, 3, 4)
    inner = tuple(Block(int(rng.integers(rank)), pick(rng, sizes)) for _ in range(blocks))
    return Format(tuple(map(int, rng.permutation(rank))), inner)


def random_layout(rng, dims, dtype="f32", is_output=False):
    """Row-major, permuted, blocked, a view with gaps and reversals, or a part of another."""
    rank, kind = len(dims), pick(rng, ("plain", "permuted", "blocked", "view", "part"))
    if kind == "plain":
        return md(dims, dtype)
    if kind == "view":
        steps = [pick(rng, (1, 1, 2, -1, -2) if is_output else (1, 1, 2, -1, 0)) for _ in dims]
        return view(dims, dtype, steps, rng.permutation(rank))
    blocks = {"permuted": 0, "blocked": pick(rng, (1, 1, 2, 3)), "part": pick(rng, (0, 1))}[kind]
    format = random_format(rng, rank, blocks)
    if kind != "part":
        return md(dims, dtype, str(format))
    starts = [format.block_size(axis) * pick(rng, (0, 1)) for axis in range(rank)]
    return md(np.add(dims, starts), dtype, str(format)).submemory(dims, starts)


def view(dims, dtype, steps, order=None):
    """Takes every `step`th element of each axis. A negative step reverses, and 0 broadcasts."""
    strides, extent = [0] * len(dims), 1
    for axis in reversed(range(len(dims)) if order is None else order):
        strides[axis] = extent * steps[axis]
        extent *= max(dims[axis] * abs(steps[axis]), 1)
    return pl.MemoryDesc(dims, dtype, strides=strides)
