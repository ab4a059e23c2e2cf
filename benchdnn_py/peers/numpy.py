"""NumPy, writing into arrays that exist already; and SciPy for sparse products."""

import importlib.util
import operator
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import primlib as pl
from benchdnn_py import timing
from benchdnn_py.race.job import Array, Calls, Entry, Job, lookup, require
from primlib import Arg

_FUNCTIONS: dict[str, Callable[..., object]] = {
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "relu": lambda x, out: np.maximum(x, 0, out=out),
    "round": np.rint,
    "sqrt": np.sqrt,
    "square": np.square,
    "tanh": np.tanh,
}
_OPERATORS: dict[str, Callable[..., object]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide},
    **{"min": np.minimum, "max": np.maximum, "eq": np.equal, "ne": np.not_equal},
    **{"ge": np.greater_equal, "gt": np.greater, "le": np.less_equal, "lt": np.less},
}


def _reorder(job: Job) -> Calls:
    job.require_plain_copy()
    yield partial(np.copyto, job.array(Arg.DST), job.array(Arg.SRC))


def _eltwise(job: Job) -> Calls:
    require(job.op.algorithm != "relu" or job.op.alpha == 0, "leaky relu")
    function = lookup(_FUNCTIONS, job.op.algorithm)
    yield partial(function, job.array(Arg.SRC), out=job.array(Arg.DST))


def _binary(job: Job) -> Calls:
    sources = job.array(Arg.SRC), job.array(Arg.SRC_1)
    yield partial(lookup(_OPERATORS, job.op.algorithm), *sources, out=job.array(Arg.DST))


def _softmax(job: Job) -> Calls:
    src, dst, axis = job.array(Arg.SRC), job.array(Arg.DST), job.op.axis

    def run() -> None:
        np.subtract(src, src.max(axis, keepdims=True), out=dst)
        if job.op.algorithm == "logsoftmax":
            np.subtract(dst, np.log(np.exp(dst).sum(axis, keepdims=True)), out=dst)
        else:
            np.exp(dst, out=dst)
            np.multiply(dst, 1 / dst.sum(axis, keepdims=True), out=dst)

    yield run


def _product(job: Job, src: Array, weights: Array) -> Calls:
    require(src.dtype == weights.dtype and src.dtype.char in "fd", "products of this type")
    dst, bias = job.array(Arg.DST), job.inputs.get(Arg.BIAS)

    def run(weights: Array) -> None:
        np.matmul(src, weights, out=dst)
        if bias is not None:
            np.add(dst, bias, out=dst)

    yield partial(run, weights)
    if Arg.WEIGHTS in job.free:
        yield partial(run, np.ascontiguousarray(weights))
        yield partial(run, np.ascontiguousarray(weights.mT).mT)


def _matmul(job: Job) -> Calls:
    return _product(job, job.array(Arg.SRC), job.array(Arg.WEIGHTS))


def _inner_product(job: Job) -> Calls:
    src, weights = job.array(Arg.SRC), job.array(Arg.WEIGHTS)
    return _product(job, src.reshape(len(src), -1), weights.reshape(len(weights), -1).T)


def _mse(job: Job) -> Calls:
    src, target, dst = (job.array(arg) for arg in (Arg.SRC, Arg.TARGET, Arg.DST))
    require(src.dtype.char in "fd", "sums of this type")
    errors, axes = np.empty_like(src), list(range(src.ndim))
    kept = [job.op.batch_axis % src.ndim] if src.ndim > 1 else []

    def run() -> None:
        np.subtract(src, target, out=errors)
        np.multiply(np.einsum(errors, axes, errors, axes, kept), 0.5, out=dst)

    yield run


def _mse_backward(job: Job) -> Calls:
    src, target, diff_src = (job.array(arg) for arg in (Arg.SRC, Arg.TARGET, Arg.DIFF_SRC))
    share = 1 / src.shape[job.op.batch_axis] if src.ndim > 1 else 1
    yield lambda: np.multiply(np.subtract(src, target, out=diff_src), share, out=diff_src)


OPS: dict[type, Callable[[Job], Calls]] = {
    pl.Reorder: _reorder,
    pl.EltwiseForward: _eltwise,
    pl.Binary: _binary,
    pl.SoftmaxForward: _softmax,
    pl.MseForward: _mse,
    pl.MseBackward: _mse_backward,
    pl.Matmul: _matmul,
    pl.InnerProductForward: _inner_product,
}


def _sparse_entry(job: Job) -> Entry:
    require(importlib.util.find_spec("scipy"), "SciPy")
    op, sparse = job.op, importlib.import_module("scipy.sparse")
    values, dense, rows, columns = map(job.array, (*op.factors, *op.pattern))
    require(Arg.BIAS not in job.descs and dense.dtype.char in "fd", "sparse product of this kind")
    parts = (values, columns, rows) if op.encoding == "csr" else (values, (rows, columns))
    matrix = getattr(sparse, f"{op.encoding}_array")(parts, op.shape)
    call = partial(operator.matmul, *((matrix, dense) if op.sparse == "src" else (dense, matrix)))
    return Entry(timing.on_host(call), lambda: {Arg.DST: call()})


def entries(job: Job) -> Iterator[Entry]:
    job.require_no_attributes()
    if isinstance(job.op, pl.SparseMatmul):
        yield _sparse_entry(job)
        return
    for call in lookup(OPS, type(job.op))(job):
        yield Entry(timing.on_host(call), job.output_arrays)
