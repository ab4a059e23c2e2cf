"""Executions on buffers that touch an inaccessible page, so that even a stray read is fatal."""

import ctypes
import functools
import mmap

import numpy as np

import primlib as pl

_ROOM = 16 << 20
# Wide enough that a read many rows past a buffer still lands in it.
_FENCE = 16 << 20
_NO_ACCESS = 0


@functools.cache
def _pen(index):
    """A memory of bytes that has `_ROOM` between two fences."""
    pages = np.frombuffer(mmap.mmap(-1, _ROOM + 2 * _FENCE, mmap.MAP_PRIVATE), np.uint8)
    protect = ctypes.CDLL(None).mprotect
    for start in (0, _FENCE + _ROOM):
        address = ctypes.c_void_p(pages.ctypes.data + start)
        assert protect(address, ctypes.c_size_t(_FENCE), _NO_ACCESS) == 0
    return pl.Memory.from_array(pages)


def fenced(desc, index, at_end):
    """A memory whose last byte, or else its first, is next to a fence. `index` picks the pen."""
    span = desc.nbytes - desc.first_byte
    assert span <= _ROOM
    return _pen(index)._window(desc, _FENCE - desc.first_byte + (_ROOM - span) * at_end)


def execute_fenced(pd, args, rng):
    """Executes on copies of the memories, which are then copied back."""
    copies = {
        memory: fenced(memory.desc, index, at_end=rng.random() < 0.7)
        for index, memory in enumerate(dict.fromkeys(args.values()))
    }
    for memory, copy in copies.items():
        copy._bytes().raw[:] = memory._bytes().raw
    fenced_args = {arg: copies[memory] for arg, memory in args.items()}
    pl.Primitive(pd).execute(pl.Stream(pd.engine), fenced_args)
    for memory, copy in copies.items():
        memory._bytes().raw[:] = copy._bytes().raw
