"""Recurrent networks on the GPU: cuBLAS for whole sequences, and one kernel for a layer's steps."""

from collections.abc import Iterator, Sequence

from primlib.core import layout
from primlib.core.args import Arg
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, Step
from primlib.core.stages import Stage, Sum, View
from primlib.gpu.device import Device
from primlib.gpu.elementwise import elementwise_steps, map_steps
from primlib.gpu.formula import Formula
from primlib.gpu.product import allows_tf32, product_steps
from primlib.gpu.rnn_launches import BACKWARD, FORWARD, Launcher, Views
from primlib.gpu.rows import sum_steps
from primlib.ops.product import strided, transposed
from primlib.ops.rnn import MATRICES, RnnBackward, RnnForward
from primlib.ops.rnn_network import Network, RecurrentOp, gradient_arg
from primlib.ops.rnn_passes import (
    Pass,
    as_rows,
    joined_gates,
    lower,
    one_gate,
    part,
    sum_stages,
    weight_gradients,
)


def forward(problem: Problem[RecurrentOp], device: Device) -> Program:
    problem = _with_plain_layouts(problem)
    launcher = Launcher(problem, device)
    steps = list(launcher.opening)
    for layer in lower(problem):
        steps += _forward_layer(problem, launcher, layer)
    return Program("cuda:recurrent", problem.descs, steps)


def backward(problem: Problem[RecurrentOp], device: Device) -> Program:
    problem = _with_plain_layouts(problem)
    launcher, layers = Launcher(problem, device), lower(problem)
    steps = list(launcher.opening)
    if Arg.DIFF_SRC_LAYER in problem:
        steps += _data_gradients(problem, launcher, layers)
    if Arg.DIFF_WEIGHTS in problem or Arg.DIFF_WEIGHTS_LAYER in problem:
        for layer in layers:
            for one in layer:
                steps += _parameter_gradients(problem, launcher, one)
    return Program("cuda:recurrent", problem.descs, steps)


def _with_plain_layouts(problem: Problem[RecurrentOp]) -> Problem[RecurrentOp]:
    """Strided layouts, in which steps and batch merge into rows, and gates and units likewise."""
    problem = strided(problem)
    gated = (*MATRICES, *map(gradient_arg, (*MATRICES, Arg.BIAS)))
    merging = dict.fromkeys(gated, slice(-2, None))
    if Arg.DST_LAYER in problem.outputs:
        merging[Arg.SRC_LAYER] = slice(2)
    changes = {
        arg: MemoryDesc(desc.dims, desc.dtype)
        for arg, desc in problem.descs.items()
        if arg is Arg.SEQ_LENGTHS
        or (arg in merging and len(layout.merged(sum(desc.axes[merging[arg]], ()))) > 1)
    }
    return problem.using(changes)


def _forward_layer(
    problem: Problem[RecurrentOp], launcher: Launcher, layer: Sequence[Pass]
) -> Iterator[Step]:
    network, device, index = launcher.network, launcher.device, layer[0].layer
    adds = bool(layer[-1].adds)
    prepares = problem.attr.dynamic_quantization or network.levels or "kept" in layer[0].tape
    widths = {"products": network.gates * network.hidden}
    if prepares:
        widths["prepared"] = network.inputs_of(index)
    if adds:
        widths["dst_layer"] = network.outputs
    passes = launcher.with_rooms(
        [{**one.views, **one.tape, **_matrices(network, one)} for one in layer],
        {name: (launcher.steps, launcher.batch, width) for name, width in widths.items()},
    )
    if prepares or layer[0].tape:
        yield from launcher.pack(index, passes)
    for one, views in zip(layer, passes, strict=True):
        product = one.input_product(views.get("prepared", views["src_layer"]), views["products"])
        yield from product_steps(device, product, allows_tf32(problem.attr))
    yield from launcher.recur(FORWARD, passes, inputs=1)
    if adds:
        total = Formula("in[0] + in[1]", tuple(views["dst_layer"] for views in passes))
        dst = layer[0].views["dst_layer"]
        yield from elementwise_steps(device, total.then(sum_stages(problem), dst), dst)


def _matrices(network: Network, one: Pass) -> dict[str, View]:
    """What multiplies a state at each step, as (depth, gates, width)."""
    first = one.views["weights_iter"]
    if projection := one.views.get("weights_projection"):
        return {"first_matrix": first, "second_matrix": one_gate(projection)}
    if network.gates == 3 and not network.linear_before_reset:
        return {"first_matrix": part(first, 1, 0, 2), "second_matrix": part(first, 1, 2, 1)}
    return {"first_matrix": first}


def _data_gradients(
    problem: Problem[RecurrentOp], launcher: Launcher, layers: Sequence[Sequence[Pass]]
) -> Iterator[Step]:
    network, device = launcher.network, launcher.device
    attends = Arg.DIFF_AUGRU_ATTENTION in problem
    # Each unit of each pass has a term of the attention's gradient.
    count, sizes = network.layers * network.directions, (launcher.steps, launcher.batch)
    terms = launcher.room("terms", count, *sizes, network.hidden)
    for layer in reversed(layers):
        passes: list[Views] = []
        for direction, one in enumerate(layer):
            matrices, views = _matrices(network, one), {**one.views, **one.tape}
            for name, matrix in matrices.items():
                views[name] = one_gate(transposed(joined_gates(matrix)))
            if attends:
                place = one.layer * network.directions + direction
                views["attention_terms"] = View(terms.buffer, terms.desc.at(place))
            passes.append(views)
        passes = launcher.with_rooms(passes, {"diff_src": (*sizes, network.inputs_of(one.layer))})
        gates = matrices["first_matrix"].desc.dims[1]
        yield from launcher.recur(BACKWARD, passes, inputs=gates)
        for one, given in zip(layer, passes, strict=True):
            product = one.source_gradient(given["diff_src"])
            yield from product_steps(device, product, allows_tf32(problem.attr))
        yield from launcher.unpack(layer[0].layer, passes, "diff_src_layer" in layer[-1].adds)
    if attends:
        sums = launcher.room("sums", count, *sizes, 1)
        yield from sum_steps(device, "in[0]", Formula("value", (terms,)), sums, axis=3)
        result = problem[Arg.DIFF_AUGRU_ATTENTION].reshape((1, *sizes, 1))
        total = View(Arg.DIFF_AUGRU_ATTENTION, result)
        yield from sum_steps(device, "in[0]", Formula("value", (sums,)), total, axis=0)


def _parameter_gradients(
    problem: Problem[RecurrentOp], launcher: Launcher, one: Pass
) -> Iterator[Step]:
    device, accumulates = launcher.device, getattr(problem.op, "accumulate", False)
    for gradient in weight_gradients(launcher.network, one):
        left, right, result = gradient
        stages: list[Stage] = [Sum(1.0, 0, result.desc.dtype)] if accumulates else []
        if left and result.desc.rank == 2:
            product = gradient.product(left)._replace(stages=stages)
            yield from product_steps(device, product, allows_tf32(problem.attr))
            continue
        factors = tuple(as_rows(factor) for factor in (right, left) if factor)
        sums = launcher.room("sums", *result.desc.dims) if accumulates else result
        term = "in[0] * in[1]" if left else "in[0]"
        yield from sum_steps(device, term, Formula("value", factors), sums, axis=0)
        if accumulates:
            yield from map_steps(device, sums, stages, result)


IMPLEMENTATIONS: Implementations = {RnnForward: (forward,), RnnBackward: (backward,)}
