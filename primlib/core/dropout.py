"""Dropout's generator, which every engine and the reference follow bit for bit.

In 32 bits, with MurmurHash3's finaliser `mix`, a value draws

    mix(mix(mix(mix(seed) + stream) + row) + column * 0x9E3779B9)

and is kept if the top 24 bits of that reach `least_kept`. The attribute draws from stream 0, and
cuts the row-major order of the logical elements into rows of `ROW_LENGTH`.
"""

import math

ROW_LENGTH = 1024


def least_kept(rate: float) -> int:
    return math.ceil(rate * 2**24)


def kept_factor(rate: float) -> float:
    """What a kept value is multiplied by, so that the mean stays."""
    return 1 / (1 - rate) if rate < 1 else 0.0
