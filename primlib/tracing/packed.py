"""Constant tensors, with a copy in each layout that a kernel has asked for."""

from typing import Any

from primlib import _native
from primlib.core.args import Arg
from primlib.core.memory_desc import Dims, MemoryDesc
from primlib.runtime.memory import Memory, view_of
from primlib.runtime.primitive_desc import PrimitiveDesc


class Packed:
    """What `prepack` returns. It never changes, and no gradient reaches it."""

    def __init__(self, values: Memory) -> None:
        """Takes over `values`, which must be dense."""
        self.values = values
        self.caches: dict[int, dict[Any, Any]] = {}
        """Those whose keys hold this object's address."""
        self._copies: dict[tuple[MemoryDesc, MemoryDesc], Memory] = {}

    @property
    def shape(self) -> Dims:
        return self.values.desc.dims

    def stand_in(self) -> "Packed":
        """For plans to hold, since they are dropped only when this object is."""
        other = Packed(self.values)
        other._copies = self._copies
        return other

    def packed_for(self, pd: PrimitiveDesc, arg: Arg, view: MemoryDesc) -> Memory:
        """The values under `view`, in the layout of `arg`."""
        key = view, pd.args[arg]
        if key not in self._copies:
            self._copies[key] = pd.pack(arg, seen_as(self.values, view))
        return self._copies[key]

    def __del__(self) -> None:
        for cache in self.caches.values():
            cache.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (self.values,)

    def __repr__(self) -> str:
        return f"<Packed {self.values.desc} at {id(self):#x}>"


def seen_as(memory: Memory, desc: MemoryDesc) -> Memory:
    """The same buffer under a descriptor that stays inside it."""
    return Memory._from_view(view_of("memory", memory)._replace(desc=desc))


_native.key_by_address(Packed)
