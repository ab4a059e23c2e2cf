"""Steps over a selection that both directions of the selective inner product are made of."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType, size_of
from primlib.core.layout import divide_up
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.core.program import Buffer, Step, Temporary
from primlib.core.stages import View
from primlib.gpu.device import Device, Geometry, Launch, Queue
from primlib.gpu.formula import FRAGMENT_BYTES
from primlib.gpu.integers import read_integers
from primlib.gpu.source import C_TYPES, build, definitions, power_of_two_above
from primlib.ops.product import strides_of
from primlib.ops.selective_inner_product import SELECTION, Sizes, check_selection, sizes_of

WARP = 32
THREADS = 256
# The runs that a pass of the sort merges. More would save launches, but cost more loads than that.
_WAYS = 16


class Team(NamedTuple):
    """The sizes of group.cuh."""

    group: int = 1
    columns: int = 1
    values: int = 1


def kernel(
    device: Device, file: str, threads: int, words: Sequence[int], team: Team, prelude: str = ""
) -> Launch:
    """One of the selection's kernels, on at least `threads` threads."""
    sizes = {"kGroup": team.group, "kColumns": team.columns, "kRows": team.values}
    spans_warps = team.group * team.columns > WARP
    shared_bytes = THREADS // WARP * team.columns * team.values * size_of("f64") * spans_warps
    geometry = Geometry(max(divide_up(threads, THREADS), 1), THREADS, shared_bytes)
    prelude += definitions({"kThreads": THREADS, **sizes})
    return build(device, file, prelude, geometry, words)


def aliases(types: Mapping[str, DataType]) -> str:
    lines = (f"using {name} = {C_TYPES[dtype]};\n" for name, dtype in types.items())
    return '#include "types.cuh"\n' + "".join(lines)


def real_entries(problem: Problem[Op]) -> View:
    """Room for an unrounded value for each entry."""
    desc = MemoryDesc(problem[Arg.SELECTION_INDICES].dims, problem.real_type)
    return View(Temporary(desc.nbytes), desc)


def rows_words(desc: MemoryDesc) -> tuple[int, int]:
    """The `Rows` of selection.cuh."""
    return desc.offset, strides_of(desc)[0]


def widest_lanes(matrices: Sequence[MemoryDesc]) -> int:
    """The most features that one access may take from any row of these."""
    most = FRAGMENT_BYTES // max(size_of(desc.dtype) for desc in matrices)
    places = (word for desc in matrices for word in rows_words(desc))
    return math.gcd(most, matrices[0].dims[1], *places)


class Check:
    """The first step: waits for the device, and refuses a selection that is out of range."""

    def __init__(self, device: Device, sizes: Sizes) -> None:
        self._device, self._sizes = device, sizes
        rows, _, columns, capacity = sizes
        self._blocks = min(divide_up(max(rows + 1, capacity), THREADS), 8 * device.multiprocessors)
        words = rows, columns, capacity
        self._launch = kernel(
            device, "selection_check.cu", self._blocks * THREADS, words, Team(THREADS)
        )
        self.row_of = Temporary(capacity * size_of("s32"))
        """Afterwards holds the row of each entry."""
        self.buffers = (*SELECTION, self.row_of, Temporary(self._blocks * size_of("s32")))

    def __call__(self, queue: Queue, addresses: Sequence[int]) -> int:
        """Returns the number of entries."""
        device, (rows, _, columns, capacity) = self._device, self._sizes
        offsets, indices, _, verdicts = addresses
        self._launch(queue, addresses)
        count: int = min(read_integers(device, queue, verdicts, self._blocks).tolist())
        if count < 0:
            ends = read_integers(device, queue, offsets, rows + 1)
            check_selection(ends, read_integers(device, queue, indices, capacity), columns)
        return count


def softmax_step(
    device: Device, problem: Problem[Op], values: View, results: View, gradients: View | None = None
) -> Step:
    """The softmax of each row's entries or, with `gradients`, its backward."""
    rows, _, _, capacity = sizes_of(problem.descs)
    group = min(max(power_of_two_above(capacity // max(4 * rows, 1)), WARP), THREADS)
    views = {"Value": values, "Gradient": gradients or values, "Result": results}
    types = {name: view.desc.dtype for name, view in views.items()}
    prelude = aliases({"real": problem.real_type, **types})
    prelude += definitions({"kIsBackward": gradients is not None})
    launch = kernel(
        device, "selection_softmax.cu", rows * group, (rows, capacity), Team(group), prelude
    )
    return Step(launch, (Arg.SELECTION_OFFSETS, *(view.buffer for view in views.values())))


def by_columns(device: Device, sizes: Sizes) -> tuple[Buffer, Buffer, list[Step]]:
    """Where each column starts in a list of the entries by column, that list, and their steps.

    The sort is stable, so that the sums over a column are in the same order at every run.
    """
    rows, _, columns, capacity = sizes
    pairs = [tuple(Temporary(capacity * size_of("s32")) for _ in range(2)) for _ in range(2)]
    merged: tuple[Buffer, ...] = (Arg.SELECTION_INDICES,) * 2
    steps: list[Step] = []
    while not steps or _WAYS ** len(steps) < capacity:
        words, prelude = (rows, _WAYS ** len(steps)), definitions({"kWays": _WAYS})
        launch = kernel(device, "selection_merge.cu", capacity, words, Team(), prelude)
        runs, merged = merged, pairs[len(steps) % 2]
        steps.append(Step(launch, (Arg.SELECTION_OFFSETS, *runs, *merged)))
    starts = Temporary((columns + 1) * size_of("s32"))
    launch = kernel(device, "selection_starts.cu", columns + 1, (rows, columns), Team())
    return starts, merged[1], [*steps, Step(launch, (Arg.SELECTION_OFFSETS, merged[0], starts))]
