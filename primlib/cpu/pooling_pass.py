"""One pass of src_cpp/kernels/pooling.cpp: the method that costs least, and how work is cut."""

import enum
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primlib.core.dtypes import INTEGER_TYPES, DataType, size_of
from primlib.core.layout import divide_up
from primlib.cpu.machine import Machine
from primlib.ops.window import Slide


class Operator(enum.IntEnum):
    """See src_cpp/tiles/pooling/window_operators.h."""

    SUM = 0
    MAX = 1
    NUMBERED_MAX = 2
    MERGED_MAX = 3
    ROUTED = 4
    PARTLY_ROUTED = 5


class Method(NamedTuple):
    """See src_cpp/tiles/pooling/window_tables.h."""

    shuffled: int = 0
    slides: bool = False
    rows: int = 4


# A window that loads more taps than this must have them along one axis.
_MOST_LISTED = 128

# Cycles on Zen 5, for a vector: of a tap that is loaded and of one in registers, by the operator;
# of a load that crosses a line; and of a step besides. Then those of starting a band.
_LOADED_CYCLES, _HELD_CYCLES = (1, 1, 1.3, 2, 1.6, 2), (0.5, 0.5, 1.2, 0, 1, 0)
_CROSSING_CYCLES, _STEP_CYCLES, _BAND_CYCLES = 0.5, 10, 15
_CYCLES_A_NANOSECOND, _BYTES_A_NANOSECOND = 4, 100
# The kernels and strides along the height for which sliding is compiled, by `shuffled`.
_SLIDING = {0: ((3, 1), (3, 2), (5, 1)), 1: (), 2: ((3, 1), (5, 1))}
# Fewer rows are cut into segments, to fill bands and threads, but none shorter than this.
_ENOUGH_ROWS, _SHORTEST_SEGMENT = 64, 256
# Longer rows, read and written, have pages of their own, which the CPU follows by itself.
_FETCHED_ROW_BYTES, _LEAD_BYTES = 8192, 16384


class AxisPlan(NamedTuple):
    slide: Slide
    number_unit: int = 0
    """From the number of one tap to that of the next; 0 where taps have no numbers."""
    counted_padding: tuple[int, int] | None = None
    """Of an average."""


class PassPlan(NamedTuple):
    operator: Operator
    is_forward: bool
    planes: int
    axes: Sequence[AxisPlan]
    inner: int
    to_dtype: DataType
    from_dtype: DataType
    number_dtype: DataType
    number_span: int
    """The count of numbers that are left once the outer axes are reduced."""
    padded_channels: int
    """If not 0, the channels are in blocks of `inner`, and the pass zeroes their padding."""
    method: Method = Method()
    is_long: bool = False
    """Whether a sum of its taps would drift in f32."""
    group: int = 1
    cuts: int = 1
    lead: float = 0
    nanoseconds: float = 0

    @property
    def sizes(self) -> list[int]:
        """Of the tensor that is written."""
        return [it.slide.result if self.is_forward else it.slide.source for it in self.axes]

    @property
    def written_size(self) -> int:
        return self.planes * math.prod(self.sizes) * self.inner


def most_taps(slide: Slide, is_forward: bool) -> int:
    """Of one written place."""
    if is_forward:
        return min(slide.kernel, slide.source)
    phases = slide.stride // math.gcd(slide.stride, slide.dilation)
    return min(divide_up(slide.kernel, phases), slide.result)


