"""`--plot`: a race's ratios, beside a roofline where it had products."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchdnn_py.families import FAMILIES
from benchdnn_py.race.heat import Heat, by_family, mean_ratio, overall_mean

_OURS, _THEIRS = "tab:blue", "tab:orange"
_MOST_ROWS, _LONGEST_LABEL = 60, 70
_TICKS = (0.25, 0.5, 1, 2, 4, 8)


def write(path: Path, heats: Sequence[Heat]) -> None:
    """In the format that the suffix names."""
    heats = [heat for heat in heats if heat.times.peers]
    products = [heat for heat in heats if heat.limits.operations]
    rows = _rows(heats)
    # Problems' names are the user's text, so a "$" in one starts no formula.
    with rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure((13 if products else 8, max(4, 1 + len(rows) / 4)), layout="constrained")
        panels = figure.subplots(1, 1 + bool(products), squeeze=False)[0]
        _plot_ratios(panels[0], rows)
        if counted := [heat for heat in heats if heat.counts]:
            panels[0].set_title(f"Mean {overall_mean(counted):.2f}x over {len(counted)} cases")
        if products:
            _plot_roofline(panels[1], products)
        figure.savefig(path)


def _rows(heats: Sequence[Heat]) -> dict[str, list[Heat]]:
    """One for each family; otherwise for each case, or the worst cases if there are many."""
    if all(heat.family for heat in heats):
        return by_family(heat for heat in heats if heat.counts)
    worst = sorted(heats, key=lambda heat: heat.ratio)[:_MOST_ROWS]
    return {heat.case: [heat] for heat in heats if heat in worst}


def _plot_ratios(axes: Axes, rows: dict[str, list[Heat]]) -> None:
    for place, (name, heats) in enumerate(rows.items()):
        ratios = [min(heat.ratio, _TICKS[-1]) for heat in heats]
        colours = [_OURS if ratio >= 1 else _THEIRS for ratio in ratios]
        axes.scatter(ratios, [place] * len(heats), 18, colours, alpha=0.6, linewidths=0)
        if name in FAMILIES:
            axes.plot(mean_ratio(heats), place, "kD", markersize=5, label=None if place else "mean")
            axes.plot(FAMILIES[name].target, place, "r|", label=None if place else "target")
            axes.legend(loc="lower left")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks(_TICKS, [*(f"{tick}x" for tick in _TICKS[:-1]), f"{_TICKS[-1]}x+"])
    axes.minorticks_off()
    axes.set_yticks(range(len(rows)), [name[-_LONGEST_LABEL:] for name in rows])
    axes.invert_yaxis()
    axes.set_xlabel("the fastest peer's time over primlib's")


def _plot_roofline(axes: Axes, heats: Sequence[Heat]) -> None:
    operations = np.array([heat.limits.operations for heat in heats])
    intensities = operations / [heat.limits.traffic for heat in heats]
    for label, colour, seconds in (
        ("the fastest peer", _THEIRS, [heat.times.best_peer for heat in heats]),
        ("primlib", _OURS, [heat.times.our_median for heat in heats]),
    ):
        axes.scatter(intensities, operations / seconds / 1e9, 14, colour, alpha=0.7, label=label)
    span = np.geomspace(intensities.min() / 2, intensities.max() * 2, 200)
    peaks = [heat.limits.operations_a_second for heat in heats]
    bandwidths = [heat.limits.bytes_a_second for heat in heats]
    roofs = {(max(bandwidths), max(peaks)): "k:", (min(bandwidths), min(peaks)): "k-"}
    for (bandwidth, peak), style in roofs.items():
        label = f"{bandwidth / 1e9:.0f} GB/s and {peak / 1e9:.0f} GF/s"
        axes.plot(span, np.minimum(span * bandwidth, peak) / 1e9, style, linewidth=1, label=label)
    axes.set(xscale="log", yscale="log", title="Roofline")
    axes.set(xlabel="operations a byte", ylabel="billions of nominal operations a second")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.legend(loc="lower right")
