"""The options that belong to the run, not to a driver. `--reset` leaves them alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from benchdnn_py import files, peers, perf_template
from benchdnn_py.parsing import values

EngineName = tuple[Literal["cpu", "gpu"], int]

MODES = ("C", "P", "CP", "F", "R", "I", "L", "S")
_FAST_MODE_MS = 10


def _engine(text: str) -> tuple[str, int]:
    kind, index = values.fields(text, 2)
    return values.choice("cpu", "gpu")(kind), values.count(index or "0")


def _peers(text: str) -> tuple[str, ...]:
    names = [values.choice("all", *peers.INSTALL_HINTS)(name) for name in text.split(",")]
    return tuple(name for name in peers.INSTALL_HINTS if name in names or "all" in names)


def _types(text: str) -> frozenset[str]:
    return frozenset(map(values.data_type, text.split(",")))


def _within(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not least <= values.integer(text) <= most:
            raise ValueError(f"{text} is not between {least} and {most}")
        return int(text)

    return read


def _milliseconds(text: str) -> float:
    return min(max(values.real(text), 10), 60_000)


class Setting(NamedTuple):
    read: Callable[[str], Any]
    summary: str


SETTINGS = {
    "mode": Setting(
        values.named({mode: mode for mode in MODES} | {"PC": "CP"}),
        "C check (default), P time, CP both, F time quickly, R run, I create, L list, "
        "S show how the work would be shared among 64 cores",
    ),
    "engine": Setting(_engine, "cpu (default) or gpu[:INDEX]"),
    "peer": Setting(_peers, f"race against all, or some of {','.join(peers.INSTALL_HINTS)}"),
    "interface": Setting(
        values.choice("execute", "pipeline"), "time execute (default) or pipeline"
    ),
    "results": Setting(files.output_path(".csv", ".json"), "write every case to a .csv or .json"),
    "plot": Setting(
        files.output_path(".svg", ".png", ".pdf", needs="matplotlib"),
        "draw a race's ratios and roofline in a .svg, .png or .pdf",
    ),
    "seed": Setting(values.count, "of the problems that --draw gives"),
    "longest-ms": Setting(_within(1, 1000), "about the longest that a drawn problem runs (100)"),
    "jobs": Setting(_within(1, 256), "processes that check cases side by side"),
    "only-dt": Setting(_types, "run only the cases whose types are all in this list"),
    "max-ms-per-prb": Setting(_milliseconds, "how long to time each case (default 3000)"),
    "fix-times-per-prb": Setting(_within(0, 10**7), "time this many runs instead, outside a race"),
    "repeats-per-prb": Setting(_within(1, 10**6), "run each case this many times"),
    "start": Setting(values.count, "skip the cases before this index"),
    "mem-check": Setting(values.boolean, "fail a case too large for memory at once (default)"),
    "canonical": Setting(values.boolean, "print the options that have their defaults too"),
    "perf-template": Setting(perf_template.read, "def, csv, or text with fields such as %-time%"),
}


@dataclass(frozen=True)
class Settings:
    mode: str = "C"
    engine: EngineName = ("cpu", 0)
    peer: tuple[str, ...] = ()
    interface: str = "execute"
    results: Path | None = None
    plot: Path | None = None
    seed: int = 0
    longest_ms: int = 100
    family: str = ""
    """Set by --draw, for the problems that it gives."""
    jobs: int = 1
    only_dt: frozenset[str] = frozenset()
    max_ms_per_prb: float = 3000
    fix_times_per_prb: int = 0
    repeats_per_prb: int = 1
    start: int = 0
    mem_check: bool = True
    canonical: bool = False
    perf_template: str = "def"

    def changed(self, name: str, text: str) -> "Settings":
        """With `--name=text` applied. No text restores the default."""
        field = name.replace("-", "_")
        value = SETTINGS[name].read(text) if text else getattr(Settings, field)
        return replace(self, **{field: value})

    def check(self) -> None:
        if self.peer and not self.is_timed and self.mode != "L":
            raise ValueError("--peer needs a mode that times, such as --mode=P")
        if self.plot and not self.peer:
            raise ValueError("--plot draws a race, so it needs --mode=P and --peer")
        if self.jobs > 1 and (self.is_timed or self.mode == "S"):
            raise ValueError("--jobs would disturb the timing; use it with --mode=C")

    @property
    def is_timed(self) -> bool:
        return self.mode in ("P", "CP", "F")

    @property
    def seconds_a_case(self) -> float:
        return (_FAST_MODE_MS if self.mode == "F" else self.max_ms_per_prb) / 1e3


WITHOUT_EFFECT = (
    "allow-enum-tags-only",
    "fast-ref",
    "mode-modifier",
    "summary",
    "verbose",
)
"""benchdnn's options that steer only its own machinery. They are accepted."""
