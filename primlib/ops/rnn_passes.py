"""Every recurrent op as passes over strided views: one layer in one direction each."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.layout import Factor
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Temporary
from primlib.core.stages import Binary, Stage, View
from primlib.ops.product import Product, transposed
from primlib.ops.rnn import ALL_MATRICES, DATA_SCALE, DATA_ZERO_POINT
from primlib.ops.rnn_network import Network, RecurrentOp, sequence_arg
from primlib.ops.rnn_stack import PARAMETER_KINDS, flat_layout, parameter_name

_STATES = ("src_iter", "src_iter_c", "dst_iter", "dst_iter_c")
_SHARED = {
    "seq_lengths": Arg.SEQ_LENGTHS,
    "dropout_seed": Arg.DROPOUT_SEED,
    "augru_attention": Arg.AUGRU_ATTENTION,
    "diff_augru_attention": Arg.DIFF_AUGRU_ATTENTION,
    "data_scale": DATA_SCALE,
    "data_zero_point": DATA_ZERO_POINT,
}


class Pass(NamedTuple):
    """One layer in one direction. A view that the problem lacks is missing from `views`.

    src_layer (T, N, I), dst_layer (T, N, P), augru_attention (T, N, 1)
    src_iter (N, S), dst_iter (N, P), src_iter_c and dst_iter_c (N, H)
    weights_layer (I, G, H), weights_iter (S, G, H), weights_projection (H, P)
    bias (G, H), weights_peephole (3, H)
    bias_iter (1 or G, H), which is added to the recurrent product of the last gates
    a twin of each of those, whose name starts with "diff_"
    weights_layer_scales and weights_iter_scales (G, H), weights_projection_scales (1, P)
    data_scale and data_zero_point (1, 1, 1), seq_lengths (N,), dropout_seed (1,)
    """

    layer: int
    reverse: bool
    views: Mapping[str, View]
    tape: Mapping[str, View]
    """In training, a dense (T, N, width) part of the workspace for each of `Network.tape`.

    Its first rows hold the steps that ran, and the rest anything. Step s of a sequence is time s,
    or length - 1 - s in reverse. Rows are in order of step, then of falling length, then of index.
    """
    adds: frozenset[str]
    """The views that an earlier pass has written, and that this one adds to."""

    def input_product(self, src: View, result: View) -> Product:
        """result (T, N, G * H) = src (T, N, I) times weights_layer, with no bias."""
        return Product(as_rows(src), joined_gates(self.views["weights_layer"]), as_rows(result))

    def source_gradient(self, result: View) -> Product:
        """result (T, N, I), in the tape's order of rows, is what diff_src_layer gets."""
        weights = transposed(joined_gates(self.views["weights_layer"]))
        stages = [Binary("mul", as_rows(self.tape["kept"]))] if "kept" in self.tape else []
        return Product(as_rows(self.tape["diff_gates"]), weights, as_rows(result), stages)


class WeightGradient(NamedTuple):
    """result[k, c] = the sum of left[row, k] * right[row, c] over the rows that the tape holds.

    A result of one axis sums left[row, c] * right[row, c], or just `right` if `left` is None.
    """

    left: View | None
    right: View
    result: View

    def product(self, left: View) -> Product:
        """For a result of two axes. Rows that the tape does not hold must be zero, or cut."""
        return Product(transposed(as_rows(left)), as_rows(self.right), self.result)


