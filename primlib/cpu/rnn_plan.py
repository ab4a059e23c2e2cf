"""The plans of the recurrent kernels, and the layouts in which they read weights."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from primlib.core.dropout import kept_factor, least_kept
from primlib.core.dtypes import DataType, size_of
from primlib.core.memory_desc import MemoryDesc
from primlib.core.program import Buffer, Step, Temporary
from primlib.core.stages import View
from primlib.core.tags import Block, Format
from primlib.cpu.elementwise import elementwise_step
from primlib.cpu.machine import Machine
from primlib.cpu.products.integers import step_depth
from primlib.cpu.products.tiles import LONGEST_CHAIN, TILE_ROWS, panel_columns
from primlib.ops.rnn_network import Network
from primlib.ops.rnn_passes import Pass, part

# Measured on Zen 5: packing costs what depth / 4 rows, or at most 128, lose on plain weights, and
# each further trip through plain weights loses as much as 8 rows.
_DEPTH_FOR_A_ROW, _MOST_PLAIN_ROWS, _ROWS_FOR_A_TRIP = 4, 128, 8
# Factors on that loss for several strips of rows at once. Row-major weights lose less, up to here.
_TRANSPOSED_LOSS, _ROW_MAJOR_LOSS, _MOST_ROWS_IN_BANDS = 2.5, 0.42, 160
# A strip of rows this deep takes 12 KB, and stays in the first-level cache.
_BLOCK_DEPTH = 4 * LONGEST_CHAIN
# Up to two chunks of steps, packing weights_layer block by block beats one whole copy by 2 to 8 %.
_MOST_ROWS_PACKED_IN_BLOCKS = 768
_LINE_VALUES = 16


class NamedView(NamedTuple):
    """As in tiles/rnn/named_view.h. A blocked axis has the stride of its innermost block."""

    name: str
    buffer: int
    dtype: DataType
    offset: int
    strides: tuple[int, ...]
    adds: bool


class GateMatrix(NamedTuple):
    """As in tiles/rnn/gate_matrix.h."""

    name: str
    depth: int
    gates: int
    width: int
    panel_stride: int
    block_columns: int
    block_depth: int
    joins_gates: bool
    prefetches: bool
    packs: bool


class PassPlan(NamedTuple):
    cell: str
    gates: int
    reset_gate: int
    biased_gates: int
    steps: int
    batch: int
    inputs: int
    state: int
    hidden: int
    outputs: int
    layer: int
    reverse: bool
    least_kept: int
    kept_factor: float
    levels: DataType | None
    streams_tape: bool
    gates_as_one: bool
    views: list[NamedView]
    matrices: list[GateMatrix]


def packed(machine: Machine, desc: MemoryDesc, gate_axes: int = 1) -> MemoryDesc:
    """(..., depth, gates, width) as one panel after another. s8 has whole steps together."""
    *others, width = range(desc.rank)
    depth = others.pop(-1 - gate_axes)
    blocks = [Block(width, panel_columns(machine))]
    if desc.dtype == "s8":
        blocks.append(Block(depth, step_depth(machine)))
    return desc.with_format(Format((*others, width, depth), tuple(blocks)))


def named_views(
    views: Mapping[str, View], buffers: list[Buffer], adds: frozenset[str] = frozenset()
) -> list[NamedView]:
    """Adds to `buffers` those that it lacks."""
    plans = []
    for name, (buffer, desc) in views.items():
        if buffer not in buffers:
            buffers.append(buffer)
        strides = (0, 0, *(desc.strides or [axis[-1].stride for axis in desc.axes]))[-3:]
        place = buffers.index(buffer)
        plans.append(NamedView(name, place, desc.dtype, desc.offset, strides, name in adds))
    return plans


class Planner:
    """Collects the steps of one program."""

    def __init__(self, machine: Machine, network: Network, steps: int, batch: int) -> None:
        self.machine, self.network, self.sizes = machine, network, (steps, batch)
        self.steps: list[Step] = []
        self._copies: dict[object, Temporary] = {}
        # Past the caches, a large tape in whole lines gains forward more than it costs backward.
        is_large = 4 * steps * batch * network.tape_width > machine.l3_bytes // 4
        self._streams_tape = is_large and network.hidden % _LINE_VALUES == 0

    def add(self, kernel: str, passes: Sequence[tuple[Pass, Mapping[str, View]]]) -> None:
        """Runs passes side by side, each with its matrices as (depth, gates, width)."""
        network, plans = self.network, []
        buffers: list[Buffer] = []
        for place, (one, given) in enumerate(passes):
            matrices = {name: self._readable(name, view, place) for name, view in given.items()}
            bias_iter = one.views.get("bias_iter")
            plans.append(
                PassPlan(
                    network.cell,
                    network.gates,
                    network.reset_gate,
                    bias_iter.desc.dims[0] if bias_iter else int(network.linear_before_reset),
                    *self.sizes,
                    network.inputs_of(one.layer),
                    network.state,
                    network.hidden,
                    network.outputs,
                    one.layer,
                    one.reverse,
                    least_kept(network.dropout),
                    kept_factor(network.dropout),
                    network.levels,
                    self._streams_tape,
                    given["weights_iter"].desc.dims[1] < network.gates,
                    named_views({**one.views, **one.tape, **matrices}, buffers, one.adds),
                    [self._matrix(name, view.desc) for name, view in matrices.items()],
                )
            )
        self.steps.append(Step(self.machine.kernel(kernel, plans), tuple(buffers)))

    def _readable(self, name: str, view: View, place: int) -> View:
        """The weights as they are, or a packed copy. Layers take turns with the room for one."""
        desc = view.desc
        if self._packing(name, desc) != "whole":
            return view
        copy = packed(self.machine, desc)
        room = self._copies.setdefault((place, name, copy.nbytes), Temporary(copy.nbytes))
        result = View(room, copy)
        # Gate by gate, each thread packs the slice of a large matrix that it goes on to multiply.
        gates = desc.dims[1]
        at_once = 1 if copy.nbytes > self.machine.l2_bytes else gates
        for gate in range(0, gates, at_once):
            source, target = (part(each, 1, gate, at_once) for each in (view, result))
            self.steps.append(elementwise_step(self.machine, source, (), target))
        return result

    def _packing(self, name: str, desc: MemoryDesc) -> Literal["none", "blocks", "whole"]:
        if self._is_packed(desc) or not desc.strides or desc.size == 0:
            return "none"
        (steps, batch), is_input = self.sizes, name == "weights_layer"
        rows = steps * batch + (0 if is_input else (steps - 1) * _ROWS_FOR_A_TRIP)
        loss, at_once = float(rows), batch * (steps if is_input else 1)
        if at_once > TILE_ROWS and desc.strides[2] != 1:
            loss *= _TRANSPOSED_LOSS
        elif TILE_ROWS < at_once <= _MOST_ROWS_IN_BANDS:
            loss *= _ROW_MAJOR_LOSS
        is_seldom_read = loss < min(desc.dims[0] // _DEPTH_FOR_A_ROW, _MOST_PLAIN_ROWS)
        if is_seldom_read and 1 in desc.strides[::2]:
            return "none"
        return "blocks" if is_input and rows <= _MOST_ROWS_PACKED_IN_BLOCKS else "whole"

    def _is_packed(self, desc: MemoryDesc) -> bool:
        compared = slice(None, None, 2 if desc.dims[1] == 1 else 1)
        return desc.axes[compared] == packed(self.machine, desc).axes[compared]

    def _matrix(self, name: str, desc: MemoryDesc) -> GateMatrix:
        machine, panel = self.machine, panel_columns(self.machine)
        depth, gates, width = desc.dims
        is_packed, packs = self._is_packed(desc), self._packing(name, desc) == "blocks"
        # A block takes an eighth of the second-level cache: it shares that with the next one, the
        # rows, and what the last step left there. Plain weights are read in long runs, so one that
        # is packed on the way takes a quarter.
        values = machine.l2_bytes // 8 // (2 if packs else size_of(desc.dtype))
        is_tiled = is_packed or packs
        block_depth = min(max(depth, 1), _BLOCK_DEPTH) if is_tiled else max(depth, 1)
        block_columns = max(values // block_depth // panel * panel, panel if is_tiled else 1024)
        return GateMatrix(
            name,
            depth,
            gates,
            width,
            desc.axes[2][0].stride if is_packed else 0,
            block_columns,
            block_depth,
            joins_gates=is_packed and -width % panel < machine.lanes,
            prefetches=packs or (is_packed and desc.size > 4 * values),
            packs=packs,
        )
