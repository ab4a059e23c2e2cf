"""Steps that apply a formula to every element of a view, in any layouts."""

import math
from collections.abc import Sequence

from primlib.core.layout import divide_up
from primlib.core.loops import Box, Loop, boxes, padding_boxes
from primlib.core.program import Step
from primlib.core.stages import Stage, View
from primlib.gpu.device import Device, Geometry, Launch
from primlib.gpu.formula import FRAGMENT_BYTES, ZERO, Formula, Operands, by_alignment, copy_of
from primlib.gpu.source import build, definitions, nest_words, power_of_two_above

_THREADS = 256
# What a thread has in flight, of each operand.
_BYTES_PER_THREAD = 32
_TILE_ELEMENTS = 4096
_TILE_SIDE = 64


def elementwise_steps(device: Device, formula: Formula, output: View) -> list[Step]:
    """The formula's inputs have the output's dims. The output's padding is zeroed."""
    operands = Operands(formula, output)
    steps = [_step(device, operands, box) for box in boxes([view.desc for view in operands.views])]
    return steps + zero_padding_steps(device, output)


def map_steps(device: Device, source: View, stages: Sequence[Stage], dst: View) -> list[Step]:
    """dst = stages(source)."""
    return elementwise_steps(device, copy_of(source).then(stages, dst), dst)


def zero_padding_steps(device: Device, view: View) -> list[Step]:
    return [_step(device, Operands(ZERO, view), box) for box in padding_boxes(view.desc)]


def _step(device: Device, operands: Operands, box: Box) -> Step:
    loops = box.loops[::-1] or (Loop(1, (0,) * len(box.offsets)),)
    along_input = _input_loop(loops)
    if along_input:
        launch = _transpose(device, operands, box.offsets, loops, along_input)
    else:
        launch = by_alignment(lambda aligned: _map(device, operands, box.offsets, loops, aligned))
    return Step(launch, tuple(view.buffer for view in operands.views))


def _input_loop(loops: Sequence[Loop]) -> int:
    """The loop along which the first input is contiguous, if the innermost is not; else 0."""
    if len(loops[0].strides) == 1 or abs(loops[0].strides[1]) <= 1:
        return 0
    index = next((index for index, loop in enumerate(loops) if abs(loop.strides[1]) == 1), 0)
    # The cache serves a plane that would leave most of a tile empty.
    return index if loops[0].size * loops[index].size >= _TILE_ELEMENTS // 4 else 0


def packed_operands(width: int, offsets: Sequence[int], loops: Sequence[Loop]) -> list[bool]:
    """Which operands are contiguous along `loops[0]`, and start each run of it aligned."""
    return [
        inner == 1 and math.gcd(width, offset, *outer) == width
        for offset, inner, *outer in zip(offsets, *(loop.strides for loop in loops), strict=True)
    ]


def in_fragments(loop: Loop, width: int) -> Loop:
    return Loop(divide_up(loop.size, width), tuple(stride * width for stride in loop.strides))


def _map(
    device: Device, operands: Operands, offsets: Sequence[int], loops: Sequence[Loop], aligned: bool
) -> Launch:
    inner, widest = loops[0], max(operands.item_bytes)
    width = min(FRAGMENT_BYTES // widest, power_of_two_above(inner.size)) if aligned else 1
    while width > 1 and not all(packed_operands(width, offsets, loops)[:2]):
        width //= 2
    packed = packed_operands(width, offsets, loops)
    nest = nest_words(offsets, (in_fragments(inner, width), *loops[1:]))
    # Few threads with little to do each end sooner, and many inputs fill the registers.
    is_small = nest[0] < 2048 * device.multiprocessors
    unroll = 1 if is_small or len(offsets) > 4 else min(_BYTES_PER_THREAD // (width * widest), 8)
    prelude = operands.prelude(width, packed) + definitions(
        {"kLoops": len(loops), "kThreads": _THREADS, "kUnroll": unroll}
    )
    geometry = Geometry(divide_up(nest[0], _THREADS * unroll), _THREADS)
    words = (*nest, inner.size, *inner.strides, *operands.constant_words())
    return build(device, "map.cu", prelude, geometry, words)


def _transpose(
    device: Device, operands: Operands, offsets: Sequence[int], loops: Sequence[Loop], index: int
) -> Launch:
    along_output, along_input = loops[0], loops[index]
    if along_output.size < along_input.size:
        output_side = min(power_of_two_above(along_output.size), _TILE_SIDE)
    else:
        output_side = _TILE_ELEMENTS // min(power_of_two_above(along_input.size), _TILE_SIDE)
    input_side = _TILE_ELEMENTS // output_side
    tiles = (in_fragments(along_output, output_side), in_fragments(along_input, input_side))
    nest = nest_words(offsets, (*tiles, *loops[1:index], *loops[index + 1 :]))
    sizes = {"kOutputSide": output_side, "kInputSide": input_side, "kThreads": _THREADS}
    prelude = operands.prelude(1, [False] * len(offsets)) + definitions(
        {"kLoops": len(loops), **sizes}
    )
    geometry = Geometry(nest[0], _THREADS, output_side * (input_side + 1) * operands.item_bytes[1])
    sides = (along_output.size, along_input.size, *along_output.strides, *along_input.strides)
    return build(
        device, "transpose.cu", prelude, geometry, (*nest, *sides, *operands.constant_words())
    )
