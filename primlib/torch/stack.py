"""PyTorch's recurrent stack as traced functions, with an `RnnForward` for each layer.

`RnnStackForward` would need a flat copy of the parameters at every call, and cannot keep them
packed. A form is the cell, the layers, the directions, and whether there are biases.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from primlib.core.attr import Attr
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import MemoryDesc
from primlib.functional.arguments import refuse, require_dims, require_dtype
from primlib.ops.eltwise import EltwiseForward
from primlib.ops.rnn import RnnForward
from primlib.ops.rnn_network import gate_count
from primlib.tracing.arithmetic import binary
from primlib.tracing.calls import traced
from primlib.tracing.trace import Value, apply, record

Form: TypeAlias = tuple[Any, int, int, bool]

_TENSORS = "weights_layer", "weights_iter", "bias", "weights_projection"


@traced
def to_gates(form: Form, *parameters: Value) -> tuple[Value | None, ...]:
    """Each layer's `_TENSORS`, from the parameters in PyTorch's order."""
    cell, layers, directions, has_bias = form
    each = len(parameters) // (layers * directions)
    passes = [parameters[start : start + each] for start in range(0, len(parameters), each)]
    tensors: list[Value | None] = []
    for start in range(0, len(passes), directions):
        own = passes[start : start + directions]
        for kind in range(2):
            matrices = _joined([_gates(cell, it[kind]) for it in own])
            tensors.append(matrices.permute(0, 1, 4, 2, 3))
        tensors.append(_joined([_biases(cell, *it[2:4]) for it in own]) if has_bias else None)
        projects = each % 2
        tensors.append(_joined([[it[-1].permute(1, 0)] for it in own]) if projects else None)
    return tuple(tensors)


@traced
def on_gates(
    input: Value,
    h: Value | None,
    c: Value | None,
    lengths: Value | None,
    seeds: Value | None,
    dropout: float,
    batch_first: bool,
    form: Form,
    *tensors: Any,
) -> tuple[Value, ...]:
    """The output, the last h and an LSTM's last c."""
    (cell, layers, directions, _), trace, dtype = form, input.trace, input.dtype
    if input.rank not in (2, 3) or 0 in input.dims:
        refuse("input", input, "2 or 3 axes that are not empty")
    require_dtype(dtype, h=h, c=c, weights=tensors[0])

    def by_step(x: Value) -> Value:
        if x.rank == 2:
            return x.reshape(x.dims[0], 1, x.dims[1])
        return x.permute(1, 0, 2) if batch_first else x

    x = by_step(input)
    steps, batch, _ = x.dims
    _, _, state, _, hidden = tensors[1].dims
    leading = (layers * directions, batch)[: input.rank - 1]
    require_dims((*leading, state), h=h)
    require_dims((*leading, hidden), c=c)
    widths = (state, hidden) if cell == "lstm" else (state,)
    last = [trace.new(MemoryDesc((*leading, width), dtype)) for width in widths]
    output = trace.new(MemoryDesc((*input.dims[:-1], directions * state), dtype))
    states = dict(
        zip(("src_iter", "src_iter_c", "dst_iter", "dst_iter_c"), (h, c, *last), strict=False)
    )
    for layer in range(layers):
        fields = dict(zip(_TENSORS, tensors[layer * len(_TENSORS) :], strict=False))
        for name, whole in states.items():
            if whole:
                own = whole.narrow(0, layer * directions, directions)
                fields[name] = own.reshape(1, directions, batch, whole.dims[-1])
        y = trace.new(MemoryDesc((steps, batch, directions * state), dtype))
        y = by_step(output) if layer == layers - 1 else y
        fields |= {"cell": cell, "direction": "concat" if directions == 2 else "left2right"}
        record(RnnForward, src_layer=x, dst_layer=y, seq_lengths=lengths, **fields)
        x = y
        if seeds and layer < layers - 1:
            seed = seeds.narrow(0, layer, 1).copy(MemoryDesc((1,), "s32"))
            x = apply(
                EltwiseForward, Attr(dropout=dropout), src=y, dropout_seed=seed, algorithm="linear"
            )
    # The gradient reads these, and PyTorch lets the caller change them in place.
    return tuple(it.copy(it.desc) if trace.is_training else it for it in (output, *last))


@traced
def on_parameters(*given: Any) -> Any:
    """As `on_gates`, with PyTorch's parameters after the form."""
    *others, form = given[:8]
    return on_gates(*others, form, *to_gates(form, *given[8:]))


def _gates(cell: Any, parameter: Value) -> list[Value]:
    """Runs of gates (G, H, ...), in oneDNN's order: a GRU's first two change places."""
    count, (rows, *others) = gate_count(cell), parameter.dims
    if rows % count:
        raise InvalidArgumentsError(f"a parameter has {rows} rows; expected {count} gates")
    gates = parameter.reshape(count, rows // count, *others)
    return [gates.narrow(0, gate, 1) for gate in (1, 0, 2)] if cell == "lbr_gru" else [gates]


def _biases(cell: Any, of_input: Value, of_state: Value) -> list[Value]:
    """The two are summed, except in a GRU's candidate."""
    *sums, candidate = _gates(cell, binary(of_input, "add", of_state))
    if cell != "lbr_gru":
        return [candidate]
    return [*sums, _gates(cell, of_input)[-1], _gates(cell, of_state)[-1]]


def _joined(directions: Sequence[Sequence[Value]]) -> Value:
    """As (1, D, ...), with each direction's runs one after another. One run needs no copy."""
    first, rows = directions[0][0], sum(run.dims[0] for run in directions[0])
    dims = (1, len(directions), rows, *first.dims[1:])
    if len(directions) == len(directions[0]) == 1:
        return first.reshape(*dims)
    whole = first.trace.new(MemoryDesc(dims, first.dtype))
    flat, start = whole.reshape(len(directions) * rows, *dims[3:]), 0
    for run in (run for runs in directions for run in runs):
        run.copy(flat.narrow(0, start, run.dims[0]))
        start += run.dims[0]
    return whole
