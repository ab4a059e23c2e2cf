"""Trains a GRU on scikit-learn's 8 x 8 digits, read row by row.

primlib computes the loss and every gradient in one `Pipeline`, and NumPy applies them. With
`--torch`, PyTorch then trains the same model from the same start, for its loss and its time.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits

import primlib as pl
from primlib import Arg

ROWS, COLUMNS, CLASSES = 8, 8, 10
HIDDEN, BATCH, EPOCHS, TRAINING_IMAGES = 64, 32, 15, 1440
RATE, MOMENTUM = 0.1, 0.9

ENGINE = pl.Engine("cpu")
STREAM = pl.Stream(ENGINE)

Step = Callable[[np.ndarray, np.ndarray], float]
"""Trains on one batch of images and labels, and returns its loss."""


class Parameters(NamedTuple):
    gru: np.ndarray
    weights: np.ndarray
    bias: np.ndarray


def zeros(*dims: int) -> np.ndarray:
    return np.zeros(dims, np.float32)


def load() -> tuple[np.ndarray, np.ndarray]:
    """The images, from 0 to 1, and their labels, in a shuffled order."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    return (digits.images[order] / 16).astype(np.float32), digits.target[order]


def describe(batch: int, prop_kind: str = "forward_inference") -> list[pl.PrimitiveDesc]:
    """The GRU, a linear layer on its last state, and a log-softmax."""
    sequences = pl.MemoryDesc((ROWS, batch, COLUMNS), "f32", "ntc")
    ops = [
        pl.RnnStackForward(
            sequences,
            dst_iter=zeros(1, batch, HIDDEN),
            cell="lbr_gru",
            hidden_size=HIDDEN,
            prop_kind=prop_kind,
        ),
        pl.InnerProductForward(
            zeros(batch, HIDDEN), zeros(CLASSES, HIDDEN), zeros(CLASSES), prop_kind=prop_kind
        ),
        pl.SoftmaxForward(
            zeros(batch, CLASSES), axis=1, algorithm="logsoftmax", prop_kind=prop_kind
        ),
    ]
    return [pl.PrimitiveDesc(op, ENGINE) for op in ops]


def first_parameters() -> Parameters:
    rng, bound = np.random.default_rng(0), HIDDEN**-0.5
    shapes = describe(1)[0].weights_desc.dims, (CLASSES, HIDDEN), (CLASSES,)
    return Parameters(*(rng.uniform(-bound, bound, dims).astype(np.float32) for dims in shapes))


def forward_arguments(gru: pl.PrimitiveDesc, parameters: Parameters, images: np.ndarray) -> list:
    """An argument map for each layer. The log-probabilities are the last one's `Arg.DST`."""
    state, scores = zeros(len(images), HIDDEN), zeros(len(images), CLASSES)
    recurrent = {
        Arg.SRC_LAYER: images.transpose(1, 0, 2),
        Arg.WEIGHTS: parameters.gru,
        Arg.DST_ITER: state[None],
    }
    linear = {Arg.WEIGHTS: parameters.weights, Arg.BIAS: parameters.bias}
    return [
        gru.allocate() | recurrent,
        linear | {Arg.SRC: state, Arg.DST: scores},
        {Arg.SRC: scores, Arg.DST: scores},
    ]


def accuracy(parameters: Parameters, images: np.ndarray, labels: np.ndarray) -> float:
    layers = describe(len(images))
    arguments = forward_arguments(layers[0], parameters, images)
    for pd, args in zip(layers, arguments, strict=True):
        pl.Primitive(pd).execute(STREAM, args)
    return float(np.mean(arguments[-1][Arg.DST].argmax(1) == labels))


