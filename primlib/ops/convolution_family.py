"""The parameters and the shape rule that convolutions and deconvolutions share."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import ClassVar, Literal, TypeAlias

from primlib.core.args import Arg
from primlib.core.attr import Attr
from primlib.core.dtypes import FLOAT_TYPES, INTEGER_TYPES, DataType
from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.core.memory_desc import RUNTIME_DIM, Dims
from primlib.core.op import AttrSupport, Descs, Op, gradient_of
from primlib.core.shapes import Shapes
from primlib.ops.product import LEVEL_TYPES, PRODUCT_ATTRS, result_type
from primlib.ops.window import PerAxis, Slide, derive_result, slides, spatial_axes

Direction: TypeAlias = Literal["forward", "backward_data", "backward_weights"]

_TYPICAL_KERNEL = 3
# Plans visit each tap of an axis, and each phase of its stride.
_LONGEST = 2**20


class ConvolutionFamily(Op):
    """Each of the six ops is one of the three passes of a convolution."""

    _: KW_ONLY
    strides: PerAxis = 1
    padding: PerAxis = 0
    padding_r: PerAxis | None = None
    dilation: PerAxis = 1
    algorithm: Literal["auto", "direct", "winograd"] = "auto"

    direction: ClassVar[Direction]
    parts: ClassVar[tuple[Arg, Arg, Arg]]
    """The arguments that stand as that convolution's src, weights and dst."""
    is_transposed: ClassVar[bool] = False
    """Whether the weights have that convolution's two channel axes the other way round."""

    def slides(self, kernel: Dims) -> Sequence[Slide]:
        return slides(kernel, self.strides, self.dilation, self.padding, self.padding_r)

    def gradient_ops(
        self, of_data: Callable[..., Op], of_weights: Callable[..., Op], descs: Descs
    ) -> tuple[Op, ...]:
        src, weights, dst = descs[Arg.SRC], descs[Arg.WEIGHTS], descs[Arg.DST]
        diff_bias = gradient_of(descs[Arg.BIAS]) if Arg.BIAS in descs else None
        parameters = self.parameters_of(ConvolutionFamily)
        return (
            of_data(dst, weights, gradient_of(src), **parameters),
            of_weights(src, dst, gradient_of(weights), diff_bias, **parameters),
        )

    def operations(self, descs: Descs) -> int:
        _, weights, dst = (descs[arg].dims for arg in self.parts)
        return 2 * dst[0] * math.prod(dst[2:]) * math.prod(weights)

    def attr_support(self, descs: Descs) -> AttrSupport:
        if Arg.DST not in self.roles:
            return AttrSupport()
        if descs[Arg.SRC].dtype in LEVEL_TYPES:
            return PRODUCT_ATTRS._replace(zero_points=(Arg.SRC, Arg.WEIGHTS, Arg.DST))
        return PRODUCT_ATTRS

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        src, weights, dst = self.parts
        given, derived = (dst, src) if self.direction == "backward_data" else (src, dst)
        names, kernel = _axis_names(src, dst, self.is_transposed, spatial_axes(shapes, given))
        shapes.expect(given, names[given])
        if shapes[weights].rank > shapes[given].rank:
            shapes.expect(weights, ["G", "O / G", "I / G", *kernel])
            _join_groups(shapes, given, names[given][1], weights, derived)
        else:
            _refuse_merged_groups(shapes, weights)
            shapes.expect(weights, ["O", "I", *kernel])

        for name in kernel:
            shapes.suppose(name, _TYPICAL_KERNEL)
        window = self.slides(tuple(map(shapes.typical_size, kernel)))
        for axis, slide in enumerate(window, 2):
            if slide.kernel > _LONGEST or slide.stride > _LONGEST:
                raise UnimplementedError(
                    f"the kernel is {slide.kernel} and the stride {slide.stride} on an axis; "
                    f"expected at most {_LONGEST}"
                )
            source, result = names[src][axis], names[dst][axis]
            if shapes.size(kernel[axis - 2]) == RUNTIME_DIM:
                shapes.suppose(
                    names[derived][axis], max(shapes.typical_size(names[given][axis]), 1)
                )
            elif given is src:
                derive_result(shapes, slide, source, result)
            else:
                stated = shapes[src].dims[axis : axis + 1] if src in shapes else ()
                _derive_source(shapes, slide, source, result, stated)

        dtype: DataType | None = result_type(shapes, attr) if derived is Arg.DST else None
        if self.roles[derived].is_output:
            shapes.output(derived, names[derived], given, dtype)
        else:
            shapes.expect(derived, names[derived])
        shapes.optional(Arg.BIAS, ["O"])
        shapes.optional(Arg.DIFF_BIAS, ["O"])
        if derived is Arg.DST:
            _check_forward(shapes, attr, self.algorithm)
        else:
            shapes.require_types(FLOAT_TYPES)


