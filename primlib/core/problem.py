"""A problem: an op and its attributes, checked, with a descriptor for every argument."""

import dataclasses
from typing import Any, Generic, TypeVar

from primlib.core import post
from primlib.core.args import Arg
from primlib.core.attr import NO_ATTR, Attr, Quant
from primlib.core.dtypes import INTEGER_TYPES, SCALE_TYPES, WIDENED, DataType, size_of
from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.core.memory_desc import RUNTIME_DIM, Dims, MemoryDesc, dense
from primlib.core.op import Descs, Op
from primlib.core.shapes import Names, Shapes
from primlib.core.tags import Format

OpT = TypeVar("OpT", bound=Op, covariant=True)


@dataclasses.dataclass(slots=True)
class Problem(Generic[OpT]):
    """Back ends read descriptors here, and only parameters from `op`. Nothing changes one."""

    op: OpT
    attr: Attr
    descs: Descs

    def __getitem__(self, arg: Arg) -> MemoryDesc:
        return self.descs[arg]

    def __contains__(self, arg: Arg) -> bool:
        return arg in self.descs

    @property
    def outputs(self) -> list[Arg]:
        return [arg for arg in self.descs if self.op.role(arg).is_output]

    @property
    def inputs(self) -> list[Arg]:
        """The arguments whose contents matter: under a sum post-op, dst too."""
        sums = any(isinstance(post_op, post.Sum) for post_op in self.attr.post_ops)
        return [
            arg
            for arg, role in zip(self.descs, map(self.op.role, self.descs), strict=True)
            if not role.is_output or role.is_updated or (sums and arg is Arg.DST)
        ]

    @property
    def real_type(self) -> DataType:
        return real_type(self.descs)

    def using(self, changes: Descs) -> "Problem[OpT]":
        return Problem(self.op, self.attr, {**self.descs, **changes}) if changes else self

    def settled(self) -> "Problem[OpT]":
        """Lays each "any" out like the first tensor of the same dims, or else row-major."""
        changes = {}
        for arg, desc in self.descs.items():
            if desc.is_any:
                formats = (other.format for other in self.descs.values() if other.dims == desc.dims)
                changes[arg] = desc.with_format(
                    next(filter(None, formats), Format.row_major(desc.rank))
                )
        return self.using(changes)

    def settled_as(self, model: MemoryDesc) -> "Problem[OpT]":
        """Gives each "any" of the model's rank its format, and settles the rest."""
        free = [arg for arg, desc in self.descs.items() if desc.is_any and desc.rank == model.rank]
        return self.using({arg: self[arg].with_format(model.format) for arg in free}).settled()


def real_type(descs: Descs) -> DataType:
    """The type of the arithmetic, and of values between two steps."""
    return "f64" if any(desc.dtype == "f64" for desc in descs.values()) else "f32"


def describe(op: Op, attr: Attr, actual: Descs | None = None) -> Shapes:
    """Runs the shape rule. `actual` replaces the descriptors that had run-time sizes."""
    shapes = Shapes(op.tensors())
    if attr.post_ops or actual:
        shapes.given |= {**_post_op_operands(attr), **(actual or {})}
    if attr is NO_ATTR:
        op.infer(shapes, attr)
    else:
        _infer_with_attr(op, attr, shapes)
    for arg, desc in shapes.descs.items():
        if desc.may_repeat and op.role(arg).is_output:
            raise InvalidArgumentsError(
                f"{arg.name.lower()} is {desc}; expected an output whose elements do not overlap"
            )
    return shapes


def _infer_with_attr(op: Op, attr: Attr, shapes: Shapes) -> None:
    # A malformed mask or group is invalid, even where the op would decline a sound one.
    for kind, given in ((Arg.scales, attr.scales), (Arg.zero_points, attr.zero_points)):
        for arg, quant in given.items():
            if arg in shapes:
                _checked_groups(kind(arg), shapes[arg].dims, quant)
    op.infer(shapes, attr)
    _check_support(op, attr, shapes.descs)
    for arg, quant in attr.scales.items():
        _add_quantisation(shapes, Arg.scales(arg), arg, quant)
        shapes.require_types(SCALE_TYPES, [Arg.scales(arg)])
    for arg, quant in attr.zero_points.items():
        _add_quantisation(shapes, Arg.zero_points(arg), arg, quant)
        shapes.require_types(INTEGER_TYPES, [Arg.zero_points(arg)])
    for index, post_op in enumerate(attr.post_ops):
        _add_post_op(shapes, index, post_op)
    if attr.dropout or attr.dropout_mask:
        _add_dropout(shapes, op, attr)


