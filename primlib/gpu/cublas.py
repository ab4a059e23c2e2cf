"""cuBLAS through CuPy. It loads at the first product, since it takes a second and much memory."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from primlib.core.errors import EngineError, OutOfMemoryError
from primlib.gpu.cuda import CudaDevice
from primlib.gpu.device import Gemm, Launch, Queue

try:
    from cupy.cuda import runtime
    from cupy_backends.cuda.libs import cublas
except ImportError as error:
    raise EngineError(
        'products on the GPU need cuBLAS: `pip install ".[gpu]"` in a clone'
    ) from error

_TYPES = {
    "f32": runtime.CUDA_R_32F,
    "f64": runtime.CUDA_R_64F,
    "f16": runtime.CUDA_R_16F,
    "bf16": runtime.CUDA_R_16BF,
}
# Without it, partial sums of a 16-bit result may be kept in 16 bits. CuPy does not name it.
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_ALLOCATION_FAILED = 3


class _Handles(threading.local):
    """A handle holds the current stream, so each thread has its own for each device."""

    def __init__(self) -> None:
        self._by_device: dict[int, _Handle] = {}

    def pointer(self, index: int) -> Any:
        if index not in self._by_device:
            self._by_device[index] = _Handle()
        return self._by_device[index].pointer


class _Handle:
    def __init__(self) -> None:
        self.pointer = cublas.create()
        weakref.finalize(self, cublas.destroy, self.pointer).atexit = False
        cublas.setMathMode(self.pointer, _DISALLOW_REDUCED_PRECISION_REDUCTION)


_handles = _Handles()


def gemm_launch(device: CudaDevice, gemm: Gemm) -> Launch:
    m, n, k, batch, a, b, c, alpha, beta, tf32 = gemm
    compute = (
        cublas.CUBLAS_COMPUTE_32F_FAST_TF32
        if tf32 and a.dtype == "f32"
        else cublas.CUBLAS_COMPUTE_32F
    )
    compute = cublas.CUBLAS_COMPUTE_64F if c.dtype == "f64" else compute
    scalars = np.array([alpha, beta], np.float64 if c.dtype == "f64" else np.float32)
    alpha_at, beta_at = scalars.ctypes.data, scalars.ctypes.data + scalars.itemsize
    head = (int(a.transposed), int(b.transposed), m, n, k, alpha_at)
    function = cublas.gemmEx if batch == 1 else cublas.gemmStridedBatchedEx
    a_rest, b_rest, c_rest = (
        (_TYPES[each.dtype], each.leading, each.batch_stride)[: 2 + (batch > 1)]
        for each in (a, b, c)
    )
    tail = (batch, compute, cublas.CUBLAS_GEMM_DEFAULT)[batch == 1 :]

    def multiply(a_at: int, b_at: int, c_at: int, _kept: Any = scalars) -> None:
        try:
            handle = _handles.pointer(device.location)
            function(handle, *head, a_at, *a_rest, b_at, *b_rest, beta_at, c_at, *c_rest, *tail)
        except cublas.CUBLASError as error:
            kind = OutOfMemoryError if error.status == _ALLOCATION_FAILED else EngineError
            raise kind(f"cuBLAS on GPU {device.location}: {error}") from None

    def launch(queue: Queue, addresses: Sequence[int]) -> None:
        device.call(queue, multiply, *addresses)

    return launch
