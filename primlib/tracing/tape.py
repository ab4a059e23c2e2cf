"""A traced function in training: what it saves, and the function that gives its gradients."""

from collections.abc import Callable, Sequence
from typing import Any

from primlib.tracing.calls import traced
from primlib.tracing.fusion import fused
from primlib.tracing.gradients import Gradients, dependants
from primlib.tracing.plan import settled
from primlib.tracing.trace import Buffer, Trace, Value, values_in


class Tape:
    """A call in training returns the tape, its results, and the other arrays that it must save.

    `backward` takes the arrays at `saved`, counted through the call's arguments and on through what
    it returned, and then the gradients of the results at `differentiable`. It returns a gradient or
    None for each argument.
    """

    def __init__(
        self, given: Sequence[object], sources: Sequence[Value | None], returned: object
    ) -> None:
        trace, items = values_in(given)[0].trace, settled(returned)
        self.is_tuple, self.result_count = type(returned) is tuple, len(items)
        self._nodes, self._sources = list(trace.nodes), sources
        self._wanted = dependants(self._nodes, (it.buffer for it in sources if it))
        self._results = {
            place: it
            for place, it in enumerate(items)
            if isinstance(it, Value) and it.buffer in self._wanted
        }
        self.differentiable = list(self._results)

        needed = self._rehearse(Trace(trace.engine))
        at_hand = {it.buffer for it in values_in([*given, *items])}
        self.returned = (self, *items, *(trace.whole(it) for it in needed if it not in at_hand))
        self._saved = {
            place: it
            for place, it in enumerate([*given, *self.returned])
            if isinstance(it, Value) and it.buffer in needed
        }
        self.saved = list(self._saved)
        self.backward = traced(self._backward)

    def _rehearse(self, trace: Trace) -> list[Buffer]:
        """The forward buffers that the gradients need. A missing gradient shows here, early."""
        seeds = [trace.new(it.desc) for it in self._results.values()]
        gradients = values_in(self._gradients(trace, seeds, trace.whole))
        used = {it.buffer for node in fused(trace.nodes, gradients) for it in node.args.values()}
        forward = dict.fromkeys(it.buffer for node in self._nodes for it in node.args.values())
        return [buffer for buffer in forward if buffer in used and not buffer.constant]

    def _backward(self, *arrays: Value) -> tuple[Value | None, ...]:
        trace, count = arrays[0].trace, len(self.saved)
        saved = {
            original.buffer: array.laid_out(original.desc)
            for original, array in zip(self._saved.values(), arrays[:count], strict=True)
        }
        return self._gradients(trace, arrays[count:], lambda it: saved.get(it) or trace.whole(it))

    def _gradients(
        self, trace: Trace, seeds: Sequence[Value], recall: Callable[[Buffer], Value]
    ) -> tuple[Value | None, ...]:
        gradients = Gradients(trace)
        for result, seed in zip(self._results.values(), seeds, strict=True):
            gradients.add(result, seed)
        gradients.propagate(self._nodes, self._wanted, recall)
        return tuple(it and gradients.of(it) for it in self._sources)


def with_tape(body: Callable[..., Any], needs: str, /, *args: Any, **kwargs: Any) -> Any:
    """Traces `body` in training. `needs` has a 1 for each argument whose gradient is wanted."""
    given = [*args, *kwargs.values()]
    values_in(given)[0].trace.is_training = True
    sources = [
        (it if it.is_whole else it.copy(it.alike())) if need == "1" else None
        for it, need in zip(given, needs, strict=True)
    ]
    dense = [source or it for source, it in zip(sources, given, strict=True)]
    keywords = dict(zip(kwargs, dense[len(args) :], strict=True))
    return Tape(given, sources, body(*dense[: len(args)], **keywords)).returned