def primlib_step(parameters: Parameters) -> Step:
    """Updates `parameters` in place."""
    layers, batch = describe(BATCH, "forward_training"), zeros(BATCH, ROWS, COLUMNS)
    gru, linear, softmax = forward_arguments(layers[0], parameters, batch)

    gradients, velocities = (Parameters(*map(np.zeros_like, parameters)) for _ in range(2))
    targets, diff_scores = zeros(BATCH, CLASSES), zeros(BATCH, CLASSES)
    diff_state, gru_data = zeros(BATCH, HIDDEN), layers[0].backward()[0]
    softmax |= {Arg.DIFF_DST: targets, Arg.DIFF_SRC: diff_scores}
    linear |= {Arg.DIFF_DST: diff_scores, Arg.DIFF_SRC: diff_state}
    linear |= {Arg.DIFF_WEIGHTS: gradients.weights, Arg.DIFF_BIAS: gradients.bias}
    gru |= gru_data.allocate()
    gru |= {Arg.DIFF_DST_ITER: diff_state[None], Arg.DIFF_WEIGHTS: gradients.gru}
    # Only the last state reaches the loss, so the gradient of the other outputs stays zero.
    gru[Arg.DIFF_DST_LAYER] = pl.Memory(gru_data.query_md(Arg.DIFF_DST_LAYER), ENGINE)

    forward = list(zip(layers, (gru, linear, softmax), strict=True))
    backward = [(each, args) for pd, args in reversed(forward) for each in pd.backward()]
    pipeline = pl.Pipeline([(pl.Primitive(pd), args) for pd, args in forward + backward])
    # The loss is the sum of these rows times the log-probabilities, so they are its gradient.
    target_rows = np.eye(CLASSES, dtype=np.float32) / -BATCH

    def step(images: np.ndarray, labels: np.ndarray) -> float:
        batch[:], targets[:] = images, target_rows[labels]
        pipeline.execute(STREAM)
        for values, gradient, velocity in zip(parameters, gradients, velocities, strict=True):
            velocity *= MOMENTUM
            velocity += gradient
            values -= RATE * velocity
        return float((targets * softmax[Arg.DST]).sum())

    return step


def torch_step(parameters: Parameters) -> Step:
    """Trains a copy of `parameters`."""
    import torch

    gru, linear = torch.nn.GRU(COLUMNS, HIDDEN, batch_first=True), torch.nn.Linear(HIDDEN, CLASSES)
    for module, arrays in (
        (gru, pl.rnn.split_parameters(describe(1)[0], parameters.gru)),
        (linear, {"weight": parameters.weights, "bias": parameters.bias}),
    ):
        module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    optimiser = torch.optim.SGD([*gru.parameters(), *linear.parameters()], RATE, MOMENTUM)

    def step(images: np.ndarray, labels: np.ndarray) -> float:
        optimiser.zero_grad()
        _, state = gru(torch.from_numpy(images))
        loss = torch.nn.functional.cross_entropy(linear(state[0]), torch.from_numpy(labels))
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def train(step: Step, images: np.ndarray, labels: np.ndarray) -> Iterator[tuple[float, float]]:
    """The mean loss and the seconds of each epoch."""
    rng = np.random.default_rng(0)
    for _ in range(EPOCHS):
        start, batches = time.perf_counter(), rng.permutation(len(labels)).reshape(-1, BATCH)
        losses = [step(images[batch], labels[batch]) for batch in batches]
        yield statistics.fmean(losses), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", action="store_true", help="train with PyTorch as well")
    makers = {"primlib": primlib_step} | (
        {"torch": torch_step} if parser.parse_args().torch else {}
    )
    (images, labels), parameters = load(), first_parameters()
    steps = {name: make(parameters) for name, make in makers.items()}
    for name, step in steps.items():
        epochs = train(step, images[:TRAINING_IMAGES], labels[:TRAINING_IMAGES])
        losses, seconds = zip(*epochs, strict=True)
        print(f"{name} losses:", *(f"{loss:.4f}" for loss in losses))
        print(f"{name} epoch: {statistics.median(seconds) * 1e3:.1f} ms")
    held_out = accuracy(parameters, images[TRAINING_IMAGES:], labels[TRAINING_IMAGES:])
    print(f"held-out accuracy: {held_out:.3f}")


if __name__ == "__main__":
    main()
