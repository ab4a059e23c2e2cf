"""The machine's limits, measured once in each run and only when a case needs them."""

import functools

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


class Ceilings:
    def __init__(self, arena: Arena) -> None:
        self._arena, self._engine = arena, pl.Engine(*arena.engine)
        self._bytes_a_second = functools.cache(self._copy_rate)
        self._operations_a_second = functools.cache(self._product_rate)

    def share(self, measured: Measurement, seconds: float, dtype: str) -> tuple[float, str]:
        """How near `seconds` is to the limit that binds, and that limit in words."""
        traffic = measured.input_bytes + measured.output_bytes
        # Cases share a measurement, rounded down so that it never spills from a cache they fit.
        footprint = min(max(traffic, _SMALLEST_COPY), _LARGEST_COPY)
        footprint -= footprint % 2 ** (footprint.bit_length() - 2)
        bandwidth = self._bytes_a_second(footprint)
        limits = [(traffic / bandwidth / seconds, f"{bandwidth / 1e9:.0f} GB/s")]
        if measured.operations:
            rate = self._operations_a_second(dtype if self._engine.kind == "gpu" else "f32")
            limits.append((measured.operations / rate / seconds, f"{rate / 1e9:.0f} GF/s"))
        return max(limits)

    def _copy_rate(self, footprint: int) -> float:
        """Bytes read and written by the best contestant's copy, which meets the same caches."""
        desc = pl.MemoryDesc((footprint // 8,), "f32")
        return footprint / self._best_time(pl.Reorder(desc, desc))

    def _product_rate(self, dtype: str) -> float:
        if self._engine.kind == "gpu":
            desc = pl.MemoryDesc((_GPU_PRODUCT_SIZE,) * 2, dtype)
            return 2 * _GPU_PRODUCT_SIZE**3 / self._best_time(pl.Matmul(desc, desc))
        call, operations = fma_workload(pl.get_num_threads())
        return operations / min(timing.sample(timing.on_host(call), _SECONDS))

    def _best_time(self, op: pl.Op) -> float:
        times = self._arena.race(Workload.of(op, self._engine), _SECONDS, only=_COPIERS)
        return min([*times.ours, *times.peers.values()])
