"""Primitive descriptors: an op with its implementation and layouts chosen, and their cache."""

import dataclasses
import functools
import types
from collections.abc import Iterator, Mapping

from numpy.typing import ArrayLike

from primlib import _native
from primlib.core.args import Arg
from primlib.core.attr import NO_ATTR, Attr
from primlib.core.errors import InvalidArgumentsError, UnimplementedError, require_type
from primlib.core.lazy import lazy
from primlib.core.memory_desc import RUNTIME_DIM, Dims, MemoryDesc, dense
from primlib.core.op import Descs, Op
from primlib.core.pickling import Reduced, reduced
from primlib.core.problem import Problem, describe, typical
from primlib.core.program import Program
from primlib.runtime.dispatch import programs
from primlib.runtime.engine import Engine
from primlib.runtime.executable import make_executable
from primlib.runtime.memory import Memory, as_numbers
from primlib.runtime.transfer import staged

# A descriptor holds plans and no tensor data: about 10 KB, whatever its sizes.
CACHE_ENTRIES = 1024


class _Query:
    """`src_desc` and its like."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._arg = Arg[name.removesuffix("_desc").upper()]

    def __get__(self, pd: "PrimitiveDesc", owner: type) -> MemoryDesc:
        return self if pd is None else pd.query_md(self._arg)


class PrimitiveDesc:
    """Selects the best implementation of `op` on `engine`. Immutable, and cached.

    `hint` is the forward descriptor of a backward op; only one with a workspace has use for it.
    """

    engine: Engine
    problem: Problem[Op]
    """The op, its attributes and the descriptors of all arguments, with none left "any"."""
    _program: Program
    _has_runtime_dims: bool

    src_desc = _Query()
    dst_desc = _Query()
    weights_desc = _Query()
    bias_desc = _Query()
    diff_src_desc = _Query()
    diff_dst_desc = _Query()
    diff_weights_desc = _Query()
    diff_bias_desc = _Query()
    workspace_desc = _Query()

    def __new__(
        cls, op: Op, engine: Engine, attr: Attr | None = None, hint: "PrimitiveDesc | None" = None
    ) -> "PrimitiveDesc":
        _check_types(op, engine, attr)
        if hint is not None:
            require_type("hint", hint, PrimitiveDesc)
            op = _with_workspace(op, hint.workspace_desc)
        entry = _cache_entry(op._key, engine._target, attr)
        if not entry:
            entry.append(next(_candidates(op, engine, attr or NO_ATTR)))
        return entry[0]

    @staticmethod
    def candidates(op: Op, engine: Engine, attr: Attr | None = None) -> list["PrimitiveDesc"]:
        """A descriptor for every implementation that accepts, best first."""
        _check_types(op, engine, attr)
        return list(_candidates(op, engine, attr or NO_ATTR))

    @property
    def op(self) -> Op:
        return self.problem.op

    @property
    def attr(self) -> Attr:
        return self.problem.attr

    @property
    def args(self) -> Descs:
        """Every argument that `execute` needs, with its descriptor."""
        return types.MappingProxyType(self.problem.descs)

    @property
    def impl_name(self) -> str:
        return self._program.name

    def query_md(self, arg: Arg) -> MemoryDesc:
        """The descriptor of `arg`, or the zero descriptor if the op lacks it."""
        require_type("arg", arg, Arg)
        return self.problem.descs.get(arg, MemoryDesc())

    def pack(self, arg: Arg, array: ArrayLike) -> Memory:
        """A new memory in the layout of `arg`, holding the values of `array`."""
        desc = self.query_md(arg)
        if desc.is_zero:
            raise InvalidArgumentsError(f"arg is {arg}; expected one of {list(self.args)}")
        if desc.has_runtime_dims:
            array = as_numbers(array)
            desc = _sized(arg, desc, array.shape)
        memory = Memory(desc, self.engine)
        memory.write(array)
        return memory

    def allocate(self) -> dict[Arg, Memory]:
        """New memories for the outputs and the workspace; a backward op uses forward's."""
        inherited = Arg.WORKSPACE if Arg.WORKSPACE in self.problem.inputs else None
        outputs = [arg for arg in self.problem.outputs if arg is not inherited]
        if unsized := [arg for arg in outputs if self.problem[arg].has_runtime_dims]:
            raise InvalidArgumentsError(
                f"{unsized[0]} is {self.problem[unsized[0]]}; expected known sizes. "
                "Make a Memory of each execution's dims, with that type and tag"
            )
        return {arg: Memory(self.problem[arg], self.engine) for arg in outputs}

    def backward(self) -> tuple["PrimitiveDesc", ...]:
        """The backward descriptors of a training descriptor, in the order to run them."""
        if getattr(self.op, "prop_kind", None) == "forward_inference":
            raise InvalidArgumentsError(
                "prop_kind is 'forward_inference'; expected 'forward_training'"
            )
        ops = self.op.backward(self.problem.descs)
        attr = Attr(fpmath=self.attr.fpmath, dropout=self.attr.dropout)
        if attr != dataclasses.replace(self.attr, dropout_mask=False):
            raise UnimplementedError("backward ops do not differentiate post-ops or quantisation")
        return tuple(PrimitiveDesc(op, self.engine, attr, hint=self) for op in ops)

    def _for_sizes(self, memories: Mapping[Arg, Memory]) -> "PrimitiveDesc":
        if not self._has_runtime_dims:
            return self
        return _specialised(self, tuple([memory.desc.dims for memory in memories.values()]))

    @lazy
    def _executable(self) -> _native.Executable:
        return make_executable(self.problem, self._program.steps, self.engine._target)

    def _staged_executable(self, on_host: Arg) -> _native.Executable:
        steps = staged(self.problem, self.engine._target, on_host)
        return make_executable(self.problem, steps, self.engine._target)

    @property
    def _algorithm(self) -> str:
        """`impl_name` without the instruction set and the adapter."""
        return self.impl_name.split("+")[0].split(":")[-1]

    def __reduce__(self) -> Reduced:
        fields = {"op": self.op, "engine": self.engine, "attr": self.attr}
        return reduced("PrimitiveDesc", **fields, args=dict(self.args), algorithm=self._algorithm)

    @staticmethod
    def _restore(
        op: Op, engine: Engine, attr: Attr, args: Descs, algorithm: str
    ) -> "PrimitiveDesc":
        """It keeps its layouts on any CPU, so that the memories made for it still fit."""
        attr = NO_ATTR if attr == NO_ATTR else attr
        fitting = []
        for pinned in (None, args):
            for pd in _candidates(op, engine, attr, pinned):
                if pd.args == args:
                    if pd._algorithm == algorithm:
                        return pd
                    fitting.append(pd)
        return fitting[0]

    def __repr__(self) -> str:
        return f"<PrimitiveDesc of {self.op} by {self.impl_name}>"


