"""Ranks sentences against a query, with the embeddings of all-MiniLM-L6-v2.

    pip install huggingface_hub safetensors tokenizers
    python docs/examples/minilm.py "How do I bake bread?" "Knead the dough." "It rained all day."

The weights are packed once, for any number of tokens. Each length gets a `Pipeline` of its own,
in which the residual sums and the GELU are post-ops, and attention reads its heads where they lie.

With --int8 the linear layers have s8 weights. From 16 tokens on they also quantise each token's
values as they read them, and multiply integers.
"""

import argparse
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import primlib as pl
from primlib import Arg

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUERY = "How do I keep bread fresh?"
SENTENCES = (
    "The train to Lyon leaves at nine.",
    "A loaf stays soft for days in a linen bag.",
    "Interest rates rose again this quarter.",
    "Let the dough rise overnight.",
)
KEPT_LENGTHS = 16
# The first and the last token have a few huge values, which leave the rest few levels. In a shorter
# sentence those two weigh enough to take the cosine with f32 down to 0.97.
FEWEST_QUANTISED = 16


class Affine(NamedTuple):
    """The weights of a linear layer, (outputs, inputs), or the scale of a normalisation."""

    weights: np.ndarray
    bias: np.ndarray


class Layer(NamedTuple):
    query_key_value: Affine
    attention_output: Affine
    attention_norm: Affine
    expansion: Affine
    contraction: Affine
    output_norm: Affine


class Network(NamedTuple):
    words: np.ndarray
    positions: np.ndarray
    """With the embedding of the first token type added."""
    embedding_norm: Affine
    layers: list[Layer]
    heads: int
    epsilon: float


def load(name: str = MODEL) -> Network:
    tensors = load_file(hf_hub_download(name, "model.safetensors"))
    config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())

    def affine(*prefixes: str) -> Affine:
        kinds = ([tensors[f"{each}.{kind}"] for each in prefixes] for kind in ("weight", "bias"))
        return Affine(*map(np.concatenate, kinds))

    def layer(prefix: str) -> Layer:
        heads = (f"{prefix}.attention.self.{each}" for each in ("query", "key", "value"))
        others = "attention.output.dense", "attention.output.LayerNorm"
        others += "intermediate.dense", "output.dense", "output.LayerNorm"
        return Layer(affine(*heads), *(affine(f"{prefix}.{each}") for each in others))

    words, positions, types = (
        tensors[f"embeddings.{each}_embeddings.weight"]
        for each in ("word", "position", "token_type")
    )
    return Network(
        words,
        positions + types[0],
        affine("embeddings.LayerNorm"),
        [layer(f"encoder.layer.{index}") for index in range(config["num_hidden_layers"])],
        config["num_attention_heads"],
        config["layer_norm_eps"],
    )


class Block(NamedTuple):
    """A primitive for any number of tokens, with its constant arguments."""

    primitive: pl.Primitive
    constants: Mapping[Arg, pl.Memory]

    def step(self, src: np.ndarray, dst: np.ndarray) -> tuple[pl.Primitive, Mapping]:
        return self.primitive, {Arg.SRC: src, Arg.DST: dst, **self.constants}


