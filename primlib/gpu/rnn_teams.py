"""Cuts a recurrence into teams of blocks. rnn_seat.cuh and rnn_slice.cuh explain the terms."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from primlib.core.layout import divide_up
from primlib.core.program import Declined
from primlib.gpu.device import Device, Geometry
from primlib.gpu.formula import FRAGMENT_BYTES
from primlib.gpu.source import power_of_two_above

THREADS = 256
_WARP = 32
# Vectors of weights in a thread's registers: half of all, or fewer where they are reloaded.
_MOST_HELD, _MOST_STREAMED = 32, 8
# With more of either, registers spill.
_MOST_COLUMNS, _MOST_IN_FLIGHT = 8, 8
# Of shared memory; the rest is for the rows that they multiply.
_WEIGHTS_SHARE = 0.6

# Rough costs in cycles, from the published latencies of an H100. They only rank the candidates.
_CELL_CYCLES = 400
_MAIL_CYCLES = 1000
_LAUNCH_CYCLES = 4000
_SHUFFLE_CYCLES = 30
_BYTES_PER_CYCLE = 32


class Shape(NamedTuple):
    """A matrix of (gates_in * width_in, gates_out, width_out)."""

    gates_in: int
    gates_out: int
    width_in: int
    width_out: int

    @property
    def depth(self) -> int:
        return self.gates_in * self.width_in


class Slice(NamedTuple):
    """How a block's threads hold their part of a matrix."""

    split: int
    columns: int
    held: int
    kept: int
    chunks: int

    @property
    def vectors(self) -> int:
        """Of one column, for each thread."""
        return self.held * self.chunks + self.kept

    @property
    def tile_bytes(self) -> int:
        return max(self.kept, 1) * self.columns * (THREADS + 1) * FRAGMENT_BYTES

    def row_bytes(self, real_bytes: int) -> int:
        """The shared memory for each row of a job."""
        sums = divide_up(self.split, _WARP) * THREADS // self.split * self.columns
        return (
            self.split * self.vectors + sums * real_bytes // FRAGMENT_BYTES + 1
        ) * FRAGMENT_BYTES

    def load_cycles(self) -> float:
        return self.vectors * (
            _MAIL_CYCLES / 2 + self.columns * THREADS * FRAGMENT_BYTES / _BYTES_PER_CYCLE
        )

    def row_cycles(self) -> float:
        """Each of four schedulers has two warps, and all share one path to shared memory."""
        levels = math.log2(min(self.split, _WARP))
        sums = 8 * self.columns * min(levels, 1) + _SHUFFLE_CYCLES * levels / 2
        products = self.vectors * (8 * self.columns + 24) + self.kept * self.columns * 20
        return products + self.chunks * sums + self.split / 8


class Teams(NamedTuple):
    at_once: int
    blocks: int
    units: int
    rows: int
    rows_at_once: int
    slices: tuple[Slice, ...]
    is_stepwise: bool
    """A team's blocks cannot wait for each other, so each step is a launch."""

    def in_flight(self, part: Slice) -> int:
        vectors = divide_up(self.rows * part.split * part.vectors, THREADS)
        return min(power_of_two_above(vectors), _MOST_IN_FLIGHT)

    def geometry(self, real_bytes: int) -> Geometry:
        sizes = (part.tile_bytes + self.rows * part.row_bytes(real_bytes) for part in self.slices)
        cooperative = self.blocks > 1 and not self.is_stepwise
        return Geometry(self.at_once * self.blocks, THREADS, sum(sizes), cooperative)


class Recurrence(NamedTuple):
    shapes: tuple[Shape, ...]
    real_bytes: int
    steps: int
    batch: int
    directions: int

    @property
    def width(self) -> int:
        return max(1, *(max(shape.width_in, shape.width_out) for shape in self.shapes))


@functools.lru_cache(maxsize=256)
def plan_teams(device: Device, work: Recurrence) -> Teams:
    best = min(candidates(device, work), key=lambda teams: _cycles(work, teams), default=None)
    if best is None:
        raise Declined(f"a step of {work.width} units does not fit in shared memory")
    return best


def candidates(device: Device, work: Recurrence) -> Iterator[Teams]:
    most = device.multiprocessors
    sizes = {most, max(most // 2, 1), *(1 << power for power in range(most.bit_length()))}
    for units in sorted({divide_up(work.width, size) for size in sizes}, reverse=True):
        if units <= THREADS:
            for kept_bytes in (device.shared_bytes * _WEIGHTS_SHARE, 0):
                slices = tuple(_slice(work, shape, units, kept_bytes) for shape in work.shapes)
                if teams := _teams(device, work, units, slices):
                    yield teams
                    break


def _teams(device: Device, work: Recurrence, units: int, slices: tuple[Slice, ...]) -> Teams | None:
    room = device.shared_bytes - sum(part.tile_bytes for part in slices)
    row_bytes = sum(part.row_bytes(work.real_bytes) for part in slices)
    most_rows = min(THREADS // units, room // row_bytes)
    if most_rows < 1:
        return None
    blocks = divide_up(work.width, units)
    most_teams = device.multiprocessors // blocks
    # The fewest rounds of jobs, and then the fewest rows that take no more.
    rounds = divide_up(work.directions * divide_up(work.batch, most_rows), most_teams)
    rows = divide_up(work.batch, most_teams * rounds // work.directions)
    # The shuffles of two rows overlap.
    at_once = 2 if rows > 1 and rows + rows % 2 <= most_rows else 1
    rows += rows % at_once
    count = min(most_teams, work.directions * divide_up(work.batch, rows))
    is_stepwise = blocks > 1 and not device.launches_cooperatively
    return Teams(count, blocks, units, rows, at_once, slices, is_stepwise)


def _slice(work: Recurrence, shape: Shape, units: int, kept_bytes: float) -> Slice:
    """The matrices have equal shares of the registers, and of `kept_bytes`."""
    options, matrices = [], len(work.shapes)
    for split in (1 << power for power in range(THREADS.bit_length())):
        columns = divide_up(shape.gates_out * units, THREADS // split)
        if columns > _MOST_COLUMNS:
            break
        vectors = divide_up(max(shape.depth, 1) * work.real_bytes, FRAGMENT_BYTES * split)
        held = min(vectors, _MOST_HELD // matrices // columns)
        option = Slice(split, columns, held, vectors - held, 1)
        if option.kept and option.tile_bytes > kept_bytes / matrices:
            chunks = divide_up(vectors, _MOST_STREAMED // columns)
            option = Slice(split, columns, divide_up(vectors, chunks), 0, chunks)
        options.append(option)
    return min(options, key=lambda option: (option.chunks > 1, option.row_cycles()))


def _cycles(work: Recurrence, teams: Teams) -> float:
    step = _CELL_CYCLES + teams.rows * sum(part.row_cycles() for part in teams.slices)
    if teams.blocks > 1:
        mail_bytes = teams.rows * work.real_bytes * sum(shape.depth for shape in work.shapes)
        step += len(work.shapes) * _MAIL_CYCLES + mail_bytes / _BYTES_PER_CYCLE + teams.blocks
    loads = sum(
        part.load_cycles() * (work.steps if teams.is_stepwise or part.chunks > 1 else 1)
        for part in teams.slices
    )
    rounds = divide_up(work.directions * divide_up(work.batch, teams.rows), teams.at_once)
    cycles = rounds * (work.steps * step + loads)
    if teams.is_stepwise:
        return len(work.shapes) * (cycles + (work.steps + 1) * _LAUNCH_CYCLES)
    return cycles
