"""The Python state that a graph was made from."""

import functools
import operator
from collections.abc import Callable, Collection, Iterable
from itertools import chain
from typing import Any

from primlib.torch.accelerated import HOOKS

_TABLES = "_modules", "_parameters", "_buffers", *HOOKS


class State:
    """Notes where things were read. After `fix`, `holds` tells if each is the same object."""

    def __init__(self) -> None:
        self._readers: dict[object, Callable[[], Any]] = {}
        self._views: list[Collection[Any]] = []
        self._filled: list[Collection[Any]] = []
        self._lengths: list[int] = []
        self._objects: list[Any] = []

    def read(self, reader: Callable[..., Any], owner: object, *args: Any) -> Any:
        call = self._readers[reader, id(owner), *args] = functools.partial(reader, owner, *args)
        return call()

    def watch(self, container: Any) -> None:
        self._views += (
            [container, container.values()] if isinstance(container, dict) else [container]
        )

    def watch_module(self, module: Any) -> None:
        if (type, id(module)) not in self._readers:
            self.read(type, module)
            tables = [vars(module), *map(vars(module).get, _TABLES)]
            # A scripted module has tables of its own kind, and is never in a graph.
            self._views += [it.values() for it in tables if isinstance(it, dict)]

    def fix(self) -> None:
        self._lengths, self._filled = list(map(len, self._views)), list(filter(len, self._views))
        self._objects = list(self._present())

    def holds(self) -> bool:
        if self._lengths != list(map(len, self._views)):
            return False
        return all(map(operator.is_, self._present(), self._objects))

    def _present(self) -> Iterable[Any]:
        return chain(map(operator.call, self._readers.values()), *self._filled)
