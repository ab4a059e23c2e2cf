"""Time a call, on the host's clock or on a device's."""

import time
from collections.abc import Callable
from itertools import repeat
from typing import TypeVar

import primlib as pl

Event = TypeVar("Event")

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


def on_device(
    call: Callable[[], object], mark: Callable[[], Event], seconds: Callable[[Event, Event], float]
) -> Stopwatch:
    """`mark` records an event on the stream that does the work; `seconds` waits for two."""

    def run(times: int) -> float:
        call()  # Keeps the device busy while the first timed call is being queued.
        start = mark()
        for _ in repeat(None, times):
            call()
        return seconds(start, mark())

    return run


def on_stream(call: Callable[[], object], stream: pl.Stream) -> Stopwatch:
    if stream.engine.kind == "cpu":
        return on_host(call)
    from cupy.cuda import runtime

    def mark() -> int:
        runtime.setDevice(stream.engine.index)
        event: int = runtime.eventCreate()
        runtime.eventRecord(event, stream.handle)
        return event

    def seconds(start: int, stop: int) -> float:
        runtime.eventSynchronize(stop)
        milliseconds: float = runtime.eventElapsedTime(start, stop)
        runtime.eventDestroy(start)
        runtime.eventDestroy(stop)
        return milliseconds / 1e3

    return on_device(call, mark, seconds)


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
