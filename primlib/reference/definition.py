"""What an op's reference file provides."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from primlib.core.args import Arg
from primlib.core.dtypes import UNSIGNED_TYPES, Array, DataType, convert
from primlib.core.memory_desc import MemoryDesc
from primlib.core.problem import Problem
from primlib.reference.expected import Expected

Inputs: TypeAlias = Mapping[Arg, Array]
Outputs: TypeAlias = Mapping[Arg, Expected]

# A large tensor repeats a block of this many values: a prime, so that it matches no stride.
_PERIOD = 65521


class Sampler:
    """Draws random tensors from a seed."""

    def __init__(self, seed: int, given: Mapping[Arg, ArrayLike] | None = None) -> None:
        """`given` has the inputs that are not to be drawn, which the others should suit."""
        self._given = given or {}
        self.generator = np.random.default_rng(seed)

    def is_given(self, arg: Arg) -> bool:
        return arg in self._given

    def scale(self, arg: Arg) -> float:
        """The typical size of the scales of `arg`: 1, unless they are given."""
        return float(np.mean(np.abs(self._given.get(Arg.scales(arg), 1.0)))) or 1.0

    def normal(
        self,
        desc: MemoryDesc,
        spread: float = 1.0,
        then: Callable[[Array], Array] = np.asarray,
        dtype: DataType | None = None,
    ) -> Array:
        """Normal values, passed through `then`, in the dims and type of `desc`."""
        dtype = dtype or desc.dtype
        block = spread * self.generator.standard_normal(min(desc.size, _PERIOD))
        block = then(np.abs(block) if dtype in UNSIGNED_TYPES else block)
        return np.resize(block > 0 if dtype == "bool" else convert(block, dtype), desc.dims)


class Definition(NamedTuple):
    compute: Callable[[Problem[Any], Inputs], Outputs]
    sample: Callable[[Problem[Any], Sampler], Inputs] = lambda problem, sampler: {}
    """Draws the inputs for which standard normal values are invalid, or would test little."""
    variants: Mapping[str, Callable[[Problem[Any], Inputs], Outputs]] = {}
    """`compute` for algorithms with bounds of their own, by a word in the implementation's name."""
    reached_share: Callable[[Problem[Any], Inputs], float] = lambda problem, inputs: 1.0
    """The most results, as a share, that any data can make other than 0 under these scales."""
