"""The geometry of a sliding window, which convolution and pooling share."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from primlib.core.args import Arg
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import RUNTIME_DIM, Dims
from primlib.core.shapes import Shapes

PerAxis: TypeAlias = int | tuple[int, ...]
"""One value for all spatial axes, or one for each."""

AXES = ("depth", "height", "width")
# Keeps every index that kernels compute from these within 64 bits.
_LARGEST = 2**31 - 1


class Slide(NamedTuple):
    """One axis: tap k of result r meets source index `r * stride + k * dilation - before`."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    """The padding as it was given. Either may be negative, and `after` may be partly unused."""
    source: int = 1
    result: int = 1

    @property
    def extent(self) -> int:
        """How much of the source one window spans."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the source; negative if it stops short."""
        return (self.result - 1) * self.stride + self.extent - self.before - self.source

    @property
    def is_whole(self) -> bool:
        """Whether there is one window, and its taps are the source."""
        return self.result == 1 and self.before == 0 and self.kernel == self.extent == self.source

    @property
    def is_trivial(self) -> bool:
        return self.is_whole and self.source == 1

    def results_inside(self, tap: int) -> range:
        """The results whose tap at `tap` meets the source and not its padding."""
        start = tap * self.dilation - self.before
        end = min(self.result, (self.source - 1 - start) // self.stride + 1)
        return range(max(0, -(start // self.stride)), end)

    def taps_inside(self, result: int, before: int = 0, after: int = 0) -> range:
        """The taps of one result that meet the source, or that much of its padding."""
        start = result * self.stride - self.before
        end = min(self.kernel, (self.source + after - 1 - start) // self.dilation + 1)
        return range(max(0, -((start + before) // self.dilation)), end)

    def empty_window(self) -> int | None:
        """A result whose taps all meet padding, if there is one."""
        suspects: Iterable[int] = 0, self.result - 1
        if self.dilation > self.source:  # The source may fall between two taps.
            after_taps = (self.results_inside(tap).stop for tap in range(self.kernel))
            between = range(self.result) if self.result < self.kernel else after_taps
            suspects = itertools.chain(suspects, between)
        empty = (
            each for each in suspects if 0 <= each < self.result and not self.taps_inside(each)
        )
        return next(empty, None)

    def result_for(self, source: int, ceil_mode: bool = False) -> int:
        """How many windows fit. `ceil_mode` adds a partial one that starts before the end."""
        room = source + self.before + self.after - self.extent
        result = (room + (self.stride - 1) * ceil_mode) // self.stride + 1
        if ceil_mode and (result - 1) * self.stride >= source + self.before:
            result -= 1
        return max(result, 0)

    def source_for(self, result: int) -> int:
        """The smallest source in which `result` whole windows fit."""
        return result and (result - 1) * self.stride + self.extent - self.before - self.after


Window: TypeAlias = tuple[Slide, Slide, Slide]
"""Depth, height and width. An axis that the tensors lack has one value and one tap."""

_MISSING = Slide()


def spatial_axes(shapes: Shapes, arg: Arg) -> Sequence[str]:
    """The names of the axes that `arg` has after its batch and channels."""
    rank = shapes[arg].rank
    if not 3 <= rank <= 5:
        raise InvalidArgumentsError(
            f"{arg.name.lower()} has {rank} axes; expected a batch, channels and 1 to 3 more"
        )
    return AXES[5 - rank :]


def per_axis(name: str, value: PerAxis, count: int, least: int = -_LARGEST) -> Dims:
    values = (value,) * count if isinstance(value, int) else value
    if len(values) != count:
        raise InvalidArgumentsError(f"{name} is {value}; expected one value, or {count}")
    if min(values) < least or max(values) > _LARGEST:
        note = ": 1 is dense here, where oneDNN has 0" if name == "dilation" else ""
        raise InvalidArgumentsError(f"{name} is {value}; expected {least} to {_LARGEST}{note}")
    return values


@functools.lru_cache(maxsize=256)
def slides(
    kernel: Dims, strides: PerAxis, dilation: PerAxis, padding: PerAxis, padding_r: PerAxis | None
) -> Sequence[Slide]:
    """Checks an op's parameters. The slides do not have their two sizes yet."""
    count = len(kernel)
    before = per_axis("padding", padding, count)
    fields = (
        per_axis("the kernel", kernel, count, least=1),
        per_axis("strides", strides, count, least=1),
        per_axis("dilation", dilation, count, least=1),
        before,
        before if padding_r is None else per_axis("padding_r", padding_r, count),
    )
    return tuple(map(Slide, *fields))


def window(unsized: Sequence[Slide], source: Dims, result: Dims) -> Window:
    """Sizes the slides from the dims of two tensors (N, C, ...), and fills up to three axes."""
    sized = [_MISSING] * (3 - len(unsized))
    for axis, slide in enumerate(unsized, 2):
        sized.append(Slide(*slide[:5], source[axis], result[axis]))
    depth, height, width = sized
    return depth, height, width


def derive_result(
    shapes: Shapes, slide: Slide, source: str, result: str, ceil_mode: bool = False
) -> None:
    """Gives the axis named `result` the size that follows from the axis named `source`."""
    size = shapes.size(source)
    if size == RUNTIME_DIM:
        size = max(shapes.typical_size(source), slide.source_for(1))
        shapes.suppose(source, size)
        shapes.suppose(result, slide.result_for(size, ceil_mode))
    elif (count := slide.result_for(size, ceil_mode)) or not size:
        shapes.fix(result, count)
    else:
        raise InvalidArgumentsError(
            f"the {source} is {size}; expected at least {slide.source_for(1)}, to hold a window "
            f"of {slide.extent} with padding {slide.before} and {slide.after}"
        )
