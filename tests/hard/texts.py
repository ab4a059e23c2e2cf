"""Random damage to a text."""

import re

from tests.conformance.layouts import pick

# Python takes the first two for digits, and the third changes its length with its case.
_STRANGE = ("\u0663", "\u00b2", "\u0130", "\0", "\n", " ", "\udc80", "\U0001f600", "%", "\\", '"')
_NUMBERS = ("0", "1", "-1", "7", "1e9", "nan", "inf", "2147483648", "9" * 18, "9" * 19, "9" * 5000)


def mutated(rng, text, pieces):
    """Up to three cuts, repeats, insertions of `pieces` or strange characters, and odd numbers."""
    for _ in range(rng.integers(4)):
        start = int(rng.integers(len(text) + 1))
        end = start + pick(rng, (0, 0, 1, 1, 2, 8))
        numbers = list(re.finditer("[0-9]+", text[:200]))
        if numbers and rng.random() < 0.3:
            (start, end), new = pick(rng, numbers).span(), pick(rng, _NUMBERS)
        else:
            old = text[start:end]
            repeated = old * pick(rng, (2, 2, 2, 40, 3000))
            new = pick(rng, ("", repeated, old.swapcase(), pick(rng, _STRANGE)))
            new = pick(rng, (new, pick(rng, pieces)))
        text = text[:start] + new + text[end:]
    return text
