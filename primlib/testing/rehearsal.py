"""How finely a call cuts its work for a number of cores, seen by running it on one."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from primlib import _native
from primlib.cpu.threads import get_num_threads, set_num_threads


class Rehearsal(NamedTuple):
    seconds: float
    """On one thread."""
    tasks: int
    """Of the longest parallel loop; 1 if there is none."""
    serial_share: float
    best_speedup: float
    """If tasks were equal, and memory and waiting cost no more on many cores than on one."""


def rehearse(call: Callable[[], object], cores: int) -> Rehearsal:
    """Changes the process's thread count while it runs."""
    before = get_num_threads()
    set_num_threads(cores)
    try:
        start = time.perf_counter()
        loops = _native.rehearse(call)
        seconds = time.perf_counter() - start
    finally:
        set_num_threads(before)
    serial = seconds - sum(spent for spent, _, _ in loops)
    shared = sum(spent * math.ceil(tasks / threads) / tasks for spent, tasks, threads in loops)
    tasks = max(loops)[1] if loops else 1
    return Rehearsal(seconds, tasks, serial / seconds, seconds / (serial + shared))
