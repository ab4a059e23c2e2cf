"""Weights that are packed once, by the caller's choice."""

from typing import Any

from primlib.core.tags import Format
from primlib.functional.arguments import require_array
from primlib.tracing.kinds import is_array, memory_of
from primlib.tracing.packed import Packed


def prepack(weight: Any) -> Packed:
    """A copy of `weight` that any function takes in its place, and that later edits do not reach.

    The first call that uses it adds a copy in the layout which suits that call's kernel.
    """
    if isinstance(weight, Packed):
        return weight
    if not is_array(weight):
        require_array("weight", weight)
    memory = memory_of("weight", weight)
    desc = memory.desc
    order = Format.row_major(desc.rank) if desc.may_repeat else desc.format
    return Packed(memory.to(desc.with_format(order)))