def _check_types(op: Op, engine: Engine, attr: Attr | None) -> None:
    require_type("op", op, Op)
    require_type("engine", engine, Engine)
    if attr is not None:
        require_type("attr", attr, Attr)


def _with_workspace(op: Op, workspace: MemoryDesc) -> Op:
    """A backward op whose workspace has a layout of its own takes that of forward."""
    if workspace.is_zero or Arg.WORKSPACE not in op.roles or Arg.WORKSPACE in op.tensors():
        return op
    return dataclasses.replace(op, workspace=workspace)  # type: ignore[type-var]


@functools.lru_cache(CACHE_ENTRIES)
def _cache_entry(op_key: object, target: object, attr: Attr | None) -> list[PrimitiveDesc]:
    """The list that holds the descriptor for these keys, once one has been made."""
    return []


@functools.lru_cache(CACHE_ENTRIES)
def _specialised(pd: PrimitiveDesc, all_dims: tuple[Dims, ...]) -> PrimitiveDesc:
    """`pd` for the sizes that its arguments have in one execution."""
    actual = {
        arg: _sized(arg, desc, dims) if desc.has_runtime_dims else desc
        for (arg, desc), dims in zip(pd.args.items(), all_dims, strict=True)
    }
    return next(_candidates(pd.op, pd.engine, pd.attr, actual))


def _sized(arg: Arg, desc: MemoryDesc, dims: Dims) -> MemoryDesc:
    if len(dims) != desc.rank or any(
        fixed not in (size, RUNTIME_DIM) for fixed, size in zip(desc.dims, dims, strict=True)
    ):
        raise InvalidArgumentsError(f"{arg} has dims {dims}; expected {desc}")
    return dense(dims, desc.dtype, desc.format)


def _candidates(
    op: Op, engine: Engine, attr: Attr, actual: Descs | None = None
) -> Iterator[PrimitiveDesc]:
    shapes = describe(op, attr, actual)
    given = Problem(op, attr, shapes.descs)
    has_runtime_dims = shapes.has_runtime_dims
    planned = typical(op, attr, shapes) if has_runtime_dims else given
    for program in programs(planned, engine._target):
        descs = program.descs
        if has_runtime_dims:
            descs = {
                arg: desc.with_format(descs[arg].format) if desc.is_any else desc
                for arg, desc in shapes.descs.items()
            }
        pd = object.__new__(PrimitiveDesc)
        pd.engine, pd._program, pd._has_runtime_dims = engine, program, has_runtime_dims
        pd.problem = given if descs is given.descs else Problem(op, attr, descs)
        yield pd
