"""The offset of each element, worked out without the code under test where that can be."""

import re

import numpy as np

from primlib.core.arrays import gather
from primlib.core.dtypes import size_of


def offsets_of(desc):
    """Where `desc` puts each logical element, in elements from the start of the buffer."""
    return gather(desc, np.arange(desc.nbytes // size_of(desc.dtype)))


def offsets_by_tag(dims, tag):
    """The same for a tag in the letters a to l, by NumPy's reshape and transpose alone."""
    outer = re.match("[a-zA-Z]*", tag)[0].lower()
    blocks = [(letter, int(size)) for size, letter in re.findall(r"(\d+)([a-l])", tag)]
    counts = dict(zip(sorted(outer), dims, strict=True))
    for letter, size in blocks:
        counts[letter] = -(-counts[letter] // size)
    digits = [(letter, counts[letter]) for letter in outer] + blocks
    sizes = [size for _, size in digits]
    by_axis = sorted(range(len(digits)), key=lambda digit: digits[digit][0])
    padded = [np.prod([size for name, size in digits if name == letter]) for letter in counts]
    offsets = np.arange(np.prod(sizes, dtype=int)).reshape(sizes).transpose(by_axis)
    return offsets.reshape(padded)[tuple(map(slice, dims))]
