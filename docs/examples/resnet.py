"""Names what is in a photograph, with a pretrained ResNet that runs as one `Pipeline`.

    pip install huggingface_hub safetensors pillow
    python docs/examples/resnet.py cat.jpg --model microsoft/resnet-50

Batch normalisation is folded into the weights. Each ReLU and residual sum is a post-op.
"""

import argparse
import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import primlib as pl
from primlib import Arg

MODELS = "timm/resnet18.a1_in1k", "microsoft/resnet-50"
SIDE, EPSILON = 224, 1e-5
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
POOLING = {"algorithm": "max", "kernel": 3, "strides": 2, "padding": 1}
RELU = pl.post.eltwise("relu")


class Layer(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray
    stride: int = 1

    @property
    def padding(self) -> int:
        return self.weights.shape[-1] // 2


class Block(NamedTuple):
    layers: list[Layer]
    shortcut: Layer | None


class Network(NamedTuple):
    stem: Layer
    blocks: list[Block]
    head: Layer


def load(model: str) -> Network:
    tensors = load_file(hf_hub_download(model, "model.safetensors"))
    is_timm = "fc.weight" in tensors

    def folded(timm: tuple[str, str], other: str, stride: int = 1) -> Layer | None:
        """A convolution and its normalisation, by their names in either kind of file."""
        names = timm if is_timm else (f"{other}.convolution", f"{other}.normalization")
        return fold(tensors, *names, stride) if f"{names[0]}.weight" in tensors else None

    def blocks(stage: int) -> Iterator[Block]:
        for index in itertools.count():
            timm, other = (
                f"layer{stage + 1}.{index}",
                f"resnet.encoder.stages.{stage}.layers.{index}",
            )
            found = (
                folded((f"{timm}.conv{n + 1}", f"{timm}.bn{n + 1}"), f"{other}.layer.{n}")
                for n in range(3)
            )
            if not (layers := list(filter(None, found))):
                return
            stride = 2 if stage > 0 and index == 0 else 1
            layers[-2] = layers[-2]._replace(stride=stride)
            names = f"{timm}.downsample.0", f"{timm}.downsample.1"
            yield Block(layers, folded(names, f"{other}.shortcut", stride))

    head = "fc" if is_timm else "classifier.1"
    return Network(
        folded(("conv1", "bn1"), "resnet.embedder.embedder", stride=2),
        [block for stage in range(4) for block in blocks(stage)],
        Layer(tensors[f"{head}.weight"], tensors[f"{head}.bias"]),
    )


def fold(tensors: Mapping[str, np.ndarray], convolution: str, norm: str, stride: int) -> Layer:
    factor = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + EPSILON)
    bias = tensors[f"{norm}.bias"] - tensors[f"{norm}.running_mean"] * factor
    return Layer(tensors[f"{convolution}.weight"] * factor[:, None, None, None], bias, stride)


class ResNet:
    """Write `image`, run `pipeline`, and read `logits`; or call it on an array."""

    def __init__(self, network: Network, engine: pl.Engine) -> None:
        self.engine, self.stream = engine, pl.Stream(engine)
        self.steps: list[tuple[pl.Primitive, dict[Arg, pl.Memory]]] = []
        self._memories: dict[tuple[str, pl.MemoryDesc], pl.Memory] = {}
        self.image = pl.Memory(pl.MemoryDesc((1, 3, SIDE, SIDE), "f32", "nhwc"), engine)

        x = self._convolve(self.image, network.stem, [RELU], "stem")
        x = self._add(pl.PoolingForward(x, **POOLING), x, "trunk")
        for (*layers, last), shortcut in network.blocks:
            branch = x
            for index, layer in enumerate(layers):
                branch = self._convolve(branch, layer, [RELU], f"branch {index}")
            if shortcut:
                self._convolve(x, shortcut, [], "trunk")
            x = self._convolve(branch, last, [pl.post.sum(), RELU], "trunk")
        average = pl.PoolingForward(x, algorithm="avg_exclude_padding", kernel=x.desc.dims[2:])
        x = self._add(average, x, "features")
        head = network.head._replace(weights=network.head.weights[:, :, None, None])
        op = pl.InnerProductForward(x, any_layout(head.weights), head.bias)
        self.logits = self._add(op, x, "logits", head)
        self.pipeline = pl.Pipeline(self.steps)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        self.image.write(image)
        self.pipeline.execute(self.stream)
        return self.logits.read()

    def _convolve(self, x: pl.Memory, layer: Layer, post_ops: list, name: str) -> pl.Memory:
        weights, window = any_layout(layer.weights), {"padding": layer.padding}
        op = pl.ConvolutionForward(x, weights, layer.bias, strides=layer.stride, **window)
        return self._add(op, x, name, layer, pl.Attr(post_ops))

    def _add(
        self,
        op: pl.Op,
        x: pl.Memory,
        name: str,
        layer: Layer | None = None,
        attr: pl.Attr | None = None,
    ) -> pl.Memory:
        """Results of one name and size share a memory, which then stays in cache."""
        pd = pl.PrimitiveDesc(op, self.engine, attr)
        if (name, pd.dst_desc) not in self._memories:
            self._memories[name, pd.dst_desc] = pl.Memory(pd.dst_desc, self.engine)
        args = {Arg.SRC: x, Arg.DST: self._memories[name, pd.dst_desc]}
        if layer:
            args[Arg.WEIGHTS] = pd.pack(Arg.WEIGHTS, layer.weights)
            args[Arg.BIAS] = pd.pack(Arg.BIAS, layer.bias)
        self.steps.append((pl.Primitive(pd), args))
        return args[Arg.DST]


def any_layout(array: np.ndarray) -> pl.MemoryDesc:
    return pl.MemoryDesc(array.shape, "f32", "any")


def prepared(photograph: Image.Image) -> np.ndarray:
    """Its middle, at the size and with the statistics of the training images."""
    square = ImageOps.fit(photograph.convert("RGB"), (256, 256))
    pixels = np.asarray(ImageOps.crop(square, (256 - SIDE) // 2)) / 255
    return np.float32((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photograph", type=Path)
    parser.add_argument("--model", choices=MODELS, default=MODELS[0])
    parser.add_argument("--engine", choices=("cpu", "gpu"), default="cpu")
    options = parser.parse_args()
    image = prepared(Image.open(options.photograph))
    (logits,) = ResNet(load(options.model), pl.Engine(options.engine))(image)
    # Both models have ImageNet's classes, and this one lists their names.
    labels = json.loads(Path(hf_hub_download(MODELS[1], "config.json")).read_text())["id2label"]
    odds = np.exp(logits - logits.max())
    for index in np.argsort(-odds)[:5]:
        print(f"{odds[index] / odds.sum():6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
