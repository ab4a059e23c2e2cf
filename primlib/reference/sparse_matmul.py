"""The product of a sparse matrix and a dense one."""

import math

import numpy as np

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.ops.selective_inner_product import check_selection
from primlib.ops.sparse_matmul import SparseMatmul, check_rows
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import Expected, loaded
from primlib.reference.product import finished_product, sample_factor
from primlib.reference.selective_inner_product import sample_selection, sums_by_line


def sparse_matmul(problem: Problem[SparseMatmul], inputs: Inputs) -> Outputs:
    op, dims = problem.op, problem[Arg.DST].dims
    (rows, columns), (height, width) = (inputs[arg] for arg in op.pattern), op.shape
    if op.encoding == "csr":
        check_selection(rows, columns, width)
        rows = np.repeat(np.arange(height), np.diff(rows))
    else:
        check_rows(rows, height)
        check_selection(np.array([0, len(rows)]), columns, width)
    stored, dense = (inputs[arg] for arg in op.factors)
    values, columns = loaded(stored), columns[: len(rows)]
    if op.sparse == "src":
        value = sums_by_line(problem, dims, rows, values, dense, columns)
    else:
        sums = sums_by_line(problem, dims[::-1], columns, values, dense.T, rows)
        value = Expected(*map(np.transpose, sums))
    return {Arg.DST: finished_product(problem, inputs, value, [])}


def sample(problem: Problem[SparseMatmul], sampler: Sampler) -> Inputs:
    op, sizes = problem.op, problem.op.sizes(problem.descs)
    if op.encoding == "csr":
        pattern = sample_selection(sizes, sampler)
    else:
        rows, columns = (
            sampler.generator.integers(max(n, 1), size=sizes.capacity) for n in op.shape
        )
        pattern = dict(zip(op.pattern, (np.sort(rows), columns), strict=True))
    sparse = op.factors[0]
    return {**pattern, sparse: sample_factor(sampler, problem[sparse], int(_mean_terms(problem)))}


def _mean_terms(problem: Problem[SparseMatmul]) -> float:
    op = problem.op
    return problem[op.factors[0]].size / max(op.shape[op.sparse == "weights"], 1)


def reached_share(problem: Problem[SparseMatmul], inputs: Inputs) -> float:
    return 1 - math.exp(-_mean_terms(problem))


DEFINITIONS = {SparseMatmul: Definition(sparse_matmul, sample, reached_share=reached_share)}
