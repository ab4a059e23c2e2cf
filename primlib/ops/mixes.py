"""Weighted sums by tables. The op is for `primlib.functional` and resampling, on the CPU only."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY
from typing import Any, TypeAlias

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Op, Tensor, reads, writes
from primlib.core.shapes import Shapes

# Measured on Zen 5, where joining makes such planes 2 to 4 times as fast.
_SHORT_ROW, _SMALL_PLANE, _FEW_TAPS = 32, 4096, 3

Taps: TypeAlias = Sequence[Sequence[tuple[int, float]]]
"""For each place in the result, the places that it reads with their weights."""
Places: TypeAlias = tuple[tuple[int, ...], ...]
Weights: TypeAlias = tuple[tuple[float, ...], ...]


class Mix(Op):
    """dst[o, y, x, i] = the sum of src[o, r, c, i] over r in rows[y] and c in columns[x].

    Each term is multiplied by the weights that stand in the same places as its r and its c.
    """

    src: Tensor = reads()
    dst: Tensor = writes()
    _: KW_ONLY
    rows: Places
    row_weights: Weights
    columns: Places
    column_weights: Weights

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        shapes.expect(Arg.SRC, ["outer", "height", "width", "inner"])
        shapes.output(Arg.DST, ["outer", len(self.rows), len(self.columns), "inner"], Arg.SRC)
        shapes.require_types(("f32", "bf16", "f16"))

    def transposed(self, src: MemoryDesc) -> dict[str, Places | Weights]:
        """The parameters of the mix that takes the gradient of dst to that of `src`."""
        tables = (self.rows, self.row_weights), (self.columns, self.column_weights)
        rows, columns = (
            transposed(list(map(zip, *table)), size)
            for table, size in zip(tables, src.dims[1:3], strict=True)
        )
        return _fields(rows, columns)


def transposed(table: Sequence[Iterable[tuple[int, float]]], size: int) -> Taps:
    """For each of the source's places, the results that read it and their weights."""
    readers: list[list[tuple[int, float]]] = [[] for _ in range(size)]
    for result, taps in enumerate(table):
        for place, weight in taps:
            readers[place].append((result, weight))
    return readers


def as_mix(
    tables: Sequence[Taps], sizes: Sequence[int], inner: int
) -> tuple[tuple[int, int], dict[str, Any]]:
    """The height and width of src, and the parameters, for neighbouring axes of `sizes`."""
    cut = len(tables) - 1 - _joins_rows(tables, (sizes[-1], inner))
    rows, columns = _combined(tables[:cut], sizes[:cut]), _combined(tables[cut:], sizes[cut:])
    return (math.prod(sizes[:cut]), math.prod(sizes[cut:])), _fields(rows, columns)


def _joins_rows(tables: Sequence[Taps], row_dims: Sequence[int]) -> bool:
    """Whether a plane is best mixed as one row: its own fill few vectors, and taps are few."""
    if len(tables) < 2 or math.prod(row_dims) >= _SHORT_ROW:
        return False
    is_small = len(tables[-2]) * len(tables[-1]) <= _SMALL_PLANE
    return is_small and all(len(taps) <= _FEW_TAPS for table in tables[-2:] for taps in table)


def _combined(tables: Sequence[Taps], sizes: Sequence[int]) -> Taps:
    """The mix along several axes of `sizes`, seen as one."""
    whole: Taps = [[(0, 1.0)]]
    for table, size in zip(tables, sizes, strict=True):
        whole = [
            [
                (outer * size + place, share * weight)
                for outer, share in old
                for place, weight in new
            ]
            for old in whole
            for new in table
        ]
    return whole


def _fields(rows: Taps, columns: Taps) -> dict[str, Any]:
    """The places and the weights of each."""
    parts = (
        tuple([tuple([tap[part] for tap in taps]) for taps in table])
        for table in (rows, columns)
        for part in (0, 1)
    )
    return dict(zip(Mix.parameters, parts, strict=True))
