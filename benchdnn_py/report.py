"""Result lines, performance lines and the summary, in benchdnn's forms."""

import statistics
import sys
from collections import Counter, defaultdict
from pathlib import Path

from tqdm import tqdm

from benchdnn_py import files, perf_template, records, scaling
from benchdnn_py.driver import Case
from benchdnn_py.messages import show
from benchdnn_py.parsing import problems
from benchdnn_py.perf_template import Measurement
from benchdnn_py.race.heat import Heat
from benchdnn_py.runner import Result, Status
from primlib.testing.rehearsal import Rehearsal

_PASSES = (Status.PASSED, Status.EXECUTED, Status.INITIALIZED)
_FAILURES = (Status.FAILED, Status.UNIMPLEMENTED, Status.INVALID_ARGUMENTS)
_FAILURES_SHOWN = 50


class Report:
    def __init__(self, case_count: int) -> None:
        # Shown only where a terminal gets both it and the results.
        is_hidden = not (sys.stdout.isatty() and sys.stderr.isatty())
        self._progress = tqdm(total=case_count, unit="case", leave=False, disable=is_hidden)
        self._counts: Counter[Status] = Counter()
        self._template = ""
        self._timings: list[tuple[float, float]] = []
        self._failures: list[Case] = []
        self._records: defaultdict[Path, list[records.Record]] = defaultdict(list)
        self._rehearsals: defaultdict[str, list[Rehearsal]] = defaultdict(list)
        self._heats: defaultdict[Path, list[Heat]] = defaultdict(list)

    @property
    def failed(self) -> int:
        return sum(self._counts[status] for status in _FAILURES)

    def add(self, case: Case, result: Result) -> None:
        self._counts[result.status] += 1
        self._progress.update()
        if result.status in _FAILURES and len(self._failures) < _FAILURES_SHOWN:
            self._failures.append(case)
        if case.settings.results:
            self._records[case.settings.results].append(records.record_of(case, result))
        if result.rehearsal:
            self._rehearsals[case.settings.family].append(result.rehearsal)
        if case.settings.plot and result.heat:
            self._heats[case.settings.plot].append(result.heat)
        if not (result.status is Status.EXECUTED and result.measurement):
            detail = f" ({' '.join(result.detail.split())})" if result.detail else ""
            show(f"{case.index}:{result.status.name}{detail} __REPRO: {case.repro()}")
        # A race prints its own table.
        if result.measurement and not (case.settings.peer and case.settings.perf_template == "def"):
            self._add_timing(case, result.measurement)

    def _add_timing(self, case: Case, measured: Measurement) -> None:
        if self._template != case.settings.perf_template:
            self._template = case.settings.perf_template
            show(perf_template.heading(self._template))
        self._timings.append((min(measured.seconds), statistics.fmean(measured.seconds)))
        show(perf_template.line(self._template, _texts(case, measured), measured))

    def close(self) -> None:
        """Writes the files, with the cases that have run."""
        self._progress.close()
        for path, rows in self._records.items():
            with files.replacing(path) as draft:
                records.write(draft, rows)
        for path, heats in self._heats.items():
            from benchdnn_py import plots  # Only this needs Matplotlib.

            with files.replacing(path) as draft:
                plots.write(draft, heats)

    def summarise(self) -> None:
        scaling.summarise(self._rehearsals)
        if self._failures:
            show(f"{self.failed} failed. To replay {len(self._failures)} of them:")
        for case in self._failures:
            show(f"  benchdnn-py {case.repro()}")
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
        show(" ".join(f"{name}:{count}" for name, count in totals.items()))
        if self._timings:
            least, mean = (sum(column) * 1e3 for column in zip(*self._timings, strict=True))
            show(f"total perf: min(ms):{least:g} avg(ms):{mean:g}")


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
