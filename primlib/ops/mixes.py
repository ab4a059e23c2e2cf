"""Weighted sums by tables. Only `primlib.functional` makes this op, and only for the CPU."""

from dataclasses import KW_ONLY
from typing import TypeAlias

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Op, Tensor, reads, writes
from primlib.core.shapes import Shapes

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
        rows = _transposed(self.rows, self.row_weights, src.dims[1])
        columns = _transposed(self.columns, self.column_weights, src.dims[2])
        return dict(zip(self.parameters, (*rows, *columns), strict=True))


def _transposed(places: Places, weights: Weights, size: int) -> tuple[Places, Weights]:
    """For each of the source's places, the results that read it and their weights."""
    readers: list[list[int]] = [[] for _ in range(size)]
    shares: list[list[float]] = [[] for _ in range(size)]
    for result, taps in enumerate(zip(places, weights, strict=True)):
        for place, weight in zip(*taps, strict=True):
            readers[place].append(result)
            shares[place].append(weight)
    return tuple(map(tuple, readers)), tuple(map(tuple, shares))
