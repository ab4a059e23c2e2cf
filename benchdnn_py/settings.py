"""The options that belong to the run, not to a driver. `--reset` leaves them alone."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from benchdnn_py import peers, perf_template
from benchdnn_py.parsing import values

EngineName = tuple[Literal["cpu", "gpu"], int]

MODES = ("C", "P", "CP", "F", "R", "I", "L")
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


def _setting(default: object, read: Callable[[str], object], summary: str) -> Any:
    return field(default=default, metadata={"read": read, "summary": summary})


@dataclass(frozen=True)
class Settings:
    mode: str = _setting(
        "C",
        values.named({mode: mode for mode in MODES} | {"PC": "CP"}),
        "C check (default), P time, CP both, F time quickly, R run, I create, L list",
    )
    engine: EngineName = _setting(("cpu", 0), _engine, "cpu (default) or gpu[:INDEX]")  # noqa: RUF009
    peer: tuple[str, ...] = _setting(
        (), _peers, f"race against all, or some of {','.join(peers.INSTALL_HINTS)}"
    )
    jobs: int = _setting(1, _within(1, 256), "processes that check cases side by side")
    only_dt: frozenset[str] | None = _setting(None, _types, "run only cases of these data types")
    max_ms_per_prb: float = _setting(3000, _milliseconds, "time for timing a case (default 3000)")
    fix_times_per_prb: int = _setting(0, values.count, "time this many runs instead")
    repeats_per_prb: int = _setting(1, _within(1, 1_000_000), "run each case this many times")
    start: int = _setting(0, values.count, "skip the cases before this index")
    canonical: bool = _setting(False, values.boolean, "print default options too")
    perf_template: str = _setting("def", perf_template.read, "def, csv or text with %fields%")

    def check(self) -> None:
        if self.peer and not self.is_timed and self.mode != "L":
            raise ValueError("--peer needs a mode that times, such as --mode=P")
        if self.jobs > 1 and self.is_timed:
            raise ValueError("--jobs would disturb the timing; use it with --mode=C")

    @property
    def is_timed(self) -> bool:
        return self.mode in ("P", "CP", "F")

    @property
    def seconds_a_case(self) -> float:
        return (_FAST_MODE_MS if self.mode == "F" else self.max_ms_per_prb) / 1e3


WITHOUT_EFFECT = re.compile(
    r"allow-enum-tags-only|fast-ref|mem-check|mode-modifier|summary|verbose"
)
"""benchdnn's options that steer only its own machinery. They are accepted."""
