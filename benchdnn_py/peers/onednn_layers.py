"""oneDNN's descriptors of the layers that only move, mix or reduce values."""

import ctypes
from collections.abc import Callable
from typing import Any

import primlib as pl
from benchdnn_py.peers.dnnl_api import (
    ALGORITHMS,
    ENGINE,
    PROPAGATIONS,
    Descs,
    Handle,
    primitive_desc,
)
from benchdnn_py.race.job import lookup, require

_TRAINING, _INFERENCE = PROPAGATIONS["forward_training"], PROPAGATIONS["forward_inference"]


def _sources(op: Any, descs: Descs) -> object:
    handles = descs(" ".join(arg.name for arg in op.source_args))
    table: Any = (ctypes.c_void_p * len(handles))(*handles)
    return table


def _concat(op: Any, descs: Descs, attr: Handle) -> Handle:
    layout = *descs("dst"), len(op.sources), op.axis % op.dst.rank
    return primitive_desc("concat", ENGINE, *layout, _sources(op, descs), attr)


def _sum(op: Any, descs: Descs, attr: Handle) -> Handle:
    scales = (ctypes.c_float * len(op.sources))(*op.scales or [1] * len(op.sources))
    return primitive_desc(
        "sum", ENGINE, *descs("dst"), len(scales), scales, _sources(op, descs), attr
    )


def _reduction(op: Any, descs: Descs, attr: Handle) -> Handle:
    algorithm = ALGORITHMS[f"reduction_{op.algorithm}"]
    return primitive_desc("reduction", ENGINE, algorithm, *descs("src dst"), op.p, op.eps, attr)


def _either_way(
    name: str,
    descs: Descs,
    attr: Handle,
    tensors: str,
    head: tuple[Any, ...],
    tail: tuple[Any, ...],
) -> Handle:
    """`tensors` are those of the backward op. Its parameters stand before and after them."""
    weights = ["weights"] * ("weights" in tensors)
    if descs("dst")[0]:
        forward = *head, *descs(" ".join(["src", *weights, "dst"])), *tail
        return primitive_desc(f"{name}_forward", ENGINE, _INFERENCE, *forward, attr)
    forward = *head, *descs(" ".join(["diff_src", *weights, "diff_dst"])), *tail
    hint = primitive_desc(f"{name}_forward", ENGINE, _TRAINING, *forward, None)
    return primitive_desc(f"{name}_backward", ENGINE, *head, *descs(tensors), *tail, hint, attr)


def _shuffle(op: Any, descs: Descs, attr: Handle) -> Handle:
    tail = op.axis, ctypes.c_int64(op.group_size)
    return _either_way("shuffle", descs, attr, "diff_src diff_dst", (), tail)


def _prelu(op: Any, descs: Descs, attr: Handle) -> Handle:
    return _either_way("prelu", descs, attr, "src weights diff_src diff_weights diff_dst", (), ())


def _resampling(op: Any, descs: Descs, attr: Handle) -> Handle:
    require(not op.align_corners, "align_corners")
    head = lookup(ALGORITHMS, f"resampling_{op.algorithm}"), None
    return _either_way("resampling", descs, attr, "diff_src diff_dst", head, ())


def _lrn(op: Any, descs: Descs, attr: Handle) -> Handle:
    require(isinstance(op, pl.LrnForward), "gradient without a workspace")
    tail = ctypes.c_int64(op.local_size), op.alpha, op.beta, op.k
    return _either_way("lrn", descs, attr, "", (ALGORITHMS[f"lrn_{op.algorithm}"],), tail)


OPS: dict[type, Callable[[Any, Descs, Handle], Handle]] = {
    pl.Concat: _concat,
    pl.Sum: _sum,
    pl.Reduction: _reduction,
    **dict.fromkeys((pl.ShuffleForward, pl.ShuffleBackward), _shuffle),
    **dict.fromkeys((pl.PreluForward, pl.PreluBackward), _prelu),
    **dict.fromkeys((pl.ResamplingForward, pl.ResamplingBackward), _resampling),
    **dict.fromkeys((pl.LrnForward, pl.LrnBackward), _lrn),
}
