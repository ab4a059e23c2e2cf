"""Races the ResNets of resnet.py at batch 1 against PyTorch and ONNX Runtime.

python -m docs.examples.resnet_race [--model NAME] [--seconds 5] [--layers]
"""

import argparse
import statistics
from collections import defaultdict
from functools import partial

import numpy as np

import primlib as pl
from benchdnn_py import timing
from benchdnn_py.race.cores import warm_cores
from benchdnn_py.race.models import ModelJob, race_models
from docs.examples import resnet, resnet_peers


def print_layers(model: resnet.ResNet, rounds: int = 40) -> None:
    """The time of each kind of step, with the caches as the steps before leave them."""
    watches = [
        timing.on_host(partial(step.execute, model.stream, args)) for step, args in model.steps
    ]
    warm_cores(0.1)
    times = zip(*([watch(1) for watch in watches] for _ in range(rounds)), strict=True)
    kinds = defaultdict(list)
    for (step, _), samples in zip(model.steps, times, strict=True):
        kinds[step.pd].append(statistics.median(samples))
    for pd, seconds in kinds.items():
        rate = pd.op.operations(pd.args) / statistics.mean(seconds) / 1e9
        kind = f"{len(seconds)} x {statistics.mean(seconds) * 1e6:5.0f} us {rate:5.0f} GF/s"
        shapes = f"{pd.weights_desc.dims} on {pd.src_desc.dims[1:]}"
        print(f"{kind}  {pd.impl_name} {shapes}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=resnet.MODELS, help="only this one")
    parser.add_argument("--seconds", type=float, default=5, help="for each model")
    parser.add_argument("--layers", action="store_true", help="time primlib's steps instead")
    options = parser.parse_args()
    image = np.random.default_rng(0).standard_normal((1, 3, resnet.SIDE, resnet.SIDE), np.float32)
    jobs = []
    for name in [options.model] if options.model else resnet.MODELS:
        network = resnet.load(name)
        model = resnet.ResNet(network, pl.Engine("cpu"))
        job = ModelJob(name, network, image, expected=model(image))
        jobs.append((job, timing.on_host(partial(model.pipeline.execute, model.stream))))
        if options.layers:
            print(name)
            print_layers(model)
    if not options.layers:
        peers = {
            "torch": resnet_peers.torch_entries,
            "onnxruntime": resnet_peers.onnxruntime_entries,
        }
        race_models(jobs, peers, options.seconds)


if __name__ == "__main__":
    main()
