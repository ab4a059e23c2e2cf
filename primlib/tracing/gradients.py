"""The gradients of a trace: its nodes' backward ops, in reverse order."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import FLOAT_TYPES
from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.core.problem import describe
from primlib.ops.binary import COMPARISONS, Binary
from primlib.ops.matmul import Matmul
from primlib.ops.mixes import Mix
from primlib.ops.reduction import Reduction
from primlib.ops.reorder import Reorder
from primlib.ops.sparse_matmul import SparseMatmul
from primlib.tracing.arithmetic import (
    binary,
    eltwise,
    filled,
    number,
    product,
    scaled,
    summed_to,
    transposed,
    where,
)
from primlib.tracing.trace import Buffer, Node, Trace, Value, apply

Values: TypeAlias = Mapping[Arg, Value]

_RESULTS = (Arg.DST, Arg.DST_LAYER, Arg.DST_ITER, Arg.DST_ITER_C)
_TINY = float(np.finfo(np.float32).tiny)


def dependants(nodes: Sequence[Node], sources: Iterable[Buffer]) -> set[Buffer]:
    """The buffers through which a gradient may flow to `sources`. Statistics are not among them."""
    found = set(sources)
    for node in nodes:
        is_step = isinstance(node.op, Binary) and node.op.algorithm in COMPARISONS
        if not is_step and any(it.buffer in found for it in node.inputs.values()):
            for arg, value in node.outputs.items():
                if arg in _RESULTS and value.dtype in FLOAT_TYPES and not value.buffer.is_detached:
                    if value.buffer.name:
                        raise InvalidArgumentsError(
                            f"{value.buffer.name} is to be written, which autograd cannot follow"
                        )
                    found.add(value.buffer)
    return found


class Gradients:
    """Each buffer's gradient, in the buffer's own layout, so that views of both agree."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._buffers: dict[Buffer, Value] = {}

    def of(self, value: Value) -> Value:
        if value.buffer not in self._buffers:
            self._buffers[value.buffer] = filled(0, self._trace.new(value.buffer.desc))
        return self._buffers[value.buffer].view(value.desc)

    def add(self, value: Value, gradient: Value) -> None:
        whole = value.buffer.desc
        if value.is_whole:
            total = gradient.laid_out(value.desc).view(whole)
        elif value.desc.may_repeat:
            raise _lacking("a broadcast argument")
        else:
            total = filled(0, self._trace.new(whole))
            gradient.copy(total.view(value.desc))
        if value.buffer in self._buffers:
            total = binary(self._buffers[value.buffer], "add", total).laid_out(whole)
        self._buffers[value.buffer] = total

    def propagate(
        self, nodes: Sequence[Node], wanted: set[Buffer], recall: Callable[[Buffer], Value]
    ) -> None:
        """`recall` gives a forward buffer's contents in this trace."""
        for node in reversed(nodes):
            results = {arg: it for arg, it in node.outputs.items() if arg in _RESULTS}
            if not any(it.buffer in self._buffers for it in results.values()):
                continue
            args = {arg: recall(it.buffer).view(it.desc) for arg, it in node.args.items()}
            found = _rule(node)(node, args, {arg: self.of(it) for arg, it in results.items()})
            for arg, value in node.inputs.items():
                if value.buffer in wanted:
                    if arg not in found:
                        raise _lacking(value.buffer.name or f"this use of {type(node.op).__name__}")
                    self.add(value, found[arg])


def _lacking(what: str) -> UnimplementedError:
    return UnimplementedError(
        f"there is no gradient for {what}; detach it, or call under torch.no_grad()"
    )


def _rule(node: Node) -> Callable[[Node, Values, Values], Values]:
    """It takes the node, its arguments and its results' gradients. Unused work is dropped later."""
    return _RULES.get(type(node.op), _by_backward_ops)


def _by_backward_ops(node: Node, args: Values, results: Values) -> Values:
    known = {**args, **{Arg[f"DIFF_{arg.name}"]: it for arg, it in results.items()}}
    trace = next(iter(results.values())).trace
    for op in node.op.backward({arg: it.desc for arg, it in args.items()}):
        descs = describe(op, node.attr).descs
        given = {arg: known[arg].laid_out(descs[arg]) for arg in descs if arg in known}
        known |= trace.record(op, node.attr, given)
    by_name = {arg.name: value for arg, value in known.items()}
    return {arg: by_name[f"DIFF_{arg.name}"] for arg in args if f"DIFF_{arg.name}" in by_name}


def _of_binary(node: Node, args: Values, results: Values) -> Values:
    x, y, gradient = args[Arg.SRC], args[Arg.SRC_1], results[Arg.DST]
    match vars(node.op)["algorithm"]:
        case "add":
            of_x, of_y = gradient, gradient
        case "sub":
            of_x, of_y = gradient, scaled(gradient, -1)
        case "mul":
            of_x, of_y = binary(gradient, "mul", y), binary(gradient, "mul", x)
        case "div":
            of_x = binary(gradient, "div", y)
            of_y = scaled(binary(binary(of_x, "mul", x), "div", y), -1)
        case "select":
            condition, zero = args[Arg.SRC_2], number(0, gradient)
            of_x, of_y = where(condition, gradient, zero), where(condition, zero, gradient)
        case _:
            return {}
    return {Arg.SRC: summed_to(of_x, x.dims), Arg.SRC_1: summed_to(of_y, y.dims)}


def _of_reduction(node: Node, args: Values, results: Values) -> Values:
    assert isinstance(node.op, Reduction)
    x, gradient = args[Arg.SRC], results[Arg.DST]
    if node.op.algorithm == "mean":
        gradient = scaled(gradient, gradient.desc.size / max(x.desc.size, 1))
    elif node.op.is_norm and node.op.p == 2:
        directions = binary(x, "div", eltwise(args[Arg.DST], "clip", _TINY))
        return {Arg.SRC: binary(directions, "mul", gradient)}
    elif node.op.algorithm != "sum":
        return {}
    return {Arg.SRC: gradient.broadcast_to(x.dims)}


def _of_matmul(node: Node, args: Values, results: Values) -> Values:
    x, y, gradient = args[Arg.SRC], args[Arg.WEIGHTS], results[Arg.DST]
    return {
        Arg.SRC: summed_to(product(gradient, transposed(y)), x.dims),
        Arg.WEIGHTS: summed_to(product(transposed(x), gradient), y.dims),
    }


def _of_sparse_matmul(node: Node, args: Values, results: Values) -> Values:
    """Of the dense factor, which is the weights."""
    gradient = apply(
        SparseMatmul,
        src=transposed(results[Arg.DST]),
        weights=args[Arg.SRC],
        selection_offsets=args[Arg.SELECTION_OFFSETS],
        selection_indices=args[Arg.SELECTION_INDICES],
        shape=vars(node.op)["shape"],
        sparse="weights",
    )
    return {Arg.WEIGHTS: transposed(gradient)}


def _of_mix(node: Node, args: Values, results: Values) -> Values:
    assert isinstance(node.op, Mix)
    src = args[Arg.SRC].alike()
    return {Arg.SRC: apply(Mix, src=results[Arg.DST], dst=src, **node.op.transposed(src))}


_RULES: dict[type, Callable[[Node, Values, Values], Values]] = {
    Reorder: lambda node, args, results: {Arg.SRC: results[Arg.DST]},
    Binary: _of_binary,
    Reduction: _of_reduction,
    Matmul: _of_matmul,
    Mix: _of_mix,
    SparseMatmul: _of_sparse_matmul,
}
