"""Generates text with GPT-2, on weights in f32 or compressed to 8 or 4 bits.

    pip install huggingface_hub safetensors tokenizers
    python docs/examples/gpt2.py --weights u4 "The lighthouse keeper"
    python docs/examples/gpt2.py --weights u4 --perplexity book.txt

The weights are packed once, for any number of tokens. The prompt runs as one `Pipeline` and each
new token as another, and attention reads the keys and values of earlier tokens from a cache.
"""

import argparse
import functools
import itertools
import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import primlib as pl
from primlib import Arg

MODEL = "openai-community/gpt2"
PROMPT = "The old lighthouse keeper climbed the stairs and"
# For each type, how `primlib.quantize` makes the matrices of the layers, and that of the logits.
# The logits suffer most from rounding, so they keep 8 bits.
BYTES, NIBBLES = {"dtype": "s8", "group": 128}, {"dtype": "u4", "group": 32}
WEIGHT_TYPES = {"f32": (None, None), "s8": (BYTES, BYTES), "u4": (NIBBLES, BYTES)}
KEPT_LENGTHS, SCORED_AT_ONCE = 4, 256


class Block(NamedTuple):
    """A primitive for any number of tokens, with its constant arguments."""

    primitive: pl.Primitive
    constants: Mapping[Arg, pl.Memory]

    def step(self, src: np.ndarray, dst: np.ndarray) -> tuple[pl.Primitive, Mapping]:
        return self.primitive, {Arg.SRC: src, Arg.DST: dst, **self.constants}


class Run(NamedTuple):
    """A pipeline for some number of new tokens, and the arrays at its ends."""

    pipeline: pl.Pipeline
    states: np.ndarray
    logits: np.ndarray
    slots: list[pl.Memory]
    """Where each layer writes its keys and values, until a run swaps in the true place."""


