"""Time a call, on the host's clock or on a device's."""

import time
from collections.abc import Callable
from itertools import repeat

Stopwatch = Callable[[int], float]
"""Runs some work the given number of times, and tells the seconds that they took in all."""

# A sample spans several calls, so that reading the clock does not show in it.
_SAMPLE_SECONDS = 2e-4


def on_host(call: Callable[[], object]) -> Stopwatch:
    def run(times: int) -> float:
        start = time.perf_counter()
        for _ in repeat(None, times):
            call()
        return time.perf_counter() - start

    return run


def on_cuda_stream(call: Callable[[], object], stream: int) -> Stopwatch:
    """Time between two CUDA events on the stream that `call` queues its work on."""
    from cupy.cuda import runtime

    def run(times: int) -> float:
        start, stop = runtime.eventCreate(), runtime.eventCreate()
        call()  # Keeps the device busy while the first timed call is being queued.
        runtime.eventRecord(start, stream)
        for _ in repeat(None, times):
            call()
        runtime.eventRecord(stop, stream)
        runtime.eventSynchronize(stop)
        seconds = float(runtime.eventElapsedTime(start, stop)) / 1e3
        runtime.eventDestroy(start)
        runtime.eventDestroy(stop)
        return seconds

    return run


def sample(stopwatch: Stopwatch, seconds: float) -> list[float]:
    """Seconds a call, sampled for about `seconds`. The first quarter warms caches and threads."""
    start = time.perf_counter()
    times, elapsed = 1, stopwatch(1)
    while time.perf_counter() < start + seconds / 4:
        if elapsed < _SAMPLE_SECONDS:
            times *= 2
        elapsed = stopwatch(times)
    samples = [stopwatch(times) / times]
    while time.perf_counter() < start + seconds:
        samples.append(stopwatch(times) / times)
    return samples
