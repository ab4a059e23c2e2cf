"""The sparse problems of the matmul driver."""

from typing import Literal, NamedTuple

import numpy as np

import primlib as pl
from benchdnn_py.driver import Case, Task
from benchdnn_py.parsing import values
from benchdnn_py.skips import Reason, Skipped
from benchdnn_py.tasks import task_for
from primlib import Arg


class Encoding(NamedTuple):
    tensor: str
    name: str
    sparsity: float


def encodings(text: str) -> list[Encoding]:
    """Reads SRC:WEI:DST, each empty or such as csr+0.99."""
    found = []
    for tensor, field in zip(("src", "weights", "dst"), values.fields(text, 3), strict=True):
        if field:
            name, share = values.fields(field, 2, "+")
            sparsity = values.real(share or "0.9")
            if not 0 <= sparsity <= 1:
                raise ValueError(f"the sparsity is {share}; expected 0 to 1")
            found.append(Encoding(tensor, values.choice("csr", "coo", "packed")(name), sparsity))
    return found


def sparse_task(case: Case, dense: pl.Op) -> Task:
    """`dense` with a factor made sparse: distinct places in rising order, as peers need them."""
    (tensor, name, sparsity), *others = case["encoding"]
    tensors = dense.tensors()
    if name == "packed":
        raise Skipped(Reason.PRIVATE_FORMAT)
    if others or tensor == "dst" or tensors[Arg.SRC].rank != 2:
        raise pl.UnimplementedError("primlib takes one sparse factor, in CSR or COO, and no batch")
    if any(case["runtime_dims_masks"]):
        raise pl.UnimplementedError("a sparse factor's sizes cannot come at run time")
    sparse: Literal["src", "weights"] = tensor
    matrix = tensors[Arg[sparse.upper()]]
    count = min(max(round(matrix.size * (1 - sparsity)), 1), matrix.size)
    places = np.sort(np.random.default_rng(0).choice(matrix.size, count, replace=False))
    rows, columns = np.divmod(places, max(matrix.dims[1], 1))

    op = pl.SparseMatmul(shape=matrix.dims, sparse=sparse, encoding=name)
    op = op.with_tensors({**tensors, op.factors[0]: pl.MemoryDesc((count,), matrix.dtype)})
    starts = np.searchsorted(rows, np.arange(matrix.dims[0] + 1)) if name == "csr" else rows
    pattern = dict(zip(op.pattern, (starts, columns), strict=True))
    depth, used = tensors[Arg.SRC].dims[1], len(np.unique(columns if sparse == "src" else rows))
    unread_bytes = tensors[op.factors[1]].nbytes * (depth - used) // max(depth, 1)
    task = task_for(case, op)
    return task._replace(values={**task.values, **pattern}, unread_bytes=unread_bytes)
