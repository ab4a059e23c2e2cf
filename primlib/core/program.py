"""What an implementation returns: the layouts that it computes on, and the kernels to run."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.op import Descs, Op
from primlib.core.problem import Problem


class Declined(Exception):
    """Raised by an implementation that does not take a problem. The message says why."""


@dataclasses.dataclass(frozen=True, eq=False)
class Temporary:
    """A buffer with arbitrary contents that lasts for one execution."""

    nbytes: int


Buffer: TypeAlias = Arg | Temporary


class Step(NamedTuple):
    kernel: Any
    """A native kernel, or a callable that takes a queue and the buffers' addresses."""
    buffers: tuple[Buffer, ...]


class Program(NamedTuple):
    name: str
    descs: Descs
    """A concrete descriptor for each argument. It settles an "any"; where it differs from a
    layout or type that the user fixed, the runtime puts a reorder in between."""
    steps: Sequence[Step]


Implementation: TypeAlias = Callable[[Problem[Any], Any], Program]
"""Takes a problem with no run-time sizes and some output element, and the engine's target."""

Implementations: TypeAlias = Mapping[type[Op], Sequence[Implementation]]
"""A back end's module for an op file holds one as `IMPLEMENTATIONS`, each op's best first."""


Function = TypeVar("Function", bound=Implementation)


def takes_narrow(*args: Arg) -> Callable[[Function], Function]:
    """Marks an implementation that takes these arguments in the narrow types: f8, f4, s4 and u4.

    None named is all. Any other reaches it in the type that `WIDENED` gives, through the adapter.
    """

    def mark(implementation: Function) -> Function:
        vars(implementation)["narrow_args"] = args or None
        return implementation

    return mark


def renamed(steps: Sequence[Step], buffers: Mapping[Buffer, Buffer]) -> list[Step]:
    """The same steps on other buffers."""
    return [Step(kernel, tuple(buffers.get(each, each) for each in used)) for kernel, used in steps]


def decline_types(problem: Problem[Op], *refused: DataType) -> None:
    for arg, desc in problem.descs.items():
        if desc.dtype in refused:
            raise Declined(f"{arg.name.lower()} is {desc.dtype}")
