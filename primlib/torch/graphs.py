"""A module's `forward` as a torch.fx graph, where that graph means the same."""

import dis
import inspect
import operator
import threading
from collections.abc import Callable
from typing import Any

from torch import fx, nn

from primlib.torch.accelerated import Accelerated

# Code that has these may act on what a trace does not record, or leave something behind.
_NAMES = {"isinstance", "is_tensor", "type", "hasattr", "random", "print", "append", "update"}
_NAMES |= {"autocast", "no_grad", "enable_grad", "is_grad_enabled"}
_STORES = {"STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL"}

_ONE_TRACE_AT_A_TIME = threading.RLock()


class _NotTraceable(Exception):
    pass


def has_hooks(module: Any) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def is_leaf(module: Any) -> bool:
    """Whether a graph calls the module, and does not look inside."""
    is_builtin = type(module).__module__.startswith("torch.") and type(module) is not nn.Sequential
    is_patched = "forward" in vars(module)
    return is_builtin or is_patched or isinstance(module, Accelerated) or has_hooks(module)


def graph_of(module: Any) -> tuple[Any, int] | None:
    """A graph that takes a tuple of the required arguments, and their number."""
    parameters = list(inspect.signature(type(module).forward).parameters.values())[1:]
    count = sum(it.default is it.empty and it.kind is it.POSITIONAL_OR_KEYWORD for it in parameters)
    holder = _Holder(module, count)
    try:
        _require_pure(type(module))
        with _ONE_TRACE_AT_A_TIME:
            graph = _Tracer().trace(holder)
    except Exception:  # A model's code may fail in any way on a stand-in for a tensor.
        return None
    # A tensor that `forward` made would be fixed for ever, even a random one.
    if any(node.op == "get_attr" and "." not in node.target for node in graph.nodes):
        return None
    return fx.GraphModule(holder, graph), count


class _Holder(nn.Module):  # type: ignore[misc]
    def __init__(self, module: Any, count: int) -> None:
        super().__init__()
        self.module, self.count = module, count

    def forward(self, inputs: Any) -> Any:
        return type(self.module).forward(self.module, *(inputs[it] for it in range(self.count)))


def _in_place(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.tracer.create_proxy(
        "call_function", function, (self, other), {}
    )


class _Proxy(fx.Proxy):  # type: ignore[misc]
    """PyTorch's own would record `x += y` as `x = x + y`, which leaves other names of x behind."""

    __iadd__, __isub__ = _in_place(operator.iadd), _in_place(operator.isub)
    __imul__, __itruediv__ = _in_place(operator.imul), _in_place(operator.itruediv)


class _Tracer(fx.Tracer):  # type: ignore[misc]
    """torch.fx patches every module while it traces. Other threads' calls pass straight through."""

    proxy_buffer_attributes = True

    def __init__(self) -> None:
        super().__init__()
        self._thread = threading.get_ident()

    def call_module(self, module: Any, forward: Any, args: Any, kwargs: Any) -> Any:
        if threading.get_ident() != self._thread:
            return forward(*args, **kwargs)
        return super().call_module(module, forward, args, kwargs)

    def getattr(self, name: str, value: Any, proxies: Any) -> Any:
        is_own = threading.get_ident() == self._thread
        return super().getattr(name, value, proxies) if is_own else value

    def proxy(self, node: Any) -> Any:
        return _Proxy(node, self)

    def is_leaf_module(self, module: Any, name: str) -> bool:
        if is_leaf(module):
            return True
        _require_pure(type(module))
        return False


def _require_pure(module_class: type) -> None:
    """Reads `forward`, and the methods and global functions of its own file that it names."""
    pending, seen = [module_class.forward], set()  # type: ignore[attr-defined]
    while pending:
        function = pending.pop()
        if function in seen or function.__module__.startswith("torch."):
            continue
        seen.add(function)
        if hasattr(function, "__wrapped__"):
            raise _NotTraceable
        code = function.__code__
        if _NAMES & set(code.co_names) or _STORES & {
            it.opname for it in dis.get_instructions(code)
        }:
            raise _NotTraceable
        for name in code.co_names:
            found = [vars(each).get(name) for each in module_class.__mro__]
            pending += filter(inspect.isfunction, [*found, function.__globals__.get(name)])
