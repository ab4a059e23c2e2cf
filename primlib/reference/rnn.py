"""The recurrent ops, forward and backward."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from primlib.core.args import Arg
from primlib.core.dropout import kept_factor
from primlib.core.dtypes import Array, convert
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.ops.rnn import ALL_MATRICES, DATA, DATA_SCALE, DATA_ZERO_POINT, RnnBackward, RnnForward
from primlib.ops.rnn_network import RecurrentOp, sequence_arg
from primlib.ops.rnn_stack import PARAMETER_KINDS, flat_layout, parameter_name
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.dropout import keeps
from primlib.reference.expected import SMALLEST_NORMAL, Bound, Expected, finite
from primlib.reference.rnn_cells import multiply, parameter_gradients, step, step_back

# Errors relative to an output's largest value. A strict bound would grow exponentially with the
# steps; this one holds for weights that do not amplify errors, as those of `sample` do not.
_ERRORS = {"strict": 2e-5, "tf32": 1e-2, "f16": 1e-2, "bf16": 5e-2, "any": 5e-2}
# A quantised value this near a tie may round either way. That moves the results of its sequence by
# a small share of the largest, and under static quantisation by a few levels more.
_NEAR_TIE, _FLIPPED_ERROR, _FLIPPED_LEVELS = 1e-4, 3e-2, 2
# Of a state that comes from exact products, before it is rounded to a level.
_STATE_ERROR = 3e-6


class _Run:
    """All tensors of one execution in f64, by name. Outputs are filled in through views."""

    def __init__(self, problem: Problem[RecurrentOp], inputs: Inputs) -> None:
        self.problem, self.network = problem, problem.op.network(problem.descs)
        self.steps, self.batch, _ = problem[sequence_arg(problem.descs)].dims
        self.error = _ERRORS[problem.attr.fpmath]
        self.arrays = {
            arg.name.lower(): inputs[arg].astype(np.float64, order="C")
            if arg in inputs
            else np.zeros(desc.dims)
            for arg, desc in problem.descs.items()
        }
        for arg in problem.attr.scales.keys() - DATA:
            self.arrays[arg.name.lower()] *= inputs[Arg.scales(arg)].astype(np.float64)
        self.scale = float(np.sum(inputs.get(DATA_SCALE, 1)))
        self.zero_point = float(np.sum(inputs.get(DATA_ZERO_POINT, 0)))
        self.in_levels = [arg for arg in DATA if arg in problem and self._holds_levels(arg)]
        for arg in self.in_levels:
            name = arg.name.lower()
            self.arrays[name] = (self.arrays[name] - self.zero_point) * self.scale
        self.may_flip = np.zeros((self.batch, 1), bool)
        self.lengths = lengths = inputs.get(Arg.SEQ_LENGTHS, np.full(self.batch, self.steps))
        if not np.all((lengths >= 0) & (lengths <= self.steps)):
            raise InvalidArgumentsError(f"seq_lengths is {lengths}; expected 0 to {self.steps}")
        self.running = np.arange(self.steps)[:, None, None] < lengths[:, None]
        self.attention = self.arrays.get("augru_attention", np.zeros(self.running.shape))
        self.places = list(
            itertools.product(*map(range, (self.network.layers, self.network.directions)))
        )
        self.tapes: dict[tuple[int, int], dict[str, Array]] = defaultdict(dict)
        """The fields of each pass's tape by time and sequence, zero where no step ran."""
        for place, name, rows, order in self._fields(self.arrays.get("workspace")):
            field = self.tapes[place][name] = np.zeros((self.steps, self.batch, rows.shape[1]))
            field[order] = rows

    def _holds_levels(self, arg: Arg) -> bool:
        return self.problem[arg].dtype == self.network.levels

    def _fields(self, workspace: Array | None) -> Iterator[tuple[Any, str, Array, Any]]:
        """The rows that each field has in `workspace`, with their times and sequences."""
        if workspace is None:
            return
        rest, ranked = workspace.reshape(-1), np.argsort(-self.lengths, kind="stable")
        steps, ranks = np.nonzero(self.running[:, ranked, 0])
        sequences = ranked[ranks]
        for layer, direction in self.places:
            times = self.lengths[sequences] - 1 - steps if self._reverses(direction) else steps
            for name, width in self.network.tape(layer).items():
                block, rest = np.split(rest, [self.steps * self.batch * width])
                rows = block[: len(steps) * width].reshape(len(steps), width)
                yield (layer, direction), name, rows, (times, sequences)

    def _reverses(self, direction: int) -> bool:
        return direction == 1 or self.network.direction == "right2left"

    def state(self, name: str, layer: int, direction: int, width: int) -> Array:
        """A view of one pass's state, or zeros for one that the op lacks."""
        if name not in self.arrays:
            return np.zeros((self.batch, width))
        place = layer * self.network.directions + direction
        return np.asarray(self.arrays[name][place if self.network.is_stack else (layer, direction)])

    def parameters(self, layer: int, direction: int, prefix: str = "") -> dict[str, Array]:
        """Views of one pass's parameters, or of their gradients."""
        gates, hidden = self.network.gates, self.network.hidden
        views = {"bias": np.zeros((gates, hidden)), "bias_iter": np.zeros((1, hidden))}
        if self.network.is_stack:
            flat = self.arrays[f"{prefix}weights"]
            layout = flat_layout(self.network, MemoryDesc(flat.shape, "f64"))
            for name, kind in PARAMETER_KINDS.items():
                desc = layout[parameter_name(kind, layer, direction)]
                rows = flat[desc.offset :][: desc.size].reshape(gates, hidden, *desc.dims[1:])
                views[name] = rows.transpose(2, 0, 1) if desc.rank == 2 else rows
            return views
        for name, array in self.arrays.items():
            if name.startswith((f"{prefix}weights_", f"{prefix}bias")):
                views[name.removeprefix(prefix)] = array[layer, direction]
        if len(views["bias"]) > gates:
            views["bias"], views["bias_iter"] = np.split(views["bias"], [gates])
        return views

    def times(self, direction: int) -> range:
        return range(self.steps)[:: -1 if self._reverses(direction) else 1]

    def _dynamic_product(self, rows: Array, matrix: Array) -> Array:
        rows = rows.astype(np.float32)
        peak = np.abs(rows).max(1, keepdims=True, initial=0)
        scaled = np.where(peak == 0, 0, rows * (np.float32(127) / peak)).astype(np.float64)
        self._note_ties(scaled, _NEAR_TIE)
        return multiply(np.trunc(scaled + np.copysign(0.5, scaled)) * peak / 127, matrix)

    def snapped(self, rows: Array) -> Array:
        """Under static quantisation, the value of the level that is nearest to each."""
        if not self.network.levels:
            return rows
        self._note_ties(rows / self.scale, _STATE_ERROR * np.fmax(abs(rows), 1) / abs(self.scale))
        levels = convert(np.rint(rows / self.scale) + self.zero_point, self.network.levels)
        return np.asarray((levels - self.zero_point) * self.scale)

    def product(self, rows: Array, matrix: Array) -> Array:
        if self.problem.attr.dynamic_quantization:
            return self._dynamic_product(rows, matrix)
        return multiply(self.snapped(rows), matrix)

    def _note_ties(self, scaled: Array, error: Bound) -> None:
        self.may_flip |= np.any(np.abs(np.abs(scaled) % 1 - 0.5) < error, 1, keepdims=True)

    def _expected(self, arg: Arg) -> Expected:
        values = self.arrays[arg.name.lower()]
        bound: Bound = self._bound(values)
        if self.may_flip.any():
            flip = _FLIPPED_LEVELS * abs(self.scale) if self.network.levels else 0
            bound = bound + self.may_flip * (bound * _FLIPPED_ERROR / self.error + flip)
        if arg in self.in_levels:
            return Expected(values / self.scale + self.zero_point, bound / abs(self.scale))
        return Expected(values, bound)

    def _bound(self, values: Array) -> float:
        return float(self.error * finite(abs(values)).max(initial=0) + SMALLEST_NORMAL)

    def outputs(self) -> Outputs:
        outputs = {arg: self._expected(arg) for arg in self.problem.outputs}
        if Arg.WORKSPACE in outputs:
            values = self.arrays["workspace"]
            bounds = np.full(values.shape, np.inf)
            for (place, name, rows, order), (_, _, bound, _) in zip(
                self._fields(values), self._fields(bounds), strict=True
            ):
                rows[:] = self.tapes[place][name][order]
                if Arg.DIFF_SRC_LAYER in self.problem or not name.startswith("diff_"):
                    bound[:] = self._bound(rows)
            outputs[Arg.WORKSPACE] = Expected(values, bounds)
        return outputs

    def random_workspace(self, generator: np.random.Generator) -> Array:
        workspace = np.zeros(self.problem[Arg.WORKSPACE].dims)
        for _, _, rows, _ in self._fields(workspace):
            rows[:] = np.resize(generator.uniform(-0.3, 0.9, min(rows.size, 65521)), rows.shape)
        return workspace


