"""A device for tests: the GPU engine's own Python and CUDA text, run on the host.

It cannot see PTX, races between blocks or the order of streams.
"""

import ctypes
import functools
import hashlib
import mmap
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from primlib import OutOfMemoryError
from primlib.core.arrays import flat_array
from primlib.core.dtypes import convert, size_of
from primlib.gpu.source import NVRTC_OPTIONS, kernel_file
from tests.gpu.emulator.nvrtc import check_compiles

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / "build" / "emulator"
MEMORY_BYTES = 1 << 32

# A misaligned access traps, as on a GPU.
KERNEL_FLAGS = ["-O0", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]

_libc = ctypes.CDLL(None)
_one_launch_at_a_time = threading.Lock()


class Queue:
    ptr = 0

    def synchronize(self):
        pass


class EmulatedDevice:
    # Few, so that small shapes take the paths that large ones do on a GPU.
    location, multiprocessors, shared_bytes = 0, 3, 96 << 10

    def __init__(self, checks_nvrtc=False, joins_blocks=False):
        self.cluster_blocks, self.launches_cooperatively = 1 + joins_blocks, joins_blocks
        self._checks_nvrtc = checks_nvrtc

    def zeroed(self, nbytes):
        """The buffer ends within 16 bytes of a page that faults."""
        if nbytes > MEMORY_BYTES:
            raise OutOfMemoryError(f"the emulated GPU has no room for {nbytes} bytes")
        rounded = nbytes + -nbytes % 16
        usable = rounded + -rounded % mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, usable + 2 * mmap.PAGESIZE), np.uint8)
        end = pages.ctypes.data + mmap.PAGESIZE + usable
        for guard in (pages.ctypes.data, end):
            _libc.mprotect(ctypes.c_void_p(guard), mmap.PAGESIZE, 0)
        return end - rounded, pages

    def scratch(self, nbytes, queue):
        address, owner = self.zeroed(nbytes)
        ctypes.memset(address, 0xFF, nbytes)
        return address, owner

    def borrowed(self, owner):
        return owner

    def array(self, address, dtype, dims, strides, owner):
        return _strided(address, dtype, dims, strides, owner)

    def queue(self, default=False):
        return Queue()

    def wait(self, queue):
        pass

    def copy(self, dst, src, nbytes, queue):
        ctypes.memmove(dst, src, nbytes)

    def kernel(self, source, name, geometry, arguments):
        assert geometry.shared_bytes <= self.shared_bytes
        assert not geometry.cooperative or geometry.blocks <= self.multiprocessors

        def launch(queue, addresses):
            if self._checks_nvrtc:
                _check_compiles_once(source)
            library, buffers = _kernel_library(source, name), np.array(addresses, np.uint64)
            *sizes, cluster = (ctypes.c_int * 3).in_dll(library, "facts")
            given = [arguments.nbytes, buffers.nbytes]
            assert given == sizes, f"{name} takes parameters of {sizes} bytes, and gets {given}"
            with _one_launch_at_a_time:
                fault = _scheduler().launch(
                    library.entry,
                    ctypes.c_void_p(arguments.ctypes.data),
                    ctypes.c_void_p(buffers.ctypes.data),
                    geometry.blocks,
                    geometry.threads,
                    geometry.blocks if geometry.cooperative else cluster,
                    ctypes.c_size_t(geometry.shared_bytes),
                )
            assert not fault, f"{name}: {fault.decode()}"

        return launch

    def gemm(self, gemm):
        m, n, k, batch, a, b, c, alpha, beta, _ = gemm
        assert a.dtype == b.dtype
        assert c.dtype == a.dtype or (c.dtype == "f32" and size_of(a.dtype) == 2)
        assert not c.transposed

        def matrices(operand, address, rows, columns):
            assert operand.leading >= max(columns if operand.transposed else rows, 1)
            strides = (operand.leading, 1) if operand.transposed else (1, operand.leading)
            dims = (batch, rows, columns)
            return _strided(address, operand.dtype, dims, (operand.batch_stride, *strides))

        def launch(queue, addresses):
            left, right, result = map(matrices, (a, b, c), addresses, (m, k, m), (k, n, n))
            with np.errstate(all="ignore"):
                values = alpha * (left.astype(np.float64) @ right.astype(np.float64))
                if beta:
                    values += beta * result.astype(np.float64)
            result[...] = convert(values, c.dtype)

        return launch


def _strided(address, dtype, dims, strides, owner=None):
    first = flat_array(address, size_of(dtype), dtype, owner=owner)
    bits = first.view(f"u{first.itemsize}")
    byte_strides = [stride * first.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(bits, dims, byte_strides).view(first.dtype)


@functools.cache
def _check_compiles_once(source):
    """Test processes share a record of the kernels that have passed."""
    record = CACHE / f"{_digest(kernel_file('platform.cuh'), source, NVRTC_OPTIONS)}.compiles"
    if not record.exists():
        check_compiles(source)
        CACHE.mkdir(parents=True, exist_ok=True)
        record.touch()


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@functools.cache
def _scheduler():
    library = _compiled((HERE / "scheduler.cpp").read_text(), ["-O2"], ctypes.RTLD_GLOBAL)
    library.launch.restype = ctypes.c_char_p
    return library


@functools.cache
def _kernel_library(source, name):
    _scheduler()
    cluster = re.search(r"#define CLUSTER (\d+)", source)
    export = f"EXPORT_KERNEL({name}, {cluster[1] if cluster else 1})"
    return _compiled(f"{(HERE / 'platform.h').read_text()}\n{source}\n{export}", KERNEL_FLAGS)


def _compiled(text, flags, mode=ctypes.RTLD_LOCAL):
    """Builds are kept by the hash of their text."""
    path = CACHE / f"{_digest(text, flags)}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            command = [
                os.environ.get("CXX", "c++"),
                "-std=c++17",
                "-shared",
                "-fPIC",
                "-pipe",
                *flags,
            ]
            command += [
                "-fvisibility-inlines-hidden",
                f"-I{HERE}",
                "-xc++",
                "-",
                "-o",
                f"{folder}/out",
            ]
            if mode == ctypes.RTLD_LOCAL:
                command += ["-Wl,-Bsymbolic", "-nodefaultlibs", "-lgcc", "-lm"]
            done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
            assert done.returncode == 0, done.stderr
            Path(folder, "out").replace(path)
    return ctypes.CDLL(str(path), mode)
