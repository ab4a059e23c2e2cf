"""PyTorch models for the race of `primlib.torch`, with random weights."""

from typing import Any

import torch
from torch import nn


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


def build(name: str, dims: tuple[int, ...]) -> tuple[Any, Any]:
    """The same model and input in every process."""
    torch.manual_seed(0)
    model = resnet18() if name == "ResNet-18" else nn.LSTM(dims[-1], dims[-1], num_layers=2)
    return model, torch.randn(dims)
