"""`--overhead`: what a call and a creation cost, beside PyTorch and oneDNN."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import TypeVar

import primlib as pl
from benchdnn_py.race.arena import Arena, Times
from benchdnn_py.race.job import Entry, Job
from benchdnn_py.timing import Stopwatch
from benchdnn_py.workload import Workload

T = TypeVar("T")

_PIPELINE_STEPS = 200
_SECONDS = 0.5


def _matmuls(*, are_new: bool) -> Iterator[list[pl.MemoryDesc]]:
    """Descriptors of src, weights and dst. New ones repeat only long after any cache forgets."""
    sizes = itertools.product(range(16, 64), range(256, 512), range(256, 512, 32))
    for m, k, n in itertools.cycle(sizes) if are_new else itertools.repeat((32, 256, 256)):
        yield [pl.MemoryDesc(dims, "f32") for dims in ((m, k), (k, n), (m, n))]


def _creation(requests: Iterator[T], create: Callable[[T], object]) -> Stopwatch:
    """Times `create` alone: each library has its memory descriptors made beforehand."""

    def run(times: int) -> float:
        batch = list(itertools.islice(requests, times))
        start = time.perf_counter()
        for request in batch:
            create(request)
        return time.perf_counter() - start

    return run


def _onednn_creation(job: Job, *, are_new: bool) -> Iterator[Entry]:
    from benchdnn_py.peers import dnnl_api as dnnl

    def create(descs: list[dnnl.Handle]) -> object:
        src, weights, dst = descs
        return dnnl.primitive(
            dnnl.primitive_desc("matmul", dnnl.ENGINE, src, weights, None, dst, None)
        )

    requests = (list(map(dnnl.memory_desc, descs)) for descs in _matmuls(are_new=are_new))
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

    def create(descs: list[pl.MemoryDesc]) -> object:
        src, weights, dst = descs
        return pl.Primitive(pl.PrimitiveDesc(pl.Matmul(src, weights, None, dst), engine))

    with closing(Arena(("onednn", "torch"), ("cpu", 0))) as arena:
        race = partial(arena.race, softmax, _SECONDS)
        _report("execute a 1x13 softmax", "torch", race(only=["torch"]))
        _report("the same as a Pipeline step", "onednn", race(only=["onednn"], stopwatch=step))
        for what, are_new in (("create a new matmul", True), ("create it from the cache", False)):
            ours = _creation(_matmuls(are_new=are_new), create)
            theirs = partial(_onednn_creation, are_new=are_new)
            _report(what, "onednn", race(only=["onednn"], stopwatch=ours, entries=theirs))
