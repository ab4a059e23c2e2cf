"""oneDNN's recurrent primitives. Backward reads the workspace of oneDNN's own forward."""

import ctypes
from collections.abc import Iterator

import numpy as np

import primlib as pl
from benchdnn_py.peers import dnnl_api as dnnl
from benchdnn_py.peers.dnnl_api import ARGUMENTS, ENGINE, Handle
from benchdnn_py.race.job import Array, Entry, Job, require
from primlib import Arg
from primlib.ops.rnn import DATA_SCALE, DATA_ZERO_POINT

_DIRECTIONS = ("undef", "left2right", "right2left", "concat", "sum")
_OVERWRITE = 1


def _tensor_names(cell: str) -> list[str]:
    """In the order of the functions that create descriptors."""
    if cell == "lstm":
        inputs = "SRC_ITER_C WEIGHTS_LAYER WEIGHTS_ITER WEIGHTS_PEEPHOLE WEIGHTS_PROJECTION"
        return f"SRC_LAYER SRC_ITER {inputs} BIAS DST_LAYER DST_ITER DST_ITER_C".split()
    inputs = "AUGRU_ATTENTION " * cell.endswith("augru") + "WEIGHTS_LAYER WEIGHTS_ITER"
    return f"SRC_LAYER SRC_ITER {inputs} BIAS DST_LAYER DST_ITER".split()


def _attr(job: Job) -> Handle | None:
    """Its scales multiply real values, so they are the reciprocals of primlib's."""
    if DATA_SCALE not in job.inputs:
        return None
    attr = dnnl.create("primitive_attr", "primitive_attr_create")
    scale, shift = (float(job.inputs[arg].item()) for arg in (DATA_SCALE, DATA_ZERO_POINT))
    dnnl.call("primitive_attr_set_rnn_data_qparams", attr, 1 / scale, shift)
    for arg, name in (Arg.WEIGHTS_LAYER, "weights"), (Arg.WEIGHTS_PROJECTION, "weights_projection"):
        if quant := job.attr.scales.get(arg):
            scales = 1 / job.inputs[Arg.scales(arg)].ravel()
            given = ctypes.c_int64(scales.size), quant.mask, scales.ctypes
            dnnl.call(f"primitive_attr_set_rnn_{name}_qparams", attr, *given)
    return attr


def _descriptor(job: Job, names: list[str], propagation: str, hint: list[Handle]) -> Handle:
    def desc(arg: Arg) -> Handle | None:
        # In training it takes weights in no layout but its own.
        is_free = arg in job.free or (Arg.WORKSPACE in job.descs and "WEIGHTS" in arg.name)
        if arg not in job.descs:
            return None
        return dnnl.memory_desc(job.descs[arg].with_tag("any") if is_free else job.descs[arg])

    cell, flags = job.op.cell, _OVERWRITE if hint and not job.op.accumulate else 0
    descs = [desc(Arg[name]) for name in names]
    middle: list[float | Handle | None] = [_DIRECTIONS.index(job.op.direction), *descs, flags]
    if not cell.endswith(("lstm", "gru")):
        cell, middle = "vanilla_rnn", [dnnl.ALGORITHMS[f"eltwise_{cell}"], *middle, 0.0, 0.0]
    function = f"{cell}_{'backward' if hint else 'forward'}"
    return dnnl.primitive_desc(
        function, ENGINE, dnnl.PROPAGATIONS[propagation], *middle, *hint, _attr(job)
    )


def _memories(job: Job, descriptor: Handle, names: list[str]) -> dict[int, dnnl.Memory]:
    memories = {}
    for name in (*names, "WORKSPACE"):
        if desc := dnnl.argument_desc(descriptor, ARGUMENTS[name]):
            memories[ARGUMENTS[name]] = memory = dnnl.Memory(desc)
            if Arg[name] in job.inputs and name != "WORKSPACE":
                dnnl.row_major(job.inputs[Arg[name]]).copy_to(memory)
    return memories


def entries(job: Job) -> Iterator[Entry]:
    require(not job.attr.dynamic_quantization, "dynamic quantisation")
    require(Arg.SEQ_LENGTHS not in job.descs, "sequence lengths")
    names = _tensor_names(job.op.cell)
    descriptor = _descriptor(job, names, getattr(job.op, "prop_kind", "forward_training"), [])
    memories = _memories(job, descriptor, names)
    if isinstance(job.op, pl.RnnBackward):
        dnnl.stopwatch(dnnl.primitive(descriptor), memories)(1)
        names += [f"DIFF_{name}" for name in names]
        descriptor = _descriptor(job, names, "backward", [descriptor])
        workspace = ARGUMENTS["WORKSPACE"]
        memories = _memories(job, descriptor, names) | {workspace: memories[workspace]}

    def outputs() -> dict[Arg, Array]:
        arrays = {arg: np.empty(job.descs[arg].dims, job.numpy_types[arg]) for arg in job.outputs}
        for arg, array in arrays.items():
            memories[ARGUMENTS[arg.name]].copy_to(dnnl.row_major(array))
        return arrays

    yield Entry(dnnl.stopwatch(dnnl.primitive(descriptor), memories), outputs)
