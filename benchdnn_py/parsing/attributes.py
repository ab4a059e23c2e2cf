"""Readers of the `--attr-*` options. Masks stay names until a tensor gives them a meaning."""

from collections.abc import Callable
from typing import NamedTuple

from benchdnn_py.parsing import values
from primlib import Arg

Mask = int | str

FIXED_MASKS = {
    "common": 0,
    "host_scalar": 0,
    "per_dim_0": 1,
    "per_dim_1": 2,
    "per_dim_01": 3,
    "per_dim_2": 4,
    "per_dim_3": 8,
}
_POLICIES = (*FIXED_MASKS, "per_oc", "per_ocic", "per_tensor", "mx", "dynamic_fp")
_BINARY = ("add", "sub", "mul", "div", "min", "max", "ge", "gt", "le", "lt", "eq", "ne")
_WITH_DST_FORM = ("clip_v2", "elu", "exp", "logistic", "relu", "sqrt", "tanh")
_PLAIN_FUNCTIONS = (
    "abs clip gelu_erf gelu_tanh hardsigmoid hardswish linear log mish pow round soft_relu square "
    "swish hardshrink huber softshrink threshold"
)
FUNCTIONS = {name: name for name in sorted((*_PLAIN_FUNCTIONS.split(), *_WITH_DST_FORM))} | {
    f"{name}_dst": f"{name}_use_dst_for_bwd" for name in _WITH_DST_FORM
}
_ARGUMENTS = {
    "src": Arg.SRC,
    "src0": Arg.SRC,
    "src1": Arg.SRC_1,
    "wei": Arg.WEIGHTS,
    "dst": Arg.DST,
}


class Quantisation(NamedTuple):
    mask: Mask
    value: float | None
    dtype: str | None
    groups: tuple[int, ...]


class Operand(NamedTuple):
    dtype: str
    mask: Mask
    tag: str = "any"
    strides: tuple[int, ...] | None = None


class PostOp(NamedTuple):
    """The name of a function of `primlib.post`, and its arguments."""

    kind: str
    arguments: tuple[object, ...]


def function(text: str) -> str:
    name = text.lower().removeprefix("eltwise_").replace("_use_dst_for_bwd", "_dst")
    return values.named(FUNCTIONS)(name)


def _mask(text: str) -> Mask:
    return values.count(text) if text[:1].isdigit() else values.choice(*_POLICIES)(text)


def _chain(text: str) -> list[str]:
    return values.PLUS.split(text) if text else []


def scales(text: str) -> dict[Arg, Quantisation]:
    return dict(_quantisation(entry, values.real) for entry in _chain(text))


def zero_points(text: str) -> dict[Arg, Quantisation]:
    return dict(_quantisation(entry, values.integer) for entry in _chain(text))


def _quantisation(text: str, read_value: Callable[[str], float]) -> tuple[Arg, Quantisation]:
    name, policy, third, fourth = values.fields(text, 4)
    is_one_of_many = name.lower().startswith("msrc")
    arg = Arg.src(values.count(name[4:])) if is_one_of_many else values.named(_ARGUMENTS)(name)
    mask = _mask(policy)
    dtype = values.optional(values.data_type)
    if mask in (0, "common", "host_scalar") and not third[:1].isalpha():
        return arg, Quantisation(0, values.optional(read_value)(third), dtype(fourth), ())
    return arg, Quantisation(mask, None, dtype(third), values.dims(fourth) if fourth else ())


def post_ops(text: str) -> list[PostOp]:
    return [post_op for entry in _chain(text) for post_op in _post_ops(entry)]


def _post_ops(text: str) -> list[PostOp]:
    name = text.partition(":")[0].lower().removeprefix("binary_")
    if name == "sum":
        _, scale, zero_point, dtype = values.fields(text, 4)
        numbers = values.real(scale or "1"), values.integer(zero_point or "0")
        return [PostOp("sum", (*numbers, values.optional(values.data_type)(dtype)))]
    if name == "prelu":
        return [PostOp("prelu", (_mask(values.fields(text, 2)[1] or "common"),))]
    if name in _BINARY:
        return [PostOp("binary", (name, _operand(*values.fields(text, 5)[1:])))]
    if name == "select":
        return [_select(text)]
    if name == "dw":
        return [PostOp("depthwise", ())]
    if name.removeprefix("eltwise_") not in (*FUNCTIONS, *FUNCTIONS.values()):
        known = ", ".join(("sum", "prelu", "select", *_BINARY, *FUNCTIONS))
        raise ValueError(f"{name!r} is not one of {known}")
    alpha, beta, factor = map(values.optional(values.real), values.fields(text, 4)[1:])
    scaling = [] if factor in (None, 1) else [PostOp("eltwise", ("linear", factor, 0))]
    return [PostOp("eltwise", (function(name), alpha, beta)), *scaling]


def _operand(dtype: str, mask: str, tag: str, strides: str = "") -> Operand:
    layout = values.tag(tag or "any"), values.optional(values.dims)(strides)
    return Operand(values.data_type(dtype), _mask(mask or "common"), *layout)


def _select(text: str) -> PostOp:
    _, other, condition = values.fields(text, 3)
    mask, tag = values.fields(condition, 2, ".")
    operands = _operand(*values.fields(other, 3, ".")), _operand("s8", mask or "per_tensor", tag)
    return PostOp("select", operands)


class Dropout(NamedTuple):
    rate: float
    seed: int
    has_mask: bool


def dropout(text: str) -> Dropout:
    """primlib has one 32-bit seed, so the offset joins it."""
    rate, seed, tag, offset, host_scalars = values.fields(text, 5)
    values.boolean(host_scalars or "false")
    total = values.integer(seed or "0") + values.integer(offset or "0")
    probability = values.real(rate or "0")
    has_mask = tag != "undef" and bool(values.tag(tag or "any")) and probability > 0
    return Dropout(probability, (total + 2**31) % 2**32 - 2**31, has_mask)


def fpmath(text: str) -> str:
    mode, for_integers = values.fields(text, 2)
    values.boolean(for_integers or "false")
    return values.choice("strict", "tf32", "bf16", "f16", "any")(mode)


def rounding_modes(text: str) -> list[str]:
    """The mode of each entry, whichever tensor it names."""
    entries = [values.fields(entry, 2) for entry in _chain(text)]
    for tensor, _ in entries:
        values.choice("dst", "diff_src", "diff_weights")(tensor)
    return [values.choice("environment", "stochastic")(mode) for _, mode in entries]
