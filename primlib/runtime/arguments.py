"""The checks of an argument map. The native table accepts the plain cases before they get here."""

import itertools
from collections.abc import Mapping

import numpy as np

from primlib.core.args import ATTRIBUTE_ARGS, Arg
from primlib.core.arrays import factor_view, flat_array
from primlib.core.dtypes import NIBBLE_TYPES
from primlib.core.errors import InvalidArgumentsError, require_type
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.runtime.engine import Engine, Stream
from primlib.runtime.executable import absent_biases, in_place_input
from primlib.runtime.memory import Memory, place_name, view_of

# NumPy's budget for telling interleaved views apart: about a millisecond.
_OVERLAP_WORK = 100_000


def check_stream(stream: Stream, engine: Engine) -> None:
    require_type("stream", stream, Stream)
    if stream._stream_location != engine._target.location:
        raise InvalidArgumentsError(f"stream is on {stream.engine}; expected one on {engine}")


def as_memory(name: str, argument: object) -> Memory:
    return argument if isinstance(argument, Memory) else Memory._from_view(view_of(name, argument))


def memories_for(problem: Problem[Op], args: Mapping[Arg, object]) -> dict[Arg, Memory]:
    """The arguments that the problem uses, in its order."""
    require_type("args", args, Mapping)
    absent = absent_biases(problem)
    for key in args:
        if key not in problem and (key in ATTRIBUTE_ARGS or key in absent):
            raise InvalidArgumentsError(
                f"{key} is given, but the {'op' if key in absent else 'Attr'} did not ask for it"
            )
    for arg, desc in problem.descs.items():
        if arg not in args:
            raise InvalidArgumentsError(f"{arg} is missing; expected {desc}")
    return {arg: as_memory(str(arg), args[arg]) for arg in problem.descs}


def check_memories(
    problem: Problem[Op], memories: Mapping[Arg, Memory], location: int, on_host: Arg | None
) -> None:
    """`on_host` is the one argument that may be elsewhere than at `location`."""
    outputs = problem.outputs
    for arg, memory in memories.items():
        if memory._location != location and arg is not on_host:
            raise InvalidArgumentsError(
                f"{arg} is on {place_name(memory._location)}; expected it on {place_name(location)}"
            )
        if memory.desc != problem[arg]:
            raise InvalidArgumentsError(f"{arg} is {memory.desc}; expected {problem[arg]}")
        if arg in outputs and not memory._writable:
            raise InvalidArgumentsError(f"{arg} is read-only; expected memory that can be written")
    for output, other in itertools.product(outputs, memories):
        written, given = memories[output], memories[other]
        in_place = other is in_place_input(problem, output) and written._address == given._address
        if other is not output and not in_place and _overlap(written, given):
            raise InvalidArgumentsError(f"{output} overlaps {other}; expected separate memory")


def _overlap(one: Memory, other: Memory) -> bool:
    start = max(memory._address + memory.desc.first_byte for memory in (one, other))
    end = min(memory._address + memory.desc.nbytes for memory in (one, other))
    if start >= end or one._location != other._location:
        return False
    if one.desc.dtype in NIBBLE_TYPES or other.desc.dtype in NIBBLE_TYPES:
        return True
    # Only the addresses are compared, so this holds for device memory too.
    first, second = (
        factor_view(memory.desc, flat_array(memory._address, memory.desc.nbytes, memory.desc.dtype))
        for memory in (one, other)
    )
    try:
        return bool(np.shares_memory(first, second, max_work=_OVERLAP_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
