"""A reduction over any axes, as folds of a dense tensor."""

import math
from collections.abc import Sequence

from primlib.core.dtypes import DataType
from primlib.core.memory_desc import Dims, MemoryDesc, dense
from primlib.core.program import Temporary
from primlib.core.stages import Stage, View, with_operands
from primlib.core.tags import Format
from primlib.ops.composite import Fold, Operator


def foldable(desc: MemoryDesc, kept: Dims) -> MemoryDesc:
    """The nearest dense layout with no padding on the axes where `kept` differs from its dims."""
    format = desc.format or Format.row_major(desc.rank)
    padded = [axis for axis in _reduced(desc, kept) if desc.dims[axis] % format.block_size(axis)]
    return desc.with_format(format.without_blocks(padded))


def folds(
    source: View, stages: Sequence[Stage], kept: Dims, operator: Operator, real: DataType
) -> tuple[list[Fold], View]:
    """The folds, and their result of dims `kept`. Source and operands share a foldable layout."""
    desc, reduced = source.desc, _reduced(source.desc, kept)
    assert desc.format
    sizes, result = alternating_runs(desc, kept), []
    while len(sizes) > 1:
        # The longest run goes first and leaves the least; an empty one leaves nothing to read.
        place = max(range(1, len(sizes), 2), key=lambda place: sizes[place] or math.inf)
        outer, inner = math.prod(sizes[:place]), math.prod(sizes[place + 1 :])
        dims, partial = (outer, sizes[place], inner), MemoryDesc((outer, inner), real)
        dst = View(Temporary(partial.nbytes), partial)
        stages = with_operands(stages, _row_major, dims)
        result.append(Fold(_row_major(source, dims), stages, dst, operator))
        source, stages = dst, ()
        sizes[place - 1 : place + 2] = [sizes[place - 1] * sizes[place + 1]]
    return result, View(source.buffer, dense(kept, real, desc.format.without_blocks(reduced)))


def alternating_runs(desc: MemoryDesc, kept: Dims) -> list[int]:
    """The sizes of the kept and reduced runs of memory in turn; the first and last are kept."""
    assert desc.format
    order, blocks = desc.format
    runs = [(desc.padded_dims[axis] // desc.format.block_size(axis), axis) for axis in order]
    runs += [(size, axis) for axis, size in blocks]
    sizes, reduced = [1], _reduced(desc, kept)
    for size, axis in runs:
        if size != 1:
            if (axis in reduced) == bool(len(sizes) % 2):
                sizes.append(1)
            sizes[-1] *= size
    return sizes + ([1] * (1 - len(sizes) % 2) if len(sizes) > 1 else [1, 1])


def _reduced(desc: MemoryDesc, kept: Dims) -> list[int]:
    return [axis for axis, size in enumerate(kept) if size == 1 or size != desc.dims[axis]]


def _row_major(view: View, dims: Dims) -> View:
    return View(view.buffer, MemoryDesc(dims, view.desc.dtype))
