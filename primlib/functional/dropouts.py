"""Dropout. Its seeds come from PyTorch's generator for tensors, and otherwise from NumPy's."""

import sys
from typing import Any

import numpy as np

from primlib.core.attr import Attr
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import MemoryDesc
from primlib.core.parameters import checked
from primlib.functional.activations import result
from primlib.functional.arguments import Tensor, function, refuse, require_array
from primlib.ops.eltwise import EltwiseForward
from primlib.runtime.memory import Memory
from primlib.tracing.arithmetic import binary, filled, real_type, scaled
from primlib.tracing.kinds import is_array, is_tensor, memory_of
from primlib.tracing.trace import apply

_SEEDS = 2**31 - 1


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zeroes each value with the chance `p`, and divides the others by 1 - p."""
    return _dropout(input, p, training, inplace, None)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of ([N,] C, L)."""
    rank = _rank(input)
    if rank not in (2, 3):
        raise InvalidArgumentsError(f"input has {rank} axes; expected 3, or 2 without a batch")
    return _dropout(input, p, training, inplace, rank - 1)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of (N, C, ...)."""
    return _dropout(input, p, training, inplace, 2)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of ([N,] C, D, H, W)."""
    return _dropout(input, p, training, inplace, 2 if _rank(input) == 5 else 1)


def _rank(input: Any) -> int:
    if not is_array(input):
        require_array("input", input)
    return int(input.desc.rank if isinstance(input, Memory) else input.ndim)


def _dropout(input: Any, p: float, training: bool, inplace: bool, axes: int | None) -> Any:
    if not 0 <= (p if type(p) is float else checked("p", p, float)) <= 1:
        refuse("p", p, "0 to 1")
    _rank(input)
    if not (training if type(training) is bool else checked("training", training, bool)) or p == 0:
        return input
    return _dropped(input, _seed(input), p, inplace, axes)


def _seed(input: Any) -> Any:
    if is_tensor(input):
        torch = sys.modules["torch"]
        return torch.randint(_SEEDS, (1,), dtype=torch.int32, device=input.device)
    # The global generator is the one that `np.random.seed` makes repeat.
    seed = np.array([np.random.random() * _SEEDS], np.int32)  # noqa: NPY002
    if isinstance(input, np.ndarray):
        return seed
    return Memory.from_array(seed).to(MemoryDesc((1,), "s32"), memory_of("input", input).engine)


@function
def _dropped(input: Tensor, seed: Any, p: float, inplace: bool, axes: int | None) -> Tensor:
    """`axes` counts the first ones, along which the mask varies; None stands for all."""
    if p == 1:
        return result(scaled(input, 0), input, inplace)
    fields = {"dropout_seed": seed, "algorithm": "linear"}
    if axes is None:
        y = apply(EltwiseForward, Attr(dropout=p), src=input, dst=input.alike(), **fields)
        return result(y, input, inplace)
    if input.rank < axes:
        refuse("input", input, f"at least {axes} axes")
    dims = input.dims[:axes] + (1,) * (input.rank - axes)
    ones = filled(1, input.trace.new(MemoryDesc(dims, real_type(input))))
    mask = apply(EltwiseForward, Attr(dropout=p), src=ones, **fields)
    return result(binary(input, "mul", mask), input, inplace)
