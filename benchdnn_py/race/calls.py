"""Random calls of `torch.nn.functional`, in three sizes, and PyTorch's side of their race."""

import math
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchdnn_py import timing
from benchdnn_py.race.job import Array, Entry, sample_of
from primlib import Arg

SIZES = {"small": 2**11, "medium": 2**16, "large": 2**21}
"""About how many values an input has."""

_CHANNELS = 16, 24, 32, 64, 96, 128, 256


class Random(NamedTuple):
    """Stands for an array with values from `least` up to `most`."""

    dims: tuple[int, ...]
    least: float = -2.0
    most: float = 2.0
    dtype: type = np.float32

    def __repr__(self) -> str:
        return "x".join(map(str, self.dims))


class Call(NamedTuple):
    name: str
    args: tuple[Any, ...]

    def bound(self, function: Any, convert: Callable[[Any], Any] = np.asarray) -> Callable[[], Any]:
        rng = np.random.default_rng(0)

        def made(it: Random) -> Any:
            values = rng.random(it.dims, np.float32) * (it.most - it.least) + it.least
            return convert(values.astype(it.dtype, copy=False))

        return partial(function, *(made(it) if isinstance(it, Random) else it for it in self.args))

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.args))})"


def sample_of_result(result: Any) -> Array:
    return sample_of(np.asarray(result[0] if isinstance(result, tuple) else result))


def torch_entries(job: Any) -> Iterator[Entry]:
    import torch

    name = job.model.name
    function = torch.matmul if name == "matmul" else getattr(torch.nn.functional, name)
    call = job.model.bound(function, torch.tensor)
    yield Entry(timing.on_host(call), lambda: {Arg.DST: sample_of_result(call())})


def drawn(seed: int, size: str) -> Iterator[Call]:
    rng = random.Random(f"{seed} {size}")
    for family in (_convolutions, _products, _poolings, _normalizations, _others, _rarer, _losses):
        yield from family(_Shapes(rng, SIZES[size]))


class _Shapes:
    def __init__(self, rng: random.Random, values: int) -> None:
        self.pick, self._rng, self._values = rng.choice, rng, values

    def count(self, share: float = 1) -> float:
        return self._values * share * 2 ** self._rng.uniform(-1, 1)

    def images(self, axes: int = 2, share: float = 1, channels: int = 0) -> Random:
        count = self.count(share)
        channels = channels or self.pick([it for it in _CHANNELS if it**2 <= max(count, 256)])
        batch = self.pick([it for it in (1, 2, 8) if it == 1 or it * channels * 8**axes <= count])
        side = max(round((count / channels / batch) ** (1 / axes)), 4)
        return Random((batch, channels, *[side] * axes))

    def rows(self, share: float = 1) -> Random:
        count = self.count(share)
        width = self.pick([it for it in (10, 64, 100, 384, 768, 1000) if it <= count / 2])
        return Random((round(count / width), width))


def _weights(*dims: int) -> Random:
    bound = math.prod(dims[1:]) ** -0.5
    return Random(dims, -bound, bound)


