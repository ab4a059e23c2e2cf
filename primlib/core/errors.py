"""The errors that primlib raises, one class for each status."""

import enum
from typing import ClassVar


class Status(enum.Enum):
    invalid_arguments = "invalid_arguments"
    unimplemented = "unimplemented"
    out_of_memory = "out_of_memory"
    runtime_error = "runtime_error"


class Error(Exception):
    """The base of every primlib error."""

    status: ClassVar[Status] = Status.runtime_error


class InvalidArgumentsError(Error, ValueError):
    """The request is malformed."""

    status = Status.invalid_arguments


class UnimplementedError(Error, NotImplementedError):
    """The request is valid, but no implementation takes it."""

    status = Status.unimplemented


class OutOfMemoryError(Error, MemoryError):
    """The host or the device has no room for a buffer."""

    status = Status.out_of_memory


class EngineError(Error, RuntimeError):
    """The engine is missing or has failed."""


def require_type(name: str, value: object, expected: type) -> None:
    if not isinstance(value, expected):
        raise InvalidArgumentsError(
            f"{name} is of type {type(value).__name__}; expected {expected.__name__}"
        )
