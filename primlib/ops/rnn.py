"""oneDNN's recurrent network: a tensor for each kind of weight, and a stack for each direction."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, ClassVar

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES, DataType
from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.core.op import (
    UPDATED,
    AttrSupport,
    Descs,
    Op,
    PropKind,
    Role,
    Tensor,
    gradient_of,
    reads,
    writes,
)
from primlib.core.shapes import Names, Shapes
from primlib.ops.rnn_network import (
    Cell,
    Direction,
    Network,
    RecurrentOp,
    direction_count,
    fixed_sizes,
    gate_count,
    gradient_arg,
    refuse_tensors,
)

MATRICES = (Arg.WEIGHTS_LAYER, Arg.WEIGHTS_ITER)
ALL_MATRICES = (*MATRICES, Arg.WEIGHTS_PROJECTION)
DATA = (Arg.SRC_LAYER, Arg.SRC_ITER, Arg.DST_LAYER, Arg.DST_ITER)
DATA_SCALE, DATA_ZERO_POINT = Arg.scales(Arg.SRC_LAYER), Arg.zero_points(Arg.SRC_LAYER)
_PARAMETERS = (*ALL_MATRICES, Arg.BIAS, Arg.WEIGHTS_PEEPHOLE)
_LSTM_ONLY = (Arg.SRC_ITER_C, Arg.DST_ITER_C, Arg.WEIGHTS_PEEPHOLE, Arg.WEIGHTS_PROJECTION)
_DEPTH_AXIS = 2


def _levels(descs: Descs) -> DataType | None:
    dtype = descs[Arg.SRC_LAYER].dtype
    return dtype if dtype in ("u8", "s8") else None


class _Rnn(RecurrentOp):
    _: KW_ONLY
    cell: Cell
    direction: Direction = "left2right"

    def network(self, descs: Descs) -> Network:
        layers, _, inputs, _, hidden = descs[Arg.WEIGHTS_LAYER].dims
        state = descs[Arg.WEIGHTS_ITER].dims[_DEPTH_AXIS]
        projection = descs.get(Arg.WEIGHTS_PROJECTION)
        outputs = projection.dims[-1] if projection else hidden
        sizes = layers, inputs, state, hidden, outputs
        return Network(self.cell, self.direction, *sizes, bool(projection), levels=_levels(descs))

    def _name_axes(self, shapes: Shapes) -> Mapping[Arg, Names]:
        """Checks the forward op's tensors, and returns the axes of all that it may have."""
        gates, passes = gate_count(self.cell), ("L", direction_count(self.direction))
        outputs = "P" if Arg.WEIGHTS_PROJECTION in shapes else "H"
        shapes.expect(Arg.SRC_LAYER, ["T", "N", "I"])
        # A state that is used once, and never handed on, may have a width of its own.
        is_free = shapes.size("T") == 1 and gates != 3 and Arg.SEQ_LENGTHS not in shapes
        state = "S" if is_free else outputs
        shapes.expect(Arg.WEIGHTS_LAYER, [*passes, "I", gates, "H"])
        shapes.optional(Arg.WEIGHTS_PROJECTION, [*passes, "H", "P"])
        shapes.expect(Arg.WEIGHTS_ITER, [*passes, state, gates, "H"])
        for arg in ALL_MATRICES:
            if arg in shapes:
                fixed_sizes(arg, shapes[arg].dims)
        network = self.network(shapes.given)
        self._check_network(network, shapes)
        names: dict[Arg, Names] = {
            **shapes.names,
            Arg.BIAS: [*passes, gates + network.linear_before_reset, "H"],
            Arg.SRC_ITER: [*passes, "N", state],
            Arg.SRC_ITER_C: [*passes, "N", "H"],
            Arg.DST_LAYER: ["T", "N", network.outputs * (2 if self.direction == "concat" else 1)],
            Arg.DST_ITER: [*passes, "N", outputs],
            Arg.DST_ITER_C: [*passes, "N", "H"],
            Arg.WEIGHTS_PEEPHOLE: [*passes, 3, "H"],
            Arg.WEIGHTS_PROJECTION: [*passes, "H", "P"],
            Arg.AUGRU_ATTENTION: ["T", "N", 1],
        }
        for arg, axes in names.items():
            shapes.optional(arg, axes)
        return names

    def _check_network(self, network: Network, shapes: Shapes) -> None:
        if network.layers < 1 or (network.layers > 1 and network.inputs != network.outputs):
            raise InvalidArgumentsError(
                f"weights_layer has {network.layers} layers that read {network.inputs} channels; "
                f"expected one layer, or more that read the {network.outputs} that each gives"
            )
        if self.cell != "lstm":
            refuse_tensors(shapes, self.cell, _LSTM_ONLY)
        if self.cell.endswith("augru"):
            shapes.expect(Arg.AUGRU_ATTENTION, ["T", "N", 1])
        else:
            refuse_tensors(shapes, self.cell, [Arg.AUGRU_ATTENTION])


