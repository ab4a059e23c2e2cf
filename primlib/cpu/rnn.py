"""Recurrent networks on the CPU. Both families of ops run on the same two kernels."""

from collections.abc import Iterator
from typing import NamedTuple

from primlib.core import layout
from primlib.core.args import Arg
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import (
    Buffer,
    Implementations,
    Program,
    Step,
    Temporary,
    decline_types,
    renamed,
)
from primlib.core.stages import Sum, View, temporary_like
from primlib.core.tags import Format
from primlib.cpu.elementwise import elementwise_step
from primlib.cpu.machine import Machine
from primlib.cpu.products.integers import integer_machine
from primlib.cpu.products.product import product_steps
from primlib.cpu.products.tiles import panel_columns
from primlib.cpu.rnn_plan import NamedView, Planner, named_views, packed
from primlib.ops.product import Product, strided, transposed
from primlib.ops.rnn import ALL_MATRICES, MATRICES, RnnBackward, RnnForward
from primlib.ops.rnn_network import Network, RecurrentOp, gradient_arg, sequence_arg
from primlib.ops.rnn_passes import (
    Pass,
    WeightGradient,
    as_rows,
    joined_gates,
    lower,
    one_gate,
    part,
    sum_stages,
    weight_gradients,
)

_FEWEST_SHARED_SEQUENCES = 8


class TallyPlan(NamedTuple):
    steps: int
    batch: int
    views: list[NamedView]


def forward(problem: Problem[RecurrentOp], machine: Machine) -> Program:
    if any(desc.dtype == "s8" for desc in problem.descs.values()):
        machine = integer_machine(machine)
    planner = _planner(problem, machine)
    network, descs = planner.network, dict(strided(problem).descs)
    for arg in ALL_MATRICES:
        if arg in problem:
            desc, best = problem[arg], packed(machine, problem[arg], gate_axes=arg in MATRICES)
            # Training shares the layout with backward, and with the user's update.
            is_free = desc.is_any and Arg.WORKSPACE not in problem
            if is_free or desc.dtype == "s8" or desc.format == best.format:
                descs[arg] = best
    for arg in map(Arg.scales, problem.attr.scales):
        descs[arg] = _row_major_f32(problem[arg])
    dst = View(Arg.DST_LAYER, descs[Arg.DST_LAYER])
    # The sum of two directions is rounded once.
    is_summed_apart = network.direction == "sum" and dst.desc.dtype != "f32"
    sums = temporary_like(dst, "f32") if is_summed_apart else dst
    for layer in lower(problem.using({**descs, Arg.DST_LAYER: sums.desc})):
        passes = [(one, _joined(planner, _forward_matrices(one))) for one in layer]
        for together in [[each] for each in passes] if layer[-1].adds else [passes]:
            planner.add("RnnForward", together)
    if is_summed_apart:
        planner.steps = renamed(planner.steps, {dst.buffer: sums.buffer})
        planner.steps.append(elementwise_step(machine, sums, sum_stages(problem.using(descs)), dst))
    return Program(f"{machine.isa}:recurrent", descs, planner.steps)


def backward(problem: Problem[RecurrentOp], machine: Machine) -> Program:
    planner = _planner(problem, machine)
    descs = dict(strided(problem).descs)
    for arg in (*MATRICES, Arg.BIAS):
        for twin in {arg, gradient_arg(arg)} & descs.keys():
            if not _joins_gates(descs[twin]):
                descs[twin] = descs[twin].with_format(Format.row_major(descs[twin].rank))
    if planner.network.directions > 1:
        _require_f32(descs, Arg.DIFF_SRC_LAYER)
    _require_f32(descs, Arg.DIFF_AUGRU_ATTENTION)
    passes = [one for layer in reversed(lower(problem.using(descs))) for one in layer]
    if Arg.DIFF_SRC_LAYER in problem:
        for one in passes:
            planner.add("RnnBackward", [(one, _backward_matrices(planner.network, one))])
    if Arg.DIFF_WEIGHTS in problem or Arg.DIFF_WEIGHTS_LAYER in problem:
        planner.steps += _weight_steps(planner, passes, getattr(problem.op, "accumulate", False))
    return Program(f"{machine.isa}:recurrent", descs, planner.steps)


