"""oneDNN's tag grammar: the axes from outermost to innermost, then the inner blocks.

In `aBcd8b` the capital says that axis 1 is blocked, and `8b` that eight of its values lie
together innermost. `x` stands for all axes that the tag does not name.
"""

import functools
import math
import re
from collections.abc import Collection
from typing import NamedTuple

from primlib.core.errors import InvalidArgumentsError

LETTERS = "abcdefghijkl"
MAX_RANK = len(LETTERS)
_MAX_BLOCK = 2**31 - 1

# The other names for the axes, each in logical order.
_SPELLINGS = {
    frozenset(spelling): spelling
    for family in (
        ("nc", "ncw", "nchw", "ncdhw"),
        ("oi", "oiw", "oihw", "oidhw", "goiw", "goihw", "goidhw"),
        ("tn", "tnc", "ldnc", "ldigo", "ldio", "ldgo"),
    )
    for spelling in family
}
_TAG = re.compile(r"([a-zA-Z]{0,13})((?:[1-9][0-9]{0,8}[a-z]){0,12})")
_BLOCK = re.compile(r"([0-9]+)([a-z])")


class Block(NamedTuple):
    axis: int
    size: int


class Format(NamedTuple):
    """A dense layout, whatever the sizes. Both parts run from outermost to innermost."""

    order: tuple[int, ...]
    blocks: tuple[Block, ...] = ()

    @staticmethod
    @functools.cache
    def row_major(rank: int) -> "Format":
        return Format(tuple(range(rank)))

    @staticmethod
    @functools.cache
    def channels_last(rank: int) -> "Format":
        return Format((0, *range(2, rank), 1))

    def block_size(self, axis: int) -> int:
        return math.prod(block.size for block in self.blocks if block.axis == axis)

    def without_blocks(self, axes: Collection[int]) -> "Format":
        """An axis that loses its blocks moves innermost, where they were."""
        moved = tuple(axis for axis in self.order if axis in axes and self.block_size(axis) > 1)
        order = tuple(axis for axis in self.order if axis not in moved)
        return Format(order + moved, tuple(each for each in self.blocks if each.axis not in axes))

    def renumbered(self, old_axes: tuple[int, ...]) -> "Format":
        """The same layout, where axis i is what `old_axes[i]` was."""
        return Format(
            tuple(map(old_axes.index, self.order)),
            tuple(Block(old_axes.index(axis), size) for axis, size in self.blocks),
        )

    def __str__(self) -> str:
        blocked = {block.axis for block in self.blocks}
        outer = (LETTERS[axis].upper() if axis in blocked else LETTERS[axis] for axis in self.order)
        inner = (f"{size}{LETTERS[axis]}" for axis, size in self.blocks)
        return "".join((*outer, *inner))


@functools.lru_cache(maxsize=256)
def parse_tag(tag: str, rank: int) -> Format:
    def refusal(cause: str) -> InvalidArgumentsError:
        return InvalidArgumentsError(f"tag {tag[:64]!r} {cause}")

    match = _TAG.fullmatch(tag)
    if not match:
        raise refusal("is malformed; expected axes and then blocks, as in 'aBcd8b' or 'nChw8c'")
    outer = _expand_x(match[1], rank)
    names = outer.lower()
    if len(set(names)) < len(names):
        raise refusal("names an axis twice")
    axes = _SPELLINGS.get(frozenset(names), LETTERS[: len(names)])
    if set(axes) != set(names):
        raise refusal("has unknown axes; expected 'abc...' or a spelling such as 'nchw' or 'oihw'")
    if len(axes) != rank:
        raise refusal(f"has {len(axes)} axes; expected {rank}, as dims has")
    blocks = _BLOCK.findall(match[2])
    if {name.upper() for _, name in blocks} != set(filter(str.isupper, outer)):
        raise refusal("must write in capitals the axes that have blocks, and only those")
    if math.prod(int(size) for size, _ in blocks) > _MAX_BLOCK:
        raise refusal(f"has blocks of too many elements; expected at most {_MAX_BLOCK}")
    return Format(
        tuple(map(axes.index, names)),
        tuple(Block(axes.index(name), int(size)) for size, name in blocks),
    )


def _expand_x(outer: str, rank: int) -> str:
    if "x" not in outer:
        return outer
    unnamed = "".join(name for name in LETTERS[:rank] if name not in outer.lower())
    # The form also serves lower ranks: "axb" is "a" on a vector.
    kept = "".join(name for name in outer if name not in LETTERS[rank:])
    return kept.replace("x", unnamed, 1)