def _forward_pass(run: _Run, src: Array, layer: int, direction: int) -> Array:
    network, place = run.network, (layer, direction)
    weights, tape = run.parameters(*place), run.tapes[place]
    if "kept" in tape:
        seed = int(run.arrays["dropout_seed"][0])
        kept_inputs = keeps(seed, layer, run.steps * run.batch, src.shape[2], network.dropout)
        tape["kept"][:] = kept_inputs.reshape(src.shape) * kept_factor(network.dropout)
        src = src * tape["kept"]
    h = run.snapped(run.state("src_iter", *place, network.state))
    c = run.state("src_iter_c", *place, network.hidden)
    dst = np.zeros((run.steps, run.batch, network.outputs))
    for t in run.times(direction):
        running = run.running[t]
        before = {"src": np.where(running, src[t], 0), "h": h, "c": c}
        new_h, kept = step(network, weights, before, run.attention[t], run.product)
        new_h = run.snapped(new_h)
        for name, values in (before | kept).items():
            if name in tape:
                tape[name][t] = np.where(running, values, 0)
        dst[t] = np.where(running, new_h, 0)
        h = new_h if running.all() else np.where(running, new_h, h)
        c = np.where(running, kept.get("new_c", c), c)
    run.state("dst_iter", *place, network.outputs)[:] = h
    run.state("dst_iter_c", *place, network.hidden)[:] = c
    return dst


