"""What the race of one case gave, and the means over many."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchdnn_py.families import FAMILIES
from benchdnn_py.race.arena import Times
from benchdnn_py.race.ceilings import Limits

FLOOR = 0.9
"""No ratio is meant to be lower."""
# One slow path of a peer must not carry the mean.
_RATIO_CAP = 5
# Below this the cost of a call outweighs the work; --overhead measures that.
_SHORTEST_COUNTED = 10e-6


class Heat(NamedTuple):
    case: str
    family: str
    times: Times
    limits: Limits
    second_ratio: float | None = None
    """Of a second race, which a case under the floor gets. Means use the first."""

    @property
    def counts(self) -> bool:
        return (self.times.best_peer or 0) >= _SHORTEST_COUNTED

    @property
    def ratio(self) -> float:
        return (self.times.best_peer or 0) / self.times.our_median

    @property
    def last_ratio(self) -> float:
        return self.second_ratio or self.ratio

    @property
    def share(self) -> float:
        """Of the machine's limit."""
        return self.limits.seconds / self.times.our_median


def mean_ratio(heats: Iterable[Heat]) -> float:
    return statistics.geometric_mean(min(heat.ratio, _RATIO_CAP) for heat in heats)


def by_family(heats: Iterable[Heat]) -> dict[str, list[Heat]]:
    families = defaultdict(list)
    for heat in heats:
        families[heat.family].append(heat)
    return families


def overall_mean(heats: Sequence[Heat]) -> float:
    """Each group of families weighs the same, however many cases it has."""
    groups = defaultdict(list)
    for name, members in by_family(heats).items():
        groups[(FAMILIES[name].group if name else "") or name].append(mean_ratio(members))
    return statistics.geometric_mean(map(statistics.geometric_mean, groups.values()))
