"""What a direct convolution needs beyond its float form to multiply 8-bit integers.

Most go to the integer tile. Groups of one or two channels would leave that nearly empty, and their
sums are short enough to be exact in f32: the sliding tiles read their bytes, and other windows
with no zero points run on copies in f32. With zero points, single channels take a lane of s32 each.
"""

import math
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.stages import Eltwise, View
from primlib.cpu.convolutions.filter import Filter, Image, choose_filter, in_words, integer_filter
from primlib.cpu.convolutions.fusion import Fusion, is_one_value
from primlib.cpu.machine import Machine
from primlib.cpu.products.integers import EXAMINING_ROWS, QUANTISATION_TYPES, level_type
from primlib.ops.composite import Map
from primlib.ops.convolution_family import ConvolutionFamily
from primlib.ops.convolution_integers import centred, fits_f32, retyped
from primlib.ops.convolution_passes import Convolution, Geometry, channels_last
from primlib.ops.product import keeps_integers

_SRC_ZEROS, _WEIGHT_ZEROS = Arg.zero_points(Arg.SRC), Arg.zero_points(Arg.WEIGHTS)
_OPERANDS = (
    *(Arg.scales(Arg.SRC), Arg.scales(Arg.WEIGHTS), _SRC_ZEROS, _WEIGHT_ZEROS),
    *(Arg.scales(Arg.DST), Arg.zero_points(Arg.DST)),
)
# The tile of integer_channels.h sums a window in one go, and its weights should stay in cache.
_MOST_LANE_TAPS = 1024


class Operand(NamedTuple):
    buffer: int
    offset: int
    varies: bool


class QuantisationPlan(NamedTuple):
    """As in tiles/convolution/quantised_filter.h."""

    operands: list[Operand | None]
    groups: int
    src_type: DataType
    weight_shift: int
    examines_weights: bool
    shifts_in_tile: bool
    prefetches_result: bool


def settle_integers(
    machine: Machine, problem: Problem[ConvolutionFamily], sizes: Geometry
) -> tuple[Problem[ConvolutionFamily], Filter]:
    """The filter, and the problem with the small operands in the types that the tiles read."""
    filter, src, dst = choose_filter(machine, sizes), problem[Arg.SRC], problem[Arg.DST]
    has_plain_weights = problem[Arg.WEIGHTS].dtype == "s8" and _WEIGHT_ZEROS not in problem
    is_last, layouts = src.strides is None or src.strides[1] == 1, dict[Arg, MemoryDesc]()
    # A wide zero point would be rounded in a copy in f32, and so would an s32 result of it.
    has_zeros = _SRC_ZEROS in problem or _WEIGHT_ZEROS in problem
    is_short = filter.span in (1, 2) and fits_f32(problem, sizes)
    slides = is_short and filter.slides and has_plain_weights and sizes.direction == "forward"
    slides = slides and (not keeps_integers(problem) if has_zeros else is_last)
    if slides or (has_zeros and filter.span == 1 and sizes.taps <= _MOST_LANE_TAPS):
        filter = filter._replace(dtype="s8", channels=filter.outputs, slides=slides)
        layouts = {} if is_last else {Arg.SRC: channels_last(src)}
    elif has_zeros or not is_short:
        filter = integer_filter(machine, sizes, has_plain_weights)
    are_kept = filter.keeps_sums and keeps_integers(problem)
    types = {**QUANTISATION_TYPES, Arg.BIAS: "s32" if are_kept else "f32"}
    changes = {
        arg: MemoryDesc(problem[arg].dims, dtype) for arg, dtype in types.items() if arg in problem
    }
    if are_kept and (dst.strides is None or dst.strides[1] != 1):
        changes[Arg.DST] = channels_last(dst)
    return problem.using(layouts | changes), filter


def prepared(conv: Convolution, filter: Filter) -> tuple[list[Map], Convolution, int]:
    """The copies that come before the pass, the pass, and what they add to integer weights."""
    if filter.dtype == "f32":
        return *centred(conv, "f32"), 0
    if conv.weights.desc.dtype == "s8":
        return [], conv, 0
    lowered = Map(conv.weights, [Eltwise("linear", 1.0, -128.0)], retyped(conv.weights, "s8"))
    return [lowered], conv._replace(weights=lowered.dst), -128


def in_steps(
    machine: Machine, conv: Convolution, source: Image, filter: Filter, weight_shift: int
) -> Image:
    """The input with each step as one f32, if the tile can read it so; else as it is."""
    # A copy does not pay for itself where each level meets one vector of weights.
    is_used_once = (
        math.prod(filter.kernel) == 1 and machine.lanes // 2 < filter.outputs <= machine.lanes
    )
    needs_sums = weight_shift or (conv.integers and conv.integers.weight_zeros)
    may_shift = level_type(machine) == "u8" and is_used_once and not (filter.span or needs_sums)
    is_level = may_shift or source.dtype == level_type(machine)
    return (
        in_words(source, filter.step) if is_level and filter.channels % filter.step == 0 else source
    )


def plan_quantisation(
    machine: Machine,
    conv: Convolution,
    filter: Filter,
    source: Image,
    fusion: Fusion,
    weight_shift: int,
    views: list[View],
) -> QuantisationPlan:
    """Appends the operands to the kernel's `views`."""
    assert conv.integers
    zeros = {_SRC_ZEROS: conv.integers.data_zeros, _WEIGHT_ZEROS: conv.integers.weight_zeros}
    given, operands = {**dict(fusion.scaling), **zeros}, list[Operand | None]()
    for view in map(given.get, _OPERANDS):
        operands.append(view and Operand(len(views), view.desc.offset, not is_one_value(view)))
        views += [view] if view else []
    pixels = math.prod(conv.result.desc.dims) // max(filter.groups * filter.outputs, 1)
    # Small weights need s8 inputs shifted, and then the sums of the weights for each tap.
    src_type, result = conv.given.desc.dtype, conv.result.desc
    least = EXAMINING_ROWS * (4 if src_type == "s8" else 1)
    examines = bool(filter.step) and not filter.span and pixels >= least
    shifts = source.dtype == "f32" and (src_type, level_type(machine)) == ("s8", "u8")
    # Stores that wait for memory take 1.7 times as long; in cache, fetching costs 8 % (Zen 5).
    prefetches = result.dtype in ("f32", "s32") and result.nbytes > 8 * machine.l2_bytes
    return QuantisationPlan(
        operands, filter.groups, src_type, weight_shift, examines, shifts, prefetches
    )
