"""Pipelines: a list of primitives with their arguments checked once, run in one call."""

from collections.abc import Iterable, Mapping
from typing import Any

from primlib import _native
from primlib.core.args import Arg
from primlib.core.arrays import SupportsDLPack
from primlib.core.errors import InvalidArgumentsError, require_type
from primlib.core.pickling import Reduced, reduced
from primlib.runtime.arguments import as_memory, check_stream
from primlib.runtime.engine import Stream
from primlib.runtime.memory import Memory
from primlib.runtime.primitive import Binding, Primitive
from primlib.runtime.sharing import wholes


class Pipeline:
    """Binds buffers by reference: each run sees their contents at that time."""

    def __init__(self, steps: Iterable[tuple[Primitive, Mapping[Arg, SupportsDLPack]]]) -> None:
        require_type("steps", steps, Iterable)
        self._steps: list[tuple[Primitive, Binding]] = []
        for index, step in enumerate(steps):
            if not (isinstance(step, tuple | list) and len(step) == 2):
                raise InvalidArgumentsError(f"step {index} is {step!r}; expected (primitive, args)")
            primitive, args = step
            require_type(f"the primitive of step {index}", primitive, Primitive)
            self._steps.append((primitive, _bind(index, primitive, args)))
        engines = [primitive.pd.engine for primitive, _ in self._steps]
        if len({engine._target.location for engine in engines}) > 1:
            raise InvalidArgumentsError(f"steps are on {set(engines)}; expected one engine")
        # Steps that report themselves run from Python.
        is_verbose = any(primitive._verbose for primitive, _ in self._steps)
        bound = [(binding.executable, binding.memories) for _, binding in self._steps]
        self._run_if_accepted = _native.Pipeline(() if is_verbose else bound).run_if_accepted

    @property
    def steps(self) -> list[tuple[Primitive, dict[Arg, Memory]]]:
        """Each primitive, with the memories that it is bound to."""
        return [
            (primitive, dict(zip(binding.pd.args, binding.memories, strict=True)))
            for primitive, binding in self._steps
        ]

    def execute(self, stream: Stream, swap: Mapping[Memory, SupportsDLPack] | None = None) -> None:
        """Runs every step in order. `swap` maps a bound memory to another for this run."""
        if not self._run_if_accepted(stream, swap):
            self._check_and_execute(stream, {} if swap is None else swap)

    def _check_and_execute(self, stream: Stream, swap: Mapping[Memory, SupportsDLPack]) -> None:
        require_type("stream", stream, Stream)
        require_type("swap", swap, Mapping)
        bound = {memory for _, binding in self._steps for memory in binding.memories}
        for memory in swap:
            if memory not in bound:
                raise InvalidArgumentsError(f"swap has the key {memory!r}; expected a bound Memory")
        others = {memory: as_memory("a value of swap", other) for memory, other in swap.items()}
        steps = []
        for index, (primitive, binding) in enumerate(self._steps):
            check_stream(stream, primitive.pd.engine)
            if not others.keys().isdisjoint(binding.memories):
                memories = (others.get(memory, memory) for memory in binding.memories)
                binding = _bind(index, primitive, dict(zip(binding.pd.args, memories, strict=True)))
            steps.append((primitive, binding))
        for primitive, binding in steps:
            primitive._run(stream, binding)

    def __reduce__(self) -> Reduced:
        """A step may read what another wrote through a different view of the same buffer."""
        whole_of = wholes(memory for _, binding in self._steps for memory in binding.memories)
        places = [
            (whole, None if whole is memory else memory.desc, memory._address - whole._address)
            for memory, whole in whole_of.items()
        ]
        numbers = {memory: number for number, memory in enumerate(whole_of)}
        steps = [
            (primitive, {arg: numbers[memory] for arg, memory in args.items()})
            for primitive, args in self.steps
        ]
        return reduced("Pipeline", places=places, steps=steps)

    @staticmethod
    def _restore(places: Iterable[Any], steps: Iterable[Any]) -> "Pipeline":
        memories = [whole._window(desc, start) if desc else whole for whole, desc, start in places]
        return Pipeline(
            (primitive, {arg: memories[number] for arg, number in numbers.items()})
            for primitive, numbers in steps
        )


def _bind(index: int, primitive: Primitive, args: Mapping[Arg, object]) -> Binding:
    try:
        return primitive._bind(args)
    except InvalidArgumentsError as error:
        raise InvalidArgumentsError(f"step {index}: {error}") from None
