"""PyTorch models for the race of `primlib.torch`, with random weights."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from benchdnn_py import timing
from benchdnn_py.race.job import Entry
from primlib import Arg


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.norm1, self.norm2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.relu, self.shortcut = nn.ReLU(inplace=True), nn.Sequential()
        if stride > 1:
            self.shortcut.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.shortcut.append(nn.BatchNorm2d(outputs))

    def forward(self, x: Any) -> Any:
        y = self.norm2(self.conv2(self.relu(self.norm1(self.conv1(x)))))
        y += self.shortcut(x)
        return self.relu(y)


def resnet18(width: int = 64, classes: int = 1000) -> Any:
    stem = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True)
    model = nn.Sequential(*stem, nn.MaxPool2d(3, 2, 1), *(Block(width, width, 1) for _ in range(2)))
    for inputs in (width, 2 * width, 4 * width):
        model.extend([Block(inputs, 2 * inputs, 2), Block(2 * inputs, 2 * inputs, 1)])
    return model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, classes)])


class Task(NamedTuple):
    """Inference, or a training step with SGD, on an input of `dims`."""

    network: str
    dims: tuple[int, ...]
    trains: bool

    def prepared(self, change: Callable[[Any], Any]) -> Callable[[], Any]:
        """What runs it, on the same model and input in every process. It returns an array."""
        torch.manual_seed(0)
        width = self.dims[-1]
        model = resnet18() if self.network == "ResNet-18" else nn.LSTM(width, width, num_layers=2)
        x, model = torch.randn(self.dims), change(model.train(self.trains))
        # With a rate of 0 every step gives the same values, which the race compares.
        optimiser = torch.optim.SGD(model.parameters(), lr=0.0)

        def run() -> Any:
            with torch.set_grad_enabled(self.trains):
                y = model(x)[0] if isinstance(model, nn.LSTM) else model(x)
                if self.trains:
                    optimiser.zero_grad()
                    y.square().mean().backward()
                    optimiser.step()
            return y.detach().numpy()

        return run


def torch_entries(job: Any) -> Iterator[Entry]:
    run = job.model.prepared(lambda model: model)
    yield Entry(timing.on_host(run), lambda: {Arg.DST: run()})
