"""Recurrent networks. Problems look like l2t30mb4sic512, or l1t1sic16slc32dhc64dic80.

benchdnn-py --rnn --alg=VANILLA_LSTM,LBR_GRU --prop=FWD_I,BWD_DW --lengths=ragged t5mb4sic32
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.skips import Reason, Skipped
from benchdnn_py.tasks import task_for
from benchdnn_py.workload import Workload
from primlib import Arg
from primlib.core.op import Descs
from primlib.ops.rnn import ALL_MATRICES, MATRICES
from primlib.ops.rnn_network import Cell, direction_count, gate_count
from primlib.rnn import GATE_ROW_MASK

_CELLS = {
    "VANILLA_RNN": None,
    "VANILLA_LSTM": "lstm",
    "VANILLA_GRU": "gru",
    "LBR_GRU": "lbr_gru",
    "VANILLA_AUGRU": "augru",
    "LBR_AUGRU": "lbr_augru",
}


class _Types(NamedTuple):
    """An 8-bit src_layer has a fixed scale and zero point, and s8 matrices."""

    states: str
    src_layer: str
    dst_layer: str
    others: str


_CONFIGURATIONS = {
    **{name: _Types(name, name, name, name) for name in ("f32", "bf16", "f16")},
    "bf16f32": _Types("bf16", "bf16", "bf16", "f32"),
    **{
        f"{states}{byte}{states}{dst}": _Types(states, byte, dst, "f32")
        for byte in ("u8", "s8")
        for states in (byte, "f32")
        for dst in (byte, "f32")
    },
}


def _is_static(case: Case) -> bool:
    return case["cfg"].src_layer in ("u8", "s8")


def _problem(text: str) -> dict[str, int]:
    sizes = problems.entries(text, ("sic",), optional=("l", "t", "mb", "slc", "dhc", "dic"))
    sizes = {"l": 1, "t": 1, "mb": 2, "slc": sizes["sic"], "dhc": sizes["sic"], **sizes}
    return {"dic": sizes["dhc"], **sizes}


def _require_meaning(case: Case, cell: Cell, sizes: dict[str, int]) -> None:
    extras = case["with-peephole"] or case["with-projection"]
    has_no_function = not case["alg"] and case["activation"] == "UNDEF"
    if has_no_function or (extras and cell != "lstm"):
        raise Skipped(Reason.NOT_OF_THIS_CELL)
    hands_on = sizes["t"] > 1 or gate_count(cell) == 3 or case["lengths"] != "none" or case["stack"]
    if (
        (sizes["dic"] != sizes["dhc"] and not case["with-projection"])
        or (sizes["sic"] != sizes["dic"] and hands_on)
        or (sizes["slc"] != sizes["dic"] and sizes["l"] > 1 and not case["stack"])
    ):
        raise Skipped(Reason.WIDTHS_DO_NOT_CHAIN)
    is_int8 = case["dynamic-int8"] or _is_static(case)
    if is_int8 and case["prop"].startswith("BWD"):
        raise Skipped(Reason.INTEGERS_DO_NOT_TRAIN)
    is_beyond_stack = extras or is_int8 or case["direction"] in ("right2left", "sum")
    if case["stack"] and (is_beyond_stack or cell not in ("relu", "tanh", "lstm", "lbr_gru")):
        raise Skipped(Reason.NOT_A_STACK)
    if not case["stack"] and case["prop"] in ("BWD_D", "BWD_W"):
        raise Skipped(Reason.NOT_A_STACK)


def _data(case: Case, dims: tuple[int, ...], dtype: str, tag: str = "any") -> pl.MemoryDesc:
    """Unless strides are trivial, a plain layout gets a gap after each row."""
    desc = options.tensor(dims, dtype, tag)
    if case["trivial-strides"] or desc.is_any or desc.strides is None:
        return desc
    wider = options.tensor((*dims[:-1], dims[-1] + 1), desc.dtype, tag)
    return pl.MemoryDesc(dims, desc.dtype, strides=wider.strides)


def _forward(case: Case, cell: Cell, sizes: dict[str, int]) -> pl.Op:
    layers, steps, batch, hidden = (sizes[key] for key in ("l", "t", "mb", "dhc"))
    (src_tag, weights_tag, dst_tag), direction = case["tag"], case["direction"]
    directions = direction_count(direction)
    passes = (layers * directions,) if case["stack"] else (layers, directions)
    types = case["cfg"]
    floats = "f32" if _is_static(case) else types.src_layer
    states = {"src_iter": (sizes["sic"], types.states), "dst_iter": (sizes["dic"], types.states)}
    if cell == "lstm":
        states |= dict.fromkeys(("src_iter_c", "dst_iter_c"), (hidden, floats))
    outputs = sizes["dic"] * (2 if direction == "concat" else 1)
    fields: dict[str, Any] = {
        "src_layer": _data(case, (steps, batch, sizes["slc"]), types.src_layer, src_tag),
        "dst_layer": _data(case, (steps, batch, outputs), types.dst_layer, dst_tag),
        **{
            name: _data(case, (*passes, batch, size), dtype)
            for name, (size, dtype) in states.items()
        },
        "seq_lengths": None if case["lengths"] == "none" else pl.MemoryDesc((batch,), "s32"),
        "cell": cell,
        "prop_kind": options.PROP_KINDS.get(case["prop"], "forward_training"),
    }
    if case["stack"]:
        fields |= {"hidden_size": hidden, "num_layers": layers, "dropout": case["dropout"]}
        return pl.RnnStackForward(**fields, bidirectional=directions == 2)

    dtype, bias_type, gates = "s8" if _is_static(case) else floats, types.others, gate_count(cell)
    for name, depth in (("weights_layer", sizes["slc"]), ("weights_iter", sizes["sic"])):
        weights_type = "s8" if case["dynamic-int8"] else dtype
        fields[name] = options.tensor((*passes, depth, gates, hidden), weights_type, weights_tag)
    fields["bias"] = pl.MemoryDesc((*passes, gates + cell.startswith("lbr"), hidden), bias_type)
    if case["with-peephole"]:
        fields["weights_peephole"] = pl.MemoryDesc((*passes, 3, hidden), bias_type)
    if case["with-projection"]:
        fields["weights_projection"] = options.tensor((*passes, hidden, sizes["dic"]), dtype, "any")
    if cell.endswith("augru"):
        fields["augru_attention"] = pl.MemoryDesc((steps, batch, 1), floats)
    return pl.RnnForward(**fields, direction=direction)


def _task(case: Case) -> Task:
    sizes = case.problem | {key: case[key] for key in ("l", "t", "mb") if case[key]}
    cell = case["alg"] or case["activation"].lower()
    _require_meaning(case, cell, sizes)
    forward = _forward(case, cell, sizes)
    task = task_for(case, forward)
    task = task._replace(values={**task.values, Arg.SEQ_LENGTHS: _lengths(case, sizes)})
    if case["dynamic-int8"]:
        scales = dict.fromkeys(MATRICES, 0 if case["scaling"] == "common" else GATE_ROW_MASK)
        task = task._replace(attr=pl.Attr(scales=scales, dynamic_quantization=True))
    elif _is_static(case):
        task = _with_fixed_scales(task, case, forward.tensors())
    if not case["prop"].startswith("BWD"):
        return task

    # The last op runs on what those before it have left, as it does in a peer.
    engine = pl.Engine(*case.settings.engine)
    pd = pl.PrimitiveDesc(forward, engine, task.attr)
    *earlier, last = (pd, *pd.backward()[: 1 if case["prop"] == "BWD_D" else 2])
    for each in earlier:
        workload = Workload(task._replace(op=each.op), each)
        task = task._replace(values={**task.values, **workload.inputs, **workload.outputs()})
    op: Any = last.op
    accumulates = isinstance(op, pl.RnnBackward) and case["flags"] != "O"
    return task._replace(op=dataclasses.replace(op, accumulate=True) if accumulates else op)


def _with_fixed_scales(task: Task, case: Case, tensors: Descs) -> Task:
    """As in oneDNN, layers and directions share the weights' scales, and so do the two matrices."""
    masks, values = {Arg.SRC_LAYER: 0}, dict(task.values)
    # With the levels that are drawn for weights, this keeps the gates off their flat ends.
    typical = 0.025 / math.sqrt(max(sum(tensors[arg].dims[2] for arg in MATRICES), 1))
    for arg in tensors.keys() & ALL_MATRICES:
        is_common = case["scaling" if arg in MATRICES else "scaling-proj"] != "per_oc"
        columns = () if is_common else tensors[arg].dims[3:]
        masks[arg] = (2 ** len(columns) - 1) << 3
        values[Arg.scales(arg)] = typical * np.random.default_rng(0).uniform(0.5, 1.5, columns)
    attr = pl.Attr(scales=masks, zero_points={Arg.SRC_LAYER: 0})
    return task._replace(attr=attr, values=values)


