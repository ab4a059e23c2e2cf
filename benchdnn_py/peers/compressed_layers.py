"""A product on compressed weights in the terms of libraries that have such linear layers."""

from typing import NamedTuple

import numpy as np

import primlib as pl
from benchdnn_py.race.job import Array, Job, require
from primlib import Arg
from primlib.core.dtypes import INTEGER_TYPES, bits_of, limits_of
from primlib.ops.compressed import is_compressed


class CompressedLayer(NamedTuple):
    """Each array has a row for each output. Signed codes and their zero points are moved up."""

    bits: int
    codes: Array
    scales: Array
    zero_points: Array

    @property
    def is_symmetric(self) -> bool:
        return bool((self.zero_points == 1 << self.bits - 1).all())

    def in_groups(self, *sizes: int) -> "tuple[CompressedLayer, int]":
        """With a scale and a zero point for each group, of the first size that fits."""
        depth, factors = self.codes.shape[1], (self.scales, self.zero_points)
        fitting = [
            size for size in sizes if all(depth // each.shape[1] % size == 0 for each in factors)
        ]
        require(fitting, "groups of this size")
        count = depth // fitting[0]
        scales, zero_points = (each.repeat(count // each.shape[1], 1) for each in factors)
        return self._replace(scales=scales, zero_points=zero_points), fitting[0]


def is_compressed_product(job: Job) -> bool:
    is_product = isinstance(job.op, pl.Matmul | pl.InnerProductForward)
    return is_product and is_compressed(job.descs, job.attr)


def layer_of(job: Job) -> CompressedLayer:
    weights, attr = job.descs[Arg.WEIGHTS], job.attr
    require(weights.dtype in INTEGER_TYPES and weights.rank == 2, "such compressed weights")
    require(Arg.WEIGHTS in job.free, "product on plain compressed weights")
    require({*attr.scales, *attr.zero_points} <= {Arg.WEIGHTS}, "scales but on the weights")
    require(not attr.post_ops and Arg.BIAS not in job.descs, "epilogue on compressed weights")

    def by_outputs(arg: Arg, absent: int, dtype: type) -> Array:
        values: Array = job.inputs.get(arg, np.full((1, 1), absent)).astype(dtype)
        values = values.T if isinstance(job.op, pl.Matmul) else values
        return values.repeat(job.descs[Arg.DST].dims[-1] // len(values), 0)

    lowest = limits_of(weights.dtype)[0]
    return CompressedLayer(
        bits_of(weights.dtype),
        (by_outputs(Arg.WEIGHTS, 0, np.int16) - lowest).astype(np.uint8),
        by_outputs(Arg.scales(Arg.WEIGHTS), 1, np.float32),
        by_outputs(Arg.zero_points(Arg.WEIGHTS), 0, np.int32) - lowest,
    )
