"""`--mode=S`: how finely each case's work is cut for a large machine."""

import statistics
from collections.abc import Mapping, Sequence
from functools import partial

import primlib as pl
from benchdnn_py.messages import show
from benchdnn_py.workload import Workload
from primlib.testing.rehearsal import Rehearsal, rehearse

_CORES, _RUNS = 64, 3


def measure(workload: Workload) -> Rehearsal:
    if workload.pd.engine.kind != "cpu":
        raise pl.InvalidArgumentsError("--mode=S is for the CPU engine")
    return min(rehearse(partial(workload.stopwatch, 1), _CORES) for _ in range(_RUNS))


def describe(rehearsal: Rehearsal) -> str:
    seconds, tasks, serial_share, best_speedup = rehearsal
    work = f"{seconds * 1e6:.0f} us, {tasks:.0f} tasks, {serial_share:.1%} serial"
    return f"{work}, at best {best_speedup:.0f}x on {_CORES} cores"


def summarise(families: Mapping[str, Sequence[Rehearsal]]) -> None:
    for name, rehearsals in families.items():
        medians = Rehearsal(*map(statistics.median, zip(*rehearsals, strict=True)))
        show(f"medians of {name or 'the cases'}: {describe(medians)}")
