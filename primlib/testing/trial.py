"""One execution on hostile buffers, and its comparison with the reference."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import INTEGER_TYPES, WIDENED, Array, DataType, limits_of
from primlib.core.op import Descs, Op
from primlib.core.problem import Problem
from primlib.reference import Expected, compute, definition_of
from primlib.runtime.engine import Stream
from primlib.runtime.executable import in_place_input
from primlib.runtime.primitive import Primitive
from primlib.runtime.primitive_desc import PrimitiveDesc
from primlib.testing.buffers import INPUT_POISON, OUTPUT_POISON, GuardedBuffer
from primlib.testing.inputs import Values, random_inputs, sized_problem

# A relu zeroes half of its results, so "mostly" is well above that; in fewer than ten results,
# chance alone could pass it.
_MISTRUSTED_SHARE = 0.8
_FEWEST_TO_MISTRUST = 10
_PIECE = 1 << 14


class Outcome(NamedTuple):
    outputs: dict[Arg, Array]
    """The logical values of each output."""
    is_mistrusted: bool
    """Whether an output is mostly zero, saturated or unbounded, so that passing shows little."""


class Trial:
    """The arguments of one execution, laid out to expose faults.

    Outputs, gaps and padding begin as NaN, and each buffer lies between guard bytes. `values`,
    `descs` and `seed` are those of `random_inputs`. `in_place` shares every buffer that may be.
    """

    def __init__(
        self,
        pd: PrimitiveDesc,
        values: Values | None = None,
        *,
        in_place: bool = False,
        descs: Descs | None = None,
        seed: int = 0,
    ) -> None:
        self.pd, self.problem = pd, sized_problem(pd, descs)
        self.inputs = random_inputs(pd, values, descs=descs, seed=seed)
        outputs, given = self.problem.outputs, pd.op.tensors()
        sources = {arg: in_place_input(self.problem, arg) for arg in outputs if in_place}
        shared = {arg: source for arg, source in sources.items() if source}
        self._buffers = {
            arg: GuardedBuffer(
                desc,
                pd.engine,
                OUTPUT_POISON if arg in outputs else INPUT_POISON,
                self.inputs.get(arg),
                is_clean=arg is Arg.WEIGHTS and arg in given and given[arg].is_any,
            )
            for arg, desc in self.problem.descs.items()
            if arg not in shared
        }
        self._buffers.update({arg: self._buffers[source] for arg, source in shared.items()})
        for arg in self.inputs:
            if arg in shared or self.problem[arg].may_repeat:
                self.inputs[arg] = self._buffers[arg].first_values()
        self.args = {arg: self._buffers[arg].memory for arg in self.problem.descs}

    def execute(self) -> None:
        stream = Stream(self.pd.engine)
        Primitive(self.pd).execute(stream, self.args)
        stream.wait()

    def check_untouched(self) -> None:
        """Raises `AssertionError` if any byte of any argument has changed."""
        for arg, buffer in self._buffers.items():
            buffer.check_untouched(str(arg))

    def outputs(self) -> dict[Arg, Array]:
        """Raises `AssertionError` if padding is not zero, or anything else has been written."""
        written = {arg: self._buffers[arg] for arg in self.problem.outputs}
        for arg, buffer in self._buffers.items():
            if buffer not in written.values():
                buffer.check_untouched(str(arg))
        return {arg: buffer.checked_values(str(arg)) for arg, buffer in written.items()}

    def check(self) -> Outcome:
        """Raises `AssertionError` unless the arguments are as one right execution leaves them."""
        impl_name = self.pd._for_sizes({arg: self.args[arg] for arg in self.pd.args}).impl_name
        return check_outputs(self.problem, self.inputs, self.outputs(), impl_name)


def verify(
    pd: PrimitiveDesc,
    values: Values | None = None,
    *,
    in_place: bool = False,
    descs: Descs | None = None,
    seed: int = 0,
) -> Outcome:
    """Executes and checks a `Trial`."""
    trial = Trial(pd, values, in_place=in_place, descs=descs, seed=seed)
    trial.execute()
    return trial.check()


def check_outputs(
    problem: Problem[Op],
    inputs: Mapping[Arg, Array],
    outputs: Mapping[Arg, Array],
    impl_name: str = "",
) -> Outcome:
    """Raises `AssertionError` unless the logical `outputs` are within the reference's bounds."""
    is_mistrusted, reached = False, definition_of(problem.op).reached_share(problem, inputs)
    for arg, expected in compute(problem, inputs, impl_name).items():
        actual, dtype = outputs[arg], problem[arg].dtype
        needed = (1 - _MISTRUSTED_SHARE) * reached * actual.size
        if arg is Arg.WORKSPACE or reached * actual.size < _FEWEST_TO_MISTRUST:
            needed = 0
        for part, stored in _pieces(expected, actual):
            if not part.admits(stored, dtype).all():
                raise AssertionError(f"{arg}: {_faults(expected, actual, dtype)}")
            if needed > 0:
                needed -= _count_telling(part, stored, dtype)
        is_mistrusted |= needed > 0
    return Outcome(dict(outputs), is_mistrusted)


def _pieces(expected: Expected, actual: Array) -> Iterator[tuple[Expected, Array]]:
    """Flat runs, short enough that the arithmetic on them stays in cache."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    arrays = [*map(np.asarray, expected), actual]
    for values, bound, stored in np.nditer(arrays, flags, buffersize=_PIECE):
        yield Expected(values, bound), stored


def _faults(expected: Expected, actual: Array, dtype: DataType) -> str:
    wrong = ~expected.admits(actual, dtype)
    index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    return (
        f"{wrong.sum()} of {wrong.size} values are wrong, the first at {index} "
        f"being {float(actual[index]):.9g}; expected {float(expected.values[index]):.9g} "
        f"within {np.asarray(expected.bound)[index]:.3g}"
    )


def _count_telling(expected: Expected, right: Array, dtype: DataType) -> int:
    """How many results are neither zero, saturated nor unbounded."""
    if dtype in WIDENED:
        right = right.astype(np.float32)
    with np.errstate(invalid="ignore"):
        blind = (right == 0) | ~np.isfinite(right) | np.isinf(expected.bound)
    if dtype in INTEGER_TYPES:
        lowest, highest = limits_of(dtype)
        blind |= (right == lowest) | (right == highest)
    return int(np.count_nonzero(~blind))
