"""Any text is refused as a tag, or gives a layout in which no two elements share a place."""

import contextlib
import math

import numpy as np

import primlib as pl
from primlib.core.arrays import scatter
from primlib.core.tags import MAX_RANK
from tests.conformance.layouts import md, pick, random_format
from tests.hard.texts import mutated

_SPELLINGS = ("nChw8c", "gOIhw16i16o", "ldgOi32o", "ntc", "aBx16b", "axb", "xba", "any", "oidhw")
_PIECES = (*"abcdlmxXABCDLnhwNCgoi", "0", "1", "2", "16", "4b", "999999999a", "any")
_TAGS_A_ROUND = 20
_MOST_PLACES = 5000


def check(rng, note):
    for _ in range(_TAGS_A_ROUND):
        rank = int(rng.integers(1, pick(rng, (6, MAX_RANK + 1))))
        valid = pick(rng, (str(random_format(rng, rank, rng.integers(5))), pick(rng, _SPELLINGS)))
        tag = mutated(rng, valid, _PIECES)
        note(lambda tag=tag: repr(tag[:100]))
        for each in {rank, sum(map(str.isalpha, tag.rstrip("0123456789")[:MAX_RANK])), 3, 4, 5}:
            with contextlib.suppress(pl.InvalidArgumentsError):
                _check_layout(md([pick(rng, (1, 1, 2, 3)) for _ in range(each)], "u8", tag))


def _check_layout(desc):
    assert md(desc.dims, "u8", desc.tag).format == desc.format
    if desc.is_any:
        return
    assert desc.nbytes == math.prod(desc.padded_dims)
    if desc.nbytes <= _MOST_PLACES:
        places = np.zeros(desc.nbytes, np.uint8)
        scatter(np.ones(desc.dims, np.uint8), desc, places)
        assert places.sum() == desc.size
