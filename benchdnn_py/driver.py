"""What a driver declares, and the cases that it is given."""

import functools
import importlib
import pkgutil
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

import primlib as pl
from benchdnn_py import drivers
from benchdnn_py.parsing import problems
from benchdnn_py.settings import Settings


class Option(NamedTuple):
    read: Callable[[str], Any]
    """Turns one item of the comma list into its value."""
    default: str
    summary: str = ""
    is_list: bool = True


class Task(NamedTuple):
    """What a case asks of primlib."""

    op: pl.Op
    attr: pl.Attr
    values: Mapping[pl.Arg, ArrayLike]
    """Inputs that are not to be random, such as a common scale that the command line gives."""
    in_place: bool = False
    runtime_dims: Mapping[pl.Arg, tuple[int, ...]] = MappingProxyType({})
    """The sizes of the arguments that `op` leaves to run time."""
    unread_bytes: int = 0
    """The part of the inputs that `values` keeps the op from reading."""


def _types_in_options(case: "Case") -> Iterable[str | None]:
    for name in case.driver.options:
        if name.endswith("dt"):
            yield from case[name] if isinstance(case[name], tuple) else [case[name]]


class Driver(NamedTuple):
    """Each module of `benchdnn_py.drivers` holds one as `DRIVER`, and gives it its name."""

    options: Mapping[str, Option]
    read_problem: Callable[[str], Any]
    make_task: Callable[["Case"], Task]
    data_types: Callable[["Case"], Iterable[str | None]] = _types_in_options


def driver_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(drivers.__path__)]


@functools.cache
def find_driver(name: str) -> Driver:
    driver: Driver = importlib.import_module(f"{drivers.__name__}.{name}").DRIVER
    return driver


@dataclass(frozen=True)
class Case:
    """One problem with one value for each option. `case["stag"]` is that value, parsed."""

    index: int
    settings: Settings
    driver_name: str
    texts: Mapping[str, str]
    problem_text: str

    @property
    def driver(self) -> Driver:
        return find_driver(self.driver_name)

    @property
    def problem(self) -> Any:
        return self.driver.read_problem(self.problem_text)

    def __getitem__(self, option: str) -> Any:
        return self.driver.options[option].read(self.texts[option])

    def repro(self) -> str:
        """The command line that runs this case alone."""
        kind, index = self.settings.engine
        words = [f"--mode={self.settings.mode}"] if self.settings.mode not in ("C", "L") else []
        if kind != "cpu" or index:
            words.append(f"--engine={kind}:{index}" if index else f"--engine={kind}")
        words.append(f"--{self.driver_name}")
        for name, text in self.texts.items():
            is_default = text == self.driver.options[name].default
            if name != "match" and (self.settings.canonical or not is_default):
                words.append(f"--{name}={text}")
        problem, name = problems.split_name(self.problem_text)
        return " ".join([*words, shlex.quote(problem.strip("'")) + (f'_n"{name}"' if name else "")])
