"""The families by which speed is judged, and problems drawn at random from them."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchdnn_py.families import convolutions, products, streaming
from benchdnn_py.families.dice import Dice, Drawn

_SHORTEST_SECONDS = 10e-6
_MOST_TRAFFIC = 512e6
# Enough that one of them is near any size that the family has.
_CANDIDATES = 200


class Family(NamedTuple):
    draw: Callable[[Dice], Drawn]
    target: float
    """The least mean ratio to the fastest peer."""
    group: str = ""
    """Families of one group count together as one in the overall mean."""


FAMILIES = {
    "softmax": Family(streaming.softmax, 2),
    "reorder": Family(streaming.reorder, 1.5, "memory"),
    "eltwise": Family(streaming.eltwise, 1.5, "memory"),
    "binary": Family(streaming.binary, 1.5, "memory"),
    "normalization": Family(streaming.normalization, 1.5, "memory"),
    "pooling": Family(streaming.pooling, 1.5, "memory"),
    "reduction": Family(streaming.reduction, 1.5, "memory"),
    "mse": Family(streaming.mse, 1.5, "memory"),
    "layers": Family(streaming.layers, 1, "memory"),
    "matmul_small": Family(products.small_matmul, 1.3),
    "matmul_large": Family(products.large_matmul, 1.05),
    "rnn_batch1": Family(products.single_sequence, 2.5),
    "rnn_batched": Family(products.batched_sequences, 1.5),
    "selective_ip": Family(products.selective, 2),
    "conv_3x3": Family(convolutions.three_by_three, 2),
    "conv_other": Family(convolutions.other_convolution, 1.2),
    "attention": Family(products.attention, 1.5),
    "matmul_int8": Family(products.integer_matmul, 1.2, "int8"),
    "conv_int8": Family(convolutions.integer_convolution, 1.2, "int8"),
    "compressed": Family(products.compressed_weights, 1.5),
}


def draw(name: str, count: int, seed: int, longest_seconds: float) -> Iterator[list[str]]:
    """The words of `count` problems. Their estimated times are log-uniform, one in each of `count`
    equal parts of the range that the family spans between 10 us and `longest_seconds`.
    """
    dice = Dice(f"{name}:{seed}")
    for part in range(count):
        drawn = (FAMILIES[name].draw(dice) for _ in range(_CANDIDATES))
        sizes = {each.words: each.seconds for each in drawn if each.traffic < _MOST_TRAFFIC}
        least = max(min(sizes.values()), _SHORTEST_SECONDS)
        most = min(max(sizes.values()), longest_seconds)
        aim = least * (most / least) ** ((part + dice.random()) / count)
        _, words = min((abs(math.log(seconds / aim)), words) for words, seconds in sizes.items())
        driver, *rest = words.split()
        yield [driver, "--reset", *rest]
