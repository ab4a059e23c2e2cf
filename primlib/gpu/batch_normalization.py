"""Batch normalisation on the GPU: the planner of channels.cuh."""

import math
from typing import NamedTuple

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import size_of
from primlib.core.layout import divide_up
from primlib.core.memory_desc import MemoryDesc
from primlib.core.program import Buffer, Implementations, Program, Step, Temporary
from primlib.core.stages import View, view
from primlib.gpu.device import Device, Geometry, Launch
from primlib.gpu.elementwise import map_steps, zero_padding_steps
from primlib.gpu.formula import FRAGMENT_BYTES, by_alignment
from primlib.gpu.rows import total_steps
from primlib.gpu.source import (
    C_TYPES,
    build,
    definitions,
    divisor_words,
    power_of_two_above,
    type_definitions,
)
from primlib.ops.batch_normalization import (
    BatchNormalizationBackward,
    BatchNormalizationForward,
    Lowered,
    NormalizationProblem,
    lowered,
)

_THREADS = 256
_MOST_COLUMNS = 16
_BATCH = 4
# A thread's sums in f32 take this many batches at most.
_MOST_BATCHES = 16
# Writing has no merge to pay for, and ends more evenly in small blocks.
_MOST_WRITTEN_BATCHES = 4
_BLOCKS_A_MULTIPROCESSOR = 4
_TOTALS_BYTES = 16


class _Split(NamedTuple):
    """How threads share a tensor; channels.cuh explains the terms."""

    width: int
    group_columns: int
    run_positions: int
    columns: int
    positions: int

    @property
    def team_columns(self) -> int:
        return min(power_of_two_above(self.group_columns), _MOST_COLUMNS)

    @property
    def tiles(self) -> int:
        return divide_up(self.columns, self.team_columns)

    @property
    def group(self) -> int:
        return _THREADS // self.team_columns

    @property
    def batches(self) -> int:
        return max(divide_up(self.positions, _BATCH * self.group), 1)

    def parts(self, device: Device, most_batches: int) -> int:
        filling = divide_up(_BLOCKS_A_MULTIPROCESSOR * device.multiprocessors, self.tiles)
        return min(max(filling, divide_up(self.batches, most_batches)), self.batches)


class _Phase(NamedTuple):
    parts: int
    sums: bool
    writes: bool
    summed_parts: int = 0


def batch_normalization(problem: NormalizationProblem, device: Device) -> Program:
    norm = lowered(problem)
    problem, steps = norm.problem, _steps(device, norm)
    for arg in problem.outputs:
        if not (norm.stages and arg is Arg.DST):
            steps += zero_padding_steps(device, view(problem, arg))
    if norm.stages:
        dst = view(problem, Arg.DST)
        steps += map_steps(device, norm.result, norm.stages, dst)
    return Program("cuda:batch_normalization", problem.descs, steps)


def _steps(device: Device, norm: Lowered) -> list[Step]:
    split, narrow = _split(norm, aligned=True), _split(norm, aligned=False)
    padded_channels = norm.channels.groups * norm.channels.width

    def step(phase: _Phase, totals: Buffer = Arg.SRC, origins: Buffer = Arg.SRC) -> Step:
        launch = by_alignment(lambda fits: _launch(device, norm, split if fits else narrow, phase))
        return Step(launch, (*norm.buffers, totals, *[origins] * norm.is_forward))

    writing = _Phase(split.parts(device, _MOST_WRITTEN_BATCHES), sums=False, writes=True)
    if not norm.sums:
        return [step(writing)]
    # One launch serves if a block can take whole channels and few multiprocessors then idle.
    if split.batches <= (_MOST_BATCHES if split.tiles >= device.multiprocessors else 4):
        return [step(_Phase(1, sums=True, writes=True))]
    parts = split.parts(device, _MOST_BATCHES)
    totals: Buffer = Temporary(parts * padded_channels * _TOTALS_BYTES)
    origins = Temporary(8 * padded_channels)
    steps = [step(_Phase(parts, sums=True, writes=False), totals, origins)]
    if parts > split.group:
        matrix = MemoryDesc((parts, 2 * padded_channels), "f64")
        merged = View(Temporary(matrix.nbytes // parts), MemoryDesc((1, matrix.dims[1]), "f64"))
        steps += total_steps(device, View(totals, matrix), merged)
        totals, parts = merged.buffer, 1
    return [*steps, step(writing._replace(summed_parts=parts), totals, origins)]


def _split(norm: Lowered, aligned: bool) -> _Split:
    _, outer, groups, rows, width = norm.channels
    lanes = FRAGMENT_BYTES // size_of(norm.result.desc.dtype) if aligned else 1
    lanes = math.gcd(lanes, rows if width == 1 else width)
    if width == 1:
        return _Split(lanes, 1, rows // lanes, groups, outer * rows // lanes)
    return _Split(lanes, width // lanes, rows, groups * width // lanes, outer * rows)


def _launch(device: Device, norm: Lowered, split: _Split, phase: _Phase) -> Launch:
    problem, (count, outer, groups, rows, width) = norm.problem, norm.channels
    types = {
        "real": C_TYPES[problem.real_type],
        "Data": C_TYPES[norm.result.desc.dtype],
        "Count": "int" if norm.result.desc.nbytes < 2**31 else "long long",
    }
    constants = {
        "kWidth": split.width,
        "kIsPlanar": width == 1,
        "kColumns": split.team_columns,
        "kThreads": _THREADS,
        "kBatch": _BATCH,
        "kAdds": Arg.SRC_1 in problem or Arg.DIFF_SRC_1 in problem,
        "kMasks": Arg.WORKSPACE in problem,
    }
    optional = (Arg.SHIFT, Arg.MEAN) if norm.is_forward else (Arg.DIFF_SCALE, Arg.DIFF_SHIFT)
    reals = np.array([problem.op.epsilon, 1 / max(outer * rows, 1)])
    words = [
        *divisor_words(split.tiles),
        *divisor_words(split.group_columns),
        *divisor_words(max(split.run_positions, 1)),
        *(split.columns, split.positions, count),
        *(rows * width, groups * rows * width, split.width if width == 1 else width),
        divide_up(split.batches, phase.parts) * _BATCH * split.group,
        *phase,
        *(problem.op.has_global_stats, norm.rectifies),
        *(arg in problem for arg in (Arg.SCALE, *optional)),
        *reals.view(np.uint64).tolist(),
    ]
    team_channels = split.team_columns * (1 if width == 1 else split.width)
    shared_bytes = _THREADS // 32 * team_channels * _TOTALS_BYTES
    geometry = Geometry(split.tiles * phase.parts, _THREADS, shared_bytes)
    file = "batch_norm_forward.cu" if norm.is_forward else "batch_norm_backward.cu"
    return build(device, file, type_definitions(types) + definitions(constants), geometry, words)


IMPLEMENTATIONS: Implementations = {
    BatchNormalizationForward: (batch_normalization,),
    BatchNormalizationBackward: (batch_normalization,),
}
