"""Runs a `forward` where it can reach nothing but literals, stand-ins and copies.

Its functions are rebuilt on globals, closures and a `self` that let through only what is listed
here, and that note each thing which is read. So the code has no effect and learns nothing unseen:
for as long as that state holds, the graph means what the code does. All else is `NotTraceable`.
"""

import dis
import functools
import inspect
import math
from collections import OrderedDict
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

from primlib.torch.accelerated import is_plain_module
from primlib.torch.graphs import LITERALS, Graph, NotTraceable, StandIn
from primlib.torch.state import State

_PURE = abs, all, any, bool, dict, divmod, enumerate, float, int, iter, len, list, max, min, range
_BUILTINS = {it.__name__: it for it in (*_PURE, reversed, round, slice, sorted, sum, tuple, zip)}
_BUILTINS["getattr"] = lambda owner, name: getattr(owner, name)  # A default would hide a refusal.
# Questions that a stand-in cannot refuse, handlers that would catch a refusal, and lasting effects.
_STORES = "STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL"
_REFUSED = "IS_OP", "MATCH_", "PUSH_EXC_INFO", "IMPORT_", *_STORES
_REBINDINGS = "STORE_DEREF", "DELETE_DEREF"
_CONTAINERS = nn.Sequential, nn.ModuleList, nn.ModuleDict
_ABSENT = object()


def graph_of(module: Any, state: State) -> Graph | None:
    """For a call with the required arguments. Either way, `state` gets all that was looked at."""
    parameters = list(inspect.signature(type(module).forward).parameters.values())[1:]
    count = sum(it.default is it.empty and it.kind is it.POSITIONAL_OR_KEYWORD for it in parameters)
    try:
        return _Isolation(Graph(count), state).trace(module)
    except Exception:  # A model's code may fail in any way on a stand-in for a tensor.
        return None


def _is_builtin(module: Any) -> bool:
    return type(module).__module__.startswith(("torch.nn.", "primlib."))