def forward(problem: Problem[RecurrentOp], inputs: Inputs) -> Outputs:
    run = _Run(problem, inputs)
    network = run.network
    values = [run.arrays["src_layer"]] * network.directions
    for layer in range(network.layers):
        if layer and network.is_stack:
            values = [np.concatenate(values, 2)] * network.directions
        values = [_forward_pass(run, src, layer, way) for way, src in enumerate(values)]
    joined = sum(values) if network.direction == "sum" else np.concatenate(values, 2)
    run.arrays["dst_layer"][:] = joined
    return run.outputs()


def _backward_pass(run: _Run, diff_dst: Array, layer: int, direction: int) -> Array:
    network, place = run.network, (layer, direction)
    weights, tape = run.parameters(*place), run.tapes[place]
    diff_h = run.state("diff_dst_iter", *place, network.outputs)
    diff_c = run.state("diff_dst_iter_c", *place, network.hidden)
    for t in reversed(run.times(direction)):
        running, kept = run.running[t], {name: field[t] for name, field in tape.items()}
        diffs = step_back(network, weights, kept, run.attention[t], diff_h + diff_dst[t], diff_c)
        for name in diffs.keys() & tape.keys() - {"h", "c"}:
            tape[name][t] = np.where(running, diffs[name], 0)
        if "diff_augru_attention" in run.arrays:
            run.arrays["diff_augru_attention"][t] += np.where(running, diffs["attention"], 0)
        diff_h = diffs["h"] if running.all() else np.where(running, diffs["h"], diff_h)
        diff_c = np.where(running, diffs["c"], diff_c)
    run.state("diff_src_iter", *place, network.state)[:] = diff_h
    run.state("diff_src_iter_c", *place, network.hidden)[:] = diff_c
    matrix = weights["weights_layer"].reshape(network.inputs_of(layer), tape["gates"].shape[2])
    return np.where(run.running, tape["diff_gates"] @ matrix.T * tape.get("kept", 1), 0)


