"""The two forms of a problem: sizes such as `2x3:3x4`, and entries such as `mb2ic3oc8`."""

import re
from collections.abc import Collection, Mapping

from benchdnn_py.parsing import values

# No entry's key starts with n, so the first n after a number opens the name.
_NAMED = re.compile(r"([0-9A-Za-z_:.-]*?[0-9])_?n(.*)")


def split_name(problem: str) -> tuple[str, str]:
    """The problem without its name, and the name without its quotes."""
    match = _NAMED.fullmatch(problem)
    return (match[1], match[2].strip('"')) if match else (problem, "")


def shape(problem: str) -> tuple[int, ...]:
    return values.dims(split_name(problem)[0])


def shapes(problem: str) -> list[tuple[int, ...]]:
    return [values.dims(part) for part in split_name(problem)[0].split(":")]


def two_shapes(problem: str) -> list[tuple[int, ...]]:
    if len(shapes(problem)) != 2:
        raise ValueError(f"{problem!r} is not two lists of sizes such as 2x16x3:1x16x1")
    return shapes(problem)


def split_reals(problem: str, defaults: Mapping[str, float]) -> tuple[str, dict[str, float]]:
    """A descriptor without its name and the entries that may be fractions, and their values."""
    entry = re.compile(rf"(?<![a-z])({'|'.join(defaults)})(-?[0-9.]+(?:e[-+]?[0-9]+)?)_?")
    text = split_name(problem)[0].lower()
    given = {key: values.real(number) for key, number in entry.findall(text)}
    return entry.sub("", text), {**defaults, **given}


def entries(problem: str, required: Collection[str], optional: Collection[str]) -> dict[str, int]:
    """The numbers of a descriptor such as `mb2_ic3oc8`, by their keys."""
    text = split_name(problem)[0].lower()
    if not re.fullmatch(r"([a-z]+-?[0-9]+_?)+", text):
        example = "".join(f"{key}8" for key in required)
        raise ValueError(f"{problem!r} is not a descriptor such as {example}")
    found: dict[str, int] = {}
    for key, number in re.findall(r"([a-z]+)(-?[0-9]+)", text):
        if key not in (*required, *optional):
            raise ValueError(f"{key!r} is not one of {', '.join((*required, *optional))}")
        if key in found:
            raise ValueError(f"{key} is given twice")
        found[key] = values.count(number)
    for key in required:
        if key not in found:
            raise ValueError(f"{key} is missing")
    return found


def spatial(found: dict[str, int], prefix: str) -> tuple[int, ...]:
    """Depth, height and width from the highest one given; a missing size copies the one before."""
    sizes: list[int] = []
    for axis in "dhw":
        if prefix + axis in found:
            sizes.append(found[prefix + axis])
        elif sizes:
            sizes.append(sizes[-1])
    return tuple(sizes)