def _check_support(op: Op, attr: Attr, descs: Descs) -> None:
    support = op.attr_support(descs)
    refused: list[Any] = [
        *(
            f"the post-op {each}"
            for each in attr.post_ops
            if not isinstance(each, support.post_ops)
        ),
        *(f"scales on {arg}" for arg in attr.scales if arg not in support.scales),
        *(f"zero points on {arg}" for arg in attr.zero_points if arg not in support.zero_points),
    ]
    if attr.dynamic_quantization and not support.dynamic_quantization:
        refused.append("dynamic_quantization")
    if (attr.dropout or attr.dropout_mask) and not support.dropout:
        refused.append("dropout")
    if refused:
        types = ", ".join(f"{arg.name.lower()} {desc.dtype}" for arg, desc in descs.items())
        raise UnimplementedError(f"{type(op).__name__} ({types}) does not take {refused[0]}")


def _post_op_operands(attr: Attr) -> Descs:
    operands = {}
    for index, post_op in enumerate(attr.post_ops):
        if isinstance(post_op, post.BinaryPostOp | post.SelectPostOp):
            operands[Arg.post_op(index)] = post_op.desc
        if isinstance(post_op, post.SelectPostOp):
            operands[Arg.post_op_condition(index)] = post_op.condition_desc
    return operands


def _add_post_op(shapes: Shapes, index: int, post_op: post.PostOp) -> None:
    names = shapes.names[Arg.DST]
    if isinstance(post_op, post.PreluPostOp):
        _add_quantisation(shapes, Arg.post_op(index), Arg.DST, Quant(post_op.mask, dtype="f32"))
    elif isinstance(post_op, post.Sum):
        dtype = shapes[Arg.DST].dtype
        if size_of(post_op.dtype or dtype) != size_of(dtype):
            raise InvalidArgumentsError(
                f"the sum's dtype is {post_op.dtype}; expected one of the size of dst's {dtype}"
            )
        if post_op.dtype not in (None, dtype) and (dtype in WIDENED or post_op.dtype in WIDENED):
            raise UnimplementedError(f"the sum's dtype is {post_op.dtype}; expected dst's {dtype}")
    else:
        for arg in (Arg.post_op(index), Arg.post_op_condition(index)):
            if arg in shapes and shapes[arg].is_zero:
                raise InvalidArgumentsError(f"{arg} is the zero descriptor; expected a tensor")
            shapes.optional(arg, names, broadcasts=len(names))


def _add_dropout(shapes: Shapes, op: Op, attr: Attr) -> None:
    result = next(arg for arg in shapes.descs if op.role(arg).is_output)
    shapes.implied(Arg.DROPOUT_SEED, [1], "s32", Format.row_major(1))
    if attr.dropout_mask:
        shapes.output(Arg.DROPOUT_MASK, shapes.names[result], like=result, dtype="u8")


def _checked_groups(operand: Arg, dims: Dims, quant: Quant) -> Dims:
    """One for each axis, if they and the mask fit."""
    if not 0 <= quant.mask < 2 ** len(dims):
        raise InvalidArgumentsError(
            f"the mask of {operand} is {quant.mask}; expected bits for {len(dims)} axes"
        )
    groups = (1,) * (len(dims) - len(quant.groups)) + quant.groups
    if len(groups) > len(dims) or not all(map(_divides, groups, dims)):
        raise InvalidArgumentsError(
            f"the groups of {operand} are {quant.groups}; expected divisors of the last of {dims}"
        )
    return groups


def _add_quantisation(shapes: Shapes, operand: Arg, tensor: Arg, quant: Quant) -> None:
    dims, names = shapes[tensor].dims, shapes.names[tensor]
    groups = _checked_groups(operand, dims, quant)
    kept: Names = [
        1 if not quant.mask >> axis & 1 or size == 1 else name if group == 1 else size // group
        for axis, (size, name, group) in enumerate(zip(dims, names, groups, strict=True))
    ]
    shapes.implied(operand, kept, quant.dtype or "f32", Format.row_major(len(dims)))


def _divides(group: int, size: int) -> bool:
    return group == 1 or (group > 0 and size != RUNTIME_DIM and size % group == 0)


def typical(op: Op, attr: Attr, shapes: Shapes) -> Problem[Op]:
    """The problem with plausible sizes in place of those that come at run time."""
    descs = {
        arg: dense(shapes.typical_dims(arg), desc.dtype, desc.format)
        if desc.has_runtime_dims
        else desc
        for arg, desc in shapes.descs.items()
    }
    return Problem(op, attr, descs)
