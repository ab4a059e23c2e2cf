"""Turns a function of values into one of arrays, with a plan for each signature."""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primlib import _native
from primlib.core.errors import InvalidArgumentsError
from primlib.runtime import verbose
from primlib.runtime.memory import Memory, place_name
from primlib.tracing.kinds import is_array, is_tensor, memory_of
from primlib.tracing.packed import Packed
from primlib.tracing.plan import Plan
from primlib.tracing.trace import Buffer, Trace, Value

# For each function. A plan holds no tensor data but that of `Packed` arguments.
CACHE_ENTRIES = 1024

_LITERALS = int, float, str, type(None), type, range, np.generic, np.dtype, Packed

_native.key_by_address(type)


def traced(body: Callable[..., Any], names: Sequence[str] = ()) -> Callable[..., Any]:
    """`body` gets a value for each array or `Packed`. `names` are of its positional parameters.

    What it returns may depend on nothing but the signature: their descriptors, and the other
    arguments. Given values, the new function just calls `body`, so traced functions nest.
    """
    function = Function(body, names)
    plans, run_script = function.plans, _native.run_script

    def call(*args: Any, **kwargs: Any) -> Any:
        result = run_script(plans, args, kwargs)
        if result is None or type(result) is bytes:
            return function.call_in_python(result, args, kwargs)
        return result

    return call


class Function:
    def __init__(self, body: Callable[..., Any], names: Sequence[str]) -> None:
        self.body, self.names = body, names
        self.plans: dict[object, Any] = {}
        """A script for each native key, and a `Plan` for each call that has none."""
        self.in_training: Callable[..., Any] | None = None

    def call_in_python(
        self, key: bytes | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        compiler = sys.modules.get("torch.compiler")
        if compiler and compiler.is_dynamo_compiling():  # It would try to compile the planning.
            return compiler.disable(self.call_in_python)(key, args, kwargs)
        given = (*args, *kwargs.values())
        if Value in map(type, given):
            return self.body(*args, **kwargs)
        if key is None and any(map(is_tensor, given)):
            if _pytorch().wants_gradient(given):
                return _pytorch().with_gradient(self, args, kwargs)
            # The very first tensor was unknown to the native code until that import.
            key = _native.run_script({}, args, kwargs)
        unnamed = [f"argument {place}" for place in range(len(self.names), len(args))]
        names = [*self.names[: len(args)], *unnamed, *kwargs]
        memories = {
            place: memory_of(names[place], it) for place, it in enumerate(given) if is_array(it)
        }
        if not memories:
            self.body(*args, **kwargs)  # Its own checks name the argument.
        if key is None or verbose.is_enabled():
            return self._run_steps(names, memories, given, len(args))
        plan = self._plan(names, memories, given, len(args))
        plan.check_writable(memories)
        script = plan.script(given)
        result = _native.run_script({key: script}, args, kwargs)
        if result is None or type(result) is bytes:
            raise InvalidArgumentsError("an argument was changed by another thread during the call")
        self._keep(key, script, given)
        return result

    def _run_steps(
        self, names: list[str], memories: dict[int, Memory], given: Sequence[Any], positional: int
    ) -> Any:
        layouts = [(it.desc, it.desc.format, it.engine) for it in memories.values()]
        others = [None if place in memories else repr(it) for place, it in enumerate(given)]
        key = (*names, *layouts, *others, verbose.is_enabled())
        plan = self.plans.get(key)
        if plan is None:
            plan = self._plan(names, memories, given, positional)
            if all(_is_literal(it) for place, it in enumerate(given) if place not in memories):
                self._keep(key, plan, given)
        plan.check_writable(memories)
        return plan.run(memories, given)

    def _plan(
        self, names: list[str], memories: dict[int, Memory], given: Sequence[Any], positional: int
    ) -> Plan:
        if not memories:
            raise InvalidArgumentsError("no argument is an array; expected at least one")
        first = min(memories)
        trace, values = Trace(memories[first].engine), list(given)
        arguments = {place: Buffer(it.desc, names[place]) for place, it in memories.items()}
        for place, it in enumerate(given):
            memory = it.values if isinstance(it, Packed) else memories.get(place)
            if memory is None:
                continue
            if memory._location != memories[first]._location:
                raise InvalidArgumentsError(
                    f"{names[place]} is on {place_name(memory._location)}; expected it with "
                    f"{names[first]}, on {place_name(memories[first]._location)}"
                )
            if place in arguments:
                values[place] = trace.whole(arguments[place])
            else:
                values[place] = trace.constant(it.stand_in())
        keywords = dict(zip(names[positional:], values[positional:], strict=True))
        return Plan(trace, arguments, self.body(*values[:positional], **keywords))

    def _keep(self, key: object, plan: object, given: Sequence[Any]) -> None:
        for it in given:
            if isinstance(it, Packed):
                it.caches[id(self.plans)] = self.plans
        if len(self.plans) >= CACHE_ENTRIES:
            for oldest in list(self.plans)[: CACHE_ENTRIES // 8]:
                self.plans.pop(oldest, None)
        self.plans[key] = plan


def _is_literal(given: object) -> bool:
    """Whether its `repr` tells it from all that means something else. An address may be reused."""
    if isinstance(given, tuple | list):
        return all(map(_is_literal, given))
    return isinstance(given, _LITERALS) or type(given).__module__ == "torch"


@functools.cache
def _pytorch() -> Any:
    return importlib.import_module("primlib.tracing.pytorch")
