"""The Python state that a graph was made from."""

import functools
import operator
from collections.abc import Callable, Iterable, Sized
from itertools import chain
from typing import Any

from primlib.torch.accelerated import HOOKS


class State:
    """Notes where things were read. After `fix`, `holds` tells if each is the same object."""

    def __init__(self) -> None:
        self._containers: dict[int, Sized] = {}
        self._readers: dict[object, Callable[[], Any]] = {}
        self._views: list[Iterable[Any]] = []
        self._lengths: list[int] = []
        self._objects: list[Any] = []

    def read(self, reader: Callable[..., Any], owner: object, *args: Any) -> Any:
        call = self._readers[reader, id(owner), *args] = functools.partial(reader, owner, *args)
        return call()

    def watch(self, container: Any) -> None:
        self._containers[id(container)] = container

    def watch_module(self, module: Any) -> None:
        self.read(type, module)
        self.watch(attributes := vars(module))
        for name in ("_modules", "_parameters", "_buffers", *HOOKS):
            self.watch(attributes[name])

    def fix(self) -> None:
        filled: list[Any] = list(filter(len, self._containers.values()))
        self._views = [*filled, *(it.values() for it in filled if isinstance(it, dict))]
        self._lengths = list(map(len, self._containers.values()))
        self._objects = list(self._present())

    def holds(self) -> bool:
        if self._lengths != list(map(len, self._containers.values())):
            return False
        return all(map(operator.is_, self._present(), self._objects))

    def _present(self) -> Iterable[Any]:
        return chain(map(operator.call, self._readers.values()), *self._views)
