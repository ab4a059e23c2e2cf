"""What a peer is asked to do, and how it answers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

import primlib as pl
from benchdnn_py.timing import Stopwatch
from primlib import Arg

Array = NDArray[Any]
Calls = Iterator[Callable[[], Any]]
K = TypeVar("K")
V = TypeVar("V")

_SAMPLE_SIZE = 4096
# Wide enough for a peer's fast approximations and 16-bit sums; a different function is far off.
_TOLERANCE_OF_F32, _TOLERANCE_OF_SHORT_TYPES = 2e-3, 3e-2


class Unsupported(Exception):
    """The peer sits this job out. The message says what it lacks."""


def require(condition: object, missing: str) -> None:
    if not condition:
        raise Unsupported(f"no {missing}")


def lookup(table: Mapping[K, V], key: K) -> V:
    require(key in table, str(getattr(key, "__name__", key)))
    return table[key]


class Activated(partial[Any]):
    """A call that applies the job's activations itself."""


class Entry(NamedTuple):
    """One way to do a job."""

    stopwatch: Stopwatch
    outputs: Callable[[], Mapping[Arg, Array]]
    """The logical values that the latest run gave."""


def sample_of(values: Array) -> Array:
    """The same scattered elements of any array of this shape."""
    places = (np.random.default_rng(0).random(_SAMPLE_SIZE) * values.size).astype(int)[
        : values.size
    ]
    return values.flat[places].astype(np.float64)


def aligned_bytes(count: int) -> Array:
    """Zeros from primlib's allocator, so that all contestants have its alignment and page size."""
    return np.asarray(pl.Memory(pl.MemoryDesc((count,), "u8"), pl.Engine("cpu")).raw)


@dataclass(frozen=True)
class Job:
    op: Any
    attr: pl.Attr
    engine: tuple[str, int]
    descs: Mapping[Arg, pl.MemoryDesc]
    """The layouts that primlib runs on."""
    free: frozenset[Arg]
    """The arguments that were left as `any`: a peer may lay them out and pack them as it likes."""
    numpy_types: Mapping[Arg, np.dtype[Any]]
    input_files: Mapping[Arg, Path]
    expected: Mapping[Arg, Array]
    """A sample of each of primlib's outputs."""
    _arrays: dict[Arg, Array] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> dict[Arg, Array]:
        """Logical values, row-major. All peers share their pages."""
        return {
            arg: np.asarray(np.memmap(file, self.numpy_types[arg], "c", shape=self.descs[arg].dims))
            for arg, file in self.input_files.items()
        }

    @property
    def outputs(self) -> list[Arg]:
        return list(self.expected)

    def with_free_tag(self, tag: str) -> "Job":
        """The same job with the free arguments in the layout that the peer likes."""
        chosen = {arg: self.descs[arg].with_tag(tag) for arg in self.free}
        return replace(self, descs={**self.descs, **chosen}, _arrays={})

    def strides(self, arg: Arg) -> tuple[int, ...]:
        """The argument's own strides; row-major ones where it has blocks or runs backwards."""
        desc = self.descs[arg]
        if desc.strides is None or min(desc.strides, default=0) < 0:
            desc = pl.MemoryDesc(desc.dims, desc.dtype)
        return desc.strides or ()

    def axis_order(self, arg: Arg) -> list[int]:
        """The axes of `array(arg)` from outermost to innermost."""
        strides = self.strides(arg)
        return sorted(range(len(strides)), key=lambda axis: -strides[axis])

    def array(self, arg: Arg) -> Array:
        """The argument as a host array of its logical shape. An input holds its values."""
        if arg not in self._arrays:
            dims, dtype, strides = self.descs[arg].dims, self.numpy_types[arg], self.strides(arg)
            buffer = aligned_bytes(pl.MemoryDesc(dims, dtype, strides=strides).nbytes)
            steps = [stride * dtype.itemsize for stride in strides]
            self._arrays[arg] = np.ndarray(dims, dtype, buffer, strides=steps)
            if arg in self.inputs:
                self._arrays[arg][...] = self.inputs[arg]
        return self._arrays[arg]

    def output_arrays(self) -> dict[Arg, Array]:
        return {arg: self.array(arg) for arg in self.outputs}

    def activations(self) -> list[pl.post.Eltwise]:
        """The post-ops, for a peer that takes no attributes but element-wise ones."""
        activations = [each for each in self.attr.post_ops if isinstance(each, pl.post.Eltwise)]
        require(self.attr == pl.Attr(activations), "attributes of this kind")
        return activations

    def require_no_attributes(self) -> None:
        require(self.attr == pl.Attr(), "attributes")

    def require_plain_copy(self) -> None:
        """For a peer whose reorder is an array's own copy and cast."""
        src, dst = self.numpy_types[Arg.SRC], self.numpy_types[Arg.DST]
        require(dst.kind not in "iu" or np.can_cast(src, dst), "cast that rounds and saturates")
        require(all(desc.strides is not None for desc in self.descs.values()), "blocked layouts")

    def check(self, outputs: Mapping[Arg, Array]) -> None:
        is_short = any(dtype.itemsize < 4 for dtype in self.numpy_types.values())
        tolerance = _TOLERANCE_OF_SHORT_TYPES if is_short else _TOLERANCE_OF_F32
        for arg, values in outputs.items():
            expected = self.expected[arg]
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            margin = tolerance * scale + (self.numpy_types[arg].kind in "iu")
            if not np.allclose(sample_of(values), expected, rtol=0, atol=margin, equal_nan=True):
                raise Unsupported("ITS VALUES DIFFER FROM PRIMLIB'S")


Entries = Callable[[Job], Iterator[Entry]]
