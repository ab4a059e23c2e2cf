"""A product of 8-bit integers in the terms of libraries that know only quantised linear layers."""

from typing import NamedTuple

import numpy as np

import primlib as pl
from benchdnn_py.peers import convolutions
from benchdnn_py.race.job import Array, Job, require
from primlib import Arg
from primlib.ops.product import multiplies_integers


class Grid(NamedTuple):
    scale: float
    zero_point: int


class IntegerLayer(NamedTuple):
    src: Grid
    dst: Grid
    weight_scales: Array
    weight_zero_points: Array
    """These two have a value for each column."""
    rectifies: bool


def is_integer_product(job: Job) -> bool:
    is_product = isinstance(job.op, (pl.Matmul, pl.InnerProductForward, *convolutions.FORWARD_OPS))
    return is_product and multiplies_integers(job.descs, job.attr)


def layer_of(job: Job) -> IntegerLayer:
    def operands(arg: Arg, size: int) -> list[Array]:
        scales = job.inputs.get(Arg.scales(arg), np.ones(1)).astype(np.float32)
        zero_points = job.inputs.get(Arg.zero_points(arg), np.zeros(1)).astype(np.int64)
        require({scales.size, zero_points.size} <= {1, size}, "scales or zero points of this shape")
        return [np.resize(each, size) for each in (scales, zero_points)]

    def grid(arg: Arg) -> Grid:
        scales, zero_points = operands(arg, 1)
        return Grid(scales.item(), zero_points.item())

    require(job.attr.post_ops in ((), (pl.post.eltwise("relu"),)), "post-ops but ReLU")
    require(job.descs[Arg.DST].dtype in ("s32", "f32", "s8", "u8"), "results of this type")
    columns = job.descs[Arg.DST].dims[1 if isinstance(job.op, convolutions.FORWARD_OPS) else -1]
    scales, zero_points = operands(Arg.WEIGHTS, columns)
    return IntegerLayer(grid(Arg.SRC), grid(Arg.DST), scales, zero_points, bool(job.attr.post_ops))
