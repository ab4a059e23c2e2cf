"""Engines, which name a processor, and streams, which order the work on one."""

from typing import Literal, TypeAlias

from primlib import gpu
from primlib.core.errors import InvalidArgumentsError, require_type
from primlib.core.parameters import checked
from primlib.core.pickling import Reduced, reduced
from primlib.cpu.machine import Machine, available_isas, open_machine
from primlib.gpu.device import Device, Queue

EngineKind: TypeAlias = Literal["cpu", "gpu"]
Target: TypeAlias = Machine | Device


class Engine:
    """The CPU, or the GPU at `index`.

    `isa` holds a CPU engine to one of `Engine.isas()`; all CPU engines share their memories.
    """

    def __init__(self, kind: EngineKind = "cpu", index: int = 0, *, isa: str | None = None) -> None:
        self.kind: EngineKind = checked("kind", kind, EngineKind)
        self.index: int = checked("index", index, int)
        self._target: Target
        if self.kind == "cpu":
            if self.index != 0:
                raise InvalidArgumentsError(f"index is {index}; expected 0, the only CPU engine")
            self._target = open_machine(isa)
        else:
            if isa is not None:
                raise InvalidArgumentsError(f"isa is {isa!r}; expected None on a GPU engine")
            self._target = gpu.open_device(self.index)

    @staticmethod
    def isas() -> list[str]:
        """The instruction sets that this CPU has and `PRIMLIB_MAX_ISA` allows, best first."""
        return available_isas()

    @property
    def isa(self) -> str | None:
        return self._target.isa if isinstance(self._target, Machine) else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Engine) and self._target is other._target

    def __hash__(self) -> int:
        return id(self._target)

    def __reduce__(self) -> Reduced:
        """The best instruction set here stands for the best wherever it is loaded."""
        held_to = None if self.isa == available_isas()[0] else self.isa
        return reduced("Engine", kind=self.kind, index=self.index, isa=held_to)

    @staticmethod
    def _restore(kind: EngineKind, index: int, isa: str | None) -> "Engine":
        return Engine(kind, index, isa=isa if isa in available_isas() else None)

    def __repr__(self) -> str:
        return f"Engine('cpu', isa={self.isa!r})" if self.isa else f"Engine('gpu', {self.index})"


class Stream:
    """An order of executions. Each ends before `execute` returns on the CPU, `wait` on a GPU."""

    def __init__(self, engine: Engine, *, _default: bool = False) -> None:
        require_type("engine", engine, Engine)
        self.engine = engine
        target = engine._target
        self._queue: Queue | None = None if isinstance(target, Machine) else target.queue(_default)
        self._stream_location = target.location

    @property
    def handle(self) -> int:
        """A GPU stream's `cudaStream_t`, on which other libraries can enqueue work too."""
        if self._queue is None:
            raise InvalidArgumentsError("a CPU stream has no handle")
        return self._queue.ptr

    def wait(self) -> None:
        """Returns when all the work enqueued so far has ended."""
        target = self.engine._target
        if self._queue is not None and not isinstance(target, Machine):
            target.wait(self._queue)

    def __reduce__(self) -> Reduced:
        return reduced("Stream", engine=self.engine)
