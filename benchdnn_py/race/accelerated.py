"""Races models under `primlib.torch.accelerate` with the same ones in eager PyTorch."""

import argparse
from collections.abc import Iterator
from functools import partial

import torch

import primlib as pl
from benchdnn_py import timing
from benchdnn_py.race.models import ModelJob, race_models
from benchdnn_py.race.networks import Task, torch_entries
from primlib.torch import accelerate

_INPUTS: dict[str, list[tuple[int, ...]]] = {
    "ResNet-18": [(1, 3, 224, 224), (8, 3, 224, 224)],
    "LSTM": [(35, 1, 128), (35, 16, 128), (35, 32, 256)],
}


def _jobs(match: str) -> Iterator[tuple[ModelJob, timing.Stopwatch]]:
    for network, inputs in _INPUTS.items():
        for task in (Task(network, dims, trains) for trains in (False, True) for dims in inputs):
            kind = "training step" if task.trains else "frozen inference"
            if match in (name := f"{network}, {kind} on {'x'.join(map(str, task.dims))}"):
                run = task.prepared(partial(accelerate, frozen=not task.trains))
                yield ModelJob(name, task, None, run()), timing.on_host(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only the cases with this in their name")
    parser.add_argument("--seconds", type=float, default=2, help="for each case")
    options = parser.parse_args()
    torch.set_num_threads(pl.get_num_threads())
    race_models(_jobs(options.match), {"torch": torch_entries}, options.seconds)


if __name__ == "__main__":
    main()
