"""Random sizes and options, and the rough cost by which a drawn problem is placed."""

import math
import random
from typing import NamedTuple

Dims = tuple[int, ...]

# Round figures for a good library on one core. They are fixed, so that a seed draws the same
# problems on every machine.
_BYTES_A_SECOND, _OPERATIONS_A_SECOND = 3e10, 1.2e11


class Drawn(NamedTuple):
    words: str
    """A driver, its options and one problem."""
    traffic: float
    """About how many bytes it reads and writes."""
    operations: float = 0

    @property
    def seconds(self) -> float:
        return max(self.traffic / _BYTES_A_SECOND, self.operations / _OPERATIONS_A_SECOND)


def shape(dims: Dims) -> str:
    return "x".join(map(str, dims))


def bytes_of(dtype: str) -> float:
    return {"f32": 4, "bf16": 2, "f16": 2, "s4": 0.5, "u4": 0.5}.get(dtype, 1)


class Dice(random.Random):
    def pick(self, words: str) -> str:
        """One of the words; a repeated one is likelier."""
        return self.choice(words.split())

    def count(self, least: int, most: int) -> int:
        """Log-uniform, and as often odd as even."""
        return int(math.exp(self.uniform(math.log(least), math.log(most + 1))))

    def width(self, least: int, most: int, step: int = 16) -> int:
        """Half of the time a multiple of `step`, as in most models; otherwise with any tail."""
        size = self.count(least, most)
        return size - size % step if size >= step and self.random() < 0.5 else size

    def batch(self, most: int = 32) -> int:
        return self.choice([1, self.count(1, most)])

    def image(self) -> Dims:
        side = self.count(5, 300)
        return self.batch(), self.width(3, 1024), side, self.choice([side, self.count(5, 300)])

    def rows(self, shortest: int, longest: int) -> Dims:
        return self.count(1, 100_000), self.width(shortest, longest)

    def real_type(self) -> str:
        return self.pick("f32 f32 f32 f32 f32 f32 bf16 f16")

    def image_tag(self) -> str:
        return self.pick("abx abx abx axb axb axb aBx8b aBx16b")

    def direction(self, backward: str = "BWD_D") -> str:
        return self.pick(f"FWD_I FWD_I {backward}")
