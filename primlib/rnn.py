"""Moves the parameters of recurrent layers between primlib, PyTorch and ncnn."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from primlib.core.args import Arg
from primlib.core.dtypes import Array, numpy_type
from primlib.core.errors import InvalidArgumentsError, require_type
from primlib.core.memory_desc import MemoryDesc
from primlib.ops.rnn_stack import RnnStack, flat_layout
from primlib.runtime.memory import Memory, as_numbers
from primlib.runtime.primitive_desc import PrimitiveDesc

NCNN_DIRECTIONS = ("left2right", "right2left", "concat")
"""The `direction` for each value of ncnn's parameter 2."""

GATE_ROW_MASK = 0b11011
"""The mask of scales on weights that have one for each layer, direction, gate and hidden unit."""


def parameter_descs(pd: PrimitiveDesc) -> dict[str, MemoryDesc]:
    """Where each matrix and bias lies in the flat weights of a stack, by its name in PyTorch."""
    require_type("pd", pd, PrimitiveDesc)
    if not isinstance(pd.op, RnnStack):
        raise InvalidArgumentsError(f"pd is for {type(pd.op).__name__}; expected an RnnStack op")
    flat = pd.args.get(Arg.WEIGHTS) or pd.diff_weights_desc
    return flat_layout(pd.op.network(pd.args), flat)


def split_parameters(pd: PrimitiveDesc, flat: Memory | ArrayLike) -> dict[str, Array]:
    """Flat weights, or their gradient, as named arrays. They are views of a NumPy array."""
    descs = parameter_descs(pd)
    values = flat.read() if isinstance(flat, Memory) else as_numbers(flat)
    _require_shape("flat", values, (sum(desc.size for desc in descs.values()),))
    return {
        name: values[desc.offset :][: desc.size].reshape(desc.dims) for name, desc in descs.items()
    }


def flatten_parameters(pd: PrimitiveDesc, parameters: Any) -> Array:
    """The flat weights for a `torch.nn.RNN`, `LSTM` or `GRU`, or for a map of its names to arrays.

    A layer that has no biases gets zeros.
    """
    descs = list(parameter_descs(pd).values())
    named = parameters if isinstance(parameters, Mapping) else _parameters_of(parameters, pd)
    flat = np.zeros(sum(desc.size for desc in descs), numpy_type(descs[0].dtype))
    views = split_parameters(pd, flat)
    matrices = {name for name in views if name.startswith("weight")}
    if set(named) not in (set(views), matrices):
        raise InvalidArgumentsError(f"the parameters are {list(named)}; expected {list(views)}")
    for name, given in named.items():
        values = as_numbers(given.detach().cpu().double() if hasattr(given, "detach") else given)
        _require_shape(name, values, views[name].shape)
        views[name][:] = values
    return flat


def from_ncnn_gru(
    weight_xc: ArrayLike,
    bias_c: ArrayLike,
    weight_hc: ArrayLike,
    weight_xc_scales: ArrayLike | None = None,
    weight_hc_scales: ArrayLike | None = None,
) -> dict[Arg, Array]:
    """The arguments of an `lbr_gru` `RnnForward` for the arrays of ncnn's GRU, in their order.

    The weights are (D, 3 * H, I) and (D, 3 * H, H), and the bias is (D, 4, H). int8 weights have
    scales of (D, 3 * H), which `Attr` declares with `GATE_ROW_MASK`.
    """
    if np.ndim(bias_c) != 3 or np.shape(bias_c)[1] != 4:
        raise InvalidArgumentsError(f"bias_c has dims {np.shape(bias_c)}; expected (D, 4, H)")
    directions, _, hidden = np.shape(bias_c)

    def by_gate(name: str, given: ArrayLike, *depth: int) -> Array:
        _require_shape(name, np.asarray(given), (directions, 3 * hidden, *depth))
        rows = np.reshape(given, (1, directions, 3, hidden, *(depth or [1])))[:, :, [1, 0, 2]]
        return np.ascontiguousarray(np.moveaxis(rows, -1, 2))

    arrays = {
        Arg.WEIGHTS_LAYER: by_gate("weight_xc", weight_xc, *np.shape(weight_xc)[-1:]),
        Arg.WEIGHTS_ITER: by_gate("weight_hc", weight_hc, hidden),
        Arg.BIAS: np.ascontiguousarray(np.asarray(bias_c)[None, :, [1, 0, 2, 3]]),
    }
    for arg, name, scales in (
        (Arg.WEIGHTS_LAYER, "weight_xc_scales", weight_xc_scales),
        (Arg.WEIGHTS_ITER, "weight_hc_scales", weight_hc_scales),
    ):
        if scales is not None:
            arrays[Arg.scales(arg)] = 1 / by_gate(name, scales).astype(np.float32)
    return arrays


def _parameters_of(layer: Any, pd: PrimitiveDesc) -> dict[str, Any]:
    if not hasattr(layer, "named_parameters"):
        raise InvalidArgumentsError(
            f"parameters is of type {type(layer).__name__}; expected a PyTorch layer or a map"
        )
    assert isinstance(pd.op, RnnStack)
    # The two plain cells have parameters of the same shapes.
    if getattr(layer, "nonlinearity", pd.op.cell) != pd.op.cell:
        raise InvalidArgumentsError(
            f"the layer's nonlinearity is {layer.nonlinearity!r}; expected {pd.op.cell!r}, the cell"
        )
    return dict(layer.named_parameters())


def _require_shape(name: str, values: Array, expected: tuple[int, ...]) -> None:
    if values.shape != expected:
        raise InvalidArgumentsError(f"{name} has dims {values.shape}; expected {expected}")
