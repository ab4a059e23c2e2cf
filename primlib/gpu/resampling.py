"""Resampling on the GPU."""

import math
from typing import Any

from primlib.core.args import Arg
from primlib.core.layout import divide_up
from primlib.core.loops import Loop
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, Step
from primlib.gpu.device import Device, Geometry, Launch
from primlib.gpu.elementwise import map_steps, zero_padding_steps
from primlib.gpu.formula import FRAGMENT_BYTES, Formula, Operands, by_alignment
from primlib.gpu.source import build, definitions, divisor_words, nest_words
from primlib.ops.resampling import ResamplingBackward, ResamplingForward, interpolation

_THREADS = 256


def gathered(problem: Problem[Any], device: Device) -> Program:
    problem, (given, result, (outer, inner), rulers, post_ops) = interpolation(problem)
    is_backward, operands = Arg.DIFF_SRC in problem, Operands(Formula("value", (given,)), result)
    read, written = ([ruler[place] for ruler in rulers] for place in (is_backward, not is_backward))

    def launch(aligned: bool) -> Launch:
        width = math.gcd(FRAGMENT_BYTES // max(operands.item_bytes), inner) if aligned else 1
        loops = [Loop(inner // width, (width,)), *(Loop(size, (0,)) for size in written[::-1])]
        words = nest_words((0,), (*loops, Loop(outer, (math.prod(read) * inner,))))
        geometry = Geometry(divide_up(words[0], _THREADS), _THREADS)
        for axis, (source, size, step, start, unit) in enumerate(rulers):
            stride = math.prod(read[axis + 1 :]) * inner
            words += (source, size, start, stride, *divisor_words(step), *divisor_words(unit))
        flags = {"kLinear": problem.op.algorithm == "linear", "kBackward": is_backward}
        prelude = operands.prelude(width, [True, True]) + definitions(
            flags | {"kThreads": _THREADS}
        )
        return build(device, "resample.cu", prelude, geometry, words)

    steps = [Step(by_alignment(launch), (result.buffer, given.buffer))]
    steps += map_steps(device, *post_ops[0]) if post_ops else zero_padding_steps(device, result)
    return Program("cuda:resampling", problem.descs, steps)


IMPLEMENTATIONS: Implementations = dict.fromkeys(
    (ResamplingForward, ResamplingBackward), (gathered,)
)
