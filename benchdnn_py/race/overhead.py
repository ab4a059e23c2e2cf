"""`--overhead`: what a call and a creation cost, beside PyTorch and oneDNN."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

import primlib as pl
from benchdnn_py.race.arena import Arena, Times
from benchdnn_py.race.job import Entry, Job
from benchdnn_py.timing import Stopwatch
from benchdnn_py.workload import Workload

T = TypeVar("T")

_PIPELINE_STEPS = 200
_SECONDS = 0.5


_Descs = list[pl.MemoryDesc]
"""Of src, weights and dst."""


def _matmuls() -> Iterator[_Descs]:
    for m, k, n in itertools.product(range(16, 64), range(256, 512), range(256, 512, 32)):
        yield [pl.MemoryDesc(dims, "f32") for dims in ((m, k), (k, n), (m, n))]


def _convolutions() -> Iterator[_Descs]:
    """Kernels of 3x3 and 1x1 in turn, with no padding."""
    for h, w, c, k in itertools.product(range(14, 56), range(14, 56), range(32, 256, 32), (3, 1)):
        shapes = (1, c, h + k - 1, w + k - 1), (c, c, k, k), (1, c, h, w)
        yield [pl.MemoryDesc(dims, "f32", "any") for dims in shapes]


_CREATED: dict[str, tuple[Any, Callable[[], Iterator[_Descs]]]] = {
    "matmul": (pl.Matmul, _matmuls),
    "convolution": (pl.ConvolutionForward, _convolutions),
}


def _requests(kind: str, *, are_new: bool) -> Iterator[_Descs]:
    """New ones repeat only long after any cache forgets."""
    _, make = _CREATED[kind]
    while True:
        yield from make() if are_new else itertools.repeat(next(make()))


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

    name, before, after = "matmul", [], []
    if kind == "convolution":
        name = "convolution_forward"
        before = [dnnl.PROPAGATIONS["forward_inference"], dnnl.ALGORITHMS["convolution_auto"]]
        after = [dnnl.sizes([1, 1]), *[dnnl.sizes([0, 0])] * 3]

    def create(descs: list[dnnl.Handle]) -> object:
        src, weights, dst = descs
        arguments = *before, src, weights, None, dst, *after, None
        return dnnl.primitive(dnnl.primitive_desc(name, dnnl.ENGINE, *arguments))

    requests = (list(map(dnnl.memory_desc, descs)) for descs in _requests(kind, are_new=are_new))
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

    def create(op: Any, descs: _Descs) -> object:
        src, weights, dst = descs
        return pl.Primitive(pl.PrimitiveDesc(op(src, weights, None, dst), engine))

    with closing(Arena(("onednn", "torch"), ("cpu", 0))) as arena:
        race = partial(arena.race, softmax, _SECONDS)
        _report("execute a 1x13 softmax", "torch", race(only=["torch"]))
        _report("the same as a Pipeline step", "onednn", race(only=["onednn"], stopwatch=step))
        for (kind, (op, _)), are_new in itertools.product(_CREATED.items(), (True, False)):
            what = f"create a new {kind}" if are_new else "create it from the cache"
            ours = _creation(_requests(kind, are_new=are_new), partial(create, op))
            theirs = partial(_onednn_creation, kind=kind, are_new=are_new)
            _report(what, "onednn", race(only=["onednn"], stopwatch=ours, entries=theirs))