def _planner(problem: Problem[RecurrentOp], machine: Machine) -> Planner:
    decline_types(problem, "f64")
    steps, batch, _ = problem[sequence_arg(problem.descs)].dims
    return Planner(machine, problem.op.network(problem.descs), steps, batch)


def _row_major_f32(desc: MemoryDesc) -> MemoryDesc:
    return MemoryDesc(desc.dims, "f32")


def _require_f32(descs: dict[Arg, MemoryDesc], arg: Arg) -> None:
    """For an output that several passes add to, so that it is rounded once."""
    if arg in descs and descs[arg].dtype != "f32":
        descs[arg] = _row_major_f32(descs[arg])


def _joins_gates(desc: MemoryDesc) -> bool:
    return len(layout.merged((*desc.axes[-2], *desc.axes[-1]))) <= 1


def _forward_matrices(one: Pass) -> dict[str, View]:
    matrices = {name: one.views[name] for name in ("weights_layer", "weights_iter")}
    if projection := one.views.get("weights_projection"):
        matrices["weights_projection"] = one_gate(projection)
    return matrices


def _joined(planner: Planner, matrices: dict[str, View]) -> dict[str, View]:
    """Plain weights with all gates as one, which saves each gate's tail, where no slices are due.

    Threads share out a batch by sequences as long as each can keep all of weights_iter in cache.
    """
    descs, machine = [view.desc for view in matrices.values()], planner.machine
    if (
        planner.network.cell in ("lstm", "lbr_gru", "lbr_augru")
        and "weights_projection" not in matrices
        and all(desc.strides and desc.dtype != "s8" and _joins_gates(desc) for desc in descs)
        and planner.network.hidden % panel_columns(machine)
        and planner.sizes[1] >= _FEWEST_SHARED_SEQUENCES
        and 0 < descs[1].size * 4 <= machine.l2_bytes
    ):
        return {name: one_gate(joined_gates(view)) for name, view in matrices.items()}
    return matrices


def _backward_matrices(network: Network, one: Pass) -> dict[str, View]:
    matrices = _forward_matrices(one)
    if network.gates == 3:
        matrices["weights_candidate"] = part(matrices["weights_iter"], 1, 2, 1)
        matrices["weights_iter"] = part(matrices["weights_iter"], 1, 0, 2)
    return {name: one_gate(transposed(joined_gates(view))) for name, view in matrices.items()}


def _weight_steps(planner: Planner, passes: list[Pass], accumulate: bool) -> Iterator[Step]:
    """Products over the rows that the tape holds, whose count is known only at execution."""
    machine, rows, one = planner.machine, Temporary(8), Temporary(4)
    buffers: list[Buffer] = []
    lengths = {name: view for name, view in passes[0].views.items() if name == "seq_lengths"}
    plan = TallyPlan(*planner.sizes, named_views(lengths, buffers))
    yield Step(machine.kernel("RnnTally", plan), (*buffers, rows, one))
    for each in passes:
        for gradient in weight_gradients(planner.network, each):
            result = gradient.result.desc
            if result.size:
                stages = [Sum(1.0, 0, result.dtype)] if accumulate else []
                yield from product_steps(
                    machine, _product(gradient, one)._replace(stages=stages), rows
                )


def _product(gradient: WeightGradient, one: Buffer) -> Product:
    left, right, result = gradient
    if left and result.desc.rank == 2:
        return gradient.product(left)
    right = as_rows(right)
    rows, width = right.desc.dims

    def shaped(view: View, *dims: int) -> View:
        return View(view.buffer, view.desc.reshape(dims))

    if left is None:
        ones = View(one, MemoryDesc((1, 1), "f32").broadcast_to((1, rows)))
        return Product(ones, right, shaped(result, 1, width))
    return Product(
        shaped(transposed(as_rows(left)), width, 1, rows),
        shaped(transposed(right), width, rows, 1),
        shaped(result, width, 1, 1),
    )


IMPLEMENTATIONS: Implementations = {RnnForward: (forward,), RnnBackward: (backward,)}
