"""The CPU as an implementation sees it: one instruction set, and the caches."""

import dataclasses
import functools
import os

from primlib import _native
from primlib.core.dlpack import HOST
from primlib.core.errors import EngineError, InvalidArgumentsError, UnimplementedError

# The f32 lanes of a vector and the vector registers, from the oldest instruction set to the newest.
_VECTORS = {"portable": (4, 16), "neon": (4, 32), "avx2": (8, 16), "avx512": (16, 32)}


@dataclasses.dataclass(frozen=True, eq=False)
class Machine:
    isa: str
    lanes: int
    registers: int
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int
    multiplies_pairs: bool = False
    """Whether one instruction multiplies and adds two bf16 values in each lane."""

    location = HOST

    def kernel(self, name: str, plan: object) -> _native.Kernel:
        """Builds the C++ class `name` from a plan: a tree of NamedTuples, lists and scalars."""
        return _native.Kernel(self.isa, name, plan)

    def outgrows_caches(self, nbytes: int) -> bool:
        """Whether a pass that reads and writes this much should write past the caches.

        On Zen 5 two threads gain by that from one and a half times the last cache on, and lose up
        to half their speed below. One thread would gain a fifth from the cache's own size on.
        """
        return nbytes >= self.l3_bytes * 3 // 2

    def zeroed(self, nbytes: int) -> tuple[int, object]:
        """The address of a new buffer, and its owner."""
        array = _native.zeroed_bytes(nbytes)
        return array.ctypes.data, array


def available_isas() -> list[str]:
    """The instruction sets that this CPU has and `PRIMLIB_MAX_ISA` allows, best first."""
    known = list(_VECTORS)
    limit = os.environ.get("PRIMLIB_MAX_ISA", "").strip().lower() or known[-1]
    _require_known("PRIMLIB_MAX_ISA", limit)
    return [isa for isa in built_isas() if known.index(isa) <= known.index(limit)]


@functools.cache
def built_isas() -> list[str]:
    """Those that this CPU has, less any that CMake's `PRIMLIB_ISAS` left out."""
    files = os.listdir(os.path.dirname(_native.__file__))
    return [isa for isa in _native.supported_isas() if f"libprimlib_{isa}.so" in files]


def open_machine(isa: str | None) -> Machine:
    if isa is None:
        for best in available_isas():
            return _machine(best)
        raise EngineError(f"this build has {built_isas()} here, and PRIMLIB_MAX_ISA allows none")
    _require_known("isa", isa)
    if isa not in available_isas():
        raise UnimplementedError(f"isa is {isa!r}; expected {', '.join(available_isas())} here")
    return _machine(isa)


@functools.cache
def _machine(isa: str) -> Machine:
    multiplies_pairs = isa == "avx512" and _native.multiplies_pairs()
    return Machine(isa, *_VECTORS[isa], *_native.cache_sizes(), multiplies_pairs)


def _require_known(name: str, isa: str) -> None:
    if isa not in list(_VECTORS):
        raise InvalidArgumentsError(f"{name} is {isa!r}; expected one of {', '.join(_VECTORS)}")
