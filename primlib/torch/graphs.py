"""The calls that a `forward` makes, recorded by stand-ins for its tensors."""

import dis
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch

LITERALS = {type(None), type(...), bool, int, float, complex, str, range}
LITERALS |= {torch.dtype, torch.device, torch.memory_format, torch.Size}

_ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"
_OTHERS = "neg", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge", "getitem", "setitem"
# None of these is ever None, which code could ask without the stand-in's knowing.
_ATTRIBUTES = "shape", "dtype", "device", "ndim", "T", "mT"


class NotTraceable(Exception):
    pass


def mapped(item: Any, change: Callable[[Any], Any]) -> Any:
    """The same plain containers, with `change` applied to all else in them."""
    kind = type(item)
    if kind is tuple or kind is list:
        return kind([mapped(it, change) for it in item])
    if kind is dict:
        return {change(key): mapped(it, change) for key, it in item.items()}
    if kind is slice:
        return slice(*mapped((item.start, item.stop, item.step), change))
    return change(item)


class Node:
    """A call of a module, of a function, or of a method by its name. A given tensor has none."""

    def __init__(self, target: Any = None, args: Any = (), kwargs: Any = None) -> None:
        self.target, self.inputs, self.users = target, list[Node](), list[Node]()
        self.args, self.kwargs = mapped((args, kwargs or {}), self._read)

    def _read(self, argument: Any) -> Any:
        if type(argument) in LITERALS:
            return argument
        if type(argument) is not StandIn:
            raise NotTraceable
        node = argument._node
        if node not in self.inputs:
            self.inputs.append(node)
            node.users.append(self)
        return node

    def arguments(self, known: dict["Node", Any]) -> Any:
        return mapped((self.args, self.kwargs), lambda it: known[it] if type(it) is Node else it)

    def run(self, known: dict["Node", Any]) -> None:
        args, kwargs = self.arguments(known)
        if isinstance(self.target, str):
            known[self] = getattr(args[0], self.target)(*args[1:], **kwargs)
        else:
            known[self] = self.target(*args, **kwargs)


class Graph:
    def __init__(self, count: int) -> None:
        self.arguments = [Node() for _ in range(count)]
        self.tensors: dict[Node, Any] = {}
        """Those of the model that `forward` reads itself. They are not copied."""
        self.nodes: list[Node] = []
        """The last one gives the result."""

    def record(self, target: Any, /, *args: Any, **kwargs: Any) -> "StandIn":
        self.nodes.append(Node(target, args, kwargs))
        return StandIn(self, self.nodes[-1])

    def holding(self, tensor: Any) -> "StandIn":
        self.tensors[node := Node()] = tensor
        return StandIn(self, node)


class StandIn:
    """Records what is done with it, and answers no question about its value, sizes or type."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self._graph, self._node = graph, node

    def __getattr__(self, name: str) -> Any:
        if name in _ATTRIBUTES:
            return self._graph.record(getattr, self, name)
        if name.startswith("_") or not callable(getattr(torch.Tensor, name, None)):
            raise NotTraceable
        return lambda *args, **kwargs: self._graph.record(name, self, *args, **kwargs)

    def __iter__(self) -> Iterator["StandIn"]:
        """Only `a, b = ...` says how many items there are."""
        frame = sys._getframe(1)
        opcode, count = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
        if dis.opname[opcode] != "UNPACK_SEQUENCE":
            raise NotTraceable
        items = self._graph.record(_unpacked, self, count)
        return iter([self._graph.record(operator.getitem, items, it) for it in range(count)])

    def _refuse(self, *args: object) -> NoReturn:
        raise NotTraceable

    __bool__ = __len__ = __hash__ = __repr__ = _refuse


def _unpacked(values: Any, count: int) -> tuple[Any, ...]:
    if len(items := tuple(values)) != count:
        raise ValueError(f"there are {len(items)} values to unpack; expected {count}")
    return items


def _operator(name: str, is_reflected: bool = False) -> Callable[..., StandIn]:
    def method(self: StandIn, *others: Any) -> StandIn:
        if is_reflected and isinstance(others[0], list):  # This may be `+=`, which changes a list.
            raise NotTraceable
        operands = (*others, self) if is_reflected else (self, *others)
        return self._graph.record(getattr(operator, f"__{name}__"), *operands)

    return method


for _name in (*_OTHERS, *_ARITHMETIC, *(f"i{it}" for it in _ARITHMETIC)):
    setattr(StandIn, f"__{_name}__", _operator(_name))
for _name in _ARITHMETIC:
    setattr(StandIn, f"__r{_name}__", _operator(_name, is_reflected=True))
