"""Sparse matmul on the GPU, from the steps of the selective inner product's gradients."""

from collections.abc import Sequence

from primlib.core.args import Arg
from primlib.core.dtypes import size_of
from primlib.core.layout import divide_up
from primlib.core.problem import Problem
from primlib.core.program import Buffer, Implementations, Program, Step, Temporary, renamed
from primlib.gpu import selection
from primlib.gpu.device import Device, Queue
from primlib.gpu.elementwise import elementwise_steps, map_steps
from primlib.gpu.formula import copy_of
from primlib.gpu.integers import read_integers
from primlib.gpu.selective_inner_product import sums_steps
from primlib.ops.selective_inner_product import Sizes
from primlib.ops.sparse_matmul import (
    SparseMatmul,
    check_rows,
    has_whole_rows,
    row_major_room,
    sparse_product,
)


def multiply(problem: Problem[SparseMatmul], device: Device) -> Program:
    problem, product = sparse_product(problem)
    sizes, values, factor, result, stages, is_transposed = product
    check = selection.Check(device, sizes)
    steps = [Step(check, check.buffers)]
    if not has_whole_rows(factor.desc):
        given, factor = factor, row_major_room(factor, factor.desc.dtype)
        steps += elementwise_steps(device, copy_of(given), factor)
    sums = product.room_for_sums(problem.real_type if stages else result.desc.dtype)
    row_of = check.row_of if is_transposed else None
    steps += sums_steps(device, problem, sizes, (values, factor, sums), row_of)
    if stages or sums is not result:
        steps += map_steps(device, sums, stages, result)
    if problem.op.encoding == "coo":
        offsets: Buffer = Temporary((sizes.rows + 1) * size_of("s32"))
        steps = renamed([_offsets_step(device, sizes), *steps], {Arg.SELECTION_OFFSETS: offsets})
    return Program("cuda:sparse", problem.descs, steps)


def _offsets_step(device: Device, sizes: Sizes) -> Step:
    """Makes offsets of the entries' rows. It waits for the device, and refuses bad rows."""
    count, _, _, capacity = sizes
    blocks = min(divide_up(max(count + 1, capacity), selection.THREADS), 8 * device.multiprocessors)
    threads, team = blocks * selection.THREADS, selection.Team(selection.THREADS)
    launch = selection.kernel(device, "selection_offsets.cu", threads, (count, capacity), team)

    def run(queue: Queue, addresses: Sequence[int]) -> None:
        rows, _, verdicts = addresses
        launch(queue, addresses)
        if not read_integers(device, queue, verdicts, blocks).all():
            check_rows(read_integers(device, queue, rows, capacity), count)

    verdicts = Temporary(blocks * size_of("s32"))
    return Step(run, (Arg.SELECTION_ROWS, Arg.SELECTION_OFFSETS, verdicts))


IMPLEMENTATIONS: Implementations = {SparseMatmul: (multiply,)}
