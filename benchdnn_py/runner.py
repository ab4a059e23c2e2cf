"""Take one case as far as its mode asks, and say what came of it."""

import os
import time
from enum import Enum
from typing import NamedTuple

import primlib as pl
from benchdnn_py import scaling, timing
from benchdnn_py.driver import Case, Task
from benchdnn_py.perf_template import Measurement
from benchdnn_py.race.heat import Heat
from benchdnn_py.race.table import Race
from benchdnn_py.skips import Reason, Skipped
from benchdnn_py.workload import Workload, sized_descs
from primlib.testing import verify
from primlib.testing.rehearsal import Rehearsal

# The float64 reference and its bounds were measured at 22 to 50.
_CHECK_BYTES_AN_ELEMENT = 40

Status = Enum(
    "Status",
    "PASSED EXECUTED INITIALIZED LISTED SKIPPED MISTRUSTED UNIMPLEMENTED INVALID_ARGUMENTS FAILED",
)


class Result(NamedTuple):
    status: Status
    detail: str = ""
    measurement: Measurement | None = None
    heat: Heat | None = None
    rehearsal: Rehearsal | None = None


def run_case(case: Case, race: Race | None = None) -> Result:
    try:
        _apply_filters(case)
        return Result(Status.LISTED) if case.settings.mode == "L" else _run(case, race)
    except Skipped as reason:
        return Result(Status.SKIPPED, str(reason))
    except pl.UnimplementedError as error:
        return Result(Status.UNIMPLEMENTED, str(error))
    except pl.InvalidArgumentsError as error:
        return Result(Status.INVALID_ARGUMENTS, str(error))
    except AssertionError as error:
        return Result(Status.FAILED, str(error))
    except BrokenPipeError:
        raise
    except Exception as error:  # A fault of the library fails its case, and the list goes on.
        return Result(Status.FAILED, f"{type(error).__name__}: {error}")


def _apply_filters(case: Case) -> None:
    if case.index < case.settings.start:
        raise Skipped(Reason.BEFORE_START)
    if not case["match"].search(case.problem_text):
        raise Skipped(Reason.NO_MATCH)
    allowed = case.settings.only_dt
    if allowed and not allowed.issuperset(filter(None, case.driver.data_types(case))):
        raise Skipped(Reason.OTHER_TYPE)


def _run(case: Case, race: Race | None) -> Result:
    settings, task = case.settings, case.driver.make_task(case)
    start = time.perf_counter()
    pd = _select(case, task.op, task.attr)
    descriptor_seconds = time.perf_counter() - start
    if settings.mode == "I":
        pl.Primitive(pd)
        return Result(Status.INITIALIZED)
    if settings.mem_check:
        _require_memory(task, pd, is_checked="C" in settings.mode)
    status = _verify(task, pd) if "C" in settings.mode else Status.EXECUTED
    if settings.mode == "C":
        return Result(status)
    # Peers differ in what they can do in place, so no contestant does.
    workload = Workload(task._replace(in_place=False) if race else task, pd, settings.interface)
    if settings.mode == "R":
        return Result(status)
    if settings.mode == "S":
        rehearsal = scaling.measure(workload)
        return Result(status, scaling.describe(rehearsal), rehearsal=rehearsal)
    if race:
        label = case.repro().removeprefix(f"--mode={settings.mode} ")
        heat = race.run(workload, settings.seconds_a_case, label, settings.family)
        return Result(status, "", workload.measurement(heat.times.ours, descriptor_seconds), heat)
    if settings.fix_times_per_prb:
        seconds = [workload.stopwatch(1) for _ in range(settings.fix_times_per_prb)]
    else:
        seconds = timing.sample(workload.stopwatch, settings.seconds_a_case)
    return Result(status, measurement=workload.measurement(seconds, descriptor_seconds))


def _select(case: Case, op: pl.Op, attr: pl.Attr) -> pl.PrimitiveDesc:
    engine = pl.Engine(*case.settings.engine)
    wanted, unwanted = case["impl"], case["skip-impl"]
    if not wanted and not unwanted:
        return pl.PrimitiveDesc(op, engine, attr)
    for pd in pl.PrimitiveDesc.candidates(op, engine, attr):
        is_wanted = not wanted or any(name in pd.impl_name for name in wanted)
        if is_wanted and not any(name in pd.impl_name for name in unwanted):
            return pd
    raise Skipped(Reason.NO_IMPLEMENTATION_LEFT)


def _require_memory(task: Task, pd: pl.PrimitiveDesc, *, is_checked: bool) -> None:
    """Fail at once, where the system would kill the whole run after minutes of swapping."""
    descs = {**pd.args, **sized_descs(task, pd)}.values()
    needed = sum(desc.nbytes + is_checked * _CHECK_BYTES_AN_ELEMENT * desc.size for desc in descs)
    present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > present:
        raise MemoryError(
            f"it needs about {needed / 1e9:.0f} GB, and this machine has {present / 1e9:.0f}; "
            "--mem-check=false tries anyway"
        )


def _verify(task: Task, pd: pl.PrimitiveDesc) -> Status:
    outcome = verify(pd, task.values, in_place=task.in_place, descs=sized_descs(task, pd))
    return Status.MISTRUSTED if outcome.is_mistrusted else Status.PASSED
