"""Buffers handled as bytes on the host, so that no check rests on the reorder under test."""

import numpy as np

from primlib.core.arrays import elements_of, gather, scatter, store_elements
from primlib.core.dtypes import WIDENED, Array, bits_of
from primlib.core.memory_desc import MemoryDesc
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory, view_of

# Repeated, each is a NaN in f32, bf16 and f16. They differ so that a copy past the end shows.
INPUT_POISON, OUTPUT_POISON = 0xFFFF, 0x7FF9

# Four of the widest vectors, which also keeps the alignment of the allocation.
_GUARD_BYTES = 256
_PADDING, _ELEMENT, _GAP = 0, 1, 2


def check_zero_tail(memory: Memory) -> None:
    """Raises `AssertionError` unless all the padding of `memory` is zero."""
    if memory.desc.padded_dims != memory.desc.dims:
        _check_padding("memory", memory.desc, _download(memory))


def dirty_padding(memory: Memory) -> None:
    """Sets every bit of the padding of `memory`, which makes it NaN in a float type."""
    desc, data = memory.desc, _download(memory)
    data |= _bits_at(desc, _PADDING)
    _upload(memory, data)


class GuardedBuffer:
    """A memory between guard bytes. All that `values` does not fill is poison."""

    def __init__(
        self, desc: MemoryDesc, engine: Engine, poison: int, values: Array | None, is_clean: bool
    ) -> None:
        """`is_clean` asks for zeros in the padding."""
        size = desc.nbytes + 2 * _GUARD_BYTES
        self._desc = desc
        self._inside = slice(_GUARD_BYTES, -_GUARD_BYTES)
        self._before = np.full(size // 2 + 1, poison, np.uint16).view(np.uint8)[:size]
        if values is not None:
            flat = elements_of(self._before[self._inside], desc.dtype)
            if is_clean or desc.padded_dims == desc.dims:
                scatter(values, desc, flat)
            else:
                padding = _places(desc) == _PADDING
                dirt = flat[padding]
                scatter(values, desc, flat)
                flat[padding] = dirt
            store_elements(flat, self._before[self._inside])
        self._whole = Memory(MemoryDesc((size,), "u8"), engine)
        _upload(self._whole, self._before)
        self.memory = window(self._whole, desc, _GUARD_BYTES)

    def first_values(self) -> Array:
        """The logical values that it began with."""
        return gather(self._desc, elements_of(self._before[self._inside], self._desc.dtype))

    def check_untouched(self, name: str) -> None:
        self._refuse_changes(name, _download(self._whole) ^ self._before)

    def checked_values(self, name: str) -> Array:
        """The logical values, if the padding is zero and the gaps and guards are untouched."""
        desc, after = self._desc, _download(self._whole)
        changed = after ^ self._before
        changed[self._inside] &= _bits_at(desc, _GAP) if desc.has_gaps else 0
        self._refuse_changes(name, changed)
        if desc.padded_dims != desc.dims:
            _check_padding(name, desc, after[self._inside])
        return gather(desc, elements_of(after[self._inside], desc.dtype))

    def _refuse_changes(self, name: str, changed: Array) -> None:
        if changed.any():
            changed = changed != 0
            raise AssertionError(
                f"{name}: {changed.sum()} bytes that must stay untouched were written, the first "
                f"at {changed.argmax() - _GUARD_BYTES} in a buffer of {self._desc.nbytes}"
            )


def _check_padding(name: str, desc: MemoryDesc, data: Array) -> None:
    flat = elements_of(data, desc.dtype)
    if desc.dtype in WIDENED:
        flat = flat.view(np.uint8)
    with np.errstate(invalid="ignore"):
        dirty = (_places(desc) == _PADDING) & (flat != 0)
    if dirty.any():
        raise AssertionError(
            f"{name}: {dirty.sum()} padded elements are not zero, "
            f"the first at {dirty.argmax()} being {flat[dirty.argmax()]}"
        )


def _places(desc: MemoryDesc) -> Array:
    """What each element of the buffer is."""
    places = np.full(desc.nbytes * 8 // bits_of(desc.dtype), _GAP, np.uint8)
    scatter(np.full(desc.dims, _ELEMENT, np.uint8), desc, places)
    return places


def _bits_at(desc: MemoryDesc, place: int) -> Array:
    """The bytes of the buffer, with the bits set of each element that is such a place."""
    nibbles = np.repeat(_places(desc) == place, bits_of(desc.dtype) // 4).astype(np.uint8)
    return np.asarray(nibbles[::2] * 0x0F | nibbles[1::2] * 0xF0)


def window(memory: Memory, desc: MemoryDesc, start: int = 0) -> Memory:
    """The buffer of `memory`, from the byte `start` on, under `desc`. Nothing is checked."""
    view = view_of("memory", memory)
    return Memory._from_view(view._replace(desc=desc, address=view.address + start), memory.engine)


def _download(memory: Memory) -> Array:
    """The bytes of the buffer: on the host, not a copy."""
    data = window(memory, MemoryDesc((memory.desc.nbytes,), "u8"))
    return np.asarray(data.raw) if memory.engine.kind == "cpu" else data.read()


def _upload(memory: Memory, data: Array) -> None:
    target = window(memory, MemoryDesc(data.shape, "u8"))
    if memory.engine.kind == "cpu":
        target.raw[:] = data
    else:
        target.write(data)
