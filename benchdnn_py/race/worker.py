"""A peer's process. It answers the requests that race/peer.py sends down a pipe."""

import ctypes
import importlib
import math
import signal
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from benchdnn_py import timing
from benchdnn_py.race.job import Entries, Entry, Job, Unsupported

_PR_SET_PDEATHSIG = 1


@contextmanager
def _noting(failures: list[Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each library refuses a problem in its own way.
        failures.append(error)


class Worker:
    def __init__(self) -> None:
        self._own_entries: Entries
        self._best: Entry | None = None

    def load(self, name: str) -> None:
        self._own_entries = importlib.import_module(f"benchdnn_py.peers.{name}").entries

    def prepare(self, job: Job, entries: Entries | None, seconds: float) -> float:
        """Keep the fastest entry that gives the expected values, and tell its time."""
        self._best, best = None, math.inf
        failures: list[Exception] = []
        with _noting(failures):
            for entry in (entries or self._own_entries)(job):
                with _noting(failures):
                    entry.stopwatch(1)
                    job.check(entry.outputs())
                    time = statistics.median(timing.sample(entry.stopwatch, seconds))
                    if time < best:
                        self._best, best = entry, time
        if self._best is None:
            raise failures[0]
        return best

    def measure(self, seconds: float) -> float:
        assert self._best
        return statistics.median(timing.sample(self._best.stopwatch, seconds))


def serve(connection: Connection) -> None:
    worker = Worker()
    with suppress(EOFError):
        while True:
            method, arguments = connection.recv()
            try:
                answer = getattr(worker, method)(*arguments)
            except Exception as error:
                answer = Unsupported(str(error).strip().partition("\n")[0] or repr(error))
            connection.send(answer)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":  # A paused worker cannot notice that its parent is gone.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    serve(Connection(int(sys.argv[1])))
