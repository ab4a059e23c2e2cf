import numpy as np
import pytest

import primlib as pl
from primlib.core.tags import parse_tag
from tests.conformance.layouts import md, pick, random_dims, random_format
from tests.core.addresses import offsets_by_tag, offsets_of

SPELLINGS = {
    "x": "a",
    "nc": "ab",
    "cn": "ba",
    "nwc": "acb",
    "nchw": "abcd",
    "nhwc": "acdb",
    "chwn": "bcda",
    "ndhwc": "acdeb",
    "nCw16c": "aBc16b",
    "nChw8c": "aBcd8b",
    "NChw16n16c": "ABcd16a16b",
    "io": "ba",
    "hwio": "cdba",
    "OIhw4i16o4i": "ABcd4b16a4b",
    "Odhwi16o": "Acdeb16a",
    "wigo": "dcab",
    "hwigo": "decab",
    "gOIhw16i16o": "aBCde16c16b",
    "Goidhw8g": "Abcdef8a",
    "nt": "ba",
    "ntc": "bac",
    "ldnc": "abcd",
    "ldigo": "abcde",
    "ldgoi": "abdec",
    "ldoi": "abdc",
    "ldgo": "abcd",
    "abx": "abcdefghijkl",
    "axb": "acdeb",
    "xba": "cdba",
    "aBx16b": "aBcd16b",
    "ABx8a2b": "AB8a2b",
}


def rank_of(tag):
    return len({letter for letter in tag.lower() if letter.isalpha()})


@pytest.mark.parametrize(("tag", "letters"), [*SPELLINGS.items(), ("abx", "a"), ("axb", "a")])
def test_spellings(tag, letters):
    assert str(parse_tag(tag, rank_of(letters))) == letters


@pytest.mark.parametrize(
    "tag",
    [
        *("", "ab", "abcd", "aab", "abd", "nch", "ABC", "aBc", "abc8b", "aBc8", "aBc0b", "aBc08b"),
        *("aBc8B", "aBc8d", "aBc-8b", "8baBc", "a b c", "abc\n", "axx", "aX8x", "ANY", "aBc٨b"),
        pytest.param("aBc" + "9" * 5000 + "b", id="long"),
        3,
    ],
)
def test_refusals(tag):
    with pytest.raises(pl.InvalidArgumentsError, match="tag") as caught:
        md((2, 3, 4), "f32", tag)
    assert len(str(caught.value)) < 200


def test_random_tags_place_elements_as_numpy_does():
    rng = np.random.default_rng(0)
    for _ in range(300):
        dims = random_dims(rng, rng.integers(1, 7), most=500)
        format = random_format(rng, len(dims), rng.integers(4))
        desc = md(dims, "f32", str(format))
        assert (desc.format, desc.tag) == (format, str(format))
        np.testing.assert_array_equal(offsets_of(desc), offsets_by_tag(dims, str(format)))


def test_fuzzed_tags_are_refused_or_give_a_layout():
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(5000):
        tag = pick(rng, [*SPELLINGS, *SPELLINGS.values()])
        rank, letters = min(rank_of(tag), 5), list(tag)
        for _ in range(rng.integers(1, 3)):
            place = rng.integers(len(letters) + 1)
            letters[place : place + rng.integers(2)] = pick(rng, [*"abcdxnABCX0123 -", ""])
        try:
            desc = md((3,) * rank, "u8", "".join(letters))
        except pl.InvalidArgumentsError:
            continue
        accepted += 1
        assert desc == md(desc.dims, "u8", desc.tag)
        assert desc.nbytes == np.prod(desc.padded_dims)
        assert not desc.may_repeat
    assert accepted > 100
