"""A frozen module's `forward`: its graph, with each run of known nodes as one native call."""

import operator
from typing import Any

import torch
from torch.nn.modules import module as all_modules

from primlib.torch.accelerated import Accelerated, is_eager, needs_gradient, tensors_of
from primlib.torch.graphs import graph_of, has_hooks, is_leaf
from primlib.torch.runs import Run, runs_of


def freeze(module: Any, is_traced: bool = False) -> None:
    """Gives a `FrozenForward` to each outermost module that has a graph."""
    is_traced = is_traced and not is_leaf(module)
    if not is_traced and "forward" not in vars(module) and any(module.children()):
        forward = FrozenForward(module)
        if is_traced := forward.refresh():
            module.forward = forward
    for child in module.children():
        freeze(child, is_traced)


class FrozenForward:
    """Stands in for the class's `forward`, which still takes any call that the graph cannot."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._members: list[Any] = []
        self._state: object = None
        self._graph: tuple[Any, int] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (kwargs or self._module.training) and _is_plain_inference(args):
            if self._state != self._present_state():
                self.refresh()
            graph = self._graph
            if graph and graph[1] == len(args):
                return graph[0](args)
        return self.__wrapped__(*args, **kwargs)

    def refresh(self) -> bool:
        """Tells whether there is now a graph."""
        self._members, self._graph = list(self._module.modules()), None
        if found := graph_of(self._module):
            graph, count = found
            runs = list(runs_of(graph))
            replacements: dict[Any, Any] = {}
            for run in runs:
                _replace(graph.graph, run, replacements)
            graph.recompile()
            self._graph = (graph.forward, count) if runs else None
        self._state = self._present_state()
        return self._graph is not None

    def _present_state(self) -> object:
        """All that the graph was made from, but for the plain attributes of the modules."""
        return list(map(_state_of, self._members))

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
    is_watched = all_modules._global_forward_hooks or all_modules._global_forward_pre_hooks
    are_tensors = all(isinstance(it, torch.Tensor) for it in args)
    return is_eager() and are_tensors and not (is_watched or needs_gradient(*args))


def _state_of(module: Any) -> tuple[object, ...]:
    constants = isinstance(module, Accelerated) and module._constants
    members = *module._modules.values(), *map(id, tensors_of(module))
    return module.training, has_hooks(module), constants, members


def _replace(graph: Any, run: Run, replacements: dict[Any, Any]) -> None:
    """`replacements` has the nodes that now stand for the outputs of earlier runs."""

    def frozen_run(*inputs: Any) -> Any:
        return run(*inputs)

    with graph.inserting_before(run.nodes[-1].next):
        inputs = tuple(replacements.get(it, it) for it in run.inputs)
        call = graph.call_function(frozen_run, inputs)
        for place, node in enumerate(run.outputs):
            replacements[node] = graph.call_function(operator.getitem, (call, place))
            node.replace_all_uses_with(replacements[node], lambda user: user not in run.nodes)
    for node in reversed(run.nodes):
        graph.erase_node(node)
