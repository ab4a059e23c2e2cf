"""Inner product on the GPU."""

from primlib.core.args import Arg
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, takes_narrow
from primlib.core.stages import view
from primlib.gpu.device import Device
from primlib.gpu.integer_product import integers
from primlib.gpu.product import allows_tf32, product_steps
from primlib.gpu.rows import total_steps
from primlib.ops.inner_product import (
    InnerProductBackwardData,
    InnerProductBackwardWeights,
    InnerProductForward,
    inner_product,
)
from primlib.ops.product import decline_integers


def cublas(problem: Problem[Op], device: Device) -> Program:
    decline_integers(problem)
    problem, product = inner_product(problem)
    steps = product_steps(device, product, allows_tf32(problem.attr))
    if Arg.DIFF_BIAS in problem:
        steps += total_steps(device, view(problem, Arg.DIFF_DST), view(problem, Arg.DIFF_BIAS))
    return Program("cuda:cublas", problem.descs, steps)


@takes_narrow(Arg.WEIGHTS)
def forward(problem: Problem[InnerProductForward], device: Device) -> Program:
    return cublas(problem, device)


IMPLEMENTATIONS: Implementations = {
    InnerProductForward: (integers, forward),
    InnerProductBackwardData: (cublas,),
    InnerProductBackwardWeights: (cublas,),
}
