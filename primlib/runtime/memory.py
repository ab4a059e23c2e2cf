"""Memories: a descriptor over a buffer on an engine."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from primlib import _native
from primlib.core import dlpack
from primlib.core.arrays import SupportsDLPack, factor_view, flat_array, view_array
from primlib.core.dlpack import HOST, ArrayView
from primlib.core.dtypes import (
    FLOAT_TYPES,
    NIBBLE_TYPES,
    WIDENED,
    Array,
    convert,
    name_of,
    numpy_type,
    size_of,
)
from primlib.core.errors import InvalidArgumentsError, require_type
from primlib.core.memory_desc import MemoryDesc
from primlib.core.pickling import Reduced, reduced
from primlib.cpu.machine import Machine
from primlib.runtime.engine import Engine
from primlib.runtime.transfer import transfer


class Memory(_native.Buffer):
    """Owns a zeroed buffer, or wraps the caller's contiguous `buffer` and keeps it alive."""

    __slots__ = ("__weakref__", "_engine", "_owner")
    _engine: Engine | None
    _owner: object

    def __new__(cls, desc: MemoryDesc, engine: Engine, buffer: object = None) -> Self:
        require_type("desc", desc, MemoryDesc)
        require_type("engine", engine, Engine)
        if not (desc.is_concrete or desc.is_zero):
            raise InvalidArgumentsError(f"desc is {desc}; expected known sizes and a layout")
        target = engine._target
        if buffer is not None:
            return cls._from_view(_wrap(desc, target.location, buffer), engine)
        address, owner = target.zeroed(desc.nbytes)
        return cls._from_view(ArrayView(desc, address, target.location, True, owner), engine)

    @classmethod
    def from_array(cls, array: SupportsDLPack) -> Self:
        """A zero-copy view of a NumPy, CuPy, PyTorch or other DLPack array, strides included."""
        return cls._from_view(view_of("array", array))

    @classmethod
    def _from_view(cls, view: ArrayView, engine: Engine | None = None) -> Self:
        self = super().__new__(cls, view.desc, view.address, view.location, view.writable)
        self._engine, self._owner = engine, view.owner
        return self

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            self._engine = _engine_at(self._location)
        return self._engine

    @property
    def raw(self) -> Any:
        """A flat view of the whole buffer, padding included: a NumPy array, or CuPy's on a GPU.

        That of a 4-bit type holds bytes, each with its first value in the low half.
        """
        dtype = "u8" if self.desc.is_zero or self.desc.dtype in NIBBLE_TYPES else self.desc.dtype
        target = self.engine._target
        if isinstance(target, Machine):
            return flat_array(self._address, self.desc.nbytes, dtype, bool(self._writable), self)
        return target.array(self._address, dtype, [self.desc.nbytes // size_of(dtype)], [1], self)

    def write(self, array: ArrayLike) -> None:
        """Copies logical values in, converting them as `Reorder` does."""
        if not self._writable or self.desc.may_repeat or self.desc.is_zero:
            raise InvalidArgumentsError(
                f"this memory, {self.desc}, is read-only or a broadcast view"
            )
        values = as_numbers(array)
        if values.shape != self.desc.dims:
            raise InvalidArgumentsError(
                f"array has shape {values.shape}; expected {self.desc.dims}"
            )
        if name_of(values.dtype) in (None, "f64") or self.desc.dtype == "f64":
            values = convert(values, self.desc.dtype)
        on_host = self._location == HOST
        if not values.flags.aligned or (on_host and np.may_share_memory(values, self.raw)):
            values = values.copy()
        transfer(Memory.from_array(values), self, self.engine)

    def read(self) -> Array:
        """A row-major NumPy copy of the logical values, after all the work enqueued on them."""
        if self.desc.is_zero:
            raise InvalidArgumentsError("a memory of the zero descriptor has no values")
        if self.desc.dtype in NIBBLE_TYPES:
            spread = np.zeros(self.desc.dims, numpy_type(self.desc.dtype))
            transfer(self, Memory.from_array(spread), self.engine)
            return spread
        result = Memory(MemoryDesc(self.desc.dims, self.desc.dtype), _engine_at(HOST))
        transfer(self, result, self.engine)
        values: Array = result.raw.reshape(self.desc.dims)
        return values

    def to(self, desc: MemoryDesc, engine: Engine | None = None) -> "Memory":
        """A copy in another layout or type, on this engine or another."""
        require_type("desc", desc, MemoryDesc)
        if desc.dims != self.desc.dims or desc.may_repeat or desc.is_zero or self.desc.is_zero:
            raise InvalidArgumentsError(
                f"desc is {desc}; expected a layout of dims {self.desc.dims}"
            )
        copy = Memory(desc, self.engine if engine is None else engine)
        if HOST in (self._location, copy._location) or self._location == copy._location:
            transfer(self, copy, copy.engine if self._location == HOST else self.engine)
        else:
            copy.write(self.read())
        return copy

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._location != HOST:
            raise InvalidArgumentsError("this memory is on a GPU; `read` copies it to the host")
        return np.array(self._strided_view(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> object:
        view = self._strided_view()
        if self.desc.dtype not in ("bf16", *WIDENED):
            return view.__dlpack__(**options)
        capsule = view.view(f"u{view.itemsize}").__dlpack__(**options)
        dlpack.relabel(capsule, self.desc.dtype)
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        on_host = self._location == HOST
        return (dlpack.CPU_DEVICE, 0) if on_host else (dlpack.CUDA_DEVICE, self._location)

    def _strided_view(self) -> Any:
        desc, target = self.desc, self.engine._target
        if desc.strides is None or desc.dtype in NIBBLE_TYPES:
            raise InvalidArgumentsError(
                f"{desc} is not strided in whole bytes; `read` and `to` make copies that are"
            )
        if isinstance(target, Machine):
            return factor_view(desc, self.raw).reshape(desc.dims)
        first = self._address + desc.offset * size_of(desc.dtype)
        return target.array(first, desc.dtype, desc.dims, desc.strides, self)

    def _window(self, desc: MemoryDesc, start: int = 0) -> "Memory":
        """The buffer, from the byte `start` on, under `desc`. Nothing is checked."""
        view = ArrayView(desc, self._address + start, self._location, bool(self._writable), self)
        return Memory._from_view(view, self.engine)

    def _bytes(self) -> "Memory":
        first = self.desc.first_byte
        return self._window(MemoryDesc((self.desc.nbytes - first,), "u8"), first)

    def __reduce__(self) -> Reduced:
        """What lies in the gaps of a view is left behind."""
        desc = self.desc
        compact = self.to(desc.with_format(desc.format)) if _has_gaps(desc) else self
        return reduced("Memory", desc=desc, engine=self.engine, data=compact._bytes().read())

    @staticmethod
    def _restore(desc: MemoryDesc, engine: Engine, data: Array) -> "Memory":
        memory = Memory(desc, engine)
        compact = Memory(desc.with_format(desc.format), engine) if _has_gaps(desc) else memory
        compact._bytes().write(data)
        if compact is not memory:
            transfer(compact, memory, engine)
        return memory

    def __repr__(self) -> str:
        return f"Memory({self.desc}, {self.engine})"


def view_of(name: str, array: object) -> ArrayView:
    if isinstance(array, Memory):
        return ArrayView(array.desc, array._address, array._location, bool(array._writable), array)
    view = view_array(name, array)
    if view.address % size_of(view.desc.dtype):
        raise InvalidArgumentsError(f"{name} is not aligned to its {view.desc.dtype} elements")
    if view.location == HOST:
        return view
    target = _engine_at(view.location)._target
    assert not isinstance(target, Machine)
    return view._replace(owner=target.borrowed(view.owner))


def _has_gaps(desc: MemoryDesc) -> bool:
    """A broadcast view may have some too, but its copy could be far larger than its buffer."""
    return not (desc.is_zero or desc.is_dense or desc.may_repeat)


def place_name(location: int) -> str:
    return "the host" if location == HOST else f"GPU {location}"


def _engine_at(location: int) -> Engine:
    return Engine("cpu") if location == HOST else Engine("gpu", location)


def as_numbers(array: ArrayLike) -> Array:
    try:
        values = np.asarray(array)
    except (TypeError, ValueError, RuntimeError) as error:
        if not hasattr(array, "__dlpack__"):
            raise InvalidArgumentsError(f"array is not one that NumPy can read: {error}") from None
        # NumPy reads neither PyTorch's bf16, nor a blocked memory, nor a GPU's.
        values = Memory._from_view(view_of("array", array)).read()
    if not np.can_cast(values.dtype, np.float64, "same_kind"):
        raise InvalidArgumentsError(f"array holds {values.dtype}; expected real numbers")
    return values


def _wrap(desc: MemoryDesc, location: int, buffer: Any) -> ArrayView:
    if not hasattr(buffer, "__dlpack__"):
        try:
            buffer = np.asarray(memoryview(buffer))
        except TypeError:
            raise InvalidArgumentsError(
                f"buffer is of type {type(buffer).__name__}; expected an array or bytes"
            ) from None
    if isinstance(buffer, np.ndarray) and buffer.dtype.kind in "iu" and buffer.flags.c_contiguous:
        buffer = buffer.reshape(-1).view(np.uint8)
    view = view_of("buffer", buffer)
    given = view.desc
    if view.location != location:
        raise InvalidArgumentsError(
            f"buffer is on {place_name(view.location)}; expected one on {place_name(location)}"
        )
    if given.dtype in FLOAT_TYPES and given.dtype != desc.dtype:
        raise InvalidArgumentsError(f"buffer holds {given.dtype}; expected {desc.dtype}, or bytes")
    # A view of a memory that is itself a view counts its offset from the same buffer.
    is_view_of_view = (
        isinstance(buffer, Memory) and not desc.is_dense and desc.first_byte >= given.first_byte
    )
    if not (given == desc or given.is_dense or is_view_of_view):
        raise InvalidArgumentsError(f"buffer is {given}; expected a contiguous one, with no offset")
    if given.nbytes < desc.nbytes:
        raise InvalidArgumentsError(f"buffer has {given.nbytes} bytes; expected {desc.nbytes}")
    if desc.nbytes and view.address % size_of(desc.dtype):
        raise InvalidArgumentsError(f"buffer is not aligned to {desc.dtype} elements")
    return view._replace(desc=desc)
