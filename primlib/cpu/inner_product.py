"""The inner product on the CPU: each direction is one matrix product."""

import math

from primlib.core.args import Arg
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.core.program import (
    Implementations,
    Program,
    Step,
    Temporary,
    decline_types,
    takes_narrow,
)
from primlib.core.stages import Eltwise, View
from primlib.core.tags import Block, Format
from primlib.cpu.machine import Machine
from primlib.cpu.products.compressed import code_strides, compressed_program, packed_codes, readable
from primlib.cpu.products.integer_product import integers
from primlib.cpu.products.product import is_packed, packed_format, product_steps
from primlib.ops.compressed import is_compressed
from primlib.ops.inner_product import (
    InnerProductBackwardData,
    InnerProductBackwardWeights,
    InnerProductForward,
    feature_order,
    inner_product,
)
from primlib.ops.product import Product, decline_integers


@takes_narrow(Arg.WEIGHTS)
def forward(problem: Problem[InnerProductForward], machine: Machine) -> Program:
    decline_types(problem, "f64")
    decline_integers(problem)
    if is_compressed(problem.descs, problem.attr):
        return _on_codes(problem, machine)
    weights = problem[Arg.WEIGHTS]
    # Training shares the layout with both backward products, and only a plain one suits all three.
    # A plain one also keeps pairs of bf16 side by side, which is worth more than packing.
    in_pairs = machine.multiplies_pairs and weights.dtype == problem[Arg.SRC].dtype == "bf16"
    if weights.is_any and problem.op.prop_kind == "forward_inference" and not in_pairs:
        outputs, *features = weights.dims
        for _, panel in packed_format(machine, 2, math.prod(features), outputs).blocks:
            packed = Format((0, *feature_order(problem)), (Block(0, panel),))
            problem = problem.using({Arg.WEIGHTS: weights.with_format(packed)})
    settled, product = inner_product(problem, keep=Arg.WEIGHTS)
    if product.right.desc.strides is None and not is_packed(machine, product.right.desc):
        settled, product = inner_product(problem)
    return Program(f"{machine.isa}:blocked", settled.descs, product_steps(machine, product))


def _on_codes(problem: Problem[InnerProductForward], machine: Machine) -> Program:
    weights = problem[Arg.WEIGHTS]
    if weights.is_any and weights.rank == 2:
        packed = packed_codes(machine, weights.permute((1, 0))).permute((1, 0))
        problem = problem.using({Arg.WEIGHTS: packed})
    settled, product = inner_product(problem, keep=Arg.WEIGHTS)
    if code_strides(machine, product.right.desc) is None:
        settled, product = inner_product(problem.using({Arg.WEIGHTS: readable(weights)}))
    return compressed_program(machine, settled, product)


def backward(problem: Problem[Op], machine: Machine) -> Program:
    decline_types(problem, "f64")
    settled, product = inner_product(problem)
    steps = [] if 0 in product.result.desc.dims else product_steps(machine, product)
    if Arg.DIFF_BIAS in settled:
        steps += _bias_gradient(settled, machine)
    return Program(f"{machine.isa}:blocked", settled.descs, steps)


def _bias_gradient(problem: Problem[Op], machine: Machine) -> list[Step]:
    """A row of ones times diff_dst. The one is itself a product: of nothing, plus 1."""
    batch, outputs = problem[Arg.DIFF_DST].dims
    one = View(Temporary(4), MemoryDesc((1, 1), "f32"))
    nothing = [View(one.buffer, MemoryDesc(dims, "f32")) for dims in ((1, 0), (0, 1))]
    products = (
        Product(nothing[0], nothing[1], one, [Eltwise("linear", 0.0, 1.0)]),
        Product(
            View(one.buffer, one.desc.broadcast_to((1, batch))),
            View(Arg.DIFF_DST, problem[Arg.DIFF_DST]),
            View(Arg.DIFF_BIAS, problem[Arg.DIFF_BIAS].reshape((1, outputs))),
        ),
    )
    return [step for product in products for step in product_steps(machine, product)]


IMPLEMENTATIONS: Implementations = {
    InnerProductForward: (integers, forward),
    InnerProductBackwardData: (backward,),
    InnerProductBackwardWeights: (backward,),
}
