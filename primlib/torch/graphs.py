"""A module's `forward` as a torch.fx graph, where that graph means the same."""

import inspect
import operator
import threading
from collections.abc import Callable
from typing import Any

from torch import Tensor, fx, nn

from primlib.torch.accelerated import Accelerated
from primlib.torch.purity import NotTraceable, Purity

_IN_PLACE = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"

_ONE_TRACE_AT_A_TIME = threading.RLock()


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
        args, purity = [inputs[it] for it in range(self.count)], inputs.tracer.purity
        purity.watch(self.module)
        with purity:
            return type(self.module).forward(self.module, *args)


def _in_place(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.tracer.create_proxy(
        "call_function", function, (self, other), {}
    )


class _Proxy(fx.Proxy):  # type: ignore[misc]
    """PyTorch's own would record `x += y` as `x = x + y`, which leaves other names of x behind."""

    def __getattr__(self, name: str) -> Any:
        if not (name.startswith("_") or hasattr(Tensor, name)):
            raise NotTraceable  # PyTorch's own would have every attribute.
        return super().__getattr__(name)


for _name in _IN_PLACE:
    setattr(_Proxy, f"__i{_name}__", _in_place(getattr(operator, f"i{_name}")))


class _Tracer(fx.Tracer):  # type: ignore[misc]
    """torch.fx patches every module while it traces. Other threads' calls pass straight through."""

    proxy_buffer_attributes = True

    def __init__(self) -> None:
        super().__init__()
        self._thread, self.purity = threading.get_ident(), Purity()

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
        self.purity.watch(module)
        return False

    def create_arg(self, value: Any) -> Any:
        """torch.fx would turn a container of the model's own class into a plain one."""
        if isinstance(value, dict | list) and type(value) not in (dict, list):
            raise NotTraceable
        return super().create_arg(value)
