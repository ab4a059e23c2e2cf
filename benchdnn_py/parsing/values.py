"""Readers of option values. Each raises ValueError with the cause."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

import primlib as pl

T = TypeVar("T")

PLUS = re.compile(r"(?<![0-9][eE])(?<!:)\+")
"""The plus that chains attributes, and not the sign in a number."""

_MAX_RANK = 12
# A type of benchdnn's that primlib lacks makes a case UNIMPLEMENTED; it is no syntax error.
UNKNOWN_TO_PRIMLIB = ("f4_e3m0",)
_DATA_TYPES = "f32 bf16 f16 f64 s32 s8 u8 bool s4 u4 f8_e5m2 f8_e4m3 f4_e2m1 e8m0"


def named(meanings: Mapping[str, T]) -> Callable[[str], T]:
    """A reader that takes one of the keys, in any letter case, and gives its value."""
    folded = {name.lower(): meaning for name, meaning in meanings.items()}

    def read(text: str) -> T:
        if text.lower() not in folded:
            raise ValueError(f"{text!r} is not one of {', '.join(meanings)}")
        return folded[text.lower()]

    return read


def choice(*names: str) -> Callable[[str], str]:
    return named({name: name for name in names})


boolean = named({"true": True, "false": False, "1": True, "0": False})
_TYPES = {name: name for name in (*_DATA_TYPES.split(), *UNKNOWN_TO_PRIMLIB)}
data_type = named(_TYPES)
optional_data_type = named({**_TYPES, "undef": None})


def integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", text):
        raise ValueError(f"{text!r} is not an integer of up to 18 digits")
    return int(text)


def count(text: str) -> int:
    if integer(text) < 0:
        raise ValueError(f"{text} is negative")
    return int(text)


def real(text: str) -> float:
    with suppress(ValueError):
        if not math.isnan(float(text)):
            return float(text)
    raise ValueError(f"{text!r} is not a number")


def dims(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]+([xX][0-9]+)*", text):
        raise ValueError(f"{text!r} is not a list of sizes such as 2x16x3")
    return tuple(count(size) for size in text.lower().split("x"))


def tag(text: str) -> str:
    """A format tag that is well formed at some rank."""
    for rank in range(1, _MAX_RANK + 1):
        with suppress(pl.Error):
            pl.MemoryDesc((1,) * rank, "f32", text)
            return text
    raise ValueError(f"{text!r} is not a format tag")


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError) as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None


def optional(read: Callable[[str], T]) -> Callable[[str], T | None]:
    return lambda text: read(text) if text else None


def fields(text: str, most: int, separator: str = ":") -> list[str]:
    """Exactly `most` fields, of which those that the text lacks are empty."""
    given = text.split(separator)
    if len(given) > most:
        raise ValueError(f"{text!r} has {len(given)} fields, but at most {most} are allowed")
    return given + [""] * (most - len(given))


def per_tensor(read: Callable[[str], T], tensors: int) -> Callable[[str], tuple[T, ...]]:
    """A reader of `a:b:c`, where a single value stands for all the tensors."""

    def read_all(text: str) -> tuple[T, ...]:
        given = text.split(":")
        if len(given) not in (1, tensors):
            raise ValueError(f"{text!r} has {len(given)} values, but needs 1 or {tensors}")
        return tuple(map(read, given * (tensors // len(given))))

    return read_all


def several(read: Callable[[str], T]) -> Callable[[str], tuple[T, ...]]:
    """A reader of any number of values between colons."""
    return lambda text: tuple(map(read, text.split(":")))
