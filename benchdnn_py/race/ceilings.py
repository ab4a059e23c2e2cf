"""The machine's limits, measured once in each run and only when a case needs them."""

import functools
import math
from typing import NamedTuple

import primlib as pl
from benchdnn_py import timing
from benchdnn_py.perf_template import Measurement
from benchdnn_py.race.arena import Arena
from benchdnn_py.workload import Workload
from primlib.testing.peak import fma_workload

_SECONDS = 0.05
_COPIERS = ("onednn", "torch", "numpy")
# Below the first a copy's time is that of its call; past the second no cache helps.
_SMALLEST_COPY, _LARGEST_COPY = 2**16, 2**28
_GPU_PRODUCT_SIZE = 4096


class Limits(NamedTuple):
    """A case's work, and the best rates at which the machine does such work."""

    traffic: int
    bytes_a_second: float
    operations: float = 0
    operations_a_second: float = math.inf

    @property
    def seconds(self) -> float:
        return max(self.traffic / self.bytes_a_second, self.operations / self.operations_a_second)

    def __str__(self) -> str:
        """The limit that binds."""
        if self.seconds > self.traffic / self.bytes_a_second:
            return f"{self.operations_a_second / 1e9:.0f} GF/s"
        return f"{self.bytes_a_second / 1e9:.0f} GB/s"


class Ceilings:
    def __init__(self, arena: Arena) -> None:
        self._arena, self._engine = arena, pl.Engine(*arena.engine)
        self._bytes_a_second = functools.cache(self._copy_rate)
        self._operations_a_second = functools.cache(self._product_rate)

    def limits(self, measured: Measurement, dtype: str) -> Limits:
        traffic = measured.input_bytes + measured.output_bytes
        # Cases share a measurement, rounded down so that it never spills from a cache they fit.
        footprint = min(max(traffic, _SMALLEST_COPY), _LARGEST_COPY)
        footprint -= footprint % 2 ** (footprint.bit_length() - 2)
        limits = Limits(traffic, self._bytes_a_second(footprint))
        if not measured.operations:
            return limits
        rate = self._operations_a_second(dtype)
        return limits._replace(operations=measured.operations, operations_a_second=rate)

    def _copy_rate(self, footprint: int) -> float:
        """Bytes read and written by the best contestant's copy, which meets the same caches."""
        desc = pl.MemoryDesc((footprint // 8,), "f32")
        return footprint / self._best_time(pl.Reorder(desc, desc))

    def _product_rate(self, dtype: str) -> float:
        if self._engine.kind == "gpu":
            desc = pl.MemoryDesc((_GPU_PRODUCT_SIZE,) * 2, dtype)
            return 2 * _GPU_PRODUCT_SIZE**3 / self._best_time(pl.Matmul(desc, desc))
        call, operations = fma_workload(pl.get_num_threads(), dtype)
        return operations / min(timing.sample(timing.on_host(call), _SECONDS))

    def _best_time(self, op: pl.Op) -> float:
        times = self._arena.race(Workload.of(op, self._engine), _SECONDS, only=_COPIERS)
        return min([*times.ours, *times.peers.values()])
