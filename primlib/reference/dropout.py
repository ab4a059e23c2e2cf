"""The generator that `primlib.core.dropout` defines, and the dropout attribute."""

import math

import numpy as np

from primlib.core.args import Arg
from primlib.core.dropout import ROW_LENGTH, least_kept
from primlib.core.dtypes import Array
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.reference.definition import Inputs


def keeps(seed: int, stream: int, rows: int, columns: int, rate: float) -> Array:
    key = _mix(_mix(np.array([seed]).astype(np.uint32)) + np.uint32(stream))
    row_keys = _mix(key + np.arange(rows, dtype=np.uint32))
    draws = _mix(row_keys[:, None] + np.arange(columns, dtype=np.uint32) * np.uint32(0x9E3779B9))
    return draws >> 8 >= least_kept(rate)


def dropout_mask(problem: Problem[Op], inputs: Inputs) -> Array:
    result, seed = problem[problem.outputs[0]], int(inputs[Arg.DROPOUT_SEED][0])
    kept = keeps(seed, 0, math.ceil(result.size / ROW_LENGTH), ROW_LENGTH, problem.attr.dropout)
    return kept.ravel()[: result.size].reshape(result.dims).astype(np.float64)


def _mix(bits: Array) -> Array:
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = (bits ^ bits >> shift) * np.uint32(factor)
    return bits