class _Isolation:
    def __init__(self, graph: Graph, state: State) -> None:
        self.graph, self.state = graph, state
        self._seen: dict[int, tuple[Any, Any]] = {}
        self._copies: list[tuple[Any, list[Any]]] = []
        self._asks_for_none = False

    def trace(self, module: Any) -> Graph:
        arguments = [StandIn(self.graph, it) for it in self.graph.arguments]
        result = self._call(self._method(module, "forward"), self.seen(module), *arguments)
        self.graph.record(lambda it: it, result)
        for copy, contents in self._copies:
            if list(map(id, _contents(copy))) != list(map(id, contents)):
                raise NotTraceable
        # Of all that is recorded, attention alone may give None.
        attends = (isinstance(it.target, nn.MultiheadAttention) for it in self.graph.nodes)
        if self._asks_for_none and any(attends):
            raise NotTraceable
        return self.graph

    def seen(self, value: Any) -> Any:
        """What the code gets in place of `value`."""
        if type(value) in LITERALS:
            return value
        if id(value) not in self._seen:
            self._seen[id(value)] = value, self._substitute(value)
        return self._seen[id(value)][1]

    def _substitute(self, value: Any) -> Any:
        if type(value) in (torch.Tensor, nn.Parameter):
            return self.graph.holding(value)
        if isinstance(value, nn.Module):
            self.state.watch_module(value)
        if isinstance(value, nn.Module | ModuleType):
            return _Window(self, value)
        if type(value) in (tuple, list, dict, OrderedDict):
            return self._copy(value)
        if id(value) in _operations():
            return functools.partial(self.graph.record, value)
        if type(value) is FunctionType:
            return functools.partial(self._call, value)
        if inspect.isbuiltin(value) and value.__self__ is math:
            return functools.partial(self._calculate, value)
        raise NotTraceable

    def _copy(self, container: Any) -> Any:
        self.state.watch(container)
        if isinstance(container, dict):
            copy = {self.seen(key): self.seen(it) for key, it in container.items()}
        else:
            copy = type(container)(map(self.seen, container))
        self._copies.append((copy, _contents(copy)))
        return copy

    def _calculate(self, function: Any, *args: Any) -> Any:
        is_known = StandIn not in map(type, args)
        return function(*args) if is_known else self.graph.record(function, *args)

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, ModuleType):
            return self.seen(self.state.read(dict.get, vars(owner), name, _ABSENT))
        of_class = self.state.read(getattr, type(owner), name, _ABSENT)
        if hasattr(of_class, "__get__") and name not in vars(owner):
            return functools.partial(self._call, self._method(owner, name), self.seen(owner))
        if inspect.isdatadescriptor(of_class) or not _inherits(owner, nn.Module, "__getattr__"):
            raise NotTraceable
        return self.seen(getattr(owner, name))

    def _method(self, module: Any, name: str) -> Any:
        self.state.read(getattr, type(module), name, _ABSENT)
        method = inspect.getattr_static(type(module), name)
        if type(method) is not FunctionType:
            raise NotTraceable
        return method

    def call_module(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not is_plain_module(module) or not _inherits(module, nn.Module, "__call__"):
            raise NotTraceable
        if isinstance(module, _CONTAINERS) or not _is_builtin(module):
            return self.attribute(module, "forward")(*args, **kwargs)
        for member in module.modules():  # Any other code might change what `forward` has read.
            self.state.watch_module(member)
            if not (is_plain_module(member) and _is_builtin(member)):
                raise NotTraceable
        result = self.graph.record(module, *args, **kwargs)
        if not self.graph.nodes[-1].inputs:
            raise NotTraceable
        return result

    def _call(self, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        code, names = self.state.read(getattr, function, "__code__"), dict[str, Any]()
        for step in _steps(code):
            is_outer = step.opname in _REBINDINGS and step.argval in code.co_freevars
            is_special = step.opcode in dis.hasname and step.argval.startswith("__")
            if is_outer or is_special or step.opname.startswith(_REFUSED):
                raise NotTraceable
            self._asks_for_none |= step.opname.endswith("_NONE")
            if step.opname == "LOAD_GLOBAL":
                names |= self._global(function.__globals__, step.argval)
        cells = [self.state.read(getattr, it, "cell_contents") for it in function.__closure__ or ()]
        closure = tuple(CellType(self.seen(it)) for it in cells)
        defaults = self.seen(function.__defaults__)
        rebuilt = FunctionType(code, names | {"__builtins__": _BUILTINS}, None, defaults, closure)
        rebuilt.__kwdefaults__ = self.seen(function.__kwdefaults__)
        return rebuilt(*args, **kwargs)

    def _global(self, namespace: dict[str, Any], name: str) -> dict[str, Any]:
        """One that is refused is left out, which matters only if the code comes to it."""
        value = self.state.read(dict.get, namespace, name, _ABSENT)
        try:
            return {} if value is _ABSENT else {name: self.seen(value)}
        except NotTraceable:
            if name in _BUILTINS:
                raise
            return {}


class _Window:
    """All that the code sees of a PyTorch module, or of a Python one."""

    def __init__(self, isolation: _Isolation, target: Any) -> None:
        self.__isolation, self.__target = isolation, target

    def __getattr__(self, name: str) -> Any:
        return self.__isolation.attribute(self.__target, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__isolation.call_module(self.__target, *args, **kwargs)

    def __own(self, name: str) -> Any:
        """A container's method, if it is PyTorch's."""
        if not any(_inherits(self.__target, kind, name) for kind in _CONTAINERS):
            raise NotTraceable
        return getattr(self.__target, name)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__isolation.seen, self.__own("__iter__")())

    def __len__(self) -> Any:
        return self.__own("__len__")()

    def __getitem__(self, key: Any) -> Any:
        return self.__isolation.seen(self.__own("__getitem__")(key))

    def __bool__(self) -> bool:
        if hasattr(type(self.__target), "__bool__"):
            raise NotTraceable
        return not hasattr(type(self.__target), "__len__") or len(self) > 0

    def __repr__(self) -> str:
        raise NotTraceable


def _inherits(module: Any, base: type, name: str) -> bool:
    return getattr(type(module), name, None) is getattr(base, name)


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) is dict else [*container]


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    """Its own, and those of the functions and comprehensions that it defines."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)


@functools.cache
def _operations() -> dict[int, Any]:
    """PyTorch's functions of tensors, by address. Each call is recorded, even one that has none."""
    homes = torch._C._VariableFunctions, torch.functional, torch.linalg, torch.fft, nn.functional
    found = (getattr(home, name) for home in homes for name in dir(home) if name[0] != "_")
    attends = nn.functional.multi_head_attention_forward
    return {id(it): it for it in found if inspect.isroutine(it) and it is not attends}
