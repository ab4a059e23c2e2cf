"""The sizes of a recurrent network, which both families of ops reduce to, and its workspace.

T steps, N batch, L layers, D directions, G gates. A layer reads I channels and a state of S, has H
hidden units, and gives P channels. P differs from H only under a projection.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.core.memory_desc import RUNTIME_DIM, Dims
from primlib.core.op import Descs, Op
from primlib.core.problem import real_type
from primlib.core.shapes import Shapes
from primlib.core.tags import Format

Cell: TypeAlias = Literal[
    "relu", "tanh", "logistic", "lstm", "gru", "lbr_gru", "augru", "lbr_augru"
]
Direction: TypeAlias = Literal["left2right", "right2left", "concat", "sum"]

# Each layer is planned on its own.
_MOST_LAYERS = 1024


def gate_count(cell: Cell) -> int:
    return 4 if cell == "lstm" else 3 if cell.endswith("gru") else 1


def direction_count(direction: Direction) -> int:
    return 2 if direction in ("concat", "sum") else 1


class Network(NamedTuple):
    cell: Cell
    direction: Direction
    layers: int
    inputs: int
    """I of the first layer."""
    state: int
    hidden: int
    outputs: int
    has_projection: bool = False
    is_stack: bool = False
    """Each layer reads both directions of the one below, and a GRU's reset gate comes first."""
    dropout: float = 0.0
    levels: DataType | None = None
    """Under static quantisation, the 8-bit type to which every factor of the weights is rounded."""

    @property
    def gates(self) -> int:
        return gate_count(self.cell)

    @property
    def directions(self) -> int:
        return direction_count(self.direction)

    @property
    def linear_before_reset(self) -> bool:
        return self.cell.startswith("lbr")

    @property
    def reset_gate(self) -> int:
        """Which of a GRU's first two gates resets; the other updates."""
        return 0 if self.is_stack else 1

    def inputs_of(self, layer: int) -> int:
        return self.outputs * (self.directions if self.is_stack else 1) if layer else self.inputs

    def tape(self, layer: int) -> dict[str, int]:
        """What training keeps of each step of one pass, with the widths.

        Forward writes `src` (the input after dropout), `kept` (dropout's factors), `h` and `c` (the
        state before the step), `gates` (after their activations), `new_c`, `unprojected`,
        `candidate` (Un h + bhn) and `reset_h` (r * h). Backward adds the gradients of the gates
        before their activations, of the new h and of `candidate`.
        """
        inputs, hidden = self.inputs_of(layer), self.hidden
        widths = {"src": inputs, "h": self.state}
        widths |= dict.fromkeys(("gates", "diff_gates"), self.gates * hidden)
        if self.dropout and layer:
            widths["kept"] = inputs
        if self.cell == "lstm":
            widths |= {"c": hidden, "new_c": hidden}
        elif self.linear_before_reset:
            widths |= {"candidate": hidden, "diff_candidate": hidden}
        elif self.gates == 3:
            widths["reset_h"] = hidden
        if self.has_projection:
            widths |= {"unprojected": hidden, "diff_h": self.outputs}
        return widths

    @property
    def tape_width(self) -> int:
        """The values that the workspace holds for each step of each sequence."""
        first, later = (sum(self.tape(layer).values()) for layer in (0, 1))
        return self.directions * (first + (self.layers - 1) * later)

    @property
    def matrix_values(self) -> int:
        """The values in all weight matrices."""
        depths = self.inputs + (self.layers - 1) * self.inputs_of(1) + self.layers * self.state
        projections = self.layers * self.outputs * self.has_projection
        return self.directions * self.hidden * (self.gates * depths + projections)


class RecurrentOp(Op):
    """What the five recurrent ops share."""

    def network(self, descs: Descs) -> Network:
        raise NotImplementedError

    def operations(self, descs: Descs) -> int:
        steps, batch, _ = descs[sequence_arg(descs)].dims
        products = (Arg.DST_LAYER, Arg.DIFF_SRC_LAYER, Arg.DIFF_WEIGHTS_LAYER, Arg.DIFF_WEIGHTS)
        count = sum(arg in descs and self.role(arg).is_output for arg in products)
        return 2 * count * steps * batch * self.network(descs).matrix_values

    def _add_lengths_and_workspace(self, shapes: Shapes, is_training: bool) -> None:
        if (layers := self.network(shapes.given).layers) > _MOST_LAYERS:
            raise UnimplementedError(f"there are {layers} layers; expected at most {_MOST_LAYERS}")
        shapes.optional(Arg.SEQ_LENGTHS, ["N"])
        shapes.require_types(["s32"], [Arg.SEQ_LENGTHS])
        if is_training:
            names: list[str | int] = ["T", "N", self.network(shapes.given).tape_width]
            shapes.implied(Arg.WORKSPACE, names, real_type(shapes.descs), Format.row_major(3))


def sequence_arg(descs: Descs) -> Arg:
    """The argument of dims (T, N, I)."""
    return Arg.SRC_LAYER if Arg.SRC_LAYER in descs else Arg.DIFF_SRC_LAYER


def fixed_sizes(arg: Arg, sizes: Dims) -> None:
    if RUNTIME_DIM in sizes:
        raise UnimplementedError(
            f"{arg.name.lower()} has RUNTIME_DIM; expected that only for the steps and the batch"
        )


def refuse_tensors(shapes: Shapes, cell: Cell, args: Sequence[Arg]) -> None:
    for arg in (*args, *map(gradient_arg, args)):
        if arg in shapes:
            raise InvalidArgumentsError(f"{arg.name.lower()} is given; a {cell} cell has none")


def gradient_arg(arg: Arg) -> Arg:
    return Arg[f"DIFF_{arg.name}"]
