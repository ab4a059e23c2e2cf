"""The device interface on CuPy. Only this file and cublas.py use it."""

import array
import collections
import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from primlib.core.dtypes import Array, DataType, numpy_type, size_of
from primlib.core.errors import EngineError, InvalidArgumentsError, OutOfMemoryError
from primlib.gpu.device import Device, Gemm, Geometry, Launch, Queue
from primlib.gpu.source import NVRTC_OPTIONS, kernel_file

try:
    import cupy
    from cupy.cuda import driver, runtime
    from cupy.cuda.function import CPointer
except ImportError as error:
    raise EngineError('the GPU engine needs CuPy: `pip install ".[gpu]"` in a clone') from error

_NO_DEVICE = 100  # cudaErrorNoDevice
_OUT_OF_MEMORY = 2  # in the runtime and in the driver
_PORTABLE_CLUSTER_BLOCKS = 8
_DEFAULT_SHARED_BYTES = 48 << 10
_DEFAULT_STREAM = cupy.cuda.Stream.null


@functools.cache
def open_device(index: int) -> Device:
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status != _NO_DEVICE:
            raise EngineError(
                f"there is no usable NVIDIA driver ({error}): install version 580 or later. "
                "A process forked after its parent used CUDA has none either."
            ) from None
        count = 0
    if count == 0:
        raise EngineError("the driver finds no GPU: check `nvidia-smi` and CUDA_VISIBLE_DEVICES")
    if not 0 <= index < count:
        raise InvalidArgumentsError(f"index is {index}; expected 0 to {count - 1}, a GPU's number")
    return CudaDevice(index, joins_blocks=os.environ.get("PRIMLIB_GPU_JOIN_BLOCKS") == "1")


class CudaDevice:
    def __init__(self, index: int, joins_blocks: bool) -> None:
        """`joins_blocks` allows kernels whose blocks wait for each other, untried on hardware."""
        self.location = index
        self._device = cupy.cuda.Device(index)
        capability = int(self._device.compute_capability)
        if capability < 80:
            raise EngineError(f"GPU {index} is sm_{capability}; expected sm_80 (Ampere) or later")
        attributes = self._device.attributes
        self.multiprocessors: int = attributes["MultiProcessorCount"]
        self.shared_bytes: int = attributes["MaxSharedMemoryPerBlockOptin"]
        self.cluster_blocks = _PORTABLE_CLUSTER_BLOCKS if joins_blocks and capability == 90 else 1
        self.launches_cooperatively = joins_blocks and bool(attributes["CooperativeLaunch"])
        self._pool = cupy.get_default_memory_pool()
        self._returned: collections.deque[tuple[Any, object]] = collections.deque()

    def call(self, queue: Any, function: Callable[..., Any], *arguments: object) -> Any:
        """Calls CuPy with this device and `queue` current, and turns its errors into ours."""
        try:
            with self._device, queue:
                return function(*arguments)
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise OutOfMemoryError(f"GPU {self.location}: {error}") from None
        except (runtime.CUDARuntimeError, driver.CUDADriverError) as error:
            kind = OutOfMemoryError if error.status == _OUT_OF_MEMORY else EngineError
            raise kind(f"GPU {self.location}: {error}") from None

    def zeroed(self, nbytes: int) -> tuple[int, object]:
        self._release_returned()
        address, block = self.scratch(nbytes, _DEFAULT_STREAM)
        self.call(_DEFAULT_STREAM, runtime.memsetAsync, address, 0, nbytes, _DEFAULT_STREAM.ptr)
        return address, block

    def scratch(self, nbytes: int, queue: Queue) -> tuple[int, object]:
        # The pool keeps a block for the stream that asked for it, so reuse is in stream order.
        block = self.call(queue, self._pool.malloc, nbytes)
        return block.ptr, block

    def borrowed(self, owner: object) -> object:
        # Another library may hand a freed array to a stream that does not wait for ours.
        self._release_returned()
        loan = _Loan()
        weakref.finalize(loan, self._give_back, owner).atexit = False
        return loan

    def _give_back(self, owner: object) -> None:
        # An event on the default stream follows the work of every queue.
        self._returned.append((self.call(_DEFAULT_STREAM, _DEFAULT_STREAM.record), owner))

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
        reaches = [
            max(size - 1, 0) * stride for size, stride in zip(dims, byte_strides, strict=True)
        ]
        before = -sum(reach for reach in reaches if reach < 0)
        nbytes = sum(map(abs, reaches)) + size_of(dtype) if all(dims) else 0
        memory = cupy.cuda.UnownedMemory(address - before, nbytes, owner, self.location)
        pointer = cupy.cuda.MemoryPointer(memory, before)
        return cupy.ndarray(tuple(dims), numpy_type(dtype), pointer, byte_strides)

    def queue(self, default: bool = False) -> Any:
        return _DEFAULT_STREAM if default else self.call(_DEFAULT_STREAM, cupy.cuda.Stream)

    def wait(self, queue: Queue) -> None:
        self.call(queue, queue.synchronize)
        self._release_returned()

    def copy(self, dst: int, src: int, nbytes: int, queue: Queue) -> None:
        self.call(queue, runtime.memcpyAsync, dst, src, nbytes, runtime.memcpyDefault, queue.ptr)

    def kernel(self, source: str, name: str, geometry: Geometry, arguments: Array) -> Launch:
        function = self.call(_DEFAULT_STREAM, _compiled, self.location, source, name)
        blocks, threads, shared_bytes, cooperative = geometry
        if shared_bytes > _DEFAULT_SHARED_BYTES:
            limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, self.shared_bytes
            self.call(_DEFAULT_STREAM, driver.funcSetAttribute, function.ptr, *limit)
        # A CPointer is the address of a parameter's bytes. NumPy's way takes microseconds longer.
        grid, block, first = (blocks,), (threads,), CPointer(arguments.ctypes.data)

        def launch(queue: Queue, addresses: Sequence[int], _kept: Array = arguments) -> None:
            second = array.array("Q", addresses)
            parameters = first, CPointer(second.buffer_info()[0])
            self.call(queue, function, grid, block, parameters, shared_bytes, queue, cooperative)

        return launch

    def gemm(self, gemm: Gemm) -> Launch:
        from primlib.gpu.cublas import gemm_launch

        return gemm_launch(self, gemm)


class _Loan:
    pass


@functools.lru_cache(maxsize=1024)
def _compiled(device_index: int, source: str, name: str) -> Any:
    module = cupy.RawModule(code=kernel_file("platform.cuh") + source, options=NVRTC_OPTIONS)
    return module.get_function(name).kernel
