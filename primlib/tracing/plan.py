"""A trace made ready to run: as a native script on the host, or step by step anywhere."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from primlib import _native
from primlib.core.args import Arg
from primlib.core.dtypes import numpy_type, size_of
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import Dims, MemoryDesc
from primlib.runtime.engine import Stream
from primlib.runtime.executable import overlaid
from primlib.runtime.memory import Memory
from primlib.runtime.primitive import Primitive
from primlib.runtime.primitive_desc import PrimitiveDesc
from primlib.tracing.fusion import fused
from primlib.tracing.kinds import exported, is_tensor
from primlib.tracing.packed import Packed, seen_as
from primlib.tracing.trace import Buffer, Indices, Node, Trace, Value, values_in

_WEIGHTS = (Arg.WEIGHTS, Arg.WEIGHTS_LAYER, Arg.WEIGHTS_ITER)


class _Step(NamedTuple):
    primitive: Primitive
    args: dict[Arg, tuple[Buffer, MemoryDesc]]


class _NewArray(NamedTuple):
    """As in python/arrays.h. Strides count elements."""

    is_tensor: bool
    numpy_type: np.dtype[Any]
    nbytes: int
    dims: Dims
    strides: Dims


class _Result(NamedTuple):
    buffer: Buffer
    desc: MemoryDesc
    holds_indices: bool


class Plan:
    """`arguments` has a buffer for each argument that is an array, by its place in the call.

    `returned` is what the function gave: a value, or a tuple that may hold other objects too.
    """

    def __init__(self, trace: Trace, arguments: dict[int, Buffer], returned: object) -> None:
        self._arguments, self._stream = arguments, Stream(trace.engine, _default=True)
        items = settled(returned)
        nodes = fused(trace.nodes, values_in(items))
        self._steps = [_step(trace, node) for node in nodes]
        outputs = (output for node in nodes for output in node.outputs.items())
        written = {it.buffer for arg, it in outputs if arg is not Arg.WORKSPACE}
        self._written = [place for place, buffer in arguments.items() if buffer in written]
        self._results: list[_Result] = []
        self._is_tuple = type(returned) is tuple
        self._pickers = [self._picker(item) for item in items]

    def check_writable(self, memories: dict[int, Memory]) -> None:
        for place in self._written:
            if not memories[place]._writable:
                name = self._arguments[place].name
                raise InvalidArgumentsError(f"{name} is read-only; expected an array to update")

    def run(self, memories: dict[int, Memory], given: Sequence[Any]) -> Any:
        held = {self._arguments[place]: memory for place, memory in memories.items()}
        for primitive, args in self._steps:
            for buffer, _ in args.values():
                if buffer.constant:
                    held[buffer] = buffer.constant.values
                elif buffer not in held:
                    held[buffer] = Memory(buffer.desc, self._stream.engine)
            views = {arg: seen_as(held[buffer], desc) for arg, (buffer, desc) in args.items()}
            primitive.execute(self._stream, views)
        model = given[min(memories)]
        results = [
            exported(seen_as(held[it.buffer], it.desc), model, it.holds_indices)
            for it in self._results
        ]
        return self._finish(given, {}, results)

    def script(self, given: Sequence[Any]) -> _native.Script:
        arrays = [*self._arguments.values(), *(it.buffer for it in self._results)]
        # An array's address is that of its first element, which negative strides put last.
        places = {
            buffer: (base, -buffer.desc.offset * size_of(buffer.desc.dtype))
            for base, buffer in enumerate(arrays)
        }
        uses = [[buffer for buffer, _ in step.args.values()] for step in self._steps]
        others = [buffer for used in uses for buffer in used if buffer not in places]
        constants = {it: it.constant.values for it in others if it.constant}
        sizes = {it: it.desc.nbytes for it in others if not it.constant}
        offsets, total = overlaid(uses, sizes)
        places |= {it: (len(arrays), offset) for it, offset in zip(sizes, offsets, strict=True)}
        places |= {it: (len(arrays) + 1, memory._address) for it, memory in constants.items()}
        steps = [
            (step.primitive.pd._executable, [places[buffer] for buffer in used])
            for step, used in zip(self._steps, uses, strict=True)
        ]
        makes_tensors = is_tensor(given[min(self._arguments)])
        results = [_new_array(result, makes_tensors) for result in self._results]
        is_simple = len(results) == 1 and not (self._is_tuple or self._written)
        finish = None if is_simple else self._finish
        return _native.Script(steps, results, total, finish, self._stream, [*constants.values()])

    def _picker(self, item: object) -> Callable[[Sequence[Any], Sequence[Any]], Any]:
        """What takes `item` from a call's arguments and new arrays."""
        value = item.halves if isinstance(item, Indices) else item
        if not isinstance(value, Value):
            return lambda given, results: item
        if value.buffer.name:
            (place,) = (place for place, it in self._arguments.items() if it is value.buffer)
            return lambda given, results: given[place]
        index = len(self._results)
        self._results.append(_Result(value.buffer, value.desc, value is not item))
        return lambda given, results: results[index]

    def _finish(self, args: Sequence[Any], kwargs: dict[str, Any], results: Sequence[Any]) -> Any:
        given = (*args, *kwargs.values()) if kwargs else args
        for place in self._written:
            if is_tensor(given[place]):  # Autograd must notice if it had saved the old values.
                sys.modules["torch"].autograd.graph.increment_version(given[place])
        if self._is_tuple:
            return tuple([pick(given, results) for pick in self._pickers])
        return self._pickers[0](given, results)


def settled(returned: object) -> list[object]:
    """The items returned, with each value an argument itself or alone in a new dense buffer."""
    items, taken = [], set()
    for item in returned if type(returned) is tuple else [returned]:
        if isinstance(item, Value) and not (item.buffer.name and item.desc == item.buffer.desc):
            is_new = not (item.buffer.name or item.buffer.constant or item.buffer in taken)
            item = item if is_new and item.is_whole else item.copy(item.alike())
            taken.add(item.buffer)
        items.append(item)
    return items


def _step(trace: Trace, node: Node) -> _Step:
    """Constant weights take the layout that the kernel likes best."""
    args = {arg: (it.buffer, it.desc) for arg, it in node.args.items()}
    packs = {arg: packed for arg in _WEIGHTS if arg in args and (packed := args[arg][0].constant)}
    op = node.op.with_tensors({arg: args[arg][1].with_format(None) for arg in packs})
    pd = PrimitiveDesc(op, trace.engine, node.attr)
    for arg, (buffer, desc) in args.items():
        if arg in packs:
            copy = Packed(packs[arg].packed_for(pd, arg, desc))
            args[arg] = Buffer(pd.args[arg], constant=copy), pd.args[arg]
        else:
            assert desc == pd.args[arg], f"{buffer} does not suit {pd}"
    return _Step(Primitive(pd), {arg: args[arg] for arg in pd.args})


def _new_array(result: _Result, is_tensor: bool) -> _NewArray:
    desc = result.desc
    if result.holds_indices:
        wide = MemoryDesc(desc.dims[:-1], "f64")
        return _NewArray(is_tensor, np.dtype(np.int64), wide.nbytes, wide.dims, wide.strides or ())
    return _NewArray(is_tensor, numpy_type(desc.dtype), desc.nbytes, desc.dims, desc.strides or ())
