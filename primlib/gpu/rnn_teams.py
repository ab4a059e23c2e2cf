"""Cuts a recurrence into teams of blocks. rnn_seat.cuh and rnn_matrix.cuh explain the terms."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from primlib.core.program import Declined
from primlib.gpu.device import Device, Geometry
from primlib.gpu.formula import FRAGMENT_BYTES
from primlib.gpu.source import ceil_div, power_of_two_above

THREADS = 256
_WARP = 32
# Half of a thread's registers may hold weights. Streamed ones need more for their addresses.
_RESIDENT_BYTES, _STREAMED_BYTES = 512, 128
_MOST_COLUMNS = 8
_MOST_IN_FLIGHT = 8
_MOST_ROWS_AT_ONCE = 2

# A step's cost in cycles.
_CELL_CYCLES = 400
_MAIL_CYCLES = 1000
_SHUFFLE_CYCLES = 30
_BYTES_PER_CYCLE = 32


class Shape(NamedTuple):
    """A matrix of (inputs * input_width, outputs, output_width)."""

    inputs: int
    outputs: int
    input_width: int
    output_width: int

    @property
    def depth(self) -> int:
        return self.inputs * self.input_width


class Slice(NamedTuple):
    """How a block's threads hold their part of a matrix."""

    split: int
    columns: int
    vectors: int
    chunks: int

    @property
    def pitch(self) -> int:
        return self.split * self.vectors * self.chunks

    @property
    def held_bytes(self) -> int:
        return self.columns * self.vectors * FRAGMENT_BYTES

    @property
    def tile_bytes(self) -> int:
        return THREADS // self.split * self.columns * (self.split + 1) * FRAGMENT_BYTES

    def row_bytes(self, real_bytes: int) -> int:
        """The shared memory for each row of a job."""
        sums = ceil_div(self.split, _WARP) * THREADS // self.split * self.columns
        return (self.pitch + sums * real_bytes // FRAGMENT_BYTES + 1) * FRAGMENT_BYTES

    def row_cycles(self) -> float:
        """Each of four schedulers has two warps, and all share one path to shared memory."""
        levels = math.log2(min(self.split, _WARP))
        sums = 8 * self.columns * min(levels, 1) + _SHUFFLE_CYCLES * levels / 2
        return self.chunks * (self.vectors * (8 * self.columns + 24) + sums) + self.split / 8


class Teams(NamedTuple):
    count: int
    blocks: int
    units: int
    rows: int
    rows_at_once: int
    slices: tuple[Slice, ...]
    is_resident: bool

    def in_flight(self, part: Slice) -> int:
        return min(power_of_two_above(ceil_div(self.rows * part.pitch, THREADS)), _MOST_IN_FLIGHT)

    def geometry(self, real_bytes: int) -> Geometry:
        shared_bytes = sum(
            part.tile_bytes + self.rows * part.row_bytes(real_bytes) for part in self.slices
        )
        return Geometry(self.count * self.blocks, THREADS, shared_bytes, self.blocks > 1)


class Recurrence(NamedTuple):
    shapes: tuple[Shape, ...]
    real_bytes: int
    steps: int
    batch: int
    directions: int

    @property
    def width(self) -> int:
        return max(1, *(max(shape.input_width, shape.output_width) for shape in self.shapes))


@functools.lru_cache(maxsize=256)
def plan_teams(device: Device, work: Recurrence) -> Teams:
    best = min(candidates(device, work), key=lambda t: _cycles(work, t), default=None)
    if best is None:
        raise Declined(f"a step of {work.width} units does not fit in shared memory")
    return best


def candidates(device: Device, work: Recurrence) -> Iterator[Teams]:
    most = device.multiprocessors
    sizes = {most, max(most // 2, 1), *(1 << power for power in range(most.bit_length()))}
    for units in sorted({ceil_div(work.width, size) for size in sizes}, reverse=True):
        if units > THREADS:
            continue
        blocks = ceil_div(work.width, units)
        slices = _slices(work, units, _RESIDENT_BYTES)
        is_resident = all(part.chunks == 1 for part in slices) and (
            sum(part.held_bytes for part in slices) <= _RESIDENT_BYTES
        )
        if not is_resident:
            slices = _slices(work, units, _STREAMED_BYTES)
        row_bytes = sum(part.row_bytes(work.real_bytes) for part in slices)
        room = device.shared_bytes - sum(part.tile_bytes for part in slices)
        most_rows = min(THREADS // units, room // row_bytes)
        if most_rows < 1:
            continue
        # The fewest rounds of jobs, and then the fewest rows that take no more.
        teams = most // blocks
        rounds = ceil_div(work.directions * ceil_div(work.batch, most_rows), teams)
        rows = ceil_div(work.batch, teams * rounds // work.directions)
        at_once = min(_MOST_ROWS_AT_ONCE, rows)
        if rows + -rows % at_once > most_rows:
            at_once = 1
        rows += -rows % at_once
        jobs = work.directions * ceil_div(work.batch, rows)
        yield Teams(min(teams, jobs), blocks, units, rows, at_once, slices, is_resident)


def _slices(work: Recurrence, units: int, most_bytes: int) -> tuple[Slice, ...]:
    def options(shape: Shape) -> Iterator[Slice]:
        for split in (1 << power for power in range(THREADS.bit_length())):
            columns = ceil_div(shape.outputs * units, THREADS // split)
            if columns <= _MOST_COLUMNS:
                vectors = ceil_div(max(shape.depth, 1) * work.real_bytes, FRAGMENT_BYTES * split)
                chunks = ceil_div(vectors, most_bytes // FRAGMENT_BYTES // columns)
                yield Slice(split, columns, ceil_div(vectors, chunks), chunks)

    return tuple(min(options(shape), key=Slice.row_cycles) for shape in work.shapes)


def _cycles(work: Recurrence, teams: Teams) -> float:
    parts = teams.slices
    loading = sum(part.held_bytes * part.chunks for part in parts) * THREADS / _BYTES_PER_CYCLE
    step = _CELL_CYCLES + teams.rows * sum(part.row_cycles() for part in parts)
    if teams.blocks > 1:
        mail_bytes = teams.rows * work.real_bytes * sum(shape.depth for shape in work.shapes)
        step += len(parts) * _MAIL_CYCLES + mail_bytes / _BYTES_PER_CYCLE + teams.blocks
    rounds = ceil_div(work.directions * ceil_div(work.batch, teams.rows), teams.count)
    return rounds * (work.steps * step + loading * (1 if teams.is_resident else work.steps))
