"""`--overhead`: what a call and a creation cost, beside PyTorch and oneDNN."""

import itertools
import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, TypeVar

import primlib as pl
from benchdnn_py.race.arena import Arena, Times
from benchdnn_py.race.job import Entry, Job
from benchdnn_py.timing import Stopwatch
from benchdnn_py.workload import Workload

T = TypeVar("T")

_PIPELINE_STEPS = 200
_SECONDS = 0.5


class _Request(NamedTuple):
    descs: list[pl.MemoryDesc | None]
    """Of src, weights, bias and dst."""
    parameters: dict[str, int]


def _matmul(draw: random.Random) -> _Request:
    """From one token to a few hundred, on plain or packed weights."""
    m, k, n = round(2 ** draw.uniform(0, 9)), 8 * draw.randint(8, 512), 8 * draw.randint(8, 512)
    tags = "ab", draw.choice(("ab", "ba", "any")), "ab", "ab"
    shapes = (m, k), (k, n), draw.choice((None, (1, n))), (m, n)
    descs = [
        pl.MemoryDesc(dims, "f32", tag) if dims else None
        for dims, tag in zip(shapes, tags, strict=True)
    ]
    return _Request(descs, {})


def _convolution(draw: random.Random) -> _Request:
    """The layers of image networks, in the layouts that each library chooses."""
    batch, kernel = draw.choice((1, 1, 4, 16)), draw.choice((1, 1, 1, 3, 3, 3, 5, 7))
    stride, sides = draw.choice((1, 1, 1, 2)), [draw.randint(7, 112) for _ in "hw"]
    inputs, outputs = (8 * draw.randint(2, 64) for _ in "io")
    weights: tuple[int, ...] = outputs, inputs, kernel, kernel
    if kernel > 1 and draw.random() < 0.25:
        outputs, weights = inputs, (inputs, 1, 1, kernel, kernel)
    dst = batch, outputs, *[(side - 1) // stride + 1 for side in sides]
    shapes = (batch, inputs, *sides), weights, draw.choice((None, (outputs,))), dst
    descs = [pl.MemoryDesc(dims, "f32", "any") if dims else None for dims in shapes]
    return _Request(descs, {"strides": stride, "padding": kernel // 2})


_CREATED: dict[str, tuple[Any, Callable[[random.Random], _Request]]] = {
    "matmul": (pl.Matmul, _matmul),
    "convolution": (pl.ConvolutionForward, _convolution),
}


def _requests(kind: str, *, are_new: bool) -> Iterator[_Request]:
    """The same for each library. New ones are drawn from millions, so a cache seldom has one."""
    (_, make), draw = _CREATED[kind], random.Random(0)
    while True:
        yield from [make(draw)] if are_new else itertools.repeat(make(draw))


def _creation(requests: Iterator[T], create: Callable[[T], object]) -> Stopwatch:
    """Times `create` alone: each library has its memory descriptors made beforehand."""

    def run(times: int) -> float:
        batch = list(itertools.islice(requests, times))
        start = time.perf_counter()
        for request in batch:
            create(request)
        return time.perf_counter() - start

    return run


def _onednn_creation(job: Job, *, kind: str, are_new: bool) -> Iterator[Entry]:
    from benchdnn_py.peers import dnnl_api as dnnl

    def arguments(request: _Request) -> list[object]:
        descs = [dnnl.memory_desc(desc) if desc else None for desc in request.descs]
        if kind == "matmul":
            return [*descs, None]
        strides, padding = (dnnl.sizes([value] * 2) for value in request.parameters.values())
        choices = dnnl.PROPAGATIONS["forward_inference"], dnnl.ALGORITHMS["convolution_auto"]
        return [*choices, *descs, strides, dnnl.sizes([0, 0]), padding, padding, None]

    def create(given: list[object]) -> object:
        name = "matmul" if kind == "matmul" else "convolution_forward"
        return dnnl.primitive(dnnl.primitive_desc(name, dnnl.ENGINE, *given))

    requests = map(arguments, _requests(kind, are_new=are_new))
    yield Entry(_creation(requests, create), dict)


def _report(what: str, peer: str, times: Times) -> None:
    ours, theirs = times.our_median, times.best_peer
    beside = f"{theirs * 1e6:9.3f} us {theirs / ours:7.2f}x" if theirs else times.absent.get(peer)
    print(f"{what:<34}primlib {ours * 1e6:9.3f} us   {peer:<7}{beside or 'is not installed'}")


def report() -> None:
    engine = pl.Engine("cpu")
    softmax = Workload.of(pl.SoftmaxForward(pl.MemoryDesc((1, 13), "f32"), axis=1), engine)
    pipeline = pl.Pipeline([(softmax.primitive, softmax.args)] * _PIPELINE_STEPS)

    def step(times: int) -> float:
        start = time.perf_counter()
        for _ in range(times):
            pipeline.execute(softmax.stream)
        return (time.perf_counter() - start) / _PIPELINE_STEPS

    def create(op: Any, request: _Request) -> object:
        return pl.Primitive(pl.PrimitiveDesc(op(*request.descs, **request.parameters), engine))

    with closing(Arena(("onednn", "torch"), ("cpu", 0))) as arena:
        race = partial(arena.race, softmax, _SECONDS)
        _report("execute a 1x13 softmax", "torch", race(only=["torch"]))
        _report("the same as a Pipeline step", "onednn", race(only=["onednn"], stopwatch=step))
        for (kind, (op, _)), are_new in itertools.product(_CREATED.items(), (True, False)):
            what = f"create a new {kind}" if are_new else "create it from the cache"
            ours = _creation(_requests(kind, are_new=are_new), partial(create, op))
            theirs = partial(_onednn_creation, kind=kind, are_new=are_new)
            _report(what, "onednn", race(only=["onednn"], stopwatch=ours, entries=theirs))
