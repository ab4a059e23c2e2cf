"""The vocabulary of op specs. One spec drives an op's checks, queries, cache key and tests."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias, dataclass_transform

from primlib.core.args import Arg
from primlib.core.arrays import TensorLike, desc_of
from primlib.core.attr import Attr
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import MemoryDesc
from primlib.core.parameters import checker
from primlib.core.pickling import Reduced, reduced
from primlib.core.shapes import Shapes

Tensor: TypeAlias = TensorLike | None
Descs: TypeAlias = Mapping[Arg, MemoryDesc]
PropKind: TypeAlias = Literal["forward_inference", "forward_training"]


class Role(NamedTuple):
    """What an op does with a tensor."""

    is_output: bool
    in_place_of: Arg | None = None
    """The input that may be this output's own memory, in the same layout and type."""
    is_updated: bool = False
    """Whether this output's old contents matter."""


UPDATED = Role(is_output=True, is_updated=True)


_INPUT, _OUTPUT = Role(is_output=False), Role(is_output=True)


def reads(*, default: None = None) -> Any:
    return dataclasses.field(default=default, metadata={"role": _INPUT})


def writes(*, in_place_of: Arg | None = None, default: None = None) -> Any:
    return dataclasses.field(default=default, metadata={"role": Role(True, in_place_of)})


class AttrSupport(NamedTuple):
    """The parts of an `Attr` that an op takes."""

    post_ops: tuple[type, ...] = ()
    scales: tuple[Arg, ...] = ()
    zero_points: tuple[Arg, ...] = ()
    dynamic_quantization: bool = False
    dropout: bool = False


@dataclass_transform(frozen_default=True)
class Op:
    """The base of op descriptors, which makes each a frozen dataclass.

    A field made by `reads` or `writes` is a tensor, named as its `Arg`; the rest are parameters,
    checked against their annotations.
    """

    roles: ClassVar[dict[Arg, Role]]
    """The tensor fields, in positional order."""
    parameters: ClassVar[dict[str, Any]]
    """The other fields, with their annotations."""
    extra_roles: ClassVar[dict[Arg, Role]] = {}
    """Arguments that no field names and that the shape rule adds, such as a workspace."""
    _tensor_fields: ClassVar[dict[str, Arg]]
    _checks: ClassVar[list[tuple[str, object, Callable[[object], object]]]]
    _key: ClassVar[object]
    """Each op's own. It hashes with no Python call, and tells equal ops apart by their axis order,
    which outputs follow even where sizes of 1 hide it."""

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
        cls.roles = {
            Arg[f.name.upper()]: f.metadata["role"] for f in fields if "role" in f.metadata
        }
        cls.parameters = {f.name: f.type for f in fields if not f.metadata}
        cls._checks = [
            (f.name, f.default, checker(f.name, cls.parameters[f.name]))
            for f in fields
            if not f.metadata
        ]
        cls._tensor_fields = {arg.name.lower(): arg for arg in cls.roles}

    def __post_init__(self) -> None:
        values = vars(self)
        key: list[object] = [type(self)]
        for name in self._tensor_fields:
            desc = values[name]
            if desc is not None:
                desc = desc if type(desc) is MemoryDesc else desc_of(name, desc)
                values[name] = None if desc.is_zero else desc
            key.append(desc and desc._key)
        for name, default, check in self._checks:
            if values[name] is not default:
                values[name] = check(values[name])
            key.append(values[name])
        values["_key"] = tuple(key)

    def __reduce__(self) -> Reduced:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        given = {f.name: vars(self)[f.name] for f in fields if vars(self)[f.name] is not f.default}
        return reduced(type(self).__name__, **given)

    def tensors(self) -> dict[Arg, MemoryDesc]:
        """The tensor fields that were given."""
        values = vars(self)
        return {arg: values[name] for name, arg in self._tensor_fields.items() if values[name]}

    def parameters_of(self, base: type["Op"]) -> dict[str, Any]:
        """The values of those that `base` declares, as keywords for another op."""
        return {name: vars(self)[name] for name in base.parameters}

    def with_tensors(self, descs: Descs) -> Self:
        """The same op with other descriptors for some of its tensors."""
        fields = {name: descs[arg] for name, arg in self._tensor_fields.items() if arg in descs}
        return dataclasses.replace(self, **fields)  # type: ignore[type-var]

    def role(self, arg: Arg) -> Role:
        role = self.roles.get(arg) or self.extra_roles.get(arg)
        return role or (_OUTPUT if arg is Arg.DROPOUT_MASK else _INPUT)

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        """The shape rule: names the axes of every argument, and infers those left out."""
        raise NotImplementedError

    def attr_support(self, descs: Descs) -> AttrSupport:
        return AttrSupport()

    def operations(self, descs: Descs) -> int:
        """The multiplications and additions of the products in it; 0 for an op that has none."""
        return 0

    def backward(self, descs: Descs) -> tuple["Op", ...]:
        """The ops that give the gradients of this one, in the order to run them."""
        raise InvalidArgumentsError(f"{type(self).__name__} has no backward op")


def gradient_of(desc: MemoryDesc) -> MemoryDesc:
    """The tensor's own layout, unless that is a broadcast view, which cannot be written."""
    return desc.with_format(desc.format) if desc.may_repeat else desc
