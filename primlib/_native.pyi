from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from primlib.core.args import Arg
from primlib.core.arrays import SupportsDLPack
from primlib.core.memory_desc import MemoryDesc
from primlib.runtime.engine import Stream

MAX_THREADS: int

def set_num_threads(count: int, /) -> None: ...
def get_num_threads() -> int: ...
def multiplies_pairs() -> bool: ...
def multiplies_bytes() -> bool: ...
def rehearse(call: Callable[[], object], /) -> list[tuple[float, int, int]]: ...
def getenv(name: str) -> bytes: ...
def supported_isas() -> list[str]: ...
def cache_sizes() -> tuple[int, int, int]: ...
def zeroed_bytes(count: int, /) -> NDArray[np.uint8]: ...
def key_by_address(token: type, /) -> None: ...
def meet_pytorch(
    types: Sequence[type], exchange: object, is_plain: Callable[[bool], bool], openmp: list[int], /
) -> None: ...
def run_script(
    scripts: dict[Any, Any], args: tuple[Any, ...], kwargs: dict[str, Any], /
) -> Any: ...

class Kernel:
    def __init__(self, isa: str, name: str, plan: object, /) -> None: ...

class Buffer:
    _address: int
    _location: int
    _writable: int
    def __new__(cls, desc: MemoryDesc, address: int, location: int, writable: bool, /) -> Self: ...
    @property
    def desc(self) -> MemoryDesc: ...

class Executable:
    def __init__(
        self,
        slots: Sequence[object],
        steps: Sequence[tuple[Kernel, Sequence[int]]],
        temporary_bytes: Sequence[int],
        callback: Callable[[Any, list[int]], None] | None,
        refused_if_unused: set[Arg],
        absent: tuple[Arg, ...],
        location: int,
        is_long: bool,
        /,
    ) -> None: ...
    def run_checked(self, stream: Stream, memories: tuple[Buffer, ...], /) -> None: ...

class Primitive:
    def __new__(cls, executable: Executable | None, /) -> Self: ...
    def execute(self, stream: Stream, args: Mapping[Arg, SupportsDLPack]) -> None: ...

class Pipeline:
    def __init__(self, steps: Sequence[tuple[Executable, tuple[Buffer, ...]]], /) -> None: ...
    def run_if_accepted(self, stream: Stream, swap: object, /) -> bool: ...

class Script:
    def __init__(
        self,
        steps: Sequence[tuple[Executable, Sequence[tuple[int, int]]]],
        results: Sequence[object],
        temporary_bytes: int,
        finish: Callable[..., object] | None,
        stream: Stream,
        kept: object,
        /,
    ) -> None: ...
