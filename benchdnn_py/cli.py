"""The `benchdnn-py` command."""

import itertools
import multiprocessing
import os
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import closing

import primlib as pl
from benchdnn_py import usage
from benchdnn_py.driver import Case
from benchdnn_py.messages import note
from benchdnn_py.parsing import command
from benchdnn_py.race import overhead
from benchdnn_py.race.arena import Arena
from benchdnn_py.race.table import Race
from benchdnn_py.report import Report
from benchdnn_py.runner import run_case
from benchdnn_py.settings import EngineName

_FAILED, _CANNOT_RUN, _INTERRUPTED = 1, 2, 130
# Bounds the memory of a long list, and is long enough that few processes idle at its end.
_CASES_IN_FLIGHT = 2048


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 if a case failed, or 2 if the command cannot be run."""
    try:
        return _run(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _FAILED
    except (command.UsageError, pl.Error, BrokenExecutor, OSError) as error:
        note(str(error))
        return _CANNOT_RUN


def _run(arguments: list[str]) -> int:
    if {"--help", "-h"} & set(arguments):
        print(usage.text(arguments))
        return 0
    if "--overhead" in arguments:
        if len(arguments) > 1:
            raise command.UsageError("--overhead takes no other arguments")
        overhead.report()
        return 0
    groups = command.parse(arguments)
    with closing(Report(sum(group.case_count for group in groups))) as report:
        for resources, cases in itertools.groupby(command.cases(groups), _resources):
            _run_cases(cases, *resources, report)
        report.summarise()
    return _FAILED if report.failed else 0


def _run_cases(
    cases: Iterable[Case], engine: EngineName, peers: Sequence[str], jobs: int, report: Report
) -> None:
    pl.Engine(*engine)  # A missing device is one error, not one for each case.
    if peers:
        with closing(Arena(peers, engine)) as arena:
            race = Race(arena)
            for case in cases:
                report.add(case, run_case(case, race))
            race.summarise()
    elif jobs > 1:
        _run_side_by_side(cases, jobs, report)
    else:
        for case in cases:
            report.add(case, run_case(case))


def _resources(case: Case) -> tuple[EngineName, tuple[str, ...], int]:
    settings = case.settings
    return (
        (("cpu", 0), (), 1)
        if settings.mode == "L"
        else (settings.engine, settings.peer, settings.jobs)
    )


def _run_side_by_side(cases: Iterable[Case], jobs: int, report: Report) -> None:
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        while batch := list(itertools.islice(cases, _CASES_IN_FLIGHT)):
            chunk = 1 + len(batch) // (32 * jobs)
            for case, result in zip(batch, pool.map(run_case, batch, chunksize=chunk), strict=True):
                report.add(case, result)
