"""A frozen module's `forward`: its graph, with each run of known nodes as one native call."""

from typing import Any

import torch
from torch.nn.modules import module as all_modules

from primlib.torch.accelerated import HOOKS, is_eager, needs_gradient
from primlib.torch.graphs import Graph, Node
from primlib.torch.isolation import graph_of
from primlib.torch.runs import Run, steps_of
from primlib.torch.state import State

# A model that keeps changing is traced a few times in a row, and then once in so many calls.
_TRACES_IN_A_ROW, _CALLS_A_TRACE = 4, 100
_GLOBAL_HOOKS = [getattr(all_modules, f"_global{name}") for name in HOOKS]


def freeze(module: Any) -> None:
    """Gives a `FrozenForward` to each outermost module that has a graph."""
    if isinstance(module, torch.jit.ScriptModule):
        return
    if "forward" not in vars(module) and any(True for _ in module.children()):
        module.forward = forward = FrozenForward(module)
        if forward.refresh().steps:
            return
        del module.forward
    for child in module.children():
        freeze(child)


class _Program:
    """A graph as steps, of which there are none if it would gain nothing."""

    def __init__(self, module: Any) -> None:
        self.state = State()
        self.graph = graph_of(module, self.state) or Graph(0)
        steps = list(steps_of(self.graph.nodes))
        self.state.fix()
        last_users = {node: step for step in steps for node in step.inputs}
        self.steps: dict[Node | Run, list[Node]] = {}
        """Each with the values that are not needed after it."""
        if Run in map(type, steps):
            self.steps = {
                it: [node for node in it.inputs if last_users[node] is it] for it in steps
            }

    def __call__(self, args: tuple[Any, ...]) -> Any:
        known = dict(zip(self.graph.arguments, args, strict=True)) | self.graph.tensors
        for step, spent in self.steps.items():
            step.run(known)
            for node in spent:
                del known[node]
        return known[self.graph.nodes[-1]]


class FrozenForward:
    """Stands in for the class's `forward`, which still takes any call that the graph cannot."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._program: _Program | None = None
        self._credit = _TRACES_IN_A_ROW * _CALLS_A_TRACE

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (kwargs or self._module.training) and _is_plain_inference(args):
            program = self._program
            self._credit = min(self._credit + 1, _TRACES_IN_A_ROW * _CALLS_A_TRACE)
            if not (program and program.state.holds()):
                program = self.refresh() if self._credit >= _CALLS_A_TRACE else None
            if program and program.steps and len(args) == len(program.graph.arguments):
                return program(args)
        return self.__wrapped__(*args, **kwargs)

    def refresh(self) -> _Program:
        self._credit -= _CALLS_A_TRACE
        self._program = program = _Program(self._module)
        return program

    # Tools such as torch.export ask `forward` for its signature and its code.

    @property
    def __wrapped__(self) -> Any:
        return type(self._module).forward.__get__(self._module)

    @property
    def __code__(self) -> Any:
        return self.__wrapped__.__code__

    def __getstate__(self) -> dict[str, Any]:
        return vars(FrozenForward(self._module))


def _is_plain_inference(args: tuple[Any, ...]) -> bool:
    are_tensors = all(type(it) is torch.Tensor for it in args)
    return is_eager() and are_tensors and not (any(_GLOBAL_HOOKS) or needs_gradient(*args))
