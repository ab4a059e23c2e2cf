"""Launches of the recurrent kernels. Each takes both directions of one layer."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import DataType, size_of
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Step, Temporary
from primlib.core.stages import View
from primlib.gpu.device import Device, Geometry
from primlib.gpu.elementwise import elementwise_steps
from primlib.gpu.formula import FRAGMENT_BYTES, ZERO
from primlib.gpu.rnn_lengths import ranking_step
from primlib.gpu.rnn_teams import THREADS, Recurrence, Shape, plan_teams
from primlib.gpu.source import C_TYPES, build, ceil_div, definitions
from primlib.ops.rnn_network import RecurrentOp, sequence_arg
from primlib.ops.rnn_passes import part

Views: TypeAlias = Mapping[str, View]
"""The tensors of one direction, by name."""

_LENGTHS = ("seq_lengths", "ranking", "first_rows")
_RECURRENCE = (
    *_LENGTHS,
    *("first_matrix", "second_matrix", "first_mail", "second_mail"),
    *("weights_peephole", "augru_attention", "gates", "h", "c", "new_c", "candidate"),
)
_TENSORS = {
    "rnn_pack.cu": (*_LENGTHS, "dropout_seed", "src_layer", "src", "kept", "prepared"),
    "rnn_unpack.cu": (*_LENGTHS, "diff_src", "diff_src_layer"),
    "rnn_forward.cu": (
        *_RECURRENCE,
        "products",
        *("bias", "bias_iter", "weights_layer_scales", "weights_iter_scales", "src_iter"),
        *("src_iter_c", "dst_layer", "dst_iter", "dst_iter_c", "unprojected", "reset_h"),
    ),
    "rnn_backward.cu": (
        *_RECURRENCE,
        *("diff_dst_layer", "diff_dst_iter", "diff_dst_iter_c", "diff_src_iter"),
        *("diff_src_iter_c", "diff_gates", "diff_h", "diff_candidate", "attention_terms"),
    ),
}
_CELLS = ("relu", "tanh", "logistic", "lstm", "gru", "lbr_gru")
"""As in rnn_seat.cuh."""


class Launcher:
    """Makes the launches of one program."""

    def __init__(self, problem: Problem[RecurrentOp], device: Device) -> None:
        self.device, self.network = device, problem.op.network(problem.descs)
        self.steps, self.batch, _ = problem[sequence_arg(problem.descs)].dims
        is_double = any(desc.dtype == "f64" for desc in problem.descs.values())
        self.real: DataType = "f64" if is_double else "f32"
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

    def rooms(self, purpose: str, width: int) -> list[View]:
        """A dense (T, N, width) for each direction."""
        buffer, desc = self.room(purpose, self.network.directions, self.steps, self.batch, width)
        return [View(buffer, desc.at(direction)) for direction in range(desc.dims[0])]

    def pack(self, layer: int, passes: Sequence[Views], quantises: bool) -> list[Step]:
        """From `src_layer` to any of `src`, `kept` and `prepared`."""
        rate = self.network.dropout
        factor = np.float64(1 / (1 - rate) if rate < 1 else 0).view(np.uint64)
        settings = (self.network.inputs_of(layer), layer, math.ceil(rate * 2**24), int(factor))
        prelude = definitions({"kQuantises": quantises})
        return self._launch("rnn_pack.cu", prelude, self._warps(len(passes)), settings, passes)

    def unpack(self, layer: int, passes: Sequence[Views], adds: bool) -> list[Step]:
        """From `diff_src` to `diff_src_layer`."""
        settings = (self.network.inputs_of(layer), 2 if adds else 1)
        return self._launch("rnn_unpack.cu", "", self._warps(1), settings, passes)

    def recur(self, file: str, passes: Sequence[Views], inputs: int) -> list[Step]:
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
        clearing: list[Step] = []
        if teams.blocks > 1:
            clearing, passes = self._with_mail(shapes, passes)
        constants = {
            "kCell": _CELLS.index(network.cell.replace("augru", "gru")),
            "kAttends": network.cell.endswith("augru"),
            "kResetGate": network.reset_gate,
            "kIterBiases": network.gates if network.is_stack else network.linear_before_reset,
            "kQuantises": passes[0]["first_matrix"].desc.dtype == "s8",
            "kTrains": "h" in passes[0],
            "kMatrices": len(shapes),
            "kAlone": teams.blocks == 1,
            "kResident": teams.is_resident,
            "kRowsAtOnce": teams.rows_at_once,
        }
        prelude = definitions(constants)
        for macro, place in (("FIRST_SHAPE", 0), ("SECOND_SHAPE", -1)):
            shape, held = work.shapes[place], teams.slices[place]
            parameters = (shape.inputs, shape.outputs, *held, teams.in_flight(held))
            prelude += f"#define {macro} {', '.join(map(str, parameters))}\n"
        widths = (network.state, network.hidden, network.outputs)
        settings = (*widths, teams.blocks, teams.units, teams.rows)
        return clearing + self._launch(file, prelude, teams.geometry(real_bytes), settings, passes)

    def _warps(self, each_step: int) -> Geometry:
        return Geometry(ceil_div(each_step * self.steps * self.batch * 32, THREADS), THREADS)

    def _with_mail(
        self, shapes: Mapping[str, Shape], passes: Sequence[Views]
    ) -> tuple[list[Step], list[Views]]:
        """The steps that empty the mailboxes, and the passes with them."""
        lanes = FRAGMENT_BYTES // size_of(self.real)
        widths = {name: ceil_div(shape.depth, lanes) * lanes for name, shape in shapes.items()}
        width = sum(widths.values())
        with_mail: list[Views] = []
        for views, box in zip(passes, self.rooms("mail", width), strict=True):
            starts = {"first": 0, "second": widths["first"]}
            parts = {f"{name}_mail": part(box, 2, starts[name], widths[name]) for name in widths}
            with_mail.append({**views, **parts})
        whole = self.room("mail", len(passes), self.steps, self.batch, width)
        return elementwise_steps(self.device, ZERO, whole), with_mail

    def _launch(
        self,
        file: str,
        prelude: str,
        geometry: Geometry,
        settings: Sequence[int],
        passes: Sequence[Views],
    ) -> list[Step]:
        if geometry.blocks == 0:
            return []
        names = _TENSORS[file]
        first, last = {**passes[0], **self._ranks}, {**passes[-1], **self._ranks}
        is_reversed = self.network.direction == "right2left"
        words = [self.steps, self.batch, len(passes), is_reversed, *settings]
        tensors = []
        for slot, name in enumerate(names):
            dtype = "s32" if name in (*_LENGTHS, "dropout_seed") else self.real
            if name in first:
                desc, dtype = first[name].desc, first[name].desc.dtype
                strides = (*(desc.strides or ()), 0, 0, 0)[:3]
                words += (1, desc.offset, last[name].desc.offset - desc.offset, *strides)
            else:
                words += (0,) * 6
            tensors.append(f"TENSOR({slot}, {C_TYPES[dtype]}, {name})")
        counts = {"kThreads": THREADS, "kTensors": len(names), "kSettings": len(settings)}
        prelude += f"using real = {C_TYPES[self.real]};\n{definitions(counts)}"
        prelude += f"using Bits = unsigned{' long long' if self.real == 'f64' else ''};\n"
        prelude += f"#define TENSORS {' '.join(tensors)}\n"
        unused = next(iter(first.values()))
        buffers = tuple(first.get(name, unused).buffer for name in names)
        return [Step(build(self.device, file, prelude, geometry, words), buffers)]
