"""cuDNN's and PyTorch's recurrent stack, with all parameters in one flat tensor."""

import itertools
import math
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Literal, TypeAlias

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import Dims, MemoryDesc
from primlib.core.op import UPDATED, Descs, Op, PropKind, Role, Tensor, gradient_of, reads, writes
from primlib.core.shapes import Names, Shapes
from primlib.core.tags import Format
from primlib.ops.rnn_network import (
    Network,
    RecurrentOp,
    fixed_sizes,
    gradient_arg,
    refuse_tensors,
    sequence_arg,
)

StackCell: TypeAlias = Literal["relu", "tanh", "lstm", "lbr_gru"]

PARAMETER_KINDS = {
    "weights_layer": "weight_ih",
    "weights_iter": "weight_hh",
    "bias": "bias_ih",
    "bias_iter": "bias_hh",
}
"""PyTorch's name for each parameter of a pass."""

_STATES = (Arg.SRC_ITER, Arg.SRC_ITER_C, Arg.DST_ITER, Arg.DST_ITER_C)


class RnnStack(RecurrentOp):
    """What the stack's three ops share."""

    _: KW_ONLY
    cell: StackCell
    hidden_size: int
    num_layers: int = 1
    bidirectional: bool = False
    dropout: float = 0.0

    def network(self, descs: Descs) -> Network:
        return Network(
            self.cell,
            "concat" if self.bidirectional else "left2right",
            self.num_layers,
            inputs=descs[sequence_arg(descs)].dims[-1],
            state=self.hidden_size,
            hidden=self.hidden_size,
            outputs=self.hidden_size,
            is_stack=True,
            dropout=self.dropout,
        )

    def _name_axes(self, shapes: Shapes, sequence: Arg, flat: Arg) -> Names:
        """Checks all but dst_layer or its gradient, and returns the axes of that."""
        for name in ("hidden_size", "num_layers"):
            if vars(self)[name] < 1:
                raise InvalidArgumentsError(f"{name} is {vars(self)[name]}; expected at least 1")
        if not 0 <= self.dropout <= 1:
            raise InvalidArgumentsError(f"dropout is {self.dropout}; expected a value from 0 to 1")
        if self.cell != "lstm":
            refuse_tensors(shapes, self.cell, [Arg.SRC_ITER_C, Arg.DST_ITER_C])
        shapes.expect(sequence, ["T", "N", "I"])
        fixed_sizes(sequence, shapes[sequence].dims[2:])
        network = self.network(shapes.given)
        passes = network.layers * network.directions
        for arg in (*_STATES, *map(gradient_arg, _STATES)):
            shapes.optional(arg, [passes, "N", network.hidden])
        count = network.matrix_values + 2 * passes * network.gates * network.hidden
        shapes.implied(flat, [count], shapes[sequence].dtype, Format.row_major(1))
        return ["T", "N", network.directions * network.hidden]


class RnnStackForward(RnnStack):
    """`num_layers` of a recurrent cell, each of which reads both directions of the one below.

    src_layer is (T, N, I) and states are (L * D, N, H). The gates are i, f, g, o or r, u, n, with
    two biases each. `Arg.WEIGHTS` is flat: see `primlib.rnn.parameter_descs`. In training, dropout
    between layers draws from `Arg.DROPOUT_SEED`. A sequence ends at its `seq_lengths`.
    """

    src_layer: Tensor = reads()
    src_iter: Tensor = reads()
    src_iter_c: Tensor = reads()
    dst_layer: Tensor = writes()
    dst_iter: Tensor = writes()
    dst_iter_c: Tensor = writes()
    seq_lengths: Tensor = reads()
    _: KW_ONLY
    prop_kind: PropKind = "forward_inference"

    extra_roles: ClassVar = {Arg.WORKSPACE: Role(is_output=True)}

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        names = self._name_axes(shapes, Arg.SRC_LAYER, Arg.WEIGHTS)
        shapes.output(Arg.DST_LAYER, names, like=Arg.SRC_LAYER)
        shapes.require_types(FLOAT_TYPES)
        is_training = self.prop_kind == "forward_training"
        self._add_lengths_and_workspace(shapes, is_training)
        if is_training and self.dropout:
            shapes.implied(Arg.DROPOUT_SEED, [1], "s32", Format.row_major(1))

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        shared = self.parameters_of(RnnStack)
        shared["seq_lengths"] = descs.get(Arg.SEQ_LENGTHS)
        gradients: dict[str, Any] = {
            gradient_arg(arg).name.lower(): gradient_of(descs[arg])
            for arg in (Arg.SRC_LAYER, Arg.DST_LAYER, *_STATES)
            if arg in descs
        }
        return (
            RnnStackBackwardData(**gradients, **shared),
            RnnStackBackwardWeights(descs[Arg.SRC_LAYER], **shared),
        )


class RnnStackBackwardData(RnnStack):
    """The gradients of the input and the first states of `RnnStackForward`.

    It also takes `Arg.WEIGHTS` and forward's workspace, to which it adds what the next op needs.
    """

    diff_dst_layer: Tensor = reads()
    diff_dst_iter: Tensor = reads()
    diff_dst_iter_c: Tensor = reads()
    diff_src_layer: Tensor = writes()
    diff_src_iter: Tensor = writes()
    diff_src_iter_c: Tensor = writes()
    seq_lengths: Tensor = reads()

    extra_roles: ClassVar = {Arg.WORKSPACE: UPDATED}

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        shapes.expect(Arg.DIFF_DST_LAYER, self._name_axes(shapes, Arg.DIFF_SRC_LAYER, Arg.WEIGHTS))
        shapes.require_types(FLOAT_TYPES)
        self._add_lengths_and_workspace(shapes, is_training=True)


class RnnStackBackwardWeights(RnnStack):
    """The flat `Arg.DIFF_WEIGHTS`, from the workspace as `RnnStackBackwardData` left it."""

    src_layer: Tensor = reads()
    seq_lengths: Tensor = reads()

    extra_roles: ClassVar = {Arg.DIFF_WEIGHTS: Role(is_output=True)}

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        self._name_axes(shapes, Arg.SRC_LAYER, Arg.DIFF_WEIGHTS)
        shapes.require_types(FLOAT_TYPES)
        self._add_lengths_and_workspace(shapes, is_training=True)


def parameter_name(kind: str, layer: int, direction: int) -> str:
    return f"{kind}_l{layer}{'_reverse' if direction else ''}"


def flat_layout(network: Network, flat: MemoryDesc) -> dict[str, MemoryDesc]:
    """Where each matrix and bias lies in the flat weights, under its name in PyTorch."""
    rows = network.gates * network.hidden
    matrices: dict[str, Dims] = {}
    biases: dict[str, Dims] = {}
    for place in itertools.product(range(network.layers), range(network.directions)):
        matrices[parameter_name("weight_ih", *place)] = (rows, network.inputs_of(place[0]))
        matrices[parameter_name("weight_hh", *place)] = (rows, network.hidden)
        biases |= {parameter_name(kind, *place): (rows,) for kind in ("bias_ih", "bias_hh")}
    descs, offset = {}, 0
    for name, dims in (matrices | biases).items():
        descs[name] = flat.submemory([math.prod(dims)], [offset]).reshape(dims)
        offset += math.prod(dims)
    return descs