def planned(plan: PassPlan, machine: Machine) -> PassPlan:
    """Fills in the fields that have defaults. A pass that no method can take costs infinity."""
    depth, height, width = plan.axes
    places = width.slide.source
    if width.slide == Slide(source=places, result=places) and not plan.padded_channels:
        values = AxisPlan(Slide(source=places * plan.inner, result=places * plan.inner))
        plan = plan._replace(axes=(depth, height, values), inner=1)
    plane_rows, row_length = math.prod(plan.sizes[:2]), plan.sizes[2] * plan.inner
    rows = plan.planes * plane_rows
    cuts = max(min(_ENOUGH_ROWS // rows, row_length // _SHORTEST_SEGMENT), 1)
    # Enough planes that their edges fill bands, and that short ones are worth a call.
    group = min(8 * max(8 // plane_rows, 1), plan.planes)
    group = 1 if plane_rows >= _ENOUGH_ROWS or plan.padded_channels else group
    plan = plan._replace(group=group, cuts=cuts)
    costs = [(_cycles(plan, method, machine), method) for method in _methods(plan, machine)]
    cycles, method = min(costs, default=(math.inf, Method()))
    plan = plan._replace(is_long=_loaded_taps(plan, method) > _MOST_LISTED)

    read_size = plan._replace(is_forward=not plan.is_forward).written_size
    nbytes = read_size * size_of(plan.from_dtype) + plan.written_size * size_of(plan.to_dtype)
    lead = 0.0
    # Fetching doubles the speed from memory, and costs a fifth from the last cache (on Zen 5).
    if nbytes > machine.l3_bytes * 3 // 4 and nbytes <= rows * _FETCHED_ROW_BYTES:
        mixed_planes = group if group > 1 and not method.slides else 0
        lead = max(mixed_planes, _LEAD_BYTES * plan.planes / nbytes, 2 * method.rows / plane_rows)
    nanoseconds = cycles / _CYCLES_A_NANOSECOND + nbytes / _BYTES_A_NANOSECOND
    return plan._replace(method=method, lead=lead, nanoseconds=nanoseconds)


def _loaded_taps(plan: PassPlan, method: Method) -> int:
    axes = plan.axes[:2] if method.shuffled else plan.axes
    return math.prod(most_taps(axis.slide, plan.is_forward) for axis in axes)


def _methods(plan: PassPlan, machine: Machine) -> Iterator[Method]:
    """Those that can take the pass."""
    longest = max(most_taps(axis.slide, plan.is_forward) for axis in plan.axes)
    for method in [Method()] if plan.from_dtype in INTEGER_TYPES else _suited(plan, machine):
        taps = _loaded_taps(plan, method)
        has_long_loop = method == Method() or (
            method.shuffled and plan.operator is Operator.NUMBERED_MAX
        )
        if taps <= _MOST_LISTED or (taps == longest and has_long_loop and not method.slides):
            yield method


def _suited(plan: PassPlan, machine: Machine) -> Iterator[Method]:
    """Those that suit the geometry. Maxima repeat a tap in place of one in the padding."""
    yield Method()
    if not _HELD_CYCLES[plan.operator]:
        return
    depth, height, width = (axis.slide for axis in plan.axes)
    repeats = plan.operator in (Operator.MAX, Operator.NUMBERED_MAX)
    if not plan.is_forward and height.stride > 1:
        yield Method(rows=8)
    may_shuffle = not (repeats and width.empty_window() is not None)
    may_shuffle &= width.kernel * width.stride > 1
    may_slide = (
        height.dilation == 1
        and not (repeats and height.empty_window() is not None)
        and (plan.is_forward or (height.stride == 1 and plan.operator is Operator.SUM))
        and (depth.kernel == 1 or plan.operator is not Operator.NUMBERED_MAX)
    )
    for shuffled, windows in _SLIDING.items():
        if shuffled and not (may_shuffle and _shuffled_places(plan, shuffled * machine.lanes)):
            continue
        if shuffled:
            yield Method(shuffled, rows=8 // shuffled)
        if may_slide and (height.kernel, height.stride) in windows:
            yield Method(shuffled, slides=True)


def _shuffled_places(plan: PassPlan, values: int) -> int:
    """How many places can be written from that many neighbouring values."""
    width, room = plan.axes[2].slide, values // plan.inner
    if room >= (width.source if plan.is_forward else width.result):
        return plan.sizes[2]
    if plan.is_forward:
        return max((room - width.extent) // width.stride + 1, 0)
    return max(room + 1 - divide_up(width.extent, width.stride), 0) * width.stride


def _cycles(plan: PassPlan, method: Method, machine: Machine) -> float:
    _, height, width = slides = [axis.slide for axis in plan.axes]
    deep, high, wide = (
        min(it.kernel, it.source) if plan.is_forward else min(it.kernel / it.stride, it.result)
        for it in slides
    )
    lanes, (slices, rows, places) = machine.lanes, plan.sizes
    held = _HELD_CYCLES[plan.operator]
    load = _LOADED_CYCLES[plan.operator] + _CROSSING_CYCLES * (plan.inner % lanes > 0)
    if method.slides:
        high = ((method.rows - 1) * height.stride + height.kernel) / method.rows
        bands: float = plan.planes * slices * divide_up(rows, method.rows)
    else:  # Rows with other taps than their neighbours' may leave their bands part empty.
        kinds = min(_edges(height, True) + (1 if plan.is_forward else height.stride), rows)
        short = divide_up(rows * plan.group * plan.cuts, kinds * method.rows) * kinds
        bands = max(slices * rows / method.rows, short / plan.group / plan.cuts) * plan.planes
    bands = max(bands, 2 / plan.cuts)  # A single band would leave a second thread idle.
    column = height.kernel / 2 * held * method.slides
    if method.shuffled:
        count = min(_shuffled_places(plan, method.shuffled * lanes), places)
        steps = divide_up(places, count)
        results = max(divide_up(count * plan.inner, lanes) * places / count, steps)
        # Without AVX-512 a shuffle of two vectors takes three instructions.
        shuffle = (1.5 if method.shuffled == 2 and lanes < 16 else 0.4) * (1 + (held >= 1))
        row = steps * (method.shuffled * (deep * high * load + column) + _STEP_CYCLES / 6)
        row += results * (math.ceil(wide) * (held + shuffle) + 1.5)
    else:
        apart = places if width.stride > 1 else min(_edges(width, plan.is_forward), places)
        vectors = apart * divide_up(plan.inner, lanes)
        vectors += divide_up((places - apart) * plan.inner, lanes)
        row = vectors * (deep * high * wide * load + column + 1 + _STEP_CYCLES / method.rows)
    return bands * (method.rows * row + _BAND_CYCLES)


def _edges(slide: Slide, is_forward: bool) -> int:
    """About how many written places have other taps than those in the middle."""
    if is_forward:
        return sum(divide_up(max(it, 0), slide.stride) for it in (slide.before, slide.overhang))
    return 0 if slide.is_whole else 2 * (slide.extent - 1)