@functools.cache
def _axis_names(
    src: Arg, dst: Arg, is_transposed: bool, axes: Sequence[str]
) -> tuple[dict[Arg, list[str]], list[str]]:
    """Those of the data, and of the kernel."""
    channels = zip((src, dst), "OI" if is_transposed else "IO", strict=True)
    names = {arg: ["N", own, *(f"{arg.name.lower()} {it}" for it in axes)] for arg, own in channels}
    return names, [f"kernel {axis}" for axis in axes]


def _refuse_merged_groups(shapes: Shapes, weights: Arg) -> None:
    """Names the likely cause where weights have a group's share of the input channels."""
    dims, channels = shapes[weights].dims, shapes.size("I")
    if len(dims) > 2 and 0 < dims[1] < channels and channels % dims[1] == 0:
        groups = channels // dims[1]
        if dims[0] % groups == 0:
            raise InvalidArgumentsError(
                f"{weights.name.lower()} has dims {dims}; expected {channels} input channels, "
                f"or for {groups} groups the dims {(groups, dims[0] // groups, *dims[1:])}"
            )


def _join_groups(shapes: Shapes, data: Arg, channels: str, weights: Arg, other: Arg) -> None:
    """Gives "O" and "I" their sizes. Of the two, `data` has brought the one named `channels`."""
    total, groups, each = map(shapes.size, (channels, "G", f"{channels} / G"))
    known = math.prod(size for size in (groups, each) if size != RUNTIME_DIM)
    if total != RUNTIME_DIM and total != known:
        is_multiple = RUNTIME_DIM in (groups, each) and known and total % known == 0
        if not is_multiple:
            raise InvalidArgumentsError(
                f"{data.name.lower()} has {total} channels; expected the groups of "
                f"{weights.name.lower()} times the channels of one, {known}"
            )
    # Typical sizes must agree with each total that some tensor states.
    stated = {channels: total, "I" if channels == "O" else "O": _stated(shapes, other, 1)}
    stated["O"] = max(stated["O"], *(_stated(shapes, arg, 0) for arg in (Arg.BIAS, Arg.DIFF_BIAS)))
    shares = [(stated[name], shapes.size(f"{name} / G")) for name in "OI"]
    shapes.suppose("G", next((size // each for size, each in shares if size >= each > 0), 1))
    for name in "OI":
        factors = "G", f"{name} / G"
        if stated[name] != RUNTIME_DIM:
            shapes.suppose(factors[1], stated[name] // max(shapes.typical_size("G"), 1))
        shapes.suppose(factors[1], shapes.typical_size(factors[1]))
        settle = shapes.suppose if RUNTIME_DIM in map(shapes.size, factors) else shapes.fix
        settle(name, math.prod(map(shapes.typical_size, factors)))


def _stated(shapes: Shapes, arg: Arg, axis: int) -> int:
    """The size of an axis; `RUNTIME_DIM` if that is not given."""
    return shapes[arg].dims[axis] if arg in shapes and axis < shapes[arg].rank else RUNTIME_DIM


def _derive_source(shapes: Shapes, slide: Slide, source: str, result: str, stated: Dims) -> None:
    """With a stride, several sizes give one result: takes that `stated`, or else the smallest."""
    count = shapes.size(result)
    smallest = slide.source_for(shapes.typical_size(result))
    if count == RUNTIME_DIM or stated == (RUNTIME_DIM,):
        shapes.suppose(source, max(smallest, 1))
    elif stated and slide.result_for(stated[0]) == count:
        shapes.fix(source, stated[0])
    elif smallest < 0:
        raise InvalidArgumentsError(
            f"the {source} would be {smallest} with padding {slide.before} and {slide.after}; "
            "expected less padding"
        )
    else:
        shapes.fix(source, smallest)


def _check_forward(shapes: Shapes, attr: Attr, algorithm: str) -> None:
    """Refuses a mix of integer and float factors, and quantisation that no kernel takes."""
    is_integer = shapes[Arg.SRC].dtype in INTEGER_TYPES
    shapes.require_types(LEVEL_TYPES if is_integer else FLOAT_TYPES, [Arg.SRC, Arg.WEIGHTS])
    shapes.require_types(FLOAT_TYPES + INTEGER_TYPES)
    if is_integer and algorithm == "winograd":
        raise UnimplementedError("algorithm is 'winograd'; expected one that is exact on integers")
    if not (attr.scales or attr.zero_points):
        return
    outputs = (2 << shapes[Arg.WEIGHTS].rank - shapes[Arg.SRC].rank) - 1
    for kind, given, arg, free_axes, expected in (
        ("scales", attr.scales, Arg.SRC, 0b01, "no summed axis"),
        ("scales", attr.scales, Arg.WEIGHTS, outputs, "no summed axis"),
        ("zero points", attr.zero_points, Arg.SRC, 0b10, "no other axis than the channels"),
        ("zero points", attr.zero_points, Arg.WEIGHTS, outputs, "no summed axis"),
    ):
        quant = given.get(arg)
        others = (1 << shapes[arg].rank) - 1 - free_axes
        if quant and (quant.mask & others or any(group != 1 for group in quant.groups)):
            raise UnimplementedError(
                f"the {kind} on {arg} are {quant}; expected no groups and {expected}"
            )
