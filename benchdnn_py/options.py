"""Options that several drivers share, and the descriptors that they name."""

from collections.abc import Sequence
from typing import Literal, TypeVar

import primlib as pl
from benchdnn_py.driver import Case, Option
from benchdnn_py.parsing import attributes, values

Dims = tuple[int, ...]
T = TypeVar("T")

PROP_KINDS: dict[str, Literal["forward_training", "forward_inference"]] = {
    "FWD_B": "forward_training",
    "FWD_D": "forward_training",
    "FWD_I": "forward_inference",
}

DATA_TYPE = Option(values.data_type, "f32", "a data type")
THREE_DATA_TYPES = Option(values.per_tensor(values.data_type, 3), "f32", "SRC:WEI:DST, or one")
BIAS_DATA_TYPE = Option(values.optional_data_type, "undef", "a data type; undef for no bias")
MINIBATCH = Option(values.count, "0", "replaces the first size, unless 0")
DYNAMIC_INT8 = Option(values.boolean, "false", "quantise each row of a float src to s8")
IN_PLACE = Option(values.boolean, "false", "true or false")
SOURCE_TAGS = Option(values.several(values.tag), "abx", "a format tag for each source, or one")
FREE_TAG = Option(
    lambda text: "any" if text.lower() == "undef" else values.tag(text), "undef", "a format tag"
)


def tag(default: str) -> Option:
    return Option(values.tag, default, "a format tag")


def choice(*names: str) -> Option:
    """One of the names, of which the first is the default."""
    return Option(values.choice(*names), names[0], ", ".join(names))


def strides(tensors: int) -> Option:
    def read(text: str) -> list[Dims | None]:
        return [values.optional(values.dims)(field) for field in values.fields(text, tensors)]

    return Option(read, "", "strides such as 8x1 for each tensor, between colons")


def _names(text: str) -> list[str]:
    return text.split(",") if text else []


SELECTION = {
    "match": Option(values.pattern, "", "run only problems that hold this pattern", is_list=False),
    "impl": Option(_names, "", "use an implementation with one of these names", is_list=False),
    "skip-impl": Option(_names, "", "use one with none of them", is_list=False),
}
COMMON = {
    **SELECTION,
    "attr-post-ops": Option(attributes.post_ops, "", "such as sum:0.5+relu+add:f32:per_oc"),
    "attr-scales": Option(attributes.scales, "", "such as src:common:2+wei:per_oc"),
    "attr-zero-points": Option(attributes.zero_points, "", "such as dst:common:1"),
    "attr-dropout": Option(attributes.dropout, "", "PROBABILITY[:SEED[:TAG[:OFFSET]]]"),
    "attr-fpmath": Option(attributes.fpmath, "strict", "strict, tf32, bf16, f16, any"),
    "attr-acc-mode": choice("strict", "relaxed", "any", "f32", "s32", "f16"),
    "attr-rounding-mode": Option(attributes.rounding_modes, "", "such as dst:environment"),
    "attr-scratchpad": choice("library", "user"),
    "attr-deterministic": Option(values.boolean, "false", "true or false"),
}


def one_for_each(name: str, given: tuple[T, ...], count: int) -> tuple[T, ...]:
    if len(given) not in (1, count):
        raise pl.InvalidArgumentsError(f"--{name} has {len(given)} values; expected 1 or {count}")
    return given * (count // len(given))


def with_minibatch(case: Case, dims: Sequence[int]) -> Dims:
    return (case["mb"] or dims[0], *dims[1:])


def tensor(
    dims: Sequence[int], dtype: str, tag: str, strides: Dims | None = None, runtime_mask: int = 0
) -> pl.MemoryDesc:
    """Strides take the tag's place. Bit i of `runtime_mask` leaves size i to run time."""
    if dtype in values.UNKNOWN_TO_PRIMLIB:
        raise pl.UnimplementedError(f"primlib has no type {dtype}")
    dims = [pl.RUNTIME_DIM if runtime_mask >> axis & 1 else size for axis, size in enumerate(dims)]
    return pl.MemoryDesc(dims, dtype, None if strides else tag, strides=strides)


def masked(dims: Sequence[int], mask: int) -> Dims:
    """The sizes that the mask has a bit for, and 1 for the rest."""
    return tuple(size if mask >> axis & 1 else 1 for axis, size in enumerate(dims))
