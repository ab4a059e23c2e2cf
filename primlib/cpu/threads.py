"""How many threads the CPU kernels use. Importing this module applies the default."""

import math
import numbers
import os
from collections.abc import Mapping

from primlib import _native
from primlib.core.errors import InvalidArgumentsError
from primlib.cpu.threadpoolctl_hook import register_when_imported

MAX_THREADS = _native.MAX_THREADS


def set_num_threads(count: int) -> None:
    """Lets each CPU primitive use `count` threads, the caller included: from 1 to 1024."""
    is_integer = isinstance(count, numbers.Integral) and not isinstance(count, bool)
    if not is_integer or not 1 <= count <= MAX_THREADS:
        raise InvalidArgumentsError(f"count is {count!r}; expected 1 to {MAX_THREADS} threads")
    _native.set_num_threads(int(count))


def get_num_threads() -> int:
    """The most threads that a CPU primitive uses, the caller included."""
    return _native.get_num_threads()


def default_num_threads(environ: Mapping[str, str], visible_cpus: int, root: str = "/") -> int:
    """What the environment asks for; else the CPUs that affinity and the cgroup quota allow."""
    if own := environ.get("PRIMLIB_NUM_THREADS", "").strip():
        if not 1 <= _count(own) <= MAX_THREADS:
            raise InvalidArgumentsError(
                f"PRIMLIB_NUM_THREADS is {own!r}; expected 1 to {MAX_THREADS}"
            )
        return int(own)
    # OpenMP's variable has a count for each level of nesting. It is not ours to refuse.
    outermost = _count(environ.get("OMP_NUM_THREADS", "").split(",")[0].strip())
    allowed = outermost or max(1, int(min(visible_cpus, _quota(root))))
    return min(allowed, MAX_THREADS)


def _count(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def _quota(root: str) -> float:
    """The least CPU time, in CPUs, that this process's cgroup or one above it may use."""
    quota = math.inf
    for line in _read(root, "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, files = "", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container sees its own group at the mount point, where the walk starts.
        names = group.split("/")
        for depth in range(1, len(names) + 1):
            folder = os.path.join(root, "sys/fs/cgroup", mount, *names[:depth])
            match " ".join(_read(folder, file) for file in files).split():
                case [time, period] if time.isdecimal() and _count(period):
                    quota = min(quota, int(time) / int(period))
    return quota


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _visible_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


set_num_threads(default_num_threads(os.environ, _visible_cpus()))
register_when_imported()