class Encoder:
    """Turns token ids into a unit vector. It reuses its buffers, so it serves one thread."""

    def __init__(self, network: Network, int8: bool = False) -> None:
        self.network, self.int8, self.engine = network, int8, pl.Engine("cpu")
        self.stream = pl.Stream(self.engine)
        self.embedding_norm = self._norm(network.embedding_norm)
        self.layers = functools.cache(self._layers)
        self.for_length = functools.lru_cache(KEPT_LENGTHS)(self._for_length)

    def __call__(self, ids: Sequence[int]) -> np.ndarray:
        pipeline, states = self.for_length(len(ids))
        np.add(self.network.words[ids], self.network.positions[: len(ids)], out=states)
        pipeline.execute(self.stream)
        total = states.sum(0)
        return total / np.linalg.norm(total)

    def _layers(self, quantises: bool) -> list[tuple[Block, ...]]:
        linear = functools.partial(self._linear, quantises)
        return [
            (
                linear(layer.query_key_value),
                linear(layer.attention_output, pl.post.sum()),
                self._norm(layer.attention_norm),
                linear(layer.expansion, pl.post.eltwise("gelu_erf")),
                linear(layer.contraction, pl.post.sum()),
                self._norm(layer.output_norm),
            )
            for layer in self.network.layers
        ]

    def _linear(self, quantises: bool, affine: Affine, *post_ops: pl.post.PostOp) -> Block:
        src = pl.MemoryDesc((pl.RUNTIME_DIM, affine.weights.shape[1]), "f32")
        constants, attr = {Arg.WEIGHTS: affine.weights, Arg.BIAS: affine.bias}, pl.Attr(post_ops)
        if self.int8:
            quantised = pl.quantize(affine.weights, "s8", axis=-1)
            constants |= {Arg.WEIGHTS: quantised.codes, Arg.scales(Arg.WEIGHTS): quantised.scales}
            attr = pl.Attr(post_ops, {Arg.WEIGHTS: quantised.quant}, dynamic_quantization=quantises)
        weights = pl.MemoryDesc(affine.weights.shape, constants[Arg.WEIGHTS].dtype, "any")
        return self._block(pl.InnerProductForward(src, weights, affine.bias), constants, attr)

    def _norm(self, affine: Affine) -> Block:
        src = pl.MemoryDesc((pl.RUNTIME_DIM, len(affine.bias)), "f32")
        op = pl.LayerNormalizationForward(src, src, *affine, epsilon=self.network.epsilon)
        return self._block(op, {Arg.SCALE: affine.weights, Arg.SHIFT: affine.bias})

    def _block(self, op: pl.Op, constants: Mapping, attr: pl.Attr | None = None) -> Block:
        pd = pl.PrimitiveDesc(op, self.engine, attr)
        return Block(pl.Primitive(pd), {arg: pd.pack(arg, each) for arg, each in constants.items()})

    def _for_length(self, tokens: int) -> tuple[pl.Pipeline, np.ndarray]:
        """The pipeline, and the array of states that it transforms in place."""

        def rows(width: int) -> np.ndarray:
            return np.asarray(pl.Memory(pl.MemoryDesc((tokens, width), "f32"), self.engine))

        def by_heads(array: np.ndarray) -> np.ndarray:
            return array.reshape(1, tokens, self.network.heads, -1).swapaxes(1, 2)

        inner, width = self.network.layers[0].expansion.weights.shape
        states, projected, attended, expanded = map(rows, (width, 3 * width, width, inner))
        query, key, value, dst = map(by_heads, (*np.split(projected, 3, axis=1), attended))
        pd = pl.PrimitiveDesc(pl.SdpaForward(query, key, value, dst=dst), self.engine)
        heads = {Arg.QUERY: query, Arg.KEY: key, Arg.VALUE: value, Arg.DST: dst}
        steps = [self.embedding_norm.step(states, states)]
        layers = self.layers(self.int8 and tokens >= FEWEST_QUANTISED)
        for project, combine, first_norm, expand, contract, second_norm in layers:
            steps += [
                project.step(states, projected),
                (pl.Primitive(pd), heads),
                combine.step(attended, states),
                first_norm.step(states, states),
                expand.step(states, expanded),
                contract.step(expanded, states),
                second_norm.step(states, states),
            ]
        return pl.Pipeline(steps), states


def embed(sentences: Sequence[str], name: str = MODEL, int8: bool = False) -> np.ndarray:
    """A unit vector for each. A sentence is cut off where the model's positions end."""
    encoder = Encoder(load(name), int8)
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(len(encoder.network.positions))
    return np.array([encoder(tokenizer.encode(sentence).ids) for sentence in sentences])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--int8", action="store_true", help="multiply 8-bit integers")
    options = parser.parse_args()
    query, *others = embed([options.query, *options.sentences], int8=options.int8)
    for similarity, sentence in sorted(zip(np.dot(others, query), options.sentences, strict=True))[
        ::-1
    ]:
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
