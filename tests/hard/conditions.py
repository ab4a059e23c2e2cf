"""What a process may have to bear. `python -m tests.hard.conditions NAME` must print "done"."""

import contextlib
import os
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import primlib as pl
from primlib import Arg
from primlib.testing import random_arguments

MB = 2**20
ENGINE = pl.Engine("cpu")
STREAM = pl.Stream(ENGINE)


def md(*dims, dtype="f32", tag=None):
    return pl.MemoryDesc(dims, dtype, tag)


def threaded_ops():
    """Each is shared among threads. Those of the RNN meet at a barrier on every step."""
    return [
        pl.RnnForward(md(6, 1, 256), md(1, 1, 256, 4, 256), md(1, 1, 256, 4, 256), cell="lstm"),
        pl.Matmul(md(150, 200), md(200, 170)),
        pl.ConvolutionForward(md(1, 32, 28, 28), md(32, 32, 3, 3), padding=1),
        pl.SoftmaxForward(md(2, 70_000), axis=1),
        pl.SdpaForward(*[md(1, 4, 100, 32)] * 3),
    ]


class Work:
    """A primitive with its inputs, and the bits that they first gave."""

    def __init__(self, op):
        self.pd = pl.PrimitiveDesc(op, ENGINE)
        self.primitive, self.args = pl.Primitive(self.pd), random_arguments(self.pd)
        self.bits = self.run()

    def run(self):
        outputs = self.pd.allocate()
        self.primitive.execute(STREAM, self.args | outputs)
        return [memory.raw.tobytes() for memory in outputs.values()]

    def check(self):
        assert self.run() == self.bits, self.pd


def all_work(threads):
    pl.set_num_threads(1)
    works = list(map(Work, threaded_ops()))
    pl.set_num_threads(threads)
    return works


def start_daemon(function):
    def forever():
        while True:
            function()

    threading.Thread(target=forever, daemon=True).start()


def in_child(function):
    """The wait status of a forked child that calls `function`."""
    if (child := os.fork()) == 0:
        signal.alarm(100)
        try:
            function()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1]


@contextlib.contextmanager
def only_room_for(nbytes):
    with open("/proc/self/statm") as file:
        mapped = int(file.read().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + nbytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def many_threads_on_two_cores():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    for work in all_work(64):
        work.check()


def eight_callers_at_once():
    works = all_work(4)

    def call(caller):
        for turn in range(10):
            pl.set_num_threads(1 + (caller + turn) % 5)
            works[(caller + turn) % len(works)].check()
            # They also plan at once, with shapes that some share.
            Work(pl.Matmul(md(3, 5), md(5, 1 + turn + caller // 2))).check()

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(call, range(8)))


def fork_during_a_call():
    works = all_work(3)
    start_daemon(works[0].check)
    for work in works:
        assert in_child(work.check) == 0


def exit_during_calls():
    works = all_work(3)
    pipeline = pl.Pipeline([(works[1].primitive, works[1].args)] * 100)
    for function in (*(work.check for work in works[::2]), lambda: pipeline.execute(STREAM)):
        start_daemon(function)
    works[0].check()


def ctrl_c_during_a_pipeline():
    """Each step adds 512 to dst, which so counts the steps."""
    pl.set_num_threads(2)
    steps, ones, dst = 5000, np.ones((512, 512), np.float32), np.zeros((512, 512), np.float32)
    pd = pl.PrimitiveDesc(pl.Matmul(ones, ones), ENGINE, pl.Attr([pl.post.sum()]))
    step = pl.Primitive(pd), {Arg.SRC: ones, Arg.WEIGHTS: ones, Arg.DST: dst}
    pipeline = pl.Pipeline([step] * steps)

    def press():
        while not dst[0, 0]:
            os.sched_yield()
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press).start()
    with contextlib.suppress(KeyboardInterrupt):
        pipeline.execute(STREAM)
    done = dst[0, 0] / 512
    assert 0 < done < steps
    pl.Pipeline([step]).execute(STREAM)
    assert (dst == 512 * (done + 1)).all()


def no_room_for_a_buffer():
    src = md(1, 2**21, 16, tag="aBc3b")
    pd = pl.PrimitiveDesc(pl.LayerNormalizationForward(src), ENGINE)
    assert "reorder" in pd.impl_name
    primitive, args = pl.Primitive(pd), {Arg.SRC: pl.Memory(src, ENGINE), **pd.allocate()}
    args[Arg.DST].raw[:100] = 7
    for call in (pd.allocate, args[Arg.SRC].read, lambda: primitive.execute(STREAM, args)):
        with only_room_for(16 * MB), contextlib.suppress(pl.OutOfMemoryError):
            call()
            raise AssertionError("it had no room")
    assert (args[Arg.DST].raw[:100] == 7).all()
    primitive.execute(STREAM, args)
    assert not args[Arg.DST].raw[:100].any()


def no_room_for_scratch():
    """A worker that fails must neither leave the others at a barrier, nor spoil the next call."""
    works = all_work(4)

    def squeeze(work, room):
        with only_room_for(room), contextlib.suppress(MemoryError):
            work.check()
        work.check()

    for work in works:
        for room in (0, MB, 9 * MB, 17 * MB):
            assert in_child(lambda work=work, room=room: squeeze(work, room)) == 0


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("done")
