"""Reorder on the GPU."""

from functools import partial

from primlib.core.args import Arg
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Buffer, Implementations, Program, Step, takes_narrow
from primlib.core.stages import View, result_stages, source_stages, view
from primlib.gpu.device import Device
from primlib.gpu.elementwise import elementwise_steps
from primlib.gpu.formula import Formula, copy_of
from primlib.ops.nibbles import Nibbles, on_spread_copies
from primlib.ops.reorder import Reorder


@takes_narrow()
def tiled(problem: Problem[Reorder], device: Device) -> Program:
    problem = problem.settled()
    src, dst = view(problem, Arg.SRC), view(problem, Arg.DST)
    formula = copy_of(src).then(source_stages(problem) + result_stages(problem), dst)
    steps = elementwise_steps(device, formula, dst)
    steps_on_nibbles = on_spread_copies(problem, steps, partial(_nibble_steps, device))
    return Program("cuda:reorder", problem.descs, steps_on_nibbles)


def _nibble_steps(device: Device, nibbles: Nibbles, packed: Buffer, spread: Buffer) -> list[Step]:
    run = MemoryDesc((nibbles.end - nibbles.first,), "u8")
    whole = View(packed, run.with_strides([1], nibbles.first))
    low, high = (View(spread, run.with_strides([2], 2 * nibbles.first + half)) for half in (0, 1))
    if nibbles.packs:
        return elementwise_steps(device, Formula("(in[0] + 16 * in[1])", (low, high)), whole)
    return [
        step
        for shift, half in ((0, low), (4, high))
        for step in elementwise_steps(
            device, Formula("real(int(in[0]) >> int(c[0]) & 15)", (whole,), (shift,)), half
        )
    ]


IMPLEMENTATIONS: Implementations = {Reorder: (tiled,)}
