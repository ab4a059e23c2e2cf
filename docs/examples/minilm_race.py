"""Races the encoder of minilm.py on one sentence against PyTorch and ONNX Runtime.

python -m docs.examples.minilm_race [--tokens 32 128] [--seconds 5]
"""

import argparse
from functools import partial

import numpy as np

from benchdnn_py import timing
from benchdnn_py.race.models import ModelJob, race_models
from docs.examples import minilm, minilm_peers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, nargs="+", default=[32, 128])
    parser.add_argument("--seconds", type=float, default=5, help="for each length")
    options = parser.parse_args()
    network = minilm.load()
    encoder, jobs = minilm.Encoder(network), []
    for tokens in options.tokens:
        ids = np.random.default_rng(0).integers(len(network.words), size=tokens)
        job = ModelJob(f"{tokens} tokens", network, ids, expected=encoder(ids))
        jobs.append((job, timing.on_host(partial(encoder, ids))))
    peers = {"torch": minilm_peers.torch_entries, "onnxruntime": minilm_peers.onnxruntime_entries}
    race_models(jobs, peers, options.seconds)


if __name__ == "__main__":
    main()
