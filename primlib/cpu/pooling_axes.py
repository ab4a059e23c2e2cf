"""What each written place reads along one axis of a pooling, in runs of places that read alike."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from primlib.ops.window import Slide


class Run(NamedTuple):
    """Place `written + i * period + j` reads `read + i * advance + t * spacing`.

    There i is below `periods`, j below `width` and t below `taps`.
    """

    written: int
    read: int
    taps: int = 1
    number: int = 0
    """Of the first tap, within its window."""
    scale: float = 1.0
    periods: int = 1
    width: int = 1


class Axis(NamedTuple):
    size: int
    """Of the tensor that is written."""
    run_at: Callable[[int], Run]
    regular: range
    """The places that read as those a period away do."""
    period: int = 1
    advance: int = 1
    spacing: int = 1
    number_step: int = 1

    def runs(self, places: range) -> list[Run]:
        """Those of the regular places come first."""
        start = min(max(self.regular.start, places.start), places.stop)
        stop = max(min(self.regular.stop, places.stop), start)
        regular = (
            self.run_at(place)._replace(periods=len(range(place, stop, self.period)))
            for place in range(start, stop)[: self.period]
        )
        edges = map(self.run_at, (*range(places.start, start), *range(stop, places.stop)))
        return list(_widened(itertools.chain(regular, edges)))

    def span(self, runs: list[Run]) -> range:
        """The places that are read, and those between."""
        ends = [
            (run.read, run.read + (run.periods - 1) * self.advance + (run.taps - 1) * self.spacing)
            for run in runs
            if run.taps
        ] or [(0, 0)]
        return range(min(first for first, _ in ends), max(last for _, last in ends) + 1)


def _widened(runs: Iterator[Run]) -> Iterator[Run]:
    """Joins neighbours that read the very same."""
    last = next(runs)
    for run in runs:
        if run.written == last.written + last.width and run[1:6] == last[1:6]:
            last = last._replace(width=last.width + 1)
        else:
            yield last
            last = run
    yield last


def unchanged(size: int) -> Axis:
    return Axis(size, lambda place: Run(place, place), range(size))


def whole_windows(slide: Slide) -> range:
    """The results whose windows hold no padding."""
    return range(slide.results_inside(0).start, slide.results_inside(slide.kernel - 1).stop)


def forward(slide: Slide, share: Callable[[int], float]) -> Axis:
    """A result reads its window's taps. `share` gives its scale."""

    def run_at(result: int) -> Run:
        taps = slide.taps_inside(result)
        first = result * slide.stride - slide.before + taps.start * slide.dilation
        return (
            Run(result, first, len(taps), taps.start, share(result)) if taps else Run(result, 0, 0)
        )

    return Axis(slide.result, run_at, whole_windows(slide), 1, slide.stride, slide.dilation)


def backward(slide: Slide, scale: float, numbers_taps: bool) -> Axis:
    """A place of the source reads the results whose windows hold it."""
    if slide.is_whole and not numbers_taps:
        return Axis(
            slide.source, lambda at: Run(at, 0, scale=scale), range(slide.source), advance=0
        )
    common = math.gcd(slide.stride, slide.dilation)
    spacing, number_step = slide.dilation // common, -slide.stride // common

    @functools.lru_cache(maxsize=256)
    def run_at(place: int) -> Run:
        padded = place + slide.before
        results = spanning(slide, place, place)
        for result in results[:spacing]:
            tap, miss = divmod(padded - result * slide.stride, slide.dilation)
            if not miss:
                taps = len(range(result, results.stop, spacing))
                return Run(place, result, taps, tap * numbers_taps, scale)
        return Run(place, 0, 0)

    regular = spanned_only_by(slide, range(slide.result))
    return Axis(slide.source, run_at, regular, slide.stride, 1, spacing, number_step)


def shares(slide: Slide, share: Callable[[int], float]) -> Axis:
    """A result reads itself, to be scaled."""
    return Axis(slide.result, lambda at: Run(at, at, scale=share(at)), whole_windows(slide))


def spanned_only_by(slide: Slide, results: range) -> range:
    """The places of the source that no other window would span, if there were more."""
    first = (results.start - 1) * slide.stride + slide.extent - slide.before
    return range(max(first, 0), min(results.stop * slide.stride - slide.before, slide.source))


def spanning(slide: Slide, first: int, last: int) -> range:
    """The results whose windows span any of these places of the source."""
    start = (first + slide.before - slide.extent) // slide.stride + 1
    return range(max(start, 0), min((last + slide.before) // slide.stride + 1, slide.result))
