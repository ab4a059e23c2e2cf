"""PyTorch's recurrent layers. Ragged batches are packed beforehand."""

from collections.abc import Mapping
from typing import Any

import torch

from benchdnn_py.peers.rnn_weights import layer_parameters, network_of
from benchdnn_py.race.job import Calls, Job, lookup, require
from primlib import Arg
from primlib.ops.rnn_stack import parameter_name

_MODES = {"relu": "RNN_RELU", "tanh": "RNN_TANH", "lstm": "LSTM", "lbr_gru": "GRU"}


def _module(job: Job, like: Any) -> Any:
    network = network_of(job)
    require(network.direction != "right2left", "right2left")
    mode, sizes = lookup(_MODES, network.cell), (network.inputs, network.hidden, network.layers)
    options = {"nonlinearity": network.cell} if network.gates == 1 else {}
    module = getattr(torch.nn, mode.partition("_")[0])(
        *sizes, bidirectional=network.directions == 2, **options
    )
    module.load_state_dict(
        {
            parameter_name(kind, layer, direction): torch.tensor(values.astype("float32"))
            for layer in range(network.layers)
            for kind, arrays in layer_parameters(job, "torch", layer).items()
            for direction, values in enumerate(arrays)
        }
    )
    return module.to(like)


def calls(job: Job, tensors: Mapping[Arg, Any]) -> Calls:
    """Forward, or backward through a graph that is kept. The state stands for all results."""
    module, is_lstm = _module(job, tensors[Arg.SRC_LAYER]), job.op.cell == "lstm"

    def sequence(arg: Arg) -> Any:
        if Arg.SEQ_LENGTHS not in tensors:
            return tensors[arg]
        lengths = tensors[Arg.SEQ_LENGTHS].cpu()
        return torch.nn.utils.rnn.pack_padded_sequence(tensors[arg], lengths, enforce_sorted=False)

    def rows(values: Any) -> Any:
        return values if torch.is_tensor(values) else values.data

    def states(*args: Arg) -> list[Any]:
        return [tensors[arg].flatten(0, -3) for arg in args[: 1 + is_lstm]]

    x, first = sequence(Arg.SRC_LAYER), states(Arg.SRC_ITER, Arg.SRC_ITER_C)
    is_training = Arg.WORKSPACE in job.descs
    leaves = [each.requires_grad_(is_training) for each in (*first, rows(x), *module.parameters())]

    def forward() -> list[Any]:
        with torch.set_grad_enabled(is_training):
            y, last = module(x, tuple(first) if is_lstm else first[0])
        return [*(last if is_lstm else [last]), rows(y)]

    if Arg.DIFF_DST_LAYER not in tensors:
        yield lambda: {Arg.DST_ITER: forward()[0].detach()}
        return
    results = forward()
    diffs = [*states(Arg.DIFF_DST_ITER, Arg.DIFF_DST_ITER_C), rows(sequence(Arg.DIFF_DST_LAYER))]
    yield lambda: {Arg.DIFF_SRC_ITER: torch.autograd.grad(results, leaves, diffs, True)[0]}
