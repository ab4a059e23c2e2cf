"""Launches of the recurrent kernels. Each takes both directions of one layer."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from primlib.core.args import Arg
from primlib.core.dropout import kept_factor, least_kept
from primlib.core.dtypes import size_of
from primlib.core.layout import divide_up
from primlib.core.memory_desc import Dims, MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Declined, Step, Temporary
from primlib.core.stages import View
from primlib.gpu.device import Device, Geometry, Launch, Queue
from primlib.gpu.elementwise import elementwise_steps
from primlib.gpu.formula import FRAGMENT_BYTES, ZERO
from primlib.gpu.rnn_lengths import ranking_step
from primlib.gpu.rnn_teams import THREADS, Recurrence, Shape, plan_teams
from primlib.gpu.source import C_TYPES, build, definitions
from primlib.ops.rnn_network import RecurrentOp, sequence_arg

Views: TypeAlias = Mapping[str, View]
"""The tensors of one direction, by name."""

_LENGTHS = ("seq_lengths", "ranking", "first_rows")
_GRID = ("data_scale", "data_zero_point")
_SCALES = ("weights_layer_scales", "weights_iter_scales", "weights_projection_scales")
_RECURRENCE = ("first_matrix", "second_matrix", "weights_peephole", "augru_attention")
_RECURRENCE_ROWS = (
    *("first_mail", "second_mail", "carried_h", "carried_c"),
    *("gates", "h", "c", "new_c", "candidate"),
)


class _Kernel(NamedTuple):
    """A file, and the names of its `Tensor`s and `Rows`, as in rnn_tensors.cuh."""

    file: str
    tensors: Sequence[str]
    rows: Sequence[str]


_PACK = _Kernel("rnn_pack.cu", ("dropout_seed", "src_layer", *_GRID), ("src", "kept", "prepared"))
_UNPACK = _Kernel("rnn_unpack.cu", ("diff_src_layer",), ("diff_src",))
_STATES = ("src_iter", "src_iter_c", "dst_layer", "dst_iter", "dst_iter_c")
FORWARD = _Kernel(
    "rnn_forward.cu",
    (*_RECURRENCE, *_STATES, "bias", "bias_iter", *_SCALES, *_GRID),
    (*_RECURRENCE_ROWS, "products", "unprojected", "reset_h"),
)
BACKWARD = _Kernel(
    "rnn_backward.cu",
    (*_RECURRENCE, *(f"diff_{name}" for name in _STATES)),
    (*_RECURRENCE_ROWS, "diff_gates", "diff_h", "diff_candidate", "attention_terms"),
)
_CELLS = ("relu", "tanh", "logistic", "lstm", "gru", "lbr_gru")
"""As in rnn_seat.cuh."""


class Launcher:
    """Makes the launches of one program."""

    def __init__(self, problem: Problem[RecurrentOp], device: Device) -> None:
        self.device, self.network = device, problem.op.network(problem.descs)
        self.steps, self.batch, _ = problem[sequence_arg(problem.descs)].dims
        if max(self.steps * self.batch, self.network.inputs) >= 2**31:
            raise Declined("it takes fewer than 2**31 channels, and steps of all sequences")
        self.real, self._is_dynamic = problem.real_type, problem.attr.dynamic_quantization
        self.opening: list[Step] = []
        """What must run before any of the launches."""
        self._ranks: Views = {}
        self._rooms: dict[object, Temporary] = {}
        if Arg.SEQ_LENGTHS in problem:
            step, self._ranks = ranking_step(device, self.steps, self.batch)
            self.opening.append(step)

    def room(self, purpose: str, *dims: int) -> View:
        """A dense temporary, which layers take turns with."""
        desc = MemoryDesc(dims, self.real)
        return View(self._rooms.setdefault((purpose, dims), Temporary(desc.nbytes)), desc)

    def with_rooms(self, passes: Sequence[Views], dims: Mapping[str, Dims]) -> list[Views]:
        """The passes, each with a room of its own under every name in `dims`."""
        rooms = {name: self.room(name, len(passes), *sizes) for name, sizes in dims.items()}
        return [
            {
                **views,
                **{name: View(buffer, desc.at(way)) for name, (buffer, desc) in rooms.items()},
            }
            for way, views in enumerate(passes)
        ]

    def pack(self, layer: int, passes: Sequence[Views]) -> list[Step]:
        """From `src_layer` to any of `src`, `kept` and `prepared`."""
        rate = self.network.dropout
        factor = np.float64(kept_factor(rate)).view(np.uint64)
        settings = (self.network.inputs_of(layer), layer, least_kept(rate), int(factor))
        return self._launch(_PACK, "", self._warps(len(passes)), settings, passes)

    def unpack(self, layer: int, passes: Sequence[Views], adds: bool) -> list[Step]:
        """From `diff_src` to `diff_src_layer`."""
        settings = (self.network.inputs_of(layer), 2 if adds else 1)
        return self._launch(_UNPACK, "", self._warps(1), settings, passes)

    def recur(self, kernel: _Kernel, passes: Sequence[Views], inputs: int) -> list[Step]:
        """All steps. A unit feeds `inputs` values to `first_matrix`, and one to the second."""
        if self.batch == 0:
            return []
        network, real_bytes = self.network, size_of(self.real)
        shapes = {}
        for name, count in (("first", inputs), ("second", 1)):
            if matrix := passes[0].get(f"{name}_matrix"):
                depth, outputs, width = matrix.desc.dims
                shapes[name] = Shape(count, outputs, depth // count, width)
        work = Recurrence(tuple(shapes.values()), real_bytes, self.steps, self.batch, len(passes))
        teams = plan_teams(self.device, work)
        rooms: dict[str, Dims] = {}
        for name, shape in shapes.items() if teams.blocks > 1 else ():
            # Rows of mail are whole vectors.
            width = shape.depth + -shape.depth % (FRAGMENT_BYTES // real_bytes)
            rooms[f"{name}_mail"] = (self.steps, self.batch, width)
        clearing = []
        if teams.is_stepwise:
            rooms |= dict.fromkeys(("carried_h", "carried_c"), (self.batch, work.width))
        else:
            for name, dims in rooms.items():
                clearing += elementwise_steps(
                    self.device, ZERO, self.room(name, len(passes), *dims)
                )
        passes = self.with_rooms(passes, rooms)
        constants = {
            "kCell": _CELLS.index(network.cell.replace("augru", "gru")),
            "kAttends": network.cell.endswith("augru"),
            "kResetGate": network.reset_gate,
            "kIterBiases": network.gates if network.is_stack else network.linear_before_reset,
            "kPeeps": "weights_peephole" in passes[0],
            "kMatrices": len(shapes),
            "kState": network.state,
            "kHidden": network.hidden,
            "kOutputs": network.outputs,
            "kTeamBlocks": teams.blocks,
            "kUnits": teams.units,
            "kRowsAtOnce": teams.rows_at_once,
        }
        prelude = definitions(constants) + f"#define STEPWISE {int(teams.is_stepwise)}\n"
        for macro, place in (("FIRST_SHAPE", 0), ("SECOND_SHAPE", -1)):
            shape, held = work.shapes[place], teams.slices[place]
            parameters = (*shape, *held, teams.in_flight(held))
            prelude += f"#define {macro} {', '.join(map(str, parameters))}\n"
        geometry = teams.geometry(real_bytes)
        (step,) = self._launch(kernel, prelude, geometry, (teams.rows,), passes)
        if teams.is_stepwise:
            return [step._replace(kernel=_in_turns(step.kernel, self.steps, len(shapes)))]
        return [*clearing, step]

    def _warps(self, each_step: int) -> Geometry:
        return Geometry(divide_up(each_step * self.steps * self.batch * 32, THREADS), THREADS)

    def _launch(
        self,
        kernel: _Kernel,
        prelude: str,
        geometry: Geometry,
        settings: Sequence[int],
        passes: Sequence[Views],
    ) -> list[Step]:
        if geometry.blocks == 0:
            return []
        first, last = {**passes[0], **self._ranks}, {**passes[-1], **self._ranks}
        is_reversed = self.network.direction == "right2left"
        words = [self.steps, self.batch, len(passes), is_reversed, *settings]
        names, tensors = (*_LENGTHS, *kernel.tensors, *kernel.rows), []
        for slot, name in enumerate(names):
            dtype = "s32" if name in (*_LENGTHS, "dropout_seed") else self.real
            pitch = 0
            if name in first:
                desc, dtype = first[name].desc, first[name].desc.dtype
                pitch = desc.dims[-1]
                strides = (*(desc.strides or ()), 0, 0, 0)[:3]
                words += (1, desc.offset, last[name].desc.offset - desc.offset, *strides)
            else:
                words += (0,) * 6
            kind = f"Rows<{pitch}>" if name in kernel.rows else f"Tensor<{C_TYPES[dtype]}>"
            tensors.append(f"TENSOR({slot}, {kind}, {name})")
        counts = {
            "kThreads": THREADS,
            "kTensors": len(names),
            "kSettings": len(settings),
            "kIsRagged": bool(self._ranks),
            "kQuantises": self._is_dynamic,
        }
        prelude += f"using Level = {C_TYPES[self.network.levels or self.real]};\n"
        prelude += f"using real = {C_TYPES[self.real]};\n{definitions(counts)}"
        prelude += f"using Bits = unsigned{' long long' if self.real == 'f64' else ''};\n"
        prelude += f"#define TENSORS {' '.join(tensors)}\n"
        unused = next(iter(first.values()))
        buffers = tuple(first.get(name, unused).buffer for name in names)
        return [Step(build(self.device, kernel.file, prelude, geometry, words), buffers)]


def _in_turns(launch: Launch, steps: int, matrices: int) -> Launch:
    """Makes a launch for each `Turn` of rnn_seat.cuh, which follows the addresses."""
    rehearsals = (True, False)[-matrices:]

    def launch_all(queue: Queue, addresses: Sequence[int]) -> None:
        launch(queue, [*addresses, 0, 0, False])
        for done, is_rehearsal in itertools.product(range(steps), rehearsals):
            launch(queue, [*addresses, done, done + 1, is_rehearsal])

    return launch_all
