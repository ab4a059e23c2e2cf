"""Merges element-wise nodes and copies into their makers, or into a reduction that reads them."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from primlib.core import post
from primlib.core.args import Arg
from primlib.core.attr import NO_ATTR
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import MemoryDesc
from primlib.ops.binary import Binary
from primlib.ops.eltwise import EltwiseForward
from primlib.ops.folded_maps import OPERANDS, MappedReduction
from primlib.ops.reduction import Reduction
from primlib.ops.reorder import Reorder
from primlib.tracing.trace import Buffer, Node, Value

_MOST_POST_OPS = 8
_FOLDED_TYPES = "f32", "bf16", "f16"


def fused(nodes: Sequence[Node], results: Sequence[Value]) -> list[Node]:
    nodes = _needed(nodes, results)
    uses = Counter(it.buffer for node in nodes for it in node.args.values())
    uses.update(it.buffer for it in results)
    places: dict[int, Node] = {}
    makers: dict[Buffer, int] = {}
    for place, node in enumerate(nodes):
        for source, operand in _sources(node):
            # One use writes the buffer, and the other is this one.
            if uses[source.buffer] != 2 or source.buffer not in makers:
                continue
            maker = places[makers[source.buffer]]
            if merged := _folded(maker, node) or _merged(maker, node, source, operand):
                del places[makers[source.buffer]]
                node = merged
                break
        places[place] = node
        if list(node.outputs) == [Arg.DST] and node.args[Arg.DST].buffer.name is None:
            makers[node.args[Arg.DST].buffer] = place
    return list(places.values())


def _needed(nodes: Sequence[Node], results: Sequence[Value]) -> list[Node]:
    """Those that lead to a result, or to a write over an argument."""
    read, needed = {it.buffer for it in results}, []
    for node in reversed(nodes):
        if any(it.buffer in read or it.buffer.name for it in node.outputs.values()):
            read.update(it.buffer for it in node.inputs.values())
            needed.append(node)
    return needed[::-1]


def _sources(node: Node) -> Iterator[tuple[Value, Value | None]]:
    """Each input whose maker could do this node's work, with the other operand."""
    if node.attr == NO_ATTR and isinstance(node.op, EltwiseForward | Reorder | Reduction):
        yield node.args[Arg.SRC], None
    elif isinstance(node.op, Binary) and node.op.algorithm != "select":
        yield node.args[Arg.SRC], node.args[Arg.SRC_1]
        if node.op.algorithm in ("add", "mul"):
            yield node.args[Arg.SRC_1], node.args[Arg.SRC]


def _folded(maker: Node, node: Node) -> Node | None:
    """One pass for a reduction of an element-wise node whose floats all have one dense layout."""
    if type(node.op) is not Reduction or node.args[Arg.SRC] != maker.args[Arg.DST]:
        return None
    steps: list[object] = [
        each.algorithm if isinstance(each, post.BinaryPostOp) else each
        for each in maker.attr.post_ops
    ]
    if isinstance(maker.op, EltwiseForward) and not maker.attr.dropout:
        steps.insert(0, maker.op.function)
    elif isinstance(maker.op, Binary) and maker.op.algorithm != "select":
        steps.insert(0, maker.op.algorithm)
    else:
        return None
    inputs, made = maker.inputs, maker.args[Arg.DST]
    source, operands = inputs.pop(Arg.SRC), list(inputs.values())
    layout = source.alike(dtype="f32") if source.dims == made.dims else None
    are_alike = all(
        it.dtype in _FOLDED_TYPES and it.desc.with_dtype("f32") == layout
        for it in (source, *operands)
    )
    if not are_alike or made.dtype != "f32" or len(operands) > len(OPERANDS):
        return None
    args = {**node.args, Arg.SRC: source, **dict(zip(OPERANDS, operands, strict=False))}
    fields: dict[str, Any] = {arg.name.lower(): it.desc for arg, it in args.items()}
    fields |= node.op.parameters_of(Reduction)
    return Node(MappedReduction(**fields, steps=tuple(steps)), NO_ATTR, args)


def _merged(maker: Node, node: Node, source: Value, operand: Value | None) -> Node | None:
    made, dst = maker.args[Arg.DST], node.args[Arg.DST]
    if isinstance(node.op, Reduction) or source.dims != dst.dims or not made.is_whole:
        return None
    if source.desc != made.desc:
        if not (source.is_whole and _is_row_major(source) and _is_row_major(made)):
            return None
        try:
            if operand:
                operand = operand.view(operand.desc.broadcast_to(dst.dims).reshape(made.dims))
            dst = dst.view(dst.desc.reshape(made.dims))
        except InvalidArgumentsError:
            return None
    if dst.buffer.name and not _may_overwrite(maker, dst):
        return None

    args, post_ops = {**maker.args, Arg.DST: dst}, list(maker.attr.post_ops)
    if isinstance(node.op, EltwiseForward):
        post_ops.append(node.op.function)
    elif operand:
        args[Arg.post_op(len(post_ops))] = operand
        post_ops.append(post.binary(vars(node.op)["algorithm"], operand.desc))
    if post_ops and not _takes(maker, post_ops, args):
        return None
    attr = dataclasses.replace(maker.attr, post_ops=tuple(post_ops))
    return Node(maker.op.with_tensors({Arg.DST: dst.desc}), attr, args)


def _takes(maker: Node, post_ops: Sequence[post.PostOp], args: dict[Arg, Value]) -> bool:
    supported = maker.op.attr_support({arg: it.desc for arg, it in args.items()}).post_ops
    fits = len(post_ops) <= _MOST_POST_OPS and not maker.attr.dropout
    return fits and isinstance(post_ops[-1], supported)


def _may_overwrite(maker: Node, dst: Value) -> bool:
    """Arguments may share memory, so a node writes one only if it reads that one alone."""
    arguments = [(arg, it) for arg, it in maker.inputs.items() if it.buffer.name]
    others = [(arg, it) for arg, it in arguments if arg is not Arg.DROPOUT_SEED]
    return others == [(maker.op.role(Arg.DST).in_place_of, dst)]


def _is_row_major(value: Value) -> bool:
    return value.desc == MemoryDesc(value.dims, value.dtype)
