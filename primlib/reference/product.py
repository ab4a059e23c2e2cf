"""What matmul and the inner product have in common."""

import math
from collections.abc import Callable

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import NIBBLE_TYPES, Array
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.ops.compressed import is_compressed
from primlib.reference.attributes import binary, dequantised, finished
from primlib.reference.definition import Inputs, Sampler
from primlib.reference.expected import SMALLEST_NORMAL, SUM_ERROR, Expected, finite, loaded

# What cutting both factors to the narrower type may add, relative to each term.
_FPMATH_ERRORS = {"strict": 0.0, "tf32": 2**-9, "f16": 2**-9, "bf16": 2**-6, "any": 2**-6}
_BLOCK = 1 << 16


def real_weights(problem: Problem[Op], inputs: Inputs) -> tuple[Array, Inputs]:
    """The weights, decoded if they are compressed, and the inputs that are still to be applied."""
    if not is_compressed(problem.descs, problem.attr):
        return inputs[Arg.WEIGHTS], inputs
    rest = {arg: each for arg, each in inputs.items() if arg is not Arg.scales(Arg.WEIGHTS)}
    return dequantised(Arg.WEIGHTS, inputs).values, rest


def product(problem: Problem[Op], left: Array, right: Array) -> Expected:
    """`left @ right`. A large `right` goes in blocks of columns, which stay in cache as f64."""
    count = min(right.size // max(_BLOCK, 4 * left.size), right.shape[-1])
    if count < 2:
        return contracted(problem, np.matmul, left, right, left.shape[-1])
    left = np.asarray(left, np.float64)
    parts = [
        contracted(problem, np.matmul, left, block, left.shape[-1])
        for block in np.array_split(right, count, axis=-1)
    ]
    return Expected(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))


def contracted(
    problem: Problem[Op],
    contract: Callable[[Array, Array], Array],
    left: Array,
    right: Array,
    depth: int,
) -> Expected:
    """Sums of `depth` products: within `SUM_ERROR` of their magnitudes, exact on small integers."""
    left, right = np.asarray(left, np.float64), np.asarray(right, np.float64)
    magnitude = contract(np.abs(left, dtype=np.float32), np.abs(right, dtype=np.float32))
    relative = np.float64(SUM_ERROR + _FPMATH_ERRORS[problem.attr.fpmath])
    bound = finite(relative * magnitude + depth * SMALLEST_NORMAL)
    if problem.attr.fpmath == "strict" and _is_whole(left) and _is_whole(right):
        bound[magnitude < 2**24] = 0
    return Expected(contract(left, right), bound)


def finished_product(
    problem: Problem[Op], inputs: Inputs, value: Expected, scales: list[Array]
) -> Expected:
    """`scales` are those of the factors, shaped to broadcast to dst."""
    for scale in scales:
        value = binary("mul", value, loaded(scale))
    if Arg.BIAS in inputs:
        value = binary("add", value, loaded(inputs[Arg.BIAS]))
    return finished(problem, inputs, value)


def sample_weights(problem: Problem[Op], sampler: Sampler, depth: int) -> Inputs:
    """Compressed weights fill their type's range, and src makes up for that."""
    weights = problem[Arg.WEIGHTS]
    if not is_compressed(problem.descs, problem.attr):
        return {Arg.WEIGHTS: sample_factor(sampler, weights, depth)}
    spread = 3 if weights.dtype in NIBBLE_TYPES else 50
    return {
        Arg.WEIGHTS: sampler.normal(weights, spread),
        Arg.SRC: sample_factor(sampler, problem[Arg.SRC], depth * spread**2),
    }


def sample_factor(sampler: Sampler, desc: MemoryDesc, depth: int) -> Array:
    """A factor that keeps sums of `depth` terms near 3, where post-ops are not flat."""
    return sampler.normal(desc, 3 / math.sqrt(max(depth, 1)))


def _is_whole(values: Array) -> bool:
    # The first few values settle most cases without a pass over all.
    return all(np.array_equal(part, np.rint(part)) for part in (values.flat[:16], values))
