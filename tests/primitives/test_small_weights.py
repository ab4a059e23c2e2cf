"""AVX2 multiplies bytes only where no two neighbouring weights could make that saturate."""

import numpy as np
import pytest

from primlib import Arg, Attr
from tests.conformance.case import Case
from tests.conformance.cases.integer_convolution import layer
from tests.conformance.cases.integer_product import product

# Each op, and the axis of its weights that is summed.
_OPS = {
    "packed": (product(41, 70, 43, "u8 s8 s32", "any"), 0),
    "rows": (product(61, 70, 21, "u8 s8 s32", "ab"), 0),
    "columns": (product(61, 77, 150, "u8 s8 s32", "ba"), 0),
    "deep": (product(37, 20_002, 17, "u8 s8 s32", "any"), 0),
    "odd steps": (layer(((1, 6, 7, 9), (21, 6, 3, 3), {"padding": 1}), "u8 s8 s32"), 1),
    "signed": (layer(((1, 131, 4, 5), (70, 131, 3, 3), {"padding": 1}), "s8 s8 s32"), 1),
    "groups": (layer(((1, 72, 5, 5), (3, 9, 24, 1, 1), {}), "u8 s8 s32"), 2),
}


@pytest.mark.parametrize("name", _OPS)
@pytest.mark.parametrize("pair", [(64, 64), (-64, -64), (127, -128), (65, 64), (-1, -128)])
@pytest.mark.parametrize("column", [0, -1])
def test_sums_are_exact_on_both_sides_of_the_limit(cpu, name, pair, column):
    (op, axis), rng = _OPS[name], np.random.default_rng(0)
    weights = rng.integers(-64, 65, op.weights.dims)
    by_depth = np.moveaxis(weights, axis, 0)
    first = 0 if column == 0 else len(by_depth) // 2 * 2 - 2
    by_depth[(slice(first, first + 2), *[column] * (weights.ndim - 1))] = pair
    highest = 255 if op.src.dtype == "u8" else 127
    src = np.where(rng.random(op.src.dims) < 0.7, highest, rng.integers(0, 128, op.src.dims))
    case = Case(op, Attr(zero_points={Arg.SRC: 0}), values={Arg.SRC: src, Arg.WEIGHTS: weights})
    case.verify(case.pd(cpu))
