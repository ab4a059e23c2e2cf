"""The selective inner product: a fully connected layer that computes only chosen outputs.

The selection is a CSR pattern of two s32 arguments. Row n of src has the entries from
`SELECTION_OFFSETS[n]` up to `SELECTION_OFFSETS[n + 1]`, and `SELECTION_INDICES` gives each entry
its column, a row of the weights. Rows may be empty, unsorted or hold repeats.
"""

from dataclasses import KW_ONLY
from typing import NamedTuple, get_args

import numpy as np

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES, Array
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import RUNTIME_DIM, MemoryDesc
from primlib.core.op import AttrSupport, Descs, Op, PropKind, Tensor, gradient_of, reads, writes
from primlib.core.post import PostOp
from primlib.core.problem import OpT, Problem
from primlib.core.shapes import Shapes
from primlib.core.tags import Format

SELECTION = (Arg.SELECTION_OFFSETS, Arg.SELECTION_INDICES)

MOST_S32 = 2**31 - 1


class Sizes(NamedTuple):
    rows: int
    features: int
    columns: int
    capacity: int
    """The most entries that a selection can have."""


def sizes_of(descs: Descs) -> Sizes:
    rows, features = descs[Arg.SRC if Arg.SRC in descs else Arg.DIFF_SRC].dims
    columns, _ = descs[Arg.WEIGHTS if Arg.WEIGHTS in descs else Arg.DIFF_WEIGHTS].dims
    return Sizes(rows, features, columns, descs[Arg.SELECTION_INDICES].size)


class _Selective(Op):
    def operations(self, descs: Descs) -> int:
        sizes = sizes_of(descs)
        return 2 * sizes.capacity * sizes.features


class SelectiveInnerProductForward(_Selective):
    """dst[j] = src[n] . weights[c] + bias[c] for entry j, which is in row n and column c.

    Post-ops apply to each entry, and then `softmax` normalises over each row's entries. Past the
    last entry, indices are ignored and dst is 0.
    """

    src: Tensor = reads()
    weights: Tensor = reads()
    bias: Tensor = reads()
    dst: Tensor = writes()
    _: KW_ONLY
    max_selected: int
    softmax: bool = False
    prop_kind: PropKind = "forward_inference"

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        if self.max_selected < 0 and self.max_selected != RUNTIME_DIM:
            raise InvalidArgumentsError(f"max_selected is {self.max_selected}; expected 0 or more")
        shapes.expect(Arg.SRC, ["N", "I"])
        shapes.expect(Arg.WEIGHTS, ["O", "I"])
        shapes.optional(Arg.BIAS, ["O"])
        indices = MemoryDesc((self.max_selected,), "s32")
        shapes.given.setdefault(Arg.SELECTION_INDICES, indices)
        shapes.expect(Arg.SELECTION_INDICES, ["S"])
        shapes.implied(Arg.DST, ["S"], shapes[Arg.SRC].dtype, Format.row_major(1))
        _add_selection(shapes, self)

    def attr_support(self, descs: Descs) -> AttrSupport:
        return AttrSupport(get_args(PostOp))

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        src, weights, dst = descs[Arg.SRC], descs[Arg.WEIGHTS], descs[Arg.DST]
        diff_bias = gradient_of(descs[Arg.BIAS]) if Arg.BIAS in descs else None
        shares, softmax = dst if self.softmax else None, self.softmax
        return (
            SelectiveInnerProductBackwardData(
                dst, weights, gradient_of(src), shares, softmax=softmax
            ),
            SelectiveInnerProductBackwardWeights(
                src, dst, gradient_of(weights), diff_bias, shares, softmax=softmax
            ),
        )


class SelectiveInnerProductBackwardData(_Selective):
    """diff_src[n] = the sum of diff_dst[j] * weights[c] over the entries of row n.

    Under `softmax` it reads forward's dst too, and first takes diff_dst back through the softmax.
    """

    diff_dst: Tensor = reads()
    weights: Tensor = reads()
    diff_src: Tensor = writes()
    dst: Tensor = reads()
    _: KW_ONLY
    softmax: bool = False

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        _expect_gradient(shapes, self.softmax)
        shapes.expect(Arg.WEIGHTS, ["O", "I"])
        shapes.expect(Arg.DIFF_SRC, ["N", "I"])
        _add_selection(shapes, self)


class SelectiveInnerProductBackwardWeights(_Selective):
    """diff_weights[c] = the sum of diff_dst[j] * src[n] over the entries of column c.

    Where it is given, diff_bias[c] is the sum of their diff_dst[j]. `softmax` is as for the data.
    """

    src: Tensor = reads()
    diff_dst: Tensor = reads()
    diff_weights: Tensor = writes()
    diff_bias: Tensor = writes()
    dst: Tensor = reads()
    _: KW_ONLY
    softmax: bool = False

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        shapes.expect(Arg.SRC, ["N", "I"])
        _expect_gradient(shapes, self.softmax)
        shapes.expect(Arg.DIFF_WEIGHTS, ["O", "I"])
        shapes.optional(Arg.DIFF_BIAS, ["O"])
        _add_selection(shapes, self)


def _expect_gradient(shapes: Shapes, softmax: bool) -> None:
    shapes.expect(Arg.DIFF_DST, ["S"])
    if softmax:
        shapes.expect(Arg.DST, ["S"])
    elif Arg.DST in shapes:
        raise InvalidArgumentsError("dst is given; expected it only with softmax=True")


def _add_selection(shapes: Shapes, op: Op) -> None:
    shapes.require_types(FLOAT_TYPES, op.roles)
    rows = shapes.size("N")
    ends = rows if rows == RUNTIME_DIM else rows + 1
    shapes.implied(Arg.SELECTION_OFFSETS, [ends], "s32", Format.row_major(1))
    shapes.implied(Arg.SELECTION_INDICES, ["S"], "s32", Format.row_major(1))
    for name, words in (("N", "rows of src"), ("O", "rows of weights"), ("S", "entries")):
        if shapes.size(name) > MOST_S32:
            raise InvalidArgumentsError(f"there are {shapes.size(name)} {words}; expected < 2**31")


def by_rows(problem: Problem[OpT]) -> Problem[OpT]:
    """The problem with dense vectors, and matrices whose rows are contiguous."""
    return problem.using(
        {
            arg: MemoryDesc(desc.dims, desc.dtype)
            for arg, desc in problem.descs.items()
            if desc.rank < 2 or desc.strides is None or desc.strides[1] != 1
        }
    )


def check_selection(offsets: Array, indices: Array, columns: int) -> None:
    """Refuses a selection by its first fault. `indices` has room for the most entries."""
    lowest = np.concatenate([[0], offsets[:-1]])
    highest = np.where(np.arange(len(offsets)) > 0, len(indices), 0)
    for row in np.flatnonzero((offsets < lowest) | (offsets > highest))[:1]:
        raise out_of_range("offsets", row, offsets[row], lowest[row], highest[row])
    used = indices[: offsets[-1]]
    for entry in np.flatnonzero((used < 0) | (used >= columns))[:1]:
        raise out_of_range("indices", entry, used[entry], 0, columns - 1)


def out_of_range(name: str, place: int, value: int, low: int, high: int) -> InvalidArgumentsError:
    return InvalidArgumentsError(f"selection_{name}[{place}] is {value}; expected {low} to {high}")
