"""Sparse matrices as the selections of the selective inner product."""

from typing import Any

import numpy as np

from primlib.core.args import Arg
from primlib.core.errors import InvalidArgumentsError, require_type
from primlib.core.memory_desc import RUNTIME_DIM
from primlib.runtime.memory import Memory
from primlib.runtime.primitive_desc import PrimitiveDesc


def pack_selection(pd: PrimitiveDesc, matrix: Any) -> dict[Arg, Memory]:
    """The two selection arguments of `pd`, for the stored entries of a SciPy CSR matrix.

    The entries keep their order, so dst lines up with the matrix's `data`.
    """
    from primlib.ops.selective_inner_product import SELECTION, sizes_of

    require_type("pd", pd, PrimitiveDesc)
    if Arg.SELECTION_INDICES not in pd.args:
        raise InvalidArgumentsError(f"pd is of {type(pd.op).__name__}; expected a selective op")
    if getattr(matrix, "format", None) != "csr":
        raise InvalidArgumentsError(f"matrix is of type {type(matrix).__name__}; expected CSR")
    rows, _, columns, _ = sizes_of(pd.args)
    if len(matrix.shape) != 2 or any(
        size not in (given, RUNTIME_DIM)
        for size, given in zip((rows, columns), matrix.shape, strict=True)
    ):
        raise InvalidArgumentsError(f"matrix has shape {matrix.shape}; expected {rows, columns}")
    (capacity,), count = pd.args[Arg.SELECTION_INDICES].dims, int(matrix.indptr[-1])
    spare = 0 if capacity == RUNTIME_DIM else capacity - count
    if spare < 0:
        raise InvalidArgumentsError(f"matrix has {count} entries; expected at most {capacity}")
    arrays = matrix.indptr, np.pad(matrix.indices[:count], (0, spare))
    return {arg: pd.pack(arg, array) for arg, array in zip(SELECTION, arrays, strict=True)}
