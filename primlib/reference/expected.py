"""Values with error bounds, and how the bounds grow in f32 arithmetic."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES, WIDENED, Array, DataType, convert
from primlib.core.op import Op
from primlib.core.problem import Problem

ULP = 2.0**-23
"""The most that one unit in the last place of an f32 is, relative to its value."""
SMALLEST_NORMAL = 2.0**-126
"""A kernel may take any smaller result as 0."""
SUM_ERROR = 1e-5
"""The error of a sum of any length, relative to the sum of its terms' magnitudes."""

Bound: TypeAlias = Array | float


class Expected(NamedTuple):
    """Results before their last rounding. A kernel's may be `bound` away at that point.

    An infinite bound allows anything, NaN included: the result hangs on a rounding error.
    """

    values: Array
    bound: Bound = 0.0

    def admits(self, actual: Array, dtype: DataType) -> Array:
        """Whether each stored value is the rounding of one within the bound."""
        if self.values.dtype == actual.dtype and self.values.tobytes() == actual.tobytes():
            return np.ones(actual.shape, bool)
        with np.errstate(all="ignore"):
            values = np.asarray(self.values, np.float64)
            low, high = values - self.bound, values + self.bound
            if dtype == "bool":
                may_be_true, may_be_false = (low != 0) | (high != 0), (low <= 0) & (high >= 0)
                return np.where(actual, may_be_true, may_be_false)
            if dtype in WIDENED:
                return _admits_narrow(low, high, actual.astype(np.float32), dtype) | np.isinf(
                    self.bound
                )
            right = (convert(low, dtype) <= actual) & (actual <= convert(high, dtype))
            if not right.all():
                right |= np.isinf(self.bound) | (np.isnan(values) & np.isnan(actual))
        return np.asarray(right)


def _admits_narrow(low: Array, high: Array, actual: Array, dtype: DataType) -> Array:
    """An end that becomes NaN in the type allows NaN, and counts as an infinity on its side."""
    ends, may_be_nan = [], np.zeros((), bool)
    for end in (low, high):
        stored = convert(np.asarray(end), dtype).astype(np.float32)
        may_be_nan = may_be_nan | np.isnan(stored)
        ends.append(np.where(np.isnan(stored), np.where(end > 0, np.inf, -np.inf), stored))
    return np.where(np.isnan(actual), may_be_nan, (ends[0] <= actual) & (actual <= ends[1]))


def parameter(problem: Problem[Op], value: float) -> float:
    """A scalar as the problem's arithmetic holds it."""
    is_double = any(desc.dtype == "f64" for desc in problem.descs.values())
    return value if is_double else float(np.float32(value))


def finite(error: Bound) -> Array:
    """An error drawn from the size of a value. A value that is not finite has none."""
    is_finite = np.isfinite(error)
    return np.asarray(error) if is_finite.all() else np.where(is_finite, error, 0.0)


def loaded(stored: Array) -> Expected:
    """An input on its way into f32, which holds every narrower type exactly, but not s32."""
    values = stored.astype(np.float64)
    return rounded(values) if stored.dtype == np.int32 else Expected(values)


def rounded(values: Array, bound: Bound = 0.0) -> Expected:
    """Adds one rounding to f32, which leaves alone an exact value that f32 holds."""
    error = ULP / 2 * (np.abs(values) + bound) + SMALLEST_NORMAL
    if not np.all(bound):
        error = np.where(np.equal(bound, 0) & (values.astype(np.float32) == values), 0.0, error)
    return Expected(values, bound + finite(error))


def exact_if_whole(problem: Problem[Op], value: Expected) -> Expected:
    """A result computed in f64 keeps that precision, if it goes straight to an integer dst."""
    if problem.attr.post_ops or problem[Arg.DST].dtype not in INTEGER_TYPES:
        return value
    return Expected(value.values, finite(2**-50 * np.abs(value.values)))


def carried(function: Callable[[Array], Array], argument: Expected, results: Array) -> Bound:
    """How far the error of `argument` moves `results`, for a function with no sharp peak."""
    if not np.any(argument.bound):
        return 0.0

    def distance(end: Array) -> Array:
        gap = np.asarray(np.abs(end - results))
        if not np.isfinite(gap).all():
            same = (end == results) | (np.isnan(end) & np.isnan(results))
            gap = np.where(same, 0.0, np.where(np.isnan(gap), np.inf, gap))
        return gap

    values, bound = argument
    moved = np.maximum(distance(function(values - bound)), distance(function(values + bound)))
    return np.where(np.isinf(bound), np.inf, moved)


def within_f32(value: Expected) -> Expected:
    """Nothing can be said of what follows from a value that overflows f32 alone."""
    overflows = np.isinf(value.values.astype(np.float32)) & np.isfinite(value.values)
    if not overflows.any():
        return value
    return Expected(value.values, np.where(overflows, np.inf, value.bound))


def sum_error(length: int) -> float:
    """`SUM_ERROR`, or less where the sum is too short to lose that much in any order."""
    return min(SUM_ERROR, length * ULP / 2)
