"""The race of a list of cases, printed as a table."""

import statistics
from collections import Counter
from collections.abc import Sequence

import primlib as pl
from benchdnn_py.race.arena import Arena
from benchdnn_py.race.ceilings import Ceilings
from benchdnn_py.workload import Workload

# One slow path of a peer must not carry the mean.
_RATIO_CAP = 5
# Below this the cost of a call outweighs the work; --overhead measures that.
_SHORTEST_COUNTED = 10e-6


def _row(times: Sequence[str], ratio: str, ceiling: str, case: str) -> str:
    return f"{''.join(f'{time:>12}' for time in times)}{ratio:>8}  {ceiling:<20}{case}"


def _microseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1e6:.{2 if seconds < 1e-4 else 0}f}"


class Race:
    def __init__(self, arena: Arena) -> None:
        self._arena, self._ceilings = arena, Ceilings(arena)
        self._ratios: list[tuple[float, str]] = []
        self._absences: Counter[tuple[str, str]] = Counter()
        engine = pl.Engine(*arena.engine)
        where = f"{engine.isa}, threads:{pl.get_num_threads()}" if engine.isa else engine.kind
        print(f"Microseconds on {where}. A ratio is the fastest peer's time over primlib's.")
        print(_row(["primlib", *arena.names], "ratio", "share of ceiling", "case"))

    def run(self, workload: Workload, seconds: float, case: str) -> list[float]:
        """Race one case and print its row. Returns primlib's times."""
        times = self._arena.race(workload, seconds)
        ours, best = times.our_median, times.best_peer
        self._absences.update(times.absent.items())
        ratio = "-"
        if best is not None and best < _SHORTEST_COUNTED:
            ratio = f"({best / ours:.2f})"
        elif best is not None:
            ratio = f"{best / ours:.2f}x"
            self._ratios.append((best / ours, case))
        dtype = next(iter(workload.pd.args.values())).dtype
        share, limit = self._ceilings.share(workload.measurement([]), ours, dtype)
        cells = map(_microseconds, [ours, *map(times.peers.get, self._arena.names)])
        print(_row(list(cells), ratio, f"{share:4.0%} of {limit}", case), flush=True)
        return times.ours

    def summarise(self) -> None:
        for (peer, reason), count in sorted(self._absences.items()):
            print(f"{peer} sat out {count}: {reason}")
        if not self._ratios:
            print("No mean: no case had a peer that took 10 us or more.")
            return
        mean = statistics.geometric_mean(min(ratio, _RATIO_CAP) for ratio, _ in self._ratios)
        print(f"geometric mean: {mean:.2f}x over {len(self._ratios)} cases of 10 us or more")
        print("worst: {:.2f}x {}".format(*min(self._ratios)))