def _convolutions(shapes: _Shapes) -> Iterator[Call]:
    for axes, kernel, stride in ((2, 3, 1), (2, 1, 1), (2, 3, 2), (1, 5, 1), (3, 3, 1)):
        x = shapes.images(axes, share=1 / 4 if axes < 3 else 1 / 16)
        inputs, outputs = x.dims[1], x.dims[1] * shapes.pick([1, 2])
        weights = _weights(outputs, inputs, *[kernel] * axes), _weights(outputs)
        yield Call(f"conv{axes}d", (x, *weights, stride, kernel // 2))
    yield Call(
        "conv2d", (shapes.images(share=1 / 8, channels=3), _weights(64, 3, 7, 7), None, 2, 3)
    )
    x = shapes.images()
    yield Call("conv2d", (x, _weights(x.dims[1], 1, 3, 3), None, 1, 1, 1, x.dims[1]))
    x = shapes.images(share=1 / 8)
    yield Call("conv_transpose2d", (x, _weights(x.dims[1], x.dims[1] // 2, 4, 4), None, 2, 1))


def _products(shapes: _Shapes) -> Iterator[Call]:
    weights = _weights(*shapes.rows().dims)
    yield Call("linear", (Random((1, weights.dims[1])), weights, _weights(weights.dims[0])))
    x, outputs = shapes.rows(1 / 8), shapes.pick([64, 256, 1000])
    yield Call("linear", (x, _weights(outputs, x.dims[1]), _weights(outputs)))
    side = round(shapes.count(1 / 8) ** 0.5)
    yield Call("matmul", (Random((side, side)), _weights(side, side)))
    heads, width = shapes.pick([4, 8, 12]), shapes.pick([32, 64])
    x = Random((1, heads, max(round(shapes.count(1 / 8) / heads / width), 4), width), -1, 1)
    yield Call("matmul", (x, _weights(1, heads, width, x.dims[2])))
    yield Call("scaled_dot_product_attention", (x, x, x, None, 0.0, shapes.pick([False, True])))


def _poolings(shapes: _Shapes) -> Iterator[Call]:
    yield Call("max_pool2d", (shapes.images(), 2))
    yield Call("max_pool2d", (shapes.images(), 3, 2, 1))
    yield Call("max_pool1d", (shapes.images(1), shapes.pick([2, 3])))
    yield Call("avg_pool2d", (shapes.images(), *shapes.pick([(2,), (3, 1, 1), (3, 2, 1)])))
    yield Call("adaptive_avg_pool2d", (shapes.images(), 1))
    yield Call("adaptive_avg_pool2d", (shapes.images(), shapes.pick([3, 6, 7])))
    yield Call("interpolate", (shapes.images(share=1 / 4), None, 2))
    yield Call("interpolate", (shapes.images(share=1 / 4), None, shapes.pick([2, 1.5]), "bilinear"))


def _normalizations(shapes: _Shapes) -> Iterator[Call]:
    x = shapes.images()
    vector = Random(x.dims[1:2], 0.5, 1.5)
    yield Call("batch_norm", (x, vector, vector, vector, vector, False))
    yield Call("batch_norm", (x, vector, vector, vector, vector, True))
    yield Call("group_norm", (x, 8, vector, vector))
    yield Call("instance_norm", (shapes.images(),))
    x = shapes.rows()
    vector = Random(x.dims[1:], 0.5, 1.5)
    yield Call("layer_norm", (x, x.dims[1:], vector, vector))
    yield Call("rms_norm", (x, x.dims[1:], vector))
    yield Call("normalize", (shapes.rows(),))


def _others(shapes: _Shapes) -> Iterator[Call]:
    for name in ("relu", "gelu", "silu", "sigmoid", "tanh"):
        yield Call(name, (shapes.rows(),))
    yield Call(
        shapes.pick(["leaky_relu", "hardswish", "elu", "softplus", "mish"]), (shapes.rows(),)
    )
    yield Call("softmax", (shapes.rows(), -1))
    yield Call("softmax", (shapes.images(), 1))
    yield Call("log_softmax", (shapes.rows(), -1))
    yield Call("mse_loss", (x := shapes.rows(), x))


def _rarer(shapes: _Shapes) -> Iterator[Call]:
    for name in ("softsign", "hardshrink", "softshrink", "selu", "logsigmoid", "hardtanh"):
        yield Call(name, (shapes.rows(),))
    yield Call("threshold", (shapes.rows(), 0.5, 2.0))
    yield Call("glu", (shapes.rows(),))
    yield Call("softmin", (shapes.rows(), -1))
    yield Call("prelu", (x := shapes.images(), Random(x.dims[1:2])))
    for name in ("l1_loss", "smooth_l1_loss", "cosine_similarity", "pairwise_distance"):
        yield Call(name, (x := shapes.rows(), x))
    yield Call("local_response_norm", (shapes.images(), 5))
    yield Call("max_pool2d", (shapes.images(), 2, 2, 0, 1, False, True))
    yield Call("adaptive_max_pool2d", (shapes.images(), shapes.pick([1, 3, 7])))
    yield Call("adaptive_avg_pool1d", (shapes.images(1), shapes.pick([5, 12])))
    yield Call("avg_pool3d", (shapes.images(3), 2))
    yield Call("lp_pool2d", (shapes.images(), 2, 2))
    yield Call("interpolate", (shapes.images(share=1 / 4), None, 1.7, "bicubic"))
    yield Call("interpolate", (shapes.images(), None, 0.7, shapes.pick(["nearest", "bilinear"])))
    yield Call("pad", (shapes.images(), (1, 1, 2, 2)))
    yield Call("pad", (shapes.images(), (1, 1, 2, 2), shapes.pick(["reflect", "replicate"])))
    yield Call("unfold", (shapes.images(share=1 / 8), 3, 1, 1))
    yield Call("channel_shuffle", (shapes.images(), 4))
    yield Call("pixel_shuffle", (shapes.images(), 2))


def _losses(shapes: _Shapes) -> Iterator[Call]:
    for name in ("cross_entropy", "nll_loss"):
        x = shapes.pick([shapes.rows(), shapes.images()])
        classes = Random((x.dims[0], *x.dims[2:]), 0, x.dims[1] - 1, np.int64)
        yield Call(name, (x, classes))
    for name in ("binary_cross_entropy_with_logits", "soft_margin_loss", "kl_div"):
        yield Call(name, (x := shapes.rows(), Random(x.dims, 0, 1)))
    yield Call("margin_ranking_loss", (x := shapes.rows(), x, x))
