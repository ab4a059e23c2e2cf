"""Keep contestants on cores that are equally awake."""

import ctypes
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import primlib as pl
from benchdnn_py import timing
from primlib.testing.peak import fma_workload


def warm_cores(seconds: float) -> None:
    call, _ = fma_workload(pl.get_num_threads())
    timing.sample(timing.on_host(call), seconds)


@contextmanager
def one_core(processes: Sequence[int]) -> Iterator[None]:
    """Hold this process and the others to its present core, so that none wakes on an idle one."""
    if sys.platform != "linux":
        yield
        return
    allowed, core = os.sched_getaffinity(0), ctypes.CDLL(None).sched_getcpu()
    for process in (0, *processes):
        os.sched_setaffinity(process, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