class RnnForward(_Rnn):
    """L layers of a recurrent cell, with oneDNN's shapes and gate orders.

    src_layer is (T, N, I), states are (L, D, N, H), weights (L, D, I or H, G, H), and the bias is
    (L, D, G, H) with one more row for the `lbr` cells. The gates are i, f, c, o or u, r, n. Two
    directions are separate stacks, joined only in dst_layer. A sequence ends at its `seq_lengths`.

    With `Attr(dynamic_quantization=True)` the two weight tensors are s8, with optional scales, and
    each row that multiplies them is first quantised by 127 / max|row|, with ties away from zero.

    A u8 or s8 src_layer means static quantisation. All matrices are s8, and each row that
    multiplies them is first rounded to that type by the one scale and zero point of src_layer. So
    is each new h. src_iter, dst_layer and dst_iter hold those levels, or as floats their values.
    """

    src_layer: Tensor = reads()
    weights_layer: Tensor = reads()
    weights_iter: Tensor = reads()
    bias: Tensor = reads()
    src_iter: Tensor = reads()
    src_iter_c: Tensor = reads()
    dst_layer: Tensor = writes()
    dst_iter: Tensor = writes()
    dst_iter_c: Tensor = writes()
    seq_lengths: Tensor = reads()
    weights_peephole: Tensor = reads()
    weights_projection: Tensor = reads()
    augru_attention: Tensor = reads()
    _: KW_ONLY
    prop_kind: PropKind = "forward_inference"

    extra_roles: ClassVar = {Arg.WORKSPACE: Role(is_output=True)}

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        names = self._name_axes(shapes)
        shapes.output(Arg.DST_LAYER, names[Arg.DST_LAYER], like=Arg.SRC_LAYER)
        self._check_types(shapes, attr)
        for arg, quant in (*attr.scales.items(), *attr.zero_points.items()):
            if arg is Arg.SRC_LAYER and quant.mask:
                raise UnimplementedError(f"the mask of {arg} is {quant.mask}; expected 0")
            if quant.mask >> _DEPTH_AXIS & 1 or any(group != 1 for group in quant.groups):
                raise UnimplementedError(
                    f"the scales on {arg} are {quant}; expected no groups and no summed axis"
                )
        has_gradient = self.prop_kind == "forward_training" and not _levels(shapes.descs)
        self._add_lengths_and_workspace(shapes, has_gradient)

    def _check_types(self, shapes: Shapes, attr: Attr) -> None:
        levels = _levels(shapes.descs)
        integers = ALL_MATRICES if levels else MATRICES if attr.dynamic_quantization else ()
        for arg in shapes.descs:
            floats = (*FLOAT_TYPES, levels) if levels and arg in DATA else FLOAT_TYPES
            shapes.require_types(["s8"] if arg in integers else floats, [arg])

    def attr_support(self, descs: Descs) -> AttrSupport:
        if _levels(descs):
            scaled = (Arg.SRC_LAYER, *(arg for arg in ALL_MATRICES if arg in descs))
            return AttrSupport(scales=scaled, zero_points=(Arg.SRC_LAYER,))
        if descs[Arg.WEIGHTS_LAYER].dtype == "s8" and self.prop_kind == "forward_inference":
            return AttrSupport(scales=MATRICES, dynamic_quantization=True)
        return AttrSupport()

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        tensors = {arg: descs[arg] for arg in self.roles if arg in descs}
        tensors |= {
            gradient_arg(arg): gradient_of(desc)
            for arg, desc in tensors.items()
            if arg is not Arg.SEQ_LENGTHS
        }
        fields: dict[str, Any] = {arg.name.lower(): desc for arg, desc in tensors.items()}
        return (RnnBackward(**fields, cell=self.cell, direction=self.direction),)


class RnnBackward(_Rnn):
    """The gradients of `RnnForward`, from the workspace that it filled in training.

    With `accumulate`, the gradients of the weights and the bias are added to what is there.
    """

    src_layer: Tensor = reads()
    weights_layer: Tensor = reads()
    weights_iter: Tensor = reads()
    bias: Tensor = reads()
    src_iter: Tensor = reads()
    src_iter_c: Tensor = reads()
    dst_layer: Tensor = reads()
    dst_iter: Tensor = reads()
    dst_iter_c: Tensor = reads()
    seq_lengths: Tensor = reads()
    weights_peephole: Tensor = reads()
    weights_projection: Tensor = reads()
    augru_attention: Tensor = reads()
    diff_dst_layer: Tensor = reads()
    diff_dst_iter: Tensor = reads()
    diff_dst_iter_c: Tensor = reads()
    diff_src_layer: Tensor = writes()
    diff_weights_layer: Tensor = writes()
    diff_weights_iter: Tensor = writes()
    diff_bias: Tensor = writes()
    diff_src_iter: Tensor = writes()
    diff_src_iter_c: Tensor = writes()
    diff_weights_peephole: Tensor = writes()
    diff_weights_projection: Tensor = writes()
    diff_augru_attention: Tensor = writes()
    _: KW_ONLY
    accumulate: bool = False

    extra_roles: ClassVar = {Arg.WORKSPACE: UPDATED}

    def role(self, arg: Arg) -> Role:
        is_added_to = self.accumulate and arg in map(gradient_arg, _PARAMETERS)
        return UPDATED if is_added_to else super().role(arg)

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        names = self._name_axes(shapes)
        shapes.expect(Arg.DIFF_DST_LAYER, names[Arg.DST_LAYER])
        for arg in (Arg.WEIGHTS_PEEPHOLE, Arg.WEIGHTS_PROJECTION):
            if gradient_arg(arg) in shapes:
                shapes.expect(arg, names[arg])
        for arg in (Arg.SRC_LAYER, *MATRICES):
            shapes.output(gradient_arg(arg), names[arg], like=arg)
        for arg, axes in names.items():
            shapes.optional(gradient_arg(arg), axes)
        shapes.require_types(FLOAT_TYPES)
        self._add_lengths_and_workspace(shapes, is_training=True)