def backward(problem: Problem[RecurrentOp], inputs: Inputs) -> Outputs:
    """The gradients of the data, of the parameters, or of both, as the op has them."""
    run = _Run(problem, inputs)
    network = run.network
    if Arg.DIFF_SRC_LAYER in problem:
        diffs = [run.arrays["diff_dst_layer"]] * network.directions
        if network.direction == "concat":
            diffs = np.split(diffs[0], 2, axis=2)
        for layer in reversed(range(network.layers)):
            diffs = [_backward_pass(run, diff, layer, way) for way, diff in enumerate(diffs)]
            if layer and network.is_stack:
                diffs = np.split(np.sum(diffs, 0), network.directions, axis=2)
        run.arrays["diff_src_layer"][:] = sum(diffs)
    if Arg.DIFF_WEIGHTS in problem or Arg.DIFF_WEIGHTS_LAYER in problem:
        for place, tape in run.tapes.items():
            count = run.steps * run.batch
            rows = {name: field.reshape(count, field.shape[2]) for name, field in tape.items()}
            gradients = parameter_gradients(network, rows)
            for name, view in run.parameters(*place, "diff_").items():
                view += gradients[name]
    return run.outputs()


def sample(problem: Problem[RecurrentOp], sampler: Sampler) -> Inputs:
    """Weights that keep the gates off their flat ends, and lengths from 0 to T."""
    network, generator = problem.op.network(problem.descs), sampler.generator
    spread = 1 / math.sqrt(max(network.inputs + network.state, network.hidden, 1))
    inputs = {
        arg: sampler.normal(problem[arg], 40 if problem[arg].dtype == "s8" else spread)
        for arg in (*ALL_MATRICES, Arg.WEIGHTS)
        if arg in problem
    }
    for arg in map(Arg.scales, problem.attr.scales):
        inputs[arg] = generator.uniform(0.5, 1.5, problem[arg].dims) * spread / 40
    if network.levels:
        # The levels reach from about -1.25 to 1.25, which holds every h but a relu's.
        zero_point = generator.integers(-20, 20) + (128 if network.levels == "u8" else 0)
        inputs[DATA_SCALE] = generator.uniform(0.009, 0.011, (1, 1, 1))
        inputs[DATA_ZERO_POINT] = np.full((1, 1, 1), zero_point, np.int32)
        for arg in (Arg.SRC_LAYER, Arg.SRC_ITER):
            if arg in problem and problem[arg].dtype == network.levels:
                levels = sampler.normal(problem[arg], 70, dtype="f32") + zero_point
                inputs[arg] = convert(levels, network.levels)
        inputs = {arg: values for arg, values in inputs.items() if arg in problem}
    if Arg.AUGRU_ATTENTION in problem:
        inputs[Arg.AUGRU_ATTENTION] = generator.uniform(size=problem[Arg.AUGRU_ATTENTION].dims)
    if Arg.SEQ_LENGTHS in problem:
        steps, batch, _ = problem[sequence_arg(problem.descs)].dims
        lengths = generator.integers(steps + 1, size=batch, dtype=np.int32)
        lengths = np.where(np.arange(batch) == batch // 2, steps, lengths)
        # A broadcast view holds one length, and the workspace must be made for that.
        is_one = problem[Arg.SEQ_LENGTHS].may_repeat
        inputs[Arg.SEQ_LENGTHS] = np.full(batch, (steps + 1) // 2, np.int32) if is_one else lengths
    if Arg.WORKSPACE in problem.inputs:
        inputs[Arg.WORKSPACE] = _Run(problem, inputs).random_workspace(generator)
    return inputs


DEFINITIONS = {RnnForward: Definition(forward, sample), RnnBackward: Definition(backward, sample)}