def lower(problem: Problem[RecurrentOp]) -> list[list[Pass]]:
    """The passes of each layer, from the first. Backward takes the layers from the last.

    Arguments must be strided, but that weights may be blocked along H in a forward op. Between
    layers, values and their gradients are temporaries of the `real_type`.

    Dropout acts on what a pass above layer 0 reads. In the terms of `primlib.core.dropout`,
    value (t, n, c) is column c of row t * N + n, and the layer is the stream.
    """
    network = problem.op.network(problem.descs)
    steps, batch, _ = problem[sequence_arg(problem.descs)].dims
    inner = MemoryDesc((steps, batch, network.directions * network.outputs), problem.real_type)
    between = [View(Temporary(inner.nbytes), inner) for _ in range(2)]
    prefix = "diff_" if Arg.DIFF_SRC_LAYER in problem else ""
    given = {arg.name.lower(): View(arg, desc) for arg, desc in problem.descs.items()}
    shared = {name: View(arg, problem[arg]) for name, arg in _SHARED.items() if arg in problem}
    parameters, tapes = _parameters(problem, network), _tapes(problem, network)

    def make_pass(layer: int, direction: int) -> Pass:
        is_last = layer == network.layers - 1
        views = next(parameters) | shared
        adds = set() if is_last and not direction else {"diff_augru_attention"}
        place = [layer * network.directions + direction] if network.is_stack else [layer, direction]
        for name in (*_STATES, *(f"diff_{state}" for state in _STATES)):
            if name in given:
                views[name] = _at(given[name], *place)
        if prefix + "dst_layer" in given:
            src = between[(layer - 1) % 2] if layer else given[prefix + "src_layer"]
            dst = given[prefix + "dst_layer"] if is_last else between[layer % 2]
            ends = {
                "src_layer": (src, layer == 0 or network.is_stack),
                "dst_layer": (dst, is_last and network.direction == "sum"),
            }
            for name, (view, is_shared) in ends.items():
                own = direction * network.outputs
                views[prefix + name] = view if is_shared else part(view, 2, own, network.outputs)
                if is_shared and direction:
                    adds.add(prefix + name)
        reverse = direction == 1 or network.direction == "right2left"
        written = {"diff_src_layer", "diff_augru_attention"} if prefix else {"dst_layer"}
        return Pass(layer, reverse, views, next(tapes), frozenset(adds & written))

    return [
        [make_pass(layer, direction) for direction in range(network.directions)]
        for layer in range(network.layers)
    ]


def weight_gradients(network: Network, one: Pass) -> list[WeightGradient]:
    """The sums over the tape that give every gradient of a pass's parameters."""
    tape, hidden, gates = one.tape, network.hidden, network.gates

    def columns(first: int, count: int = 1) -> View:
        return part(tape["diff_gates"], 2, first * hidden, count * hidden)

    # Each: the result, its first gate and how many, and the two factors.
    sums: list[tuple[str, int, int, View | None, View]] = [
        ("weights_layer", 0, gates, tape["src"], columns(0, gates)),
        ("bias", 0, gates, None, columns(0, gates)),
    ]
    alike = 2 if gates == 3 else gates
    sums.append(("weights_iter", 0, alike, tape["h"], columns(0, alike)))
    if network.is_stack:
        sums.append(("bias_iter", 0, alike, None, columns(0, alike)))
    if network.linear_before_reset:
        sums.append(("weights_iter", 2, 1, tape["h"], tape["diff_candidate"]))
        sums.append(("bias_iter", 2 if network.is_stack else 0, 1, None, tape["diff_candidate"]))
    elif gates == 3:
        sums.append(("weights_iter", 2, 1, tape["reset_h"], columns(2)))
    elif network.cell == "lstm":
        for row, (state, gate) in enumerate((("c", 0), ("c", 1), ("new_c", 3))):
            sums.append(("weights_peephole", row, 1, tape[state], columns(gate)))
    gradients = [
        WeightGradient(left, right, joined_gates(part(result, -2, first, count)))
        for name, first, count, left, right in sums
        if (result := one.views.get(f"diff_{name}"))
    ]
    if result := one.views.get("diff_weights_projection"):
        gradients.append(WeightGradient(tape["unprojected"], tape["diff_h"], result))
    return gradients


