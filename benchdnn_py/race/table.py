"""The race of a list of cases, printed as a table."""

import statistics
from collections import Counter
from collections.abc import Sequence

import primlib as pl
from benchdnn_py.families import FAMILIES
from benchdnn_py.messages import show
from benchdnn_py.race.arena import Arena
from benchdnn_py.race.ceilings import Ceilings
from benchdnn_py.race.heat import FLOOR, Heat, by_family, mean_ratio, overall_mean
from benchdnn_py.workload import Workload

_WORST_SHOWN = 10


def _row(times: Sequence[str], ratio: str, ceiling: str, case: str) -> str:
    return f"{''.join(f'{time:>12}' for time in times)}{ratio:>8}  {ceiling:<20}{case}"


def _microseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1e6:.{2 if seconds < 1e-4 else 0}f}"


def _ceiling(heat: Heat) -> str:
    return f"{heat.share:4.0%} of {heat.limits}"


class Race:
    def __init__(self, arena: Arena) -> None:
        self._arena, self._ceilings = arena, Ceilings(arena)
        self._counted: list[Heat] = []
        self._absences: Counter[tuple[str, str]] = Counter()
        engine = pl.Engine(*arena.engine)
        where = f"{engine.isa}, threads:{pl.get_num_threads()}" if engine.isa else engine.kind
        show(f"Microseconds on {where}. A ratio is the fastest peer's time over primlib's.")
        show(_row(["primlib", *arena.names], "ratio", "share of ceiling", "case"))

    def run(self, workload: Workload, seconds: float, case: str, family: str = "") -> Heat:
        """Race one case and print its row."""
        times = self._arena.race(workload, seconds)
        self._absences.update(times.absent.items())
        dtype = next(iter(workload.pd.args.values())).dtype
        dtype = "s8" if workload.pd.attr.dynamic_quantization else dtype
        heat = Heat(case, family, times, self._ceilings.limits(workload.measurement([]), dtype))
        ratio = f"{heat.ratio:.2f}x" if heat.counts else f"({heat.ratio:.2f})"
        cells = map(_microseconds, [times.our_median, *map(times.peers.get, self._arena.names)])
        show(_row(list(cells), ratio if times.peers else "-", _ceiling(heat), case))
        if heat.counts and heat.ratio < FLOOR:
            again = heat._replace(times=self._arena.race(workload, seconds))
            heat = heat._replace(second_ratio=again.ratio)
        if heat.counts:
            self._counted.append(heat)
        return heat

    def summarise(self) -> None:
        for (peer, reason), count in sorted(self._absences.items()):
            show(f"{peer} sat out {count}: {reason}")
        if not self._counted:
            show("No mean: no case had a peer that took 10 us or more.")
            return
        self._show_families()
        mean, count = overall_mean(self._counted), len(self._counted)
        show(f"geometric mean: {mean:.2f}x over {count} cases of 10 us or more")
        worst, *others = sorted(self._counted, key=lambda heat: heat.last_ratio)[:_WORST_SHOWN]
        for heat in (worst, *(heat for heat in others if heat.last_ratio < FLOOR)):
            again = f" again after {heat.ratio:.2f}x" if heat.second_ratio else ""
            show(f"worst: {heat.last_ratio:.2f}x{again}, {_ceiling(heat).strip()}, {heat.case}")

    def _show_families(self) -> None:
        families = by_family(heat for heat in self._counted if heat.family)
        if families:
            show(f"{'family':<16}cases    mean  target   worst  median share of ceiling")
        for name, heats in families.items():
            ratios = mean_ratio(heats), FAMILIES[name].target, min(it.last_ratio for it in heats)
            cells = "".join(f"{ratio:7.2f}x" for ratio in ratios)
            share = statistics.median(heat.share for heat in heats)
            show(f"{name:<16}{len(heats):5}{cells}{share:6.0%}")
