"""The record of a function: the ops that it applies, and the values between them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from primlib.core.args import Arg
from primlib.core.attr import NO_ATTR, Attr
from primlib.core.dtypes import Array, DataType
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import Dims, MemoryDesc, dense
from primlib.core.op import Op
from primlib.core.problem import describe
from primlib.core.tags import Format
from primlib.ops.reorder import Reorder
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.tracing.packed import Packed


@dataclasses.dataclass(frozen=True, eq=False)
class Buffer:
    """An argument, a constant, or the place of an op's output."""

    desc: MemoryDesc
    name: str | None = None
    """Only an argument has one."""
    constant: Packed | None = None
    is_detached: bool = False
    """Whether gradients stop here."""


@dataclasses.dataclass(frozen=True, repr=False)
class Value:
    """A view of a buffer, which stands for an array while a function is traced."""

    trace: "Trace"
    buffer: Buffer
    desc: MemoryDesc

    @property
    def dims(self) -> Dims:
        return self.desc.dims

    @property
    def rank(self) -> int:
        return self.desc.rank

    @property
    def dtype(self) -> DataType:
        return self.desc.dtype

    @property
    def is_whole(self) -> bool:
        """Whether it holds each element of a dense buffer once."""
        return self.desc.is_dense and self.desc.nbytes == self.buffer.desc.nbytes

    def view(self, desc: MemoryDesc) -> "Value":
        return Value(self.trace, self.buffer, desc)

    def reshape(self, *dims: int) -> "Value":
        """A view if the strides allow one, and otherwise a copy."""
        if dims == self.dims:
            return self
        assert math.prod(dims) == self.desc.size
        try:
            return self.view(self.desc.reshape(dims))
        except InvalidArgumentsError:
            return self.copy(MemoryDesc(self.dims, self.dtype)).view(MemoryDesc(dims, self.dtype))

    def permute(self, *axes: int) -> "Value":
        return self.view(self.desc.permute(axes))

    def narrow(self, axis: int, start: int, size: int) -> "Value":
        dims, offsets = list(self.dims), [0] * self.rank
        dims[axis], offsets[axis] = size, start
        return self.view(self.desc.submemory(dims, offsets))

    def broadcast_to(self, dims: Dims) -> "Value":
        return self.view(self.desc.broadcast_to(dims))

    def alike(self, dims: Dims | None = None, dtype: DataType | None = None) -> MemoryDesc:
        """A dense descriptor in its axis order; for a broadcast view, row-major."""
        order = Format.row_major(self.rank) if self.desc.may_repeat else self.desc.format
        return dense(self.dims if dims is None else dims, dtype or self.dtype, order)

    def copy(self, dst: "MemoryDesc | Value") -> "Value":
        """To a new buffer, or over another value."""
        return apply(Reorder, src=self, dst=dst)

    def laid_out(self, desc: MemoryDesc) -> "Value":
        return self.view(desc) if self.desc == desc else self.copy(desc)

    def __repr__(self) -> str:
        return f"an array of shape {self.dims}"


class Node(NamedTuple):
    op: Op
    attr: Attr
    args: Mapping[Arg, Value]

    @property
    def inputs(self) -> dict[Arg, Value]:
        return {arg: it for arg, it in self.args.items() if not self.op.role(arg).is_output}

    @property
    def outputs(self) -> dict[Arg, Value]:
        return {arg: it for arg, it in self.args.items() if self.op.role(arg).is_output}


class Trace:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.nodes: list[Node] = []
        self.is_training = False
        """Whether gradients will be asked for."""

    def whole(self, buffer: Buffer) -> Value:
        return Value(self, buffer, buffer.desc)

    def new(self, desc: MemoryDesc) -> Value:
        return self.whole(Buffer(desc))

    def constant(self, values: Packed | Array) -> Value:
        if not isinstance(values, Packed):
            memory = Memory.from_array(values)
            values = Packed(memory.to(MemoryDesc(values.shape, memory.desc.dtype), self.engine))
        return self.whole(Buffer(values.values.desc, constant=values))

    def record(self, op: Op, attr: Attr, given: Mapping[Arg, Value]) -> Mapping[Arg, Value]:
        """All the op's arguments. Those that `given` lacks are new buffers."""
        descs = describe(op, attr).descs
        args = {arg: given[arg] if arg in given else self.new(descs[arg]) for arg in descs}
        self.nodes.append(Node(op, attr, args))
        return args


def record(op_class: type[Op], attr: Attr = NO_ATTR, /, **fields: Any) -> Mapping[Arg, Value]:
    """Applies an op to the values among `fields`, which are named as their `Arg`."""
    values = {name: it for name, it in fields.items() if isinstance(it, Value)}
    trace = next(iter(values.values())).trace
    for name, value in values.items():
        del fields[name]
        if Arg[name.upper()] in op_class.roles:
            fields[name] = value.desc
    if trace.is_training and "prop_kind" in op_class.parameters:
        fields.setdefault("prop_kind", "forward_training")
    given = {Arg[name.upper()]: value for name, value in values.items()}
    return trace.record(op_class(**fields), attr, given)


def apply(op_class: type[Op], attr: Attr = NO_ATTR, /, **fields: Any) -> Value:
    return record(op_class, attr, **fields)[Arg.DST]


class Indices(NamedTuple):
    """A result of 64-bit integers, which no op has: row-major s32, with a last axis of halves."""

    halves: Value


def values_in(results: Sequence[object]) -> list[Value]:
    plain = (it.halves if isinstance(it, Indices) else it for it in results)
    return [it for it in plain if isinstance(it, Value)]
