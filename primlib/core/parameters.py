"""Run-time checks of parameters, drawn from their type annotations."""

import functools
import numbers
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, Union, get_args, get_origin

from primlib.core.errors import InvalidArgumentsError

_Reader: TypeAlias = Callable[[Any], object]


def checked(name: str, value: object, annotation: Any) -> Any:
    """`value` as a plain, hashable value of the annotated type."""
    return checker(name, annotation)(value)


@functools.lru_cache(maxsize=1024)
def checker(name: str, annotation: Any) -> _Reader:
    read, expected = _reader(annotation)

    def check(value: object) -> object:
        try:
            return read(value)
        except (TypeError, ValueError, OverflowError):
            raise InvalidArgumentsError(f"{name} is {value!r}; expected {expected}") from None

    return check


def _reader(annotation: Any) -> tuple[_Reader, str]:
    """A function that returns a good value or raises, and words for what it takes."""
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return (
            lambda value: members[members.index(value)]
        ), f"one of {', '.join(map(repr, members))}"
    if origin in (tuple, Sequence):
        read, expected = _reader(members[0])
        return (lambda values: tuple(map(read, values))), f"a tuple, each item {expected}"
    if origin in (Union, types.UnionType):
        readers, descriptions = zip(*map(_reader, members), strict=True)
        return functools.partial(_first_accepted, readers), " or ".join(descriptions)
    if annotation is types.NoneType:
        return _reader(Literal[None])[0], "None"
    return _SCALAR_READERS[annotation]


def _first_accepted(readers: tuple[_Reader, ...], value: object) -> object:
    for read in readers[:-1]:
        try:
            return read(value)
        except (TypeError, ValueError):
            continue
    return readers[-1](value)


def _real(value: Any) -> float:
    if not isinstance(value, float | numbers.Real) or value != value:
        raise TypeError
    return float(value)


_SCALAR_READERS: dict[object, tuple[_Reader, str]] = {
    Any: (lambda value: value, "anything"),
    int: (operator.index, "an integer"),
    float: (_real, "a number"),
    bool: (lambda value: bool((False, True).index(value)), "True or False"),
}
