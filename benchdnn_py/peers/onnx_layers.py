"""ONNX nodes for the layers that only move, mix or reduce values."""

from collections.abc import Callable, Iterator
from typing import Any

from onnx import helper

import primlib as pl
from benchdnn_py.race.job import Job, lookup, require
from primlib import Arg

Nodes = Iterator[Any]

_REDUCTIONS = {"sum": "Sum", "mean": "Mean", "min": "Min", "max": "Max", "mul": "Prod"}


def _concat(job: Job) -> Nodes:
    sources = [arg.name for arg in job.op.source_args]
    yield helper.make_node("Concat", sources, ["DST"], axis=job.op.axis)


def _sum(job: Job) -> Nodes:
    require(set(job.op.scales or [1]) == {1}, "scales")
    yield helper.make_node("Sum", [arg.name for arg in job.op.source_args], ["DST"])


def _reduction(job: Job) -> Nodes:
    axes = [axis for axis, size in enumerate(job.descs[Arg.DST].dims) if size == 1]
    name = f"L{job.op.p:.0f}" if job.op.is_norm else lookup(_REDUCTIONS, job.op.algorithm)
    yield helper.make_node("Constant", [], ["axes"], value_ints=axes)
    yield helper.make_node(f"Reduce{name}", ["SRC", "axes"], ["DST"])


def _prelu(job: Job) -> Nodes:
    yield helper.make_node("PRelu", ["SRC", "WEIGHTS"], ["DST"])


def _resampling(job: Job) -> Nodes:
    op, floors = job.op, job.op.algorithm == "nearest_floor"
    places = "align_corners" if op.align_corners else "asymmetric" if floors else "half_pixel"
    yield helper.make_node("Constant", [], ["sizes"], value_ints=job.descs[Arg.DST].dims)
    yield helper.make_node(
        "Resize",
        ["SRC", "", "", "sizes"],
        ["DST"],
        mode=op.algorithm.removesuffix("_floor"),
        coordinate_transformation_mode=places,
        nearest_mode="floor" if floors else "round_prefer_ceil",
    )


def _lrn(job: Job) -> Nodes:
    op = job.op
    require(op.algorithm == "across_channels", "windows within a channel")
    parameters = {"size": op.local_size, "alpha": op.alpha, "beta": op.beta, "bias": op.k}
    yield helper.make_node("LRN", ["SRC"], ["DST"], **parameters)


OPS: dict[type, Callable[[Job], Nodes]] = {
    pl.Concat: _concat,
    pl.Sum: _sum,
    pl.Reduction: _reduction,
    pl.PreluForward: _prelu,
    pl.ResamplingForward: _resampling,
    pl.LrnForward: _lrn,
}
