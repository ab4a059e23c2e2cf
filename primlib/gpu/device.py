"""All that the GPU back end asks of a device. `cuda.py` provides it with CuPy.

Addresses are plain integers. Queues are blocking CUDA streams: they run beside each other, but in
order with the default stream, on which buffers are zeroed and CuPy and PyTorch work by default.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from primlib.core.dtypes import Array, DataType


class Queue(Protocol):
    ptr: int

    def synchronize(self) -> None: ...


Launch: TypeAlias = Callable[[Queue, Sequence[int]], None]
"""A kernel of a step: it takes the addresses of the step's buffers, and does not wait."""


class Geometry(NamedTuple):
    blocks: int
    threads: int
    shared_bytes: int = 0
    cooperative: bool = False
    """All the blocks run at once; there may be one for each multiprocessor."""


class GemmOperand(NamedTuple):
    """A batch of column-major matrices, as cuBLAS takes it."""

    dtype: DataType
    transposed: bool
    leading: int
    batch_stride: int


class Gemm(NamedTuple):
    """c = alpha * op(a) @ op(b) + beta * c, where c is m x n."""

    m: int
    n: int
    k: int
    batch: int
    a: GemmOperand
    b: GemmOperand
    c: GemmOperand
    alpha: float = 1.0
    beta: float = 0.0
    tf32: bool = False


class Device(Protocol):
    location: int
    multiprocessors: int
    shared_bytes: int
    """The most shared memory that a block can have."""
    cluster_blocks: int
    """The most blocks of a cluster; 1 on a device that has no clusters."""
    launches_cooperatively: bool

    def __hash__(self) -> int: ...

    def zeroed(self, nbytes: int) -> tuple[int, object]:
        """The address of a new buffer, and its owner."""

    def scratch(self, nbytes: int, queue: Queue) -> tuple[int, object]:
        """A buffer for work on `queue`. Its owner may be dropped once that work is enqueued."""

    def borrowed(self, owner: object) -> object:
        """An owner that keeps another library's array until the queues are done with it."""

    def array(
        self,
        address: int,
        dtype: DataType,
        dims: Sequence[int],
        strides: Sequence[int],
        owner: object,
    ) -> Any:
        """An array over device memory. Strides count elements."""

    def queue(self, default: bool = False) -> Queue: ...

    def wait(self, queue: Queue) -> None: ...

    def copy(self, dst: int, src: int, nbytes: int, queue: Queue) -> None:
        """Either side may be host memory."""

    def kernel(self, source: str, name: str, geometry: Geometry, arguments: Array) -> Launch:
        """Compiles, through a cache, a kernel with two parameters, both structs.

        The first is the bytes of `arguments`, and the second the addresses of its launch.
        """

    def gemm(self, gemm: Gemm) -> Launch:
        """Its launch takes the addresses of a, b and c."""
