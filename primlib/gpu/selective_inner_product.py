"""The selective inner product on the GPU."""

from primlib.core.args import Arg
from primlib.core.layout import divide_up
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.core.program import Buffer, Implementations, Program, Step
from primlib.core.stages import View, view
from primlib.gpu import selection
from primlib.gpu.device import Device, Launch
from primlib.gpu.formula import by_alignment
from primlib.gpu.selected_entries import entries_step
from primlib.gpu.source import definitions, divisor_words, power_of_two_above
from primlib.ops.selective_inner_product import (
    SELECTION,
    SelectiveInnerProductBackwardData,
    SelectiveInnerProductBackwardWeights,
    SelectiveInnerProductForward,
    Sizes,
    by_rows,
    sizes_of,
)

# Of a list of usual length: two turns of the unrolled loop in selection_sums.cu.
_ENTRIES_PER_THREAD = 8


def forward(problem: Problem[SelectiveInnerProductForward], device: Device) -> Program:
    problem = by_rows(problem)
    dst = view(problem, Arg.DST)
    results = selection.real_entries(problem) if problem.op.softmax else dst
    steps = [entries_step(device, problem, results)]
    if problem.op.softmax:
        steps.append(selection.softmax_step(device, problem, results, dst))
    return Program("cuda:selective", problem.descs, steps)


def backward(problem: Problem[Op], device: Device) -> Program:
    problem = by_rows(problem)
    sizes = sizes_of(problem.descs)
    check = selection.Check(device, sizes)
    steps, gradients = [Step(check, check.buffers)], view(problem, Arg.DIFF_DST)
    if Arg.DST in problem:
        given, gradients = gradients, selection.real_entries(problem)
        dst = view(problem, Arg.DST)
        steps.append(selection.softmax_step(device, problem, dst, gradients, given))
    if Arg.DIFF_SRC in problem:
        factors, results, row_of = view(problem, Arg.WEIGHTS), view(problem, Arg.DIFF_SRC), None
    else:
        factors, results, row_of = (
            view(problem, Arg.SRC),
            view(problem, Arg.DIFF_WEIGHTS),
            check.row_of,
        )
    steps += sums_steps(device, problem, sizes, (gradients, factors, results), row_of)
    return Program("cuda:selective", problem.descs, steps)


def sums_steps(
    device: Device,
    problem: Problem[Op],
    sizes: Sizes,
    operands: tuple[View, View, View],
    row_of: Buffer | None,
) -> list[Step]:
    """The selection times a factor; with `row_of`, its transpose. It writes any diff_bias too.

    `operands` are the entries' values, the factor and the result.
    """
    gradients, factors, results = operands
    steps: list[Step] = []
    lists: tuple[Buffer, ...] = *SELECTION, Arg.SELECTION_INDICES
    if row_of:
        starts, order, steps = selection.by_columns(device, sizes)
        lists = starts, order, row_of
    totals = view(problem, Arg.DIFF_BIAS) if Arg.DIFF_BIAS in problem else results
    views = {"Gradient": gradients, "Factor": factors, "Result": results, "Total": totals}
    types = {name: each.desc.dtype for name, each in views.items()}
    flags = {"kIsOrdered": row_of is not None, "kHasTotals": Arg.DIFF_BIAS in problem}
    prelude = selection.aliases({"real": problem.real_type, **types})

    def sums(aligned: bool) -> Launch:
        count, features = results.desc.dims
        lanes = selection.widest_lanes([factors.desc, results.desc]) if aligned else 1
        columns = min(power_of_two_above(features // lanes), selection.WARP)
        wanted = power_of_two_above(sizes.capacity // (count * _ENTRIES_PER_THREAD))
        team = selection.Team(min(wanted, selection.THREADS // columns), columns, lanes + 1)
        pieces = max(divide_up(features, lanes * columns), 1)
        places = (*selection.rows_words(factors.desc), *selection.rows_words(results.desc))
        words = (count, features, *divisor_words(pieces), *places)
        threads = count * pieces * columns * team.group
        text = prelude + definitions({"kLanes": lanes, **flags})
        return selection.kernel(device, "selection_sums.cu", threads, words, team, text)

    return [*steps, Step(by_alignment(sums), (*lists, *(each.buffer for each in views.values())))]


IMPLEMENTATIONS: Implementations = {
    SelectiveInnerProductForward: (forward,),
    SelectiveInnerProductBackwardData: (backward,),
    SelectiveInnerProductBackwardWeights: (backward,),
}
