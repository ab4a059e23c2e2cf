"""A recurrent job's parameters in the one form from which PyTorch, ONNX and ncnn take theirs."""

import numpy as np

import primlib as pl
from benchdnn_py.race.job import Array, Job, lookup, require
from primlib import Arg
from primlib.ops.rnn_network import Network
from primlib.ops.rnn_stack import PARAMETER_KINDS, parameter_name

GATE_ORDERS = {
    "torch": {"lstm": [0, 1, 2, 3], "lbr_gru": [1, 0, 2]},
    "onnx": {"lstm": [0, 3, 1, 2], "lbr_gru": [0, 1, 2], "gru": [0, 1, 2]},
    "ncnn": {"lstm": [0, 1, 3, 2], "lbr_gru": [1, 0, 2]},
}
"""Each library's gates, as places in the order of `RnnForward`."""


def network_of(job: Job) -> Network:
    network: Network = job.op.network(job.descs)
    require(not {Arg.WEIGHTS_PEEPHOLE, Arg.WEIGHTS_PROJECTION} & job.descs.keys(), "such LSTM")
    require(network.direction != "sum" and network.state == network.hidden, "such network")
    require(network.is_stack or 1 in (network.layers, network.directions), "separate stacks")
    require(Arg.DROPOUT_SEED not in job.descs, "dropout with this generator")
    return network


def layer_parameters(job: Job, library: str, layer: int) -> dict[str, Array]:
    """By PyTorch's names, (D, G * H, I) and (D, G * H) arrays. Scales are "scale_ih" and so on."""
    network = network_of(job)
    gates, hidden = network.gates, network.hidden
    order = lookup(GATE_ORDERS[library], network.cell) if gates > 1 else [0]
    if network.is_stack:
        pd = pl.PrimitiveDesc(job.op, pl.Engine("cpu"))
        named = pl.rnn.split_parameters(pd, job.inputs[Arg.WEIGHTS])
        ways = range(network.directions)
        arrays = {
            kind: np.stack([named[parameter_name(kind, layer, way)] for way in ways])
            for kind in PARAMETER_KINDS.values()
        }
        arrays = {k: a.reshape(len(a), gates, hidden, *a.shape[2:]) for k, a in arrays.items()}
        order = [GATE_ORDERS["torch"].get(network.cell, [0])[gate] for gate in order]
    else:
        bias = job.inputs[Arg.BIAS][layer]
        arrays = {"bias_ih": bias[:, :gates], "bias_hh": np.zeros_like(bias[:, :gates])}
        arrays["bias_hh"][:, 2:3] = bias[:, 3:] if network.linear_before_reset else 0
        for side, arg in (("ih", Arg.WEIGHTS_LAYER), ("hh", Arg.WEIGHTS_ITER)):
            arrays[f"weight_{side}"] = np.moveaxis(job.inputs[arg][layer], 1, -1)
            if (scales := job.inputs.get(Arg.scales(arg))) is not None:
                arrays[f"scale_{side}"] = np.broadcast_to(scales, job.descs[arg].dims)[layer, :, 0]
    return {k: a[:, order].reshape(len(a), -1, *a.shape[3:]) for k, a in arrays.items()}
