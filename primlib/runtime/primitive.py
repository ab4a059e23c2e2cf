"""Primitives: what executes a primitive descriptor."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from primlib import _native
from primlib.core.args import Arg
from primlib.core.errors import require_type
from primlib.core.pickling import Reduced, reduced
from primlib.ops.reorder import Reorder
from primlib.runtime import verbose
from primlib.runtime.arguments import check_memories, check_stream, memories_for
from primlib.runtime.engine import Stream
from primlib.runtime.memory import Memory
from primlib.runtime.primitive_desc import PrimitiveDesc
from primlib.runtime.transfer import host_end


class Binding(NamedTuple):
    """A descriptor with no run-time sizes, and arguments that have passed its checks."""

    pd: PrimitiveDesc
    executable: _native.Executable
    memories: tuple[Memory, ...]


class Primitive(_native.Primitive):
    """Immutable, so that many threads may execute it at once."""

    __slots__ = ("_pd", "_verbose")
    _pd: PrimitiveDesc
    _verbose: bool

    def __new__(cls, pd: PrimitiveDesc) -> Self:
        require_type("pd", pd, PrimitiveDesc)
        is_verbose = verbose.is_enabled()
        self = super().__new__(cls, None if is_verbose or pd._has_runtime_dims else pd._executable)
        self._pd, self._verbose = pd, is_verbose
        return self

    @property
    def pd(self) -> PrimitiveDesc:
        return self._pd

    def _bind(self, args: Mapping[Arg, object]) -> Binding:
        memories = memories_for(self._pd.problem, args)
        pd = self._pd._for_sizes(memories)
        memories = {arg: memories[arg] for arg in pd.problem.descs}
        on_host = None
        if isinstance(pd.op, Reorder) and pd.engine.kind == "gpu":
            on_host = host_end(memories[Arg.SRC], memories[Arg.DST])
        check_memories(pd.problem, memories, pd.engine._target.location, on_host)
        executable = pd._staged_executable(on_host) if on_host else pd._executable
        return Binding(pd, executable, tuple(memories.values()))

    def _run(self, stream: Stream, binding: Binding) -> None:
        if self._verbose:
            with verbose.reported(self._pd, binding.pd, binding.memories, stream):
                binding.executable.run_checked(stream, binding.memories)
        else:
            binding.executable.run_checked(stream, binding.memories)

    def _check_and_execute(self, stream: Stream, args: Mapping[Arg, object]) -> None:
        """Takes the calls of `execute` that the native table did not accept."""
        check_stream(stream, self._pd.engine)
        self._run(stream, self._bind(args))

    def __reduce__(self) -> Reduced:
        return reduced("Primitive", pd=self._pd)

    def __repr__(self) -> str:
        return f"Primitive({self._pd})"