def _lengths(case: Case, sizes: dict[str, int]) -> Any:
    """Ragged lengths lie evenly from T down to T / N, in a shuffled order."""
    shares = np.random.default_rng(0).permutation(sizes["mb"]) + 1
    return -(-shares * sizes["t"] // len(shares)) if case["lengths"] == "ragged" else sizes["t"]


def _data_types(case: Case) -> list[str]:
    return [*case["cfg"], *["s8"] * (case["dynamic-int8"] or _is_static(case))]


def _switch(summary: str) -> Option:
    return Option(values.boolean, "false", summary)


_SCALING = options.choice("none", "common", "per_oc")

DRIVER = Driver(
    {
        "prop": options.choice("FWD_I", "FWD_D", "BWD_DW", "BWD_D", "BWD_W"),
        "cfg": Option(values.named(_CONFIGURATIONS), "f32", ", ".join(_CONFIGURATIONS)),
        "tag": Option(values.per_tensor(values.tag, 3), "any", "SRC:WEI:DST, or one"),
        "alg": Option(values.named(_CELLS), "VANILLA_RNN", ", ".join(_CELLS)),
        "direction": options.choice("left2right", "right2left", "concat", "sum"),
        "activation": options.choice("RELU", "LOGISTIC", "TANH", "UNDEF"),
        "scaling": _SCALING,
        "scaling-proj": _SCALING,
        "skip-nonlinear": _switch("accepted; the activations always apply"),
        "trivial-strides": _switch("false leaves gaps in the plain layouts of --tag"),
        "with-peephole": _switch("for an LSTM"),
        "with-projection": _switch("for an LSTM"),
        "l": Option(values.count, "0", "replaces the layers, unless 0"),
        "t": Option(values.count, "0", "replaces the steps, unless 0"),
        "mb": Option(values.count, "0", "replaces the batch, unless 0"),
        "flags": Option(values.choice("", "undef", "O"), "", "O overwrites the weights' gradients"),
        "stack": _switch("the RnnStack ops, whose backward passes are BWD_D and BWD_W"),
        "dropout": Option(values.real, "0", "between the layers of a stack"),
        "lengths": options.choice("none", "full", "ragged"),
        "dynamic-int8": _switch("s8 weights, and activations quantised at each step"),
        **options.COMMON,
    },
    _problem,
    _task,
    _data_types,
)