def sum_stages(problem: Problem[RecurrentOp]) -> list[Stage]:
    """What turns the sum of two directions' values into dst_layer."""
    if problem[Arg.DST_LAYER].dtype not in ("u8", "s8"):
        return []
    dims = problem[Arg.DST_LAYER].dims
    return [
        Binary(algorithm, View(arg, problem[arg].broadcast_to(dims)))
        for algorithm, arg in (("div", DATA_SCALE), ("add", DATA_ZERO_POINT))
        if arg in problem
    ]


def part(view: View, axis: int, start: int, size: int) -> View:
    dims, offsets = list(view.desc.dims), [0] * view.desc.rank
    dims[axis], offsets[axis] = size, start
    return View(view.buffer, view.desc.submemory(dims, offsets))


def as_rows(view: View) -> View:
    """(T, N, C) as (T * N, C)."""
    steps, batch, width = view.desc.dims
    return View(view.buffer, view.desc.reshape((steps * batch, width)))


def joined_gates(view: View) -> View:
    """(..., G, H) as (..., G * H), which ldigo, ldgoi and the flat weights all allow."""
    *outer, gates, hidden = view.desc.dims
    return View(view.buffer, view.desc.reshape((*outer, gates * hidden)))


def one_gate(matrix: View) -> View:
    """(depth, width) as (depth, 1, width)."""
    (depth, width), (down, across) = matrix.desc.dims, matrix.desc.axes
    axes = down, (Factor(1, 0),), across
    return View(matrix.buffer, matrix.desc.with_axes((depth, 1, width), axes))


def _at(view: View, *index: int) -> View:
    return View(view.buffer, view.desc.at(*index))


def _parameters(problem: Problem[RecurrentOp], network: Network) -> Iterator[dict[str, View]]:
    """The weights, biases and scales of each pass, and their gradients."""
    gates, hidden = network.gates, network.hidden
    flats = {
        arg: flat_layout(network, problem[arg])
        for arg in (Arg.WEIGHTS, Arg.DIFF_WEIGHTS)
        if arg in problem
    }
    for place in itertools.product(range(network.layers), range(network.directions)):
        views = {}
        for arg, layout in flats.items():
            prefix = "diff_" if arg is Arg.DIFF_WEIGHTS else ""
            for name, kind in PARAMETER_KINDS.items():
                desc = layout[parameter_name(kind, *place)]
                desc = desc.reshape((gates, hidden, *desc.dims[1:]))
                views[prefix + name] = View(
                    arg, desc.permute((2, 0, 1)) if desc.rank == 3 else desc
                )
        for arg, desc in problem.descs.items():
            name = arg.name.lower()
            if name.endswith("bias"):
                bias = View(arg, desc.at(*place))
                views[name] = part(bias, 0, 0, gates)
                if network.linear_before_reset:
                    views[f"{name}_iter"] = part(bias, 0, gates, 1)
            elif name.removeprefix("diff_").startswith("weights_"):
                views[name] = View(arg, desc.at(*place))
        for arg in ALL_MATRICES:
            if (scales := Arg.scales(arg)) in problem:
                layers, directions, _, *columns = problem[arg].dims
                desc = problem[scales].broadcast_to((layers, directions, 1, *columns)).at(*place)
                views[f"{arg.name.lower()}_scales"] = View(
                    scales, desc.at(0) if desc.rank == 3 else desc
                )
        yield views


def _tapes(problem: Problem[RecurrentOp], network: Network) -> Iterator[dict[str, View]]:
    workspace, offset = problem.descs.get(Arg.WORKSPACE), 0
    for layer, _ in itertools.product(range(network.layers), range(network.directions)):
        tape = {}
        if workspace:
            steps, batch, _ = workspace.dims
            flat = workspace.reshape([workspace.size])
            for name, width in network.tape(layer).items():
                block = flat.submemory([steps * batch * width], [offset])
                tape[name] = View(Arg.WORKSPACE, block.reshape((steps, batch, width)))
                offset += block.size
        yield tape
