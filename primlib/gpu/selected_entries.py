"""The entries of the selective inner product: each alone, or picked from the dense product."""

from collections.abc import Sequence

from primlib.core.args import Arg
from primlib.core.dtypes import size_of
from primlib.core.lazy import lazy
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.core.program import Step
from primlib.core.stages import View, result_stages, view
from primlib.gpu import selection
from primlib.gpu.device import Device, Launch, Queue
from primlib.gpu.formula import Formula, Operands, by_alignment
from primlib.gpu.gemm import gemm_step, matrix_layout
from primlib.gpu.product import allows_tf32
from primlib.gpu.source import definitions, power_of_two_above
from primlib.ops.product import transposed
from primlib.ops.selective_inner_product import SELECTION, sizes_of

# The share of all outputs from which cuBLAS is faster, by the bytes of a factor's element.
_DENSE_SHARES = {2: 0.01, 4: 0.05, 8: 0.03}
# The dense product is made in parts of this size, which stay in a large GPU's cache.
_PART_BYTES = 32 << 20
# Enough blocks to fill a multiprocessor a few times over.
_THREADS_PER_MULTIPROCESSOR = 8192


def entries_step(device: Device, problem: Problem[Op], results: View) -> Step:
    """Checks the selection, and then writes each entry, with its bias and post-ops."""
    entries = _Entries(device, problem, results)
    return Step(entries, (*entries.check.buffers, *entries.buffers))


class _Entries:
    def __init__(self, device: Device, problem: Problem[Op], results: View) -> None:
        self._device, self._problem, self._sizes = device, problem, sizes_of(problem.descs)
        self._src, self._weights = src, weights = problem[Arg.SRC], problem[Arg.WEIGHTS]
        formula = Formula("value")
        if Arg.BIAS in problem:
            formula = Formula("(value + in[0])", (view(problem, Arg.BIAS),))
        formula = formula.then(result_stages(problem), view(problem, Arg.DST))
        self._operands = Operands(formula, results)
        self.check = selection.Check(device, self._sizes)
        operands = (each.buffer for each in self._operands.views)
        self.buffers = (*operands, *SELECTION, self.check.row_of, Arg.SRC, Arg.WEIGHTS)

        widest, every_row = selection.widest_lanes([src, weights]), range(self._sizes.rows)
        self._sparse = by_alignment(
            lambda aligned: self._dots(every_row, src, widest if aligned else 1)
        )
        self._dense_from = float("inf")
        if src.dtype == weights.dtype and src.size and all(map(matrix_layout, (src, weights))):
            share = _DENSE_SHARES[size_of(src.dtype)]
            self._dense_from = max(share * self._sizes.rows * self._sizes.columns, 1)

    def __call__(self, queue: Queue, addresses: Sequence[int]) -> None:
        first = len(self.check.buffers)
        is_dense = self.check(queue, addresses[:first]) >= self._dense_from
        (self._dense if is_dense else self._sparse)(queue, addresses[first:])

    def _dense(self, queue: Queue, addresses: Sequence[int]) -> None:
        *others, src, weights = addresses
        nbytes, parts = self._parts
        room, _kept_until_return = self._device.scratch(nbytes, queue)
        for multiply, pick in parts:
            multiply(queue, (weights, src, room))
            pick(queue, (*others, room, weights))

    @lazy
    def _parts(self) -> tuple[int, list[tuple[Launch, Launch]]]:
        """The bytes of the largest part, and the product and the picking for each."""
        (rows, features, columns, _), problem = self._sizes, self._problem
        line = MemoryDesc((1, columns), "f64" if self._src.dtype == "f64" else "f32")
        height = min(max(_PART_BYTES // line.nbytes, 1), rows)
        parts = []
        for first in range(0, rows, height):
            part = range(first, min(first + height, rows))
            left = View(Arg.SRC, self._src.submemory((len(part), features), (first, 0)))
            right = transposed(view(problem, Arg.WEIGHTS))
            sums = View(Arg.DST, MemoryDesc((len(part), columns), line.dtype))
            step = gemm_step(self._device, left, right, sums, 0.0, allows_tf32(problem.attr))
            assert step.buffers[0] is Arg.WEIGHTS
            parts.append((step.kernel, self._dots(part, sums.desc, lanes=0)))
        return height * line.nbytes, parts

    def _dots(self, part: range, src: MemoryDesc, lanes: int) -> Launch:
        """With no `lanes`, `src` is the dense product of the rows in `part`."""
        (rows, features, _, capacity), operands = self._sizes, self._operands
        group = min(power_of_two_above(features // lanes), selection.WARP) if lanes else 1
        prelude = (
            operands.prelude(1, [True] * len(operands.views), extra_buffers=5)
            + selection.aliases({"Src": src.dtype, "Weights": self._weights.dtype})
            + definitions({"kLanes": lanes or 1, "kIsDense": not lanes})
        )
        strides = [
            (each.desc.axes[0][0].stride, each.buffer is Arg.BIAS) for each in operands.views
        ]
        words = (
            *(part.start, part.stop, rows, capacity, features),
            *(*selection.rows_words(src), *selection.rows_words(self._weights)),
            *(each.desc.offset for each in operands.views),
            *(0 if is_bias else stride for stride, is_bias in strides),
            *(stride if is_bias else 0 for stride, is_bias in strides),
            *operands.constant_words(),
        )
        threads = min(capacity * group, _THREADS_PER_MULTIPROCESSOR * self._device.multiprocessors)
        team = selection.Team(group)
        return selection.kernel(self._device, "selection_dots.cu", threads, words, team, prelude)
