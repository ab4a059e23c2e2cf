"""Buffers handled as bytes on the host, so that no check rests on the reorder under test."""

import numpy as np

from primlib.core.arrays import elements_of, factor_view, gather, scatter, store_elements
from primlib.core.dtypes import WIDENED, Array, bits_of
from primlib.core.memory_desc import MemoryDesc
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory

# Repeated, each is a NaN in f32, bf16 and f16. They differ so that a copy past the end shows.
INPUT_POISON, OUTPUT_POISON = 0xFFFF, 0x7FF9

# Four of the widest vectors, which also keeps the alignment of the allocation.
_GUARD_BYTES = 256
_INSIDE = slice(_GUARD_BYTES, -_GUARD_BYTES)
_PADDING, _ELEMENT, _GAP = 0, 1, 2


def check_zero_tail(memory: Memory) -> None:
    """Raises `AssertionError` unless all the padding of `memory` is zero."""
    if memory.desc.padded_dims != memory.desc.dims:
        _values_in_clean_padding("memory", memory.desc, _download(memory))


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
        self._before = np.empty(size + size % 2, np.uint8)
        self._before.view(np.uint16).fill(poison)
        self._before = self._before[:size]
        if values is not None:
            flat = elements_of(self._before[_INSIDE], desc.dtype)
            if is_clean or desc.padded_dims == desc.dims:
                scatter(values, desc, flat)
            else:
                padding = _places(desc) == _PADDING
                dirt = flat[padding]
                scatter(values, desc, flat)
                flat[padding] = dirt
            store_elements(flat, self._before[_INSIDE])
        self._whole = _copy_on(engine, self._before)
        self.memory = self._whole._window(desc, _GUARD_BYTES)

    def first_values(self) -> Array:
        """The logical values that it began with."""
        return gather(self._desc, elements_of(self._before[_INSIDE], self._desc.dtype))

    def check_untouched(self, name: str) -> None:
        self._refuse_changes(name, _download(self._whole), slice(0, None))

    def checked_values(self, name: str) -> Array:
        """The logical values, if the padding is zero and the gaps and guards are untouched."""
        desc, after = self._desc, _download(self._whole)
        self._refuse_changes(name, after, slice(0, _GUARD_BYTES))
        if desc.has_gaps:
            self._refuse_changes(name, after, _INSIDE, _bits_at(desc, _GAP))
        self._refuse_changes(name, after, slice(_GUARD_BYTES + desc.nbytes, None))
        return _values_in_clean_padding(name, desc, after[_INSIDE])

    def _refuse_changes(
        self, name: str, after: Array, part: slice, bits: Array | None = None
    ) -> None:
        new, old = after[part], self._before[part]
        if bits is not None:
            new, old = new & bits, old & bits
        words = len(new) // 8 * 8
        if np.array_equal(new[:words].view(np.uint64), old[:words].view(np.uint64)) and (
            new[words:].tobytes() == old[words:].tobytes()
        ):
            return
        changed = new != old
        raise AssertionError(
            f"{name}: {changed.sum()} bytes that must stay untouched were written, the first at "
            f"{part.start + changed.argmax() - _GUARD_BYTES} in a buffer of {self._desc.nbytes}"
        )


def _copy_on(engine: Engine, data: Array) -> Memory:
    desc = MemoryDesc(data.shape, "u8")
    if engine.kind == "cpu":  # A memory's own buffer would be zeroed first.
        room = np.empty(len(data) + _GUARD_BYTES, np.uint8)
        memory = Memory(desc, engine, room[-room.ctypes.data % _GUARD_BYTES :])
    else:
        memory = Memory(desc, engine)
    _upload(memory, data)
    return memory


def _values_in_clean_padding(name: str, desc: MemoryDesc, data: Array) -> Array:
    """A copy of the logical values. Raises `AssertionError` unless the padding is zero."""
    padded = factor_view(desc, elements_of(data, desc.dtype)).copy().reshape(desc.padded_dims)
    inside = tuple(map(slice, desc.dims))
    for axis, size in enumerate(desc.dims):
        padding = padded[(*inside[:axis], slice(size, None))]
        if padding.view(f"u{padding.itemsize}").any():
            dirt = padding.view(np.uint8) if desc.dtype in WIDENED else padding
            with np.errstate(invalid="ignore"):
                dirt = dirt[dirt != 0]
            if dirt.size:
                raise AssertionError(
                    f"{name}: {dirt.size} padded elements are not zero on axis {axis}, "
                    f"the first being {dirt[0]}"
                )
    return np.asarray(padded[inside], order="C")


def _places(desc: MemoryDesc) -> Array:
    """What each element of the buffer is."""
    places = np.full(desc.nbytes * 8 // bits_of(desc.dtype), _GAP, np.uint8)
    scatter(np.full(desc.dims, _ELEMENT, np.uint8), desc, places)
    return places


def _bits_at(desc: MemoryDesc, place: int) -> Array:
    """The bytes of the buffer, with the bits set of each element that is such a place."""
    nibbles = np.repeat(_places(desc) == place, bits_of(desc.dtype) // 4).astype(np.uint8)
    return np.asarray(nibbles[::2] * 0x0F | nibbles[1::2] * 0xF0)


def _download(memory: Memory) -> Array:
    """The bytes of the buffer: on the host, not a copy."""
    data = memory._window(MemoryDesc((memory.desc.nbytes,), "u8"))
    return np.asarray(data.raw) if memory.engine.kind == "cpu" else data.read()


def _upload(memory: Memory, data: Array) -> None:
    target = memory._window(MemoryDesc(data.shape, "u8"))
    if memory.engine.kind == "cpu":
        target.raw[:] = data
    else:
        target.write(data)
