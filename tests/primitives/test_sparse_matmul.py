"""Sparse matmul beside SciPy, and on patterns that it must refuse."""

import numpy as np
import pytest
import scipy.sparse

import primlib as pl
from primlib import Arg
from primlib.testing import Trial
from tests.conformance.cases.sparse_matmul import FORMS, product


def unsorted_matrix(shape):
    """It has repeats, too."""
    rng = np.random.default_rng(0)
    places = [rng.integers(size, size=23) for size in shape]
    return scipy.sparse.coo_array((rng.standard_normal(23, np.float32), places), shape)


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("room", [None, pl.RUNTIME_DIM])
def test_matches_scipy(form, room, engine):
    matrix = unsorted_matrix((5, 7)).asformat(form["encoding"])
    dense = np.random.default_rng(1).standard_normal((7, 19), np.float32)
    factors = matrix, dense
    if form["sparse"] == "weights":
        matrix, dense = matrix.T.asformat(form["encoding"]), dense.T.copy()
        factors = dense, matrix
    op = pl.SparseMatmul.of(*factors)
    sparse_arg, dense_arg = op.factors
    pd = pl.PrimitiveDesc(
        op.with_tensors({sparse_arg: pl.MemoryDesc((room or matrix.nnz,), "f32")}), engine
    )
    args = {**pl.pack_sparse(pd, matrix), dense_arg: pd.pack(dense_arg, dense), **pd.allocate()}
    stream = pl.Stream(engine)
    pl.Primitive(pd).execute(stream, args)
    stream.wait()
    np.testing.assert_allclose(args[Arg.DST].read(), factors[0] @ factors[1], atol=1e-5)


FAULTS = [
    ("csr", [1, 1, 2, 3], [0, 1, 2], r"offsets\[0\] is 1"),
    ("csr", [0, 2, 1, 3], [0, 1, 2], r"offsets\[2\] is 1"),
    ("csr", [0, 1, 2, 4], [0, 1, 2], r"offsets\[3\] is 4"),
    ("csr", [0, 1, 2, 3], [0, 3, 2], r"indices\[1\] is 3"),
    ("coo", [-1, 0, 0], [0, 1, 2], r"rows\[0\] is -1"),
    ("coo", [0, 2, 1], [0, 1, 2], r"rows\[2\] is 1; expected 2 to 2"),
    ("coo", [0, 1, 3], [0, 1, 2], r"rows\[2\] is 3"),
    ("coo", [0, 1, 2], [0, 1, -5], r"indices\[2\] is -5"),
]


@pytest.mark.parametrize(("encoding", "rows", "columns", "message"), FAULTS)
@pytest.mark.parametrize("sparse", ["src", "weights"])
def test_a_bad_pattern_writes_nothing(encoding, rows, columns, message, sparse, engine):
    op = product(3, 3, 5, 3, {"sparse": sparse, "encoding": encoding})
    trial = Trial(pl.PrimitiveDesc(op, engine), dict(zip(op.pattern, (rows, columns), strict=True)))
    with pytest.raises(pl.InvalidArgumentsError, match=message):
        trial.execute()
    trial.check_untouched()


def test_matrices_that_do_not_fit_are_refused(cpu):
    matrix, dense = unsorted_matrix((5, 7)), np.ones((7, 3), np.float32)
    pd = pl.PrimitiveDesc(pl.SparseMatmul.of(matrix, dense), cpu)
    for message, call in {
        "0 factors": lambda: pl.SparseMatmul.of(dense, dense),
        "2 factors": lambda: pl.SparseMatmul.of(matrix, matrix.T),
        "encoding is 'csc'": lambda: pl.SparseMatmul.of(matrix.tocsc(), dense),
        "expected COO": lambda: pl.pack_sparse(pd, matrix.tocsr()),
        "has shape": lambda: pl.pack_sparse(pd, matrix.T),
        "expected 23": lambda: pl.pack_sparse(pd, matrix.tocsr().tocoo()),
    }.items():
        with pytest.raises(pl.InvalidArgumentsError, match=message):
            call()
