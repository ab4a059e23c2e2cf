"""Turns a program into the native object that checks arguments and runs it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from primlib import _native
from primlib.core.args import ATTRIBUTE_ARGS, Arg
from primlib.core.dtypes import NIBBLE_TYPES, numpy_type, size_of
from primlib.core.memory_desc import Dims, MemoryDesc
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.core.program import Buffer, Step, Temporary
from primlib.cpu.machine import Machine
from primlib.runtime.engine import Stream, Target

T = TypeVar("T")

# About 10 microseconds of work. Below it, another thread that took the GIL would hold the caller
# up for far longer than the call itself.
_LONG_BYTES = 1 << 16
_LONG_OPERATIONS = 1 << 19

_BIASES = {Arg.BIAS, Arg.DIFF_BIAS}

# The alignment of cuBLAS's fastest kernels.
_DEVICE_ALIGNMENT = 256


class _Slot(NamedTuple):
    arg: Arg
    desc: MemoryDesc
    location: int
    is_output: bool
    in_place_slot: int
    """The argument that may have the very same address, or -1."""
    first_byte: int
    end_byte: int
    numpy_type: object
    """None if no array has this layout."""
    item_bytes: int
    dims: Dims
    strides: Dims


def absent_biases(problem: Problem[Op]) -> tuple[Arg, ...]:
    """The biases that the op could have and lacks. To ignore one would hide a mistake."""
    return tuple(_BIASES.difference(problem.descs).intersection(problem.op.roles))


def in_place_input(problem: Problem[Op], arg: Arg) -> Arg | None:
    source = problem.op.role(arg).in_place_of
    return source if source and problem.descs.get(source) == problem[arg] else None


def make_executable(
    problem: Problem[Op], steps: Sequence[Step], target: Target
) -> _native.Executable:
    args = list(problem.descs)
    places: dict[Buffer, int] = {}
    slots, nbytes = list[_Slot](), 0
    for arg, desc in problem.descs.items():
        places[arg] = len(slots)
        slots.append(slot := _slot(problem, arg, args, target.location))
        nbytes += desc.size * slot.item_bytes
    numbered, sizes, is_native = [], [], True
    for kernel, used in steps:
        for buffer in used:
            if buffer not in places and isinstance(buffer, Temporary):
                places[buffer] = len(places)
                sizes.append(buffer.nbytes)
        numbered.append((kernel, list(map(places.__getitem__, used))))
        is_native &= isinstance(kernel, _native.Kernel)
    is_long = nbytes > _LONG_BYTES or problem.op.operations(problem.descs) > _LONG_OPERATIONS
    return _native.Executable(
        slots,
        numbered if is_native else (),
        sizes if is_native else (),
        None if is_native else _python_runner(numbered, dict(enumerate(sizes, len(args))), target),
        ATTRIBUTE_ARGS,
        absent_biases(problem),
        target.location,
        is_long,
    )


def _slot(problem: Problem[Op], arg: Arg, args: list[Arg], location: int) -> _Slot:
    desc, role = problem.descs[arg], problem.op.role(arg)
    source = role.in_place_of and in_place_input(problem, arg)
    fits_an_array = (
        desc.strides is not None and desc.first_byte == 0 and desc.dtype not in NIBBLE_TYPES
    )
    return _Slot(
        arg,
        desc,
        location,
        role.is_output,
        args.index(source) if source else -1,
        desc.first_byte,
        desc.nbytes,
        numpy_type(desc.dtype) if fits_an_array else None,
        size_of(desc.dtype),
        desc.dims,
        desc.strides or (),
    )


def _python_runner(
    steps: list[tuple[Any, list[int]]], temporary_sizes: dict[int, int], target: Target
) -> Callable[[Stream, list[int]], None]:
    """Runs steps whose kernels are Python callables: a GPU's launches, or the reference."""
    offsets, total = overlaid([places for _, places in steps], temporary_sizes)

    def run(stream: Stream, addresses: list[int]) -> None:
        queue = stream._queue
        if offsets and queue is not None and not isinstance(target, Machine):
            start, _kept_until_return = target.scratch(total, queue)
            addresses += [start + offset for offset in offsets]
        for kernel, places in steps:
            kernel(queue, [addresses[place] for place in places])

    return run


def overlaid(uses: list[list[T]], sizes: dict[T, int]) -> tuple[list[int], int]:
    """Each temporary's offset, and the bytes of all. Past its last step, its room is reused."""
    last_uses = {place: step for step, places in enumerate(uses) for place in places}
    rooms: dict[T, range] = {}
    live: list[T] = []
    for step, places in enumerate(uses):
        live = [place for place in live if last_uses[place] >= step]
        for place in places:
            if place in sizes and place not in rooms:
                start, size = 0, sizes[place] + -sizes[place] % _DEVICE_ALIGNMENT
                for taken in sorted((rooms[other] for other in live), key=lambda room: room.start):
                    start = start if start + size <= taken.start else max(start, taken.stop)
                rooms[place] = range(start, start + size)
                live.append(place)
    return [rooms[place].start for place in sizes], max((r.stop for r in rooms.values()), default=0)
