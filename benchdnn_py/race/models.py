"""The race of whole models, which each peer builds in its own way."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

import primlib as pl
from benchdnn_py.race.arena import Arena
from benchdnn_py.race.job import Array, Entries, Unsupported
from benchdnn_py.timing import Stopwatch
from primlib import Arg

TOLERANCE = 1e-3


class ModelJob(NamedTuple):
    """What a peer's `Entries` get in place of a `Job`. They give their result as `Arg.DST`."""

    name: str
    model: Any
    inputs: Any
    expected: Array
    """primlib's result."""
    tolerance: float = TOLERANCE

    def check(self, outputs: Mapping[Arg, Array]) -> None:
        if not np.allclose(outputs[Arg.DST], self.expected, rtol=0, atol=self.tolerance):
            raise Unsupported("ITS VALUES DIFFER FROM PRIMLIB'S")


def race_models(
    jobs: Iterable[tuple[ModelJob, Stopwatch]], peers: Mapping[str, Entries], seconds: float
) -> None:
    """Prints a line for each job, which comes with primlib's stopwatch.

    The peers' processes import their `Entries`, so those cannot lie in the main module.
    """
    print(f"Milliseconds on {pl.Engine('cpu').isa}, threads:{pl.get_num_threads()}.")
    with closing(Arena(list(peers), ("cpu", 0))) as arena:
        for job, stopwatch in jobs:
            times = arena.contest(job, stopwatch, seconds, peers)
            medians = {"primlib": times.our_median, **times.peers}
            cells = [f"{name} {time * 1e3:.2f}" for name, time in medians.items()]
            if times.best_peer:
                cells.append(f"ratio {times.best_peer / times.our_median:.2f}x")
            cells += [f"{name} sat out: {reason}" for name, reason in times.absent.items()]
            print(f"{job.name}: {', '.join(cells)}", flush=True)
