"""Which memories overlap, so that the copies in a pickled pipeline can overlap in the same way."""

from collections.abc import Iterable

from primlib.core.memory_desc import MemoryDesc
from primlib.runtime.memory import Memory

# A copy keeps each address modulo this, and so the alignment of every type.
_ALIGNMENT = 8


def wholes(memories: Iterable[Memory]) -> dict[Memory, Memory]:
    """For each memory, one whose buffer holds it and all that it overlaps: itself, if it can be."""
    result: dict[Memory, Memory] = {}
    for group in _overlapping(memories):
        result |= dict.fromkeys(group, group[0] if len(group) == 1 else _whole(group))
    return result


def _overlapping(memories: Iterable[Memory]) -> list[list[Memory]]:
    groups: list[list[Memory]] = []
    reached = 0
    for memory in sorted(dict.fromkeys(memories), key=_first_address):
        if _first_address(memory) >= reached:
            groups.append([])
        groups[-1].append(memory)
        reached = max(reached, _end_address(memory))
    return groups


def _whole(group: list[Memory]) -> Memory:
    start, end = _first_address(group[0]), max(map(_end_address, group))
    start -= start % _ALIGNMENT
    # The memory that owns the buffer comes first, as the likeliest to be pickled beside it.
    for memory in sorted(group, key=lambda memory: isinstance(memory._owner, Memory)):
        if memory.desc.is_dense and (memory._address, _end_address(memory)) == (start, end):
            return memory
    return group[0]._window(MemoryDesc((end - start,), "u8"), start - group[0]._address)


def _first_address(memory: Memory) -> int:
    return memory._address + memory.desc.first_byte


def _end_address(memory: Memory) -> int:
    return memory._address + memory.desc.nbytes
