"""Matmul and the inner product of 8-bit integers on the GPU, as one kernel."""

from primlib.core.args import Arg
from primlib.core.layout import divide_up
from primlib.core.loops import Loop, fused
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.core.program import Program, Step
from primlib.gpu.device import Device, Geometry
from primlib.gpu.formula import Formula, Operands
from primlib.gpu.source import build, definitions, nest_words
from primlib.ops.integer_product import FACTOR_OF, integer_product
from primlib.ops.product import keeps_integers, strides_of

# As in integer_product.cu: a block's square of results, and what it holds of the two factors.
_SIDE, _THREADS = 64, 256
_SHARED_BYTES = (2 * 16 * (_SIDE + 1) + _SIDE) * 4
_FLAGS = {
    Arg.scales(Arg.SRC): "kHasLeftScales",
    Arg.scales(Arg.WEIGHTS): "kHasRightScales",
    Arg.zero_points(Arg.SRC): "kHasLeftZeros",
    Arg.zero_points(Arg.WEIGHTS): "kHasRightZeros",
}


def integers(problem: Problem[Op], device: Device) -> Program:
    problem, ((left, right, result, stages, _), quantisation, segment) = integer_product(problem)
    # An absent operand keeps its place, and is never read.
    grouped = [quantisation.get(arg, (right, 1, 0)) for arg in FACTOR_OF]
    inputs = (left, right, *(view for view, _, _ in grouped))
    operands = Operands(Formula("value", inputs).then(stages, result), result)
    is_exact = keeps_integers(problem)
    if is_exact:
        operands.real_bytes = 8

    *batch, rows, columns = result.desc.dims
    strides = [strides_of(view.desc) for view in operands.views]
    *by_batch, down, across = map(list, zip(*strides, strict=True))
    depth_steps = across[1], down[2]
    across[1] = down[2] = 0
    loops = [
        Loop(divide_up(columns, _SIDE), tuple(_SIDE * stride for stride in across)),
        Loop(divide_up(rows, _SIDE), tuple(_SIDE * stride for stride in down)),
        *(fused(map(Loop, batch, map(tuple, by_batch)))[::-1] or [Loop(1, (0,) * len(down))]),
    ]
    nest = nest_words([view.desc.offset for view in operands.views], loops)
    groups = [word for _, group, stride in grouped for word in (group, stride)]
    sizes = rows, columns, left.desc.dims[-1], segment
    words = (*nest, *down, *across, *sizes, *depth_steps, *groups, *operands.constant_words())
    constants = {
        "kLoops": len(loops),
        "kQuantises": problem.attr.dynamic_quantization,
        "kKeepsIntegers": is_exact,
        **{name: arg in quantisation for arg, name in _FLAGS.items()},
    }
    prelude = operands.prelude(1, [False] * len(down)) + definitions(constants)
    geometry = Geometry(nest[0], _THREADS, _SHARED_BYTES)
    launch = build(device, "integer_product.cu", prelude, geometry, words)
    step = Step(launch, tuple(view.buffer for view in operands.views))
    return Program("cuda:integers", problem.descs, [step])
