"""Races the encoder of minilm.py on one sentence against PyTorch and ONNX Runtime.

python -m docs.examples.minilm_race [--tokens 32 128] [--seconds 5] [--int8]
"""

import argparse
from functools import partial

import numpy as np

from benchdnn_py import timing
from benchdnn_py.race.models import TOLERANCE, ModelJob, race_models
from docs.examples import minilm, minilm_peers

# The peers have one scale for all tokens, which moves some of the 384 values this far.
_INT8_TOLERANCE = 0.06


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, nargs="+", default=[32, 128])
    parser.add_argument("--seconds", type=float, default=5, help="for each length")
    parser.add_argument("--int8", action="store_true", help="quantise the linear layers")
    options = parser.parse_args()
    network = minilm.load()
    encoder, jobs = minilm.Encoder(network, options.int8), []
    for tokens in options.tokens:
        ids = np.random.default_rng(0).integers(len(network.words), size=tokens)
        job = ModelJob(
            f"{tokens} tokens",
            network,
            ids,
            encoder(ids),
            _INT8_TOLERANCE if options.int8 else TOLERANCE,
        )
        jobs.append((job, timing.on_host(partial(encoder, ids))))
    peers = {
        "torch": partial(minilm_peers.torch_entries, int8=options.int8),
        "onnxruntime": partial(minilm_peers.onnxruntime_entries, int8=options.int8),
    }
    race_models(jobs, peers, options.seconds)


if __name__ == "__main__":
    main()
