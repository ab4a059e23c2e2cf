"""The squared error on the GPU."""

from primlib.core.args import Arg
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, Temporary
from primlib.core.stages import Binary, Eltwise, View, view
from primlib.gpu.device import Device
from primlib.gpu.elementwise import elementwise_steps
from primlib.gpu.formula import Formula, copy_of
from primlib.gpu.rows import sum_steps, total_steps
from primlib.ops.mse import MseBackward, MseForward, by_samples, sample_count


def forward(problem: Problem[MseForward], device: Device) -> Program:
    problem, src, target = by_samples(problem)
    (outer, samples, inner), dst = src.desc.dims, view(problem, Arg.DST)
    term, formula = "(in[0] - in[1]) * (in[0] - in[1])", Formula("value / 2", (src, target))
    if 1 in (outer, inner):
        sums = View(Arg.DST, dst.desc.reshape((1, samples, 1)))
        steps = sum_steps(device, term, formula, sums, axis=2 if outer == 1 else 0)
    else:
        is_double = any(desc.dtype == "f64" for desc in problem.descs.values())
        runs = MemoryDesc((outer, samples, 1), "f64" if is_double else "f32")
        room = Temporary(runs.nbytes)
        steps = sum_steps(device, term, formula, View(room, runs), axis=2)
        steps += total_steps(device, View(room, runs.reshape((outer, samples))), dst)
    return Program("cuda:mse", problem.descs, steps)


def backward(problem: Problem[MseBackward], device: Device) -> Program:
    problem = problem.settled()
    diff_src = view(problem, Arg.DIFF_SRC)
    scaling = Eltwise("linear", 1 / sample_count(problem), 0.0)
    stages = (Binary("sub", view(problem, Arg.TARGET)), scaling)
    formula = copy_of(view(problem, Arg.SRC)).then(stages, diff_src)
    return Program("cuda:mse", problem.descs, elementwise_steps(device, formula, diff_src))


IMPLEMENTATIONS: Implementations = {MseForward: (forward,), MseBackward: (backward,)}
