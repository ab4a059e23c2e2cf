"""The device interface on CuPy. Only this file and cublas.py use it."""

import collections
import contextlib
import functools
import struct
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from primlib.core.dtypes import NUMPY_TYPES, Array, DataType, size_of
from primlib.core.errors import EngineError, InvalidArgumentsError, OutOfMemoryError
from primlib.gpu.device import Device, Gemm, Geometry, Launch, Queue
from primlib.gpu.source import NVRTC_OPTIONS, kernel_file

try:
    import cupy
    from cupy.cuda import driver, runtime
except ImportError as error:
    raise EngineError(
        'the GPU engine needs CuPy: install primlib\'s "gpu" extra, or `pip install cupy-cuda13x`'
    ) from error

_NO_DEVICE = 100  # cudaErrorNoDevice
_OUT_OF_MEMORY = 2  # in the runtime and in the driver
_PORTABLE_CLUSTER_BLOCKS = 8
_DEFAULT_SHARED_BYTES = 48 << 10
_CUDA_ERRORS = (runtime.CUDARuntimeError, driver.CUDADriverError)


@functools.cache
def open_device(index: int) -> Device:
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status != _NO_DEVICE:
            raise EngineError(
                f"no usable NVIDIA driver ({error}): install one for CUDA 13, version 580 or later. "
                "A process forked after it used CUDA has none either."
            ) from None
        count = 0
    if count == 0:
        raise EngineError("the driver finds no GPU: check `nvidia-smi` and CUDA_VISIBLE_DEVICES")
    if not 0 <= index < count:
        raise InvalidArgumentsError(
            f"index is {index}; expected 0 to {count - 1}, one for each GPU"
        )
    return CudaDevice(index)


class CudaDevice:
    def __init__(self, index: int) -> None:
        self.location = index
        self._device = cupy.cuda.Device(index)
        capability = int(self._device.compute_capability)
        if capability < 80:
            raise EngineError(f"GPU {index} is sm_{capability}; expected sm_80 (Ampere) or later")
        attributes = self._device.attributes
        self.multiprocessors: int = attributes["MultiProcessorCount"]
        self.shared_bytes: int = attributes["MaxSharedMemoryPerBlockOptin"]
        self.cluster_blocks = _PORTABLE_CLUSTER_BLOCKS if capability == 90 else 1
        self.can_cooperate = bool(attributes["CooperativeLaunch"])
        self._pool = cupy.get_default_memory_pool()
        self._returned: collections.deque[tuple[Any, object]] = collections.deque()

    @contextlib.contextmanager
    def current(self, queue: Any = cupy.cuda.Stream.null) -> Iterator[None]:
        """Makes this device and `queue` CuPy's current ones, and turns its errors into ours."""
        try:
            with self._device, queue:
                yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise OutOfMemoryError(f"GPU {self.location}: {error}") from None
        except _CUDA_ERRORS as error:
            kind = OutOfMemoryError if error.status == _OUT_OF_MEMORY else EngineError
            raise kind(f"GPU {self.location}: {error}") from None

    def zeroed(self, nbytes: int) -> tuple[int, object]:
        self._release_returned()
        with self.current():
            block = self._pool.malloc(nbytes)
            runtime.memsetAsync(block.ptr, 0, nbytes, 0)
        return block.ptr, block

    def scratch(self, nbytes: int, queue: Queue) -> tuple[int, object]:
        # The pool keeps a block for the stream that asked for it, so reuse is in stream order.
        with self.current(queue):
            block = self._pool.malloc(nbytes)
        return block.ptr, block

    def borrowed(self, owner: object) -> object:
        self._release_returned()
        return _Loan(self, owner)

    def give_back(self, owner: object) -> None:
        # An event on the default stream follows the work of every queue.
        with self.current():
            event = cupy.cuda.Event(disable_timing=True)
            event.record()
        self._returned.append((event, owner))

    def _release_returned(self) -> None:
        with contextlib.suppress(IndexError):
            while (oldest := self._returned.popleft())[0].done:
                pass
            self._returned.appendleft(oldest)

    def array(
        self,
        address: int,
        dtype: DataType,
        dims: Sequence[int],
        strides: Sequence[int],
        owner: object,
    ) -> Any:
        byte_strides = tuple(stride * size_of(dtype) for stride in strides)
        reaches = [(size - 1) * stride for size, stride in zip(dims, byte_strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        nbytes = sum(map(abs, reaches)) + size_of(dtype)
        memory = cupy.cuda.UnownedMemory(address - before, nbytes, owner, self.location)
        pointer = cupy.cuda.MemoryPointer(memory, before)
        return cupy.ndarray(tuple(dims), NUMPY_TYPES[dtype], pointer, byte_strides)

    def queue(self, default: bool = False) -> Any:
        with self.current():
            return cupy.cuda.Stream.null if default else cupy.cuda.Stream()

    def wait(self, queue: Queue) -> None:
        with self.current():
            queue.synchronize()
        self._release_returned()

    def copy(self, dst: int, src: int, nbytes: int, queue: Queue) -> None:
        with self.current():
            runtime.memcpyAsync(dst, src, nbytes, runtime.memcpyDefault, queue.ptr)

    def kernel(self, source: str, name: str, geometry: Geometry, arguments: Array) -> Launch:
        function = _compiled(self, source, name)
        blocks, threads, shared_bytes, cooperative = geometry
        if shared_bytes > _DEFAULT_SHARED_BYTES:
            with self.current():
                attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.funcSetAttribute(function.ptr, attribute, self.shared_bytes)
        grid, block, first = (blocks, 1, 1), (threads, 1, 1), _by_value(arguments.tobytes())
        index, current_index = self.location, runtime.getDevice

        def launch(queue: Queue, addresses: Sequence[int]) -> None:
            parameters = (first, _by_value(struct.pack(f"{len(addresses)}Q", *addresses)))
            if current_index() == index:
                with contextlib.suppress(driver.CUDADriverError):
                    return function(grid, block, parameters, shared_bytes, queue, cooperative)
            with self.current():
                function(grid, block, parameters, shared_bytes, queue, cooperative)

        return launch

    def gemm(self, gemm: Gemm) -> Launch:
        from primlib.gpu.cublas import gemm_launch

        return gemm_launch(self, gemm)


class _Loan:
    """Another library's allocator may hand a freed array to a stream that does not wait for ours."""

    def __init__(self, device: CudaDevice, owner: object) -> None:
        weakref.finalize(self, device.give_back, owner).atexit = False


def _by_value(data: bytes) -> Array:
    """CuPy passes a NumPy array of one element as a struct."""
    return np.frombuffer(data, _struct_type(len(data)))


@functools.cache
def _struct_type(nbytes: int) -> np.dtype[np.void]:
    return np.dtype((np.void, nbytes))


@functools.lru_cache(maxsize=1024)
def _compiled(device: CudaDevice, source: str, name: str) -> Any:
    with device.current():
        module = cupy.RawModule(code=kernel_file("platform.cuh") + source, options=NVRTC_OPTIONS)
        return module.get_function(name).kernel
