"""Result lines, performance lines and the summary, in benchdnn's forms."""

import statistics
from collections import Counter

from benchdnn_py import perf_template
from benchdnn_py.driver import Case
from benchdnn_py.parsing import problems
from benchdnn_py.perf_template import Measurement
from benchdnn_py.runner import Result, Status

_PASSES = (Status.PASSED, Status.EXECUTED, Status.INITIALIZED)
_FAILURES = (Status.FAILED, Status.UNIMPLEMENTED, Status.INVALID_ARGUMENTS)


class Report:
    def __init__(self) -> None:
        self._counts: Counter[Status] = Counter()
        self._template = ""
        self._timings: list[tuple[float, float]] = []

    @property
    def failed(self) -> int:
        return sum(self._counts[status] for status in _FAILURES)

    def add(self, case: Case, result: Result) -> None:
        self._counts[result.status] += 1
        if not (result.status is Status.EXECUTED and result.measurement):
            detail = f" ({' '.join(result.detail.split())})" if result.detail else ""
            print(f"{case.index}:{result.status.name}{detail} __REPRO: {case.repro()}", flush=True)
        # A race prints its own table.
        if result.measurement and not (case.settings.peer and case.settings.perf_template == "def"):
            self._add_timing(case, result.measurement)

    def _add_timing(self, case: Case, measured: Measurement) -> None:
        if self._template != case.settings.perf_template:
            self._template = case.settings.perf_template
            print(perf_template.heading(self._template))
        self._timings.append((min(measured.seconds), statistics.fmean(measured.seconds)))
        print(perf_template.line(self._template, _texts(case, measured), measured), flush=True)

    def summarise(self) -> None:
        counts = self._counts
        totals = {
            "tests": counts.total(),
            "passed": sum(counts[status] for status in _PASSES),
            "skipped": counts[Status.SKIPPED],
            "mistrusted": counts[Status.MISTRUSTED],
            "unimplemented": counts[Status.UNIMPLEMENTED],
            "invalid_arguments": counts[Status.INVALID_ARGUMENTS],
            "failed": self.failed,
            "listed": counts[Status.LISTED],
        }
        print(" ".join(f"{name}:{count}" for name, count in totals.items()))
        if self._timings:
            least, mean = (sum(column) * 1e3 for column in zip(*self._timings, strict=True))
            print(f"total perf: min(ms):{least:g} avg(ms):{mean:g}")


def _texts(case: Case, measured: Measurement) -> dict[str, str]:
    repro, name = case.repro(), problems.split_name(case.problem_text)[1]
    return {
        "sdt": case.texts.get("dt", ""),
        **{option.replace("-", "_"): text for option, text in case.texts.items()},
        "engine": case.settings.engine[0],
        "impl": measured.impl.replace(",", "+"),
        "name": f'"{name}"' if name else "",
        "prb": repro,
        "desc": repro.split()[-1],
        "attr": " ".join(word for word in repro.split() if word.startswith("--attr-")),
        "driver": case.driver_name,
        "idx": str(case.index),
    }
