"""Local response normalisation on the GPU. A window's sum is a depthwise convolution with ones."""

from collections.abc import Sequence
from typing import Any

from primlib.core.args import Arg
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, Step, Temporary
from primlib.core.stages import Binary, Eltwise, Stage, View, temporary_like, view
from primlib.gpu.convolution_direct import forward_steps
from primlib.gpu.device import Device
from primlib.gpu.elementwise import elementwise_steps, zero_padding_steps
from primlib.gpu.formula import Formula
from primlib.ops.convolution_passes import Convolution, Geometry
from primlib.ops.lrn import LrnBackward, LrnForward, windows
from primlib.ops.window import Slide


def by_convolution(problem: Problem[Any], device: Device) -> Program:
    op, real = problem.op, problem.real_type
    problem, ((outer, inner), sizes, before, after) = windows(problem)
    scale, (written,) = op.scale(problem[Arg.SRC].rank), problem.outputs
    one = View(Temporary(8), MemoryDesc((1,), real))

    def channels(arg: Arg) -> View:
        desc = MemoryDesc((outer, *sizes, inner, 1), problem[arg].dtype)
        return View(arg, desc.permute((0, 4, 5, 1, 2, 3)))

    def window_sums(
        terms: View, stages: Sequence[Stage], dst: View, mirrored: bool = False
    ) -> list[Step]:
        sides = (after, before) if mirrored else (before, after)
        depth, height, width = (
            Slide(first + 1 + last, 1, 1, first, last, size, size)
            for size, first, last in zip(sizes, *sides, strict=True)
        )
        ones = one.desc.broadcast_to((inner, 1, 1, depth.kernel, height.kernel, width.kernel))
        geometry = Geometry("forward", outer, inner, 1, 1, (depth, height, width))
        return forward_steps(
            device, Convolution(geometry, terms, View(one.buffer, ones), dst, stages)
        )

    src, result = channels(Arg.SRC), channels(written)
    terms, base = temporary_like(src, real), Eltwise("linear", scale, op.k)
    steps = elementwise_steps(device, Formula("real(1)"), one)
    steps += elementwise_steps(device, Formula("in[0] * in[0]", (src,)), terms)
    if written is Arg.DST:
        steps += window_sums(
            terms, [base, Eltwise("pow", 1.0, -op.beta), Binary("mul", src)], result
        )
    else:
        bases, own = temporary_like(src, real), temporary_like(src, real)
        steps += window_sums(terms, [base], bases)
        damped = Formula("in[0] * ::pow(in[1], c[0])", (channels(Arg.DIFF_DST), bases), (-op.beta,))
        steps += elementwise_steps(device, damped, own)
        steps += elementwise_steps(
            device, Formula("in[0] * in[1] / in[2]", (own, src, bases)), terms
        )
        slope = Eltwise("linear", -2 * scale * op.beta, 0.0)
        steps += window_sums(
            terms, [slope, Binary("mul", src), Binary("add", own)], result, mirrored=True
        )
    steps += zero_padding_steps(device, view(problem, written))
    return Program("cuda:lrn", problem.descs, steps)


IMPLEMENTATIONS: Implementations = dict.fromkeys((LrnForward, LrnBackward), (by_convolution,))
