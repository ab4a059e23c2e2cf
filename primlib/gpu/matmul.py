"""Matmul on the GPU."""

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.core.program import Implementations, Program, takes_narrow
from primlib.gpu.device import Device
from primlib.gpu.dropout import with_dropout
from primlib.gpu.integer_product import integers
from primlib.gpu.product import allows_tf32, product_steps
from primlib.ops.matmul import Matmul, matmul_product
from primlib.ops.product import decline_integers, strided


@takes_narrow(Arg.WEIGHTS)
def cublas(problem: Problem[Matmul], device: Device) -> Program:
    decline_integers(problem)
    problem = strided(problem)
    steps = product_steps(device, matmul_product(problem), allows_tf32(problem.attr))
    return Program("cuda:cublas", problem.descs, steps)


IMPLEMENTATIONS: Implementations = {Matmul: (with_dropout(integers), with_dropout(cublas))}