class Decoder:
    """Holds the cache of one text, so it serves one thread."""

    def __init__(self, weight_type: str = "f32", name: str = MODEL) -> None:
        tensors = load_file(hf_hub_download(name, "model.safetensors"))
        config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
        self.engine = pl.Engine("cpu")
        self.stream = pl.Stream(self.engine)
        in_layers, in_logits = WEIGHT_TYPES[weight_type]

        def affine(prefix: str) -> tuple[np.ndarray, np.ndarray]:
            return tensors[f"{prefix}.weight"], tensors[f"{prefix}.bias"]

        def linear(prefix: str, *post_ops: pl.post.PostOp) -> Block:
            return self._linear(*affine(prefix), in_layers, post_ops)

        def norm(prefix: str) -> Block:
            return self._norm(*affine(prefix), config["layer_norm_epsilon"])

        self.layers = [
            (
                norm(f"h.{index}.ln_1"),
                linear(f"h.{index}.attn.c_attn"),
                linear(f"h.{index}.attn.c_proj", pl.post.sum()),
                norm(f"h.{index}.ln_2"),
                linear(f"h.{index}.mlp.c_fc", pl.post.eltwise("gelu_tanh")),
                linear(f"h.{index}.mlp.c_proj", pl.post.sum()),
            )
            for index in range(config["n_layer"])
        ]
        self.words, self.positions = tensors["wte.weight"], tensors["wpe.weight"]
        self.last_norm, self.head = norm("ln_f"), self._linear(self.words.T, None, in_logits)

        (self.capacity, width), self.heads = self.positions.shape, config["n_head"]
        keys_and_values = 2, self.heads, self.capacity, width // self.heads
        self.caches = [self._array(*keys_and_values) for _ in self.layers]
        self.filled = np.zeros(1, np.int32)
        self.for_length = functools.lru_cache(KEPT_LENGTHS)(self._for_length)

    def restart(self) -> None:
        self.filled[0] = 0

    def __call__(self, ids: Sequence[int], predictions: int = 1) -> np.ndarray:
        """Appends tokens to the text, and gives the logits after each of the last few."""
        start = int(self.filled[0])
        end = start + len(ids)
        if not start < end <= self.capacity:
            raise ValueError(f"the text has {end} tokens; expected {start + 1} to {self.capacity}")
        run = self.for_length(len(ids), predictions)
        np.add(self.words[ids], self.positions[start:end], out=run.states)
        self.filled[0] = end
        places = (pl.Memory.from_array(cache[:, :, start:end]) for cache in self.caches)
        run.pipeline.execute(self.stream, dict(zip(run.slots, places, strict=True)))
        return run.logits

    def _linear(
        self,
        weights: np.ndarray,
        bias: np.ndarray | None,
        how: dict | None,
        post_ops: Sequence = (),
    ) -> Block:
        src = pl.MemoryDesc((pl.RUNTIME_DIM, len(weights)), "f32")
        if how:
            quantized = pl.quantize(weights, **how)
            op = pl.Matmul(src, quantized.desc, bias)
            pd = pl.PrimitiveDesc(op, self.engine, quantized.attr(post_ops))
            constants = quantized.pack(pd)
        else:
            op = pl.Matmul(src, pl.MemoryDesc(weights.shape, "f32", "any"), bias)
            pd = pl.PrimitiveDesc(op, self.engine, pl.Attr(post_ops))
            constants = {Arg.WEIGHTS: pd.pack(Arg.WEIGHTS, weights)}
        if bias is not None:
            constants[Arg.BIAS] = pd.pack(Arg.BIAS, bias)
        return Block(pl.Primitive(pd), constants)

    def _norm(self, scale: np.ndarray, shift: np.ndarray, epsilon: float) -> Block:
        src = pl.MemoryDesc((pl.RUNTIME_DIM, len(scale)), "f32")
        op = pl.LayerNormalizationForward(src, src, scale, shift, epsilon=epsilon)
        pd = pl.PrimitiveDesc(op, self.engine)
        constants = {Arg.SCALE: pd.pack(Arg.SCALE, scale), Arg.SHIFT: pd.pack(Arg.SHIFT, shift)}
        return Block(pl.Primitive(pd), constants)

    def _array(self, *dims: int) -> np.ndarray:
        return np.asarray(pl.Memory(pl.MemoryDesc(dims, "f32"), self.engine))

    def _for_length(self, tokens: int, predictions: int) -> Run:
        def by_heads(array: np.ndarray) -> np.ndarray:
            parts = array.reshape(tokens, array.shape[1] // width, self.heads, -1)
            return parts.transpose(1, 2, 0, 3)

        def primitive(op: pl.Op) -> pl.Primitive:
            return pl.Primitive(pl.PrimitiveDesc(op, self.engine))

        vocabulary, width = self.words.shape
        states, normed, projected, attended, expanded = (
            self._array(tokens, each * width) for each in (1, 1, 3, 1, 4)
        )
        query, new, dst = *np.split(by_heads(projected), [1]), by_heads(attended)
        slots = [pl.Memory.from_array(cache[:, :, :tokens]) for cache in self.caches]
        append = primitive(pl.Reorder(new, slots[0]))
        keys = self.caches[0][:1]
        attend = primitive(
            pl.SdpaForward(query, keys, keys, None, dst, self.filled, causal="bottom_right")
        )
        shared = {Arg.QUERY: query, Arg.DST: dst, Arg.KV_LENGTHS: self.filled}
        steps = []
        for layer, cache, slot in zip(self.layers, self.caches, slots, strict=True):
            first_norm, project, combine, second_norm, expand, contract = layer
            steps += [
                first_norm.step(states, normed),
                project.step(normed, projected),
                (append, {Arg.SRC: new, Arg.DST: slot}),
                (attend, {Arg.KEY: cache[:1], Arg.VALUE: cache[1:], **shared}),
                combine.step(attended, states),
                second_norm.step(states, normed),
                expand.step(normed, expanded),
                contract.step(expanded, states),
            ]
        last, logits = normed[:predictions], self._array(predictions, vocabulary)
        steps += [self.last_norm.step(states[-predictions:], last), self.head.step(last, logits)]
        return Run(pl.Pipeline(steps), states, logits, slots)


def generate(decoder: Decoder, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest token, again and again, until the cache is full."""
    decoder.restart()
    ids = list(prompt)
    for _ in range(max(decoder.capacity - len(prompt), 1)):
        ids = [int(decoder(ids).argmax())]
        yield ids[0]


def perplexity(decoder: Decoder, ids: Sequence[int]) -> float:
    """Of each token after the first, given those before it in windows that do not overlap."""
    loss, count = 0.0, len(ids) - 1
    for start in range(0, count, SCORED_AT_ONCE):
        if start % decoder.capacity == 0:
            decoder.restart()
        end = min(start + SCORED_AT_ONCE, count)
        logits = decoder(ids[start:end], end - start)
        logits -= logits.max(1, keepdims=True)
        chosen = logits[np.arange(end - start), ids[start + 1 : end + 1]]
        loss += float((np.log(np.exp(logits).sum(1)) - chosen).sum())
    return math.exp(loss / count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--weights", choices=WEIGHT_TYPES, default="f32")
    parser.add_argument("--tokens", type=int, help="to generate (64) or to score (4096)")
    parser.add_argument("--perplexity", type=Path, metavar="FILE", help="a text to score instead")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    if options.perplexity:
        text = " ".join(options.perplexity.read_text(errors="replace").split())
        ids = tokenizer.encode(text).ids[: (options.tokens or 4096) + 1]
        if len(ids) < 2:
            parser.error("the text needs at least two tokens")
        print(f"{perplexity(Decoder(options.weights), ids):.2f} on {len(ids) - 1} tokens")
        return
    prompt = tokenizer.encode(options.prompt).ids or [tokenizer.token_to_id("<|endoftext|>")]
    tokens = itertools.islice(generate(Decoder(options.weights), prompt), options.tokens or 64)
    ids, times = zip(*((token, time.perf_counter()) for token in tokens), strict=True)
    print(options.prompt + tokenizer.decode(ids))
    if len(ids) > 1:
        print(f"\n{(len(ids) - 1) / (times[-1] - times[0]):.0f} tokens a second")


if __name__ == "__main__":
    main()
