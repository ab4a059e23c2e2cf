"""Memory descriptors: the sizes, type and physical layout of a tensor."""

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any, NoReturn, SupportsIndex, TypeAlias

from primlib.core import layout
from primlib.core.dtypes import DataType, DataTypeLike, bits_of, bytes_of, data_type, size_of
from primlib.core.errors import InvalidArgumentsError, require_type
from primlib.core.layout import Axis, Factor, divide_up
from primlib.core.lazy import lazy
from primlib.core.pickling import Reduced, reduced
from primlib.core.tags import MAX_RANK, Block, Format, parse_tag

Dims: TypeAlias = tuple[int, ...]
DimsLike: TypeAlias = Iterable[SupportsIndex]

RUNTIME_DIM = -(2**63)
"""In `dims`: the size comes from the arguments at each execution."""

# Keeps every byte offset, and every count of elements, within 64 bits.
_MAX_ELEMENTS = 2**59


class MemoryDesc:
    """Where each element of a tensor lies in a buffer. Immutable; equal when the layout is.

    With no tag the layout is dense and row-major; with "any" an implementation chooses it.
    Strides count elements. `MemoryDesc()` is the zero descriptor, which stands for no tensor.

    >>> MemoryDesc((2, 19, 4, 4), "f32", "nChw8c").padded_dims
    (2, 24, 4, 4)
    """

    dims: Dims
    dtype: DataType
    axes: tuple[Axis, ...]
    """The factors of each axis; empty until both the sizes and the layout are known."""
    offset: int
    """Elements from the start of the buffer to the element whose indices are all 0."""
    rank: int
    has_runtime_dims: bool
    is_any = False
    size: int
    """The number of elements, padding aside; 0 while a size is unknown."""

    def __new__(
        cls,
        dims: DimsLike | None = None,
        dtype: DataTypeLike | None = None,
        tag: str | None = None,
        *,
        strides: DimsLike | None = None,
    ) -> "MemoryDesc":
        if dims is None and dtype is None and tag is None and strides is None:
            return _ZERO
        dims = integers("dims", dims)
        if strides is None:
            if tag is not None:
                require_type("tag", tag, str)
            return _tagged(dims, data_type(dtype), tag)
        if tag is not None:
            raise InvalidArgumentsError(f"tag is {tag!r}; expected no tag where strides are given")
        return _strided(dims, data_type(dtype), integers("strides", strides))

    @lazy
    def format(self) -> Format | None:
        """The axis order and blocks; None under "any". Only a view has to work them out."""
        return layout.format_of(self.axes)

    @lazy
    def padded_dims(self) -> Dims:
        return tuple(map(layout.padded_size, self.axes)) or self.dims

    @lazy
    def strides(self) -> Dims | None:
        """Elements between neighbours on each axis; None if the layout is blocked or unknown."""
        return layout.strides_of(self.axes, self.dims)

    @lazy
    def nbytes(self) -> int:
        """The size of the smallest buffer that holds it; 0 unless it is concrete."""
        return self.size and bytes_of(self.offset + layout.reach(self.axes)[1] + 1, self.dtype)

    @lazy
    def first_byte(self) -> int:
        """Where in the buffer the lowest element lies; past 0 only in a submemory."""
        return self.size and (self.offset + layout.reach(self.axes)[0]) * bits_of(self.dtype) // 8

    @lazy
    def may_repeat(self) -> bool:
        """Whether two elements may lie at one address, as in a broadcast view."""
        return self.size > 0 and layout.may_repeat(self.axes)

    @lazy
    def _identity(self) -> object:
        if not self.is_concrete:
            return self.dims, self.dtype, self.format
        if self.size == 0:
            return self.dims, self.dtype
        # Where no axis has one element, whose stride means nothing, strides say it all.
        if 1 not in self.dims and self.strides:
            return self.dims, self.dtype, self.offset, self.strides
        return self.dims, self.dtype, self.offset, tuple(map(layout.merged, self.axes))

    @lazy
    def _key(self) -> object:
        """Equal for equal descriptors with one axis order. It hashes with no Python call."""
        if self.is_any or self.is_dense:
            return self.dims, self.dtype, self.format
        return self._identity, self.format

    @lazy
    def _hash(self) -> int:
        return hash(self._identity)

    @property
    def is_zero(self) -> bool:
        return self is _ZERO

    @property
    def is_concrete(self) -> bool:
        """Whether both the sizes and the layout are known, so that it can describe a buffer."""
        return self.format is not None and RUNTIME_DIM not in self.dims

    @lazy
    def is_dense(self) -> bool:
        """Whether a tag describes it: no gaps, repeats, reversals or offset."""
        return self.format is not None and self == self.with_format(self.format)

    @property
    def has_gaps(self) -> bool:
        """Whether its bytes may hold anything but its elements and padding, if only half a byte."""
        return not self.is_dense or math.prod(self.padded_dims) * bits_of(self.dtype) % 8 != 0

    @property
    def tag(self) -> str | None:
        """The tag in the letters a to l, "any", or None if only strides describe the layout."""
        return "any" if self.is_any else str(self.format) if self.is_dense else None

    def with_tag(self, tag: str) -> "MemoryDesc":
        return MemoryDesc(self.dims, self.dtype, tag)

    def with_format(self, format: Format | None, dtype: DataType | None = None) -> "MemoryDesc":
        return dense(self.dims, dtype or self.dtype, format)

    def with_dtype(self, dtype: DataType) -> "MemoryDesc":
        """The same places, counted in elements of another type."""
        return _make(self.dims, dtype, self.format, self.axes, self.offset)

    def with_strides(self, strides: DimsLike, offset: int = 0) -> "MemoryDesc":
        """The same blocks, `strides` elements apart, with the first element at `offset`."""
        self._require_concrete("with_strides")
        *steps, start = integers("strides and offset", (*integers("strides", strides), offset))
        if len(steps) != self.rank or any(abs(step) > _MAX_ELEMENTS for step in steps):
            raise InvalidArgumentsError(f"strides are {strides}; expected {self.rank} below 2**59")
        axes = tuple(
            (Factor(outer.size, step), *inner)
            for (outer, *inner), step in zip(self.axes, steps, strict=True)
        )
        if start < 0 or (self.size and start + layout.reach(axes)[0] < 0):
            raise InvalidArgumentsError(
                f"offset is {offset}; expected no element before the buffer"
            )
        return _checked_size(_view(self.dims, self.dtype, axes, start))

    def with_axes(self, dims: Dims, axes: tuple[Axis, ...], moved: int = 0) -> "MemoryDesc":
        """The same buffer, from `moved` elements on, under factors that must stay inside it."""
        return _view(dims, self.dtype, axes, self.offset + moved)

    def reshape(self, dims: DimsLike) -> "MemoryDesc":
        """The same elements of the same buffer under other sizes. Blocked axes stay whole."""
        self._require_concrete("reshape")
        dims = integers("dims", dims)
        _check_dims(dims)
        if RUNTIME_DIM in dims or math.prod(dims) != self.size:
            raise InvalidArgumentsError(
                f"dims are {dims}; expected {self.size} elements, as in {self.dims}"
            )
        if self.size == 0:
            return MemoryDesc(dims, self.dtype)
        axes = layout.reshaped(self.axes, self.dims, dims)
        if axes is None:
            raise InvalidArgumentsError(f"{self} cannot take dims {dims} without a copy")
        return _view(dims, self.dtype, axes, self.offset)

    def permute(self, axes: DimsLike) -> "MemoryDesc":
        """The same buffer with its axes renumbered, as by NumPy's `transpose`."""
        given = integers("axes", axes)
        old_axes = tuple(axis + self.rank if axis < 0 else axis for axis in given)
        if self.is_zero or sorted(old_axes) != list(range(self.rank)):
            raise InvalidArgumentsError(f"axes are {given}; expected each of {self.rank} axes once")
        return _make(
            tuple(self.dims[axis] for axis in old_axes),
            self.dtype,
            self.format and self.format.renumbered(old_axes),
            self.axes and tuple(self.axes[axis] for axis in old_axes),
            self.offset,
        )

    def submemory(self, dims: DimsLike, offsets: DimsLike) -> "MemoryDesc":
        """A part of the same buffer. It may cut a blocked axis only between blocks."""
        self._require_concrete("submemory")
        sizes, starts = integers("dims", dims), integers("offsets", offsets)
        if not len(sizes) == len(starts) == self.rank:
            raise InvalidArgumentsError(
                f"dims are {sizes} and offsets {starts}; expected {self.rank} of each"
            )
        axes = []
        for size, start, whole, axis in zip(sizes, starts, self.dims, self.axes, strict=True):
            block, end = layout.padded_size(axis[1:]), start + size
            if not 0 <= start <= end <= whole:
                raise InvalidArgumentsError(f"dims {sizes} at {starts} do not fit in {self.dims}")
            if start % block or (end % block and end != whole):
                if self.strides is None:
                    raise InvalidArgumentsError(f"dims {sizes} at {starts} cut a block of {self}")
                plain = tuple((factor,) for factor in map(Factor, self.dims, self.strides))
                return self.with_axes(self.dims, plain).submemory(sizes, starts)
            axes.append((Factor(divide_up(size, block), axis[0].stride), *axis[1:]))
        offset = self.offset + sum(map(layout.offset_along, self.axes, starts))
        return _make(sizes, self.dtype, self.format, tuple(axes), offset)

    def at(self, *index: int) -> "MemoryDesc":
        """The part of the same buffer at valid indices of the first axes, which it drops."""
        axes = self.axes[len(index) :]
        offset = self.offset + sum(map(layout.offset_along, self.axes, index))
        return _view(self.dims[len(index) :], self.dtype, axes, offset)

    def broadcast_to(self, dims: Dims) -> "MemoryDesc":
        """A view that repeats each value to fill `dims`, whose sizes are multiples of these.

        Missing axes are added in front. An axis of 1 is NumPy's broadcast; any other gives groups.
        """
        if dims == self.dims:
            return self
        added = len(dims) - self.rank
        axes: list[Axis] = []
        for size, wanted, axis in zip(
            (1,) * added + self.dims, dims, ((),) * added + self.axes, strict=True
        ):
            # An axis that stays at 1 keeps its block, which shapes a packed panel.
            if size == 1 and (wanted != 1 or layout.padded_size(axis) == 1):
                axes.append((Factor(wanted, 0),))
            else:
                axes.append(axis if size == wanted else (*axis, Factor(wanted // size, 0)))
        return _view(dims, self.dtype, tuple(axes), self.offset)

    def _require_concrete(self, action: str) -> None:
        if not self.is_concrete:
            raise InvalidArgumentsError(f"{action} needs known sizes and a layout; got {self}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryDesc) and self._identity == other._identity

    def __hash__(self) -> int:
        return self._hash

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("a MemoryDesc is immutable")

    __delattr__ = __setattr__

    def __reduce__(self) -> Reduced:
        return reduced(
            "MemoryDesc",
            dims=self.dims,
            dtype=self.dtype,
            order=self.format and self.format.order,
            blocks=[tuple(block) for block in self.format.blocks] if self.format else [],
            axes=[[tuple(factor) for factor in axis] for axis in self.axes],
            offset=self.offset,
        )

    @staticmethod
    def _restore(
        dims: Dims, dtype: str, order: Dims | None, blocks: Any, axes: Any, offset: int
    ) -> "MemoryDesc":
        if dtype == _ZERO.dtype:
            return _ZERO
        format = None if order is None else Format(order, tuple(map(Block._make, blocks)))
        factors = tuple(tuple(map(Factor._make, axis)) for axis in axes)
        return _make(dims, data_type(dtype), format, factors, offset)

    def __repr__(self) -> str:
        if self.is_zero:
            return "MemoryDesc()"
        dims = str(self.dims).replace(str(RUNTIME_DIM), "RUNTIME_DIM")
        starts_the_buffer = not self.size or self.offset + layout.reach(self.axes)[0] == 0
        if self.tag is None and self.strides is not None and starts_the_buffer:
            return f"MemoryDesc({dims}, {self.dtype!r}, strides={self.strides})"
        tagged = f"MemoryDesc({dims}, {self.dtype!r}, '{self.format or 'any'}')"
        if self.tag is not None:
            return tagged
        return (
            f"{tagged}.with_strides({tuple(axis[0].stride for axis in self.axes)}, {self.offset})"
        )


def integers(name: str, given: Any) -> Dims:
    try:
        return tuple(map(operator.index, given))
    except TypeError:
        raise InvalidArgumentsError(f"{name} is {given!r}; expected a tuple of integers") from None


@functools.lru_cache(maxsize=2048)
def dense(dims: Dims, dtype: DataType, format: Format | None) -> MemoryDesc:
    """The descriptor in `format`, or under "any" for None."""
    _check_dims(dims)
    if format is None or RUNTIME_DIM in dims:
        return _make(dims, dtype, format, (), 0)
    axes, room = layout.dense_axes(dims, format)
    desc = _view(dims, dtype, axes, 0)
    fields = desc.__dict__
    fields["format"], fields["_key"], fields["is_dense"] = format, (dims, dtype, format), True
    fields["first_byte"], fields["may_repeat"] = 0, False
    fields["nbytes"] = desc.size and bytes_of(room, dtype)
    if not format.blocks:
        fields["strides"] = tuple([axis[0].stride for axis in axes])
    return desc if room <= _MAX_ELEMENTS else _checked_size(desc)


@functools.lru_cache(maxsize=2048)
def _tagged(dims: Dims, dtype: DataType, tag: str | None) -> MemoryDesc:
    _check_dims(dims)
    if tag is None:
        return dense(dims, dtype, Format.row_major(len(dims)))
    return dense(dims, dtype, None if tag == "any" else parse_tag(tag, len(dims)))


@functools.lru_cache(maxsize=2048)
def _strided(dims: Dims, dtype: DataType, strides: Dims) -> MemoryDesc:
    _check_dims(dims)
    if RUNTIME_DIM in dims:
        raise InvalidArgumentsError("dims has RUNTIME_DIM, which needs a tag in place of strides")
    if len(strides) != len(dims) or any(abs(stride) > _MAX_ELEMENTS for stride in strides):
        raise InvalidArgumentsError(f"strides are {strides}; expected {len(dims)} below 2**59")
    axes = tuple((factor,) for factor in map(Factor, dims, strides))
    offset = -layout.reach(axes)[0]
    return _checked_size(_view(dims, dtype, axes, offset))


def _check_dims(dims: Dims) -> None:
    if len(dims) > MAX_RANK:
        raise InvalidArgumentsError(f"dims has {len(dims)} axes; expected at most {MAX_RANK}")
    if not dims or (0 < math.prod(dims) <= _MAX_ELEMENTS and min(dims) > 0):
        return
    if any(size < 0 and size != RUNTIME_DIM for size in dims):
        raise InvalidArgumentsError(f"dims are {dims}; expected no negative size")
    if math.prod(size for size in dims if size > 0) > _MAX_ELEMENTS:
        raise InvalidArgumentsError(f"dims are {dims}; expected at most 2**59 elements")


def _checked_size(desc: MemoryDesc) -> MemoryDesc:
    if desc.nbytes > _MAX_ELEMENTS * size_of(desc.dtype):
        raise InvalidArgumentsError(
            f"{desc.dims} spans {desc.nbytes} bytes in this layout: too many"
        )
    return desc


def _make(
    dims: Dims, dtype: Any, format: Format | None, axes: tuple[Axis, ...], offset: int
) -> MemoryDesc:
    desc = _view(dims, dtype, axes, offset)
    vars(desc).update(format=format, is_any=format is None and dtype != "undef")
    if format is None or desc.has_runtime_dims:
        vars(desc).update(strides=None, nbytes=0, first_byte=0, may_repeat=False)
    return desc


def _view(dims: Dims, dtype: Any, axes: tuple[Axis, ...], offset: int) -> MemoryDesc:
    """Plans make many of these, so it leaves for later all that they seldom ask."""
    desc = object.__new__(MemoryDesc)
    fields = desc.__dict__
    fields["has_runtime_dims"] = has_runtime_dims = RUNTIME_DIM in dims
    fields["size"] = size = 0 if has_runtime_dims or dtype == "undef" else math.prod(dims)
    fields["dims"], fields["rank"], fields["dtype"] = dims, len(dims), dtype
    fields["axes"], fields["offset"] = axes, size and offset
    return desc


_ZERO = _make((), "undef", None, (), 0)
