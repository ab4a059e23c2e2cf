"""Convolutions. Problems look like g1mb2ic3ih224oc64oh112kh7sh2ph3.

benchdnn-py --conv --dir=FWD_B,BWD_D,BWD_WB --alg=AUTO mb1ic32ih14oc32kh3ph1
benchdnn-py --conv --attr-post-ops=sum+relu g16mb1ic16ih28oc16kh3sh2ph1
"""

from functools import partial
from typing import Any, NamedTuple

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values, windows
from benchdnn_py.skips import Reason, Skipped
from benchdnn_py.tasks import task_for
from primlib import Arg
from primlib.ops.window import Slide

_ALGORITHMS = {"DIRECT": "direct", "WINO": "winograd", "AUTO": "auto"}
_GROUPED_MASKS = {Arg.WEIGHTS: {"per_oc": 3, "per_ocic": 7}}


class _Layer(NamedTuple):
    src: options.Dims
    weights: options.Dims
    dst: options.Dims
    window: list[Slide]


def _problem(is_transposed: bool, text: str) -> _Layer:
    found = problems.entries(text, required=("ic", "oc"), optional=("g", "mb", *windows.KEYS))
    batch, groups, inputs, outputs = found.get("mb", 2), found.get("g", 1), found["ic"], found["oc"]
    if groups == 0 or inputs % groups or outputs % groups:
        raise ValueError(f"g is {groups}, which does not divide both ic and oc")
    window = windows.slides(found, is_transposed)
    sources, results = [slide.source for slide in window], [slide.result for slide in window]
    filters = outputs // groups, inputs // groups, *(slide.kernel for slide in window)
    return _Layer(
        (batch, inputs, *(results if is_transposed else sources)),
        (groups, *filters) if "g" in found else filters,
        (batch, outputs, *(sources if is_transposed else results)),
        window,
    )


def _task(ops: tuple[Any, Any, Any], case: Case) -> Task:
    forward, backward_data, backward_weights = ops
    layer, direction = case.problem, case["dir"]
    steps = [(slide.kernel, slide.stride, slide.dilation) for slide in layer.window]
    if case["alg"] == "winograd" and set(steps) != {(3, 1, 1)}:
        raise Skipped(Reason.NOT_FOR_WINOGRAD)
    src_dims, dst_dims = (options.with_minibatch(case, dims) for dims in (layer.src, layer.dst))
    shapes, tags = (src_dims, layer.weights, dst_dims), (case["stag"], case["wtag"], case["dtag"])
    src, weights, dst = map(options.tensor, shapes, case["dt"], tags, case["strides"])
    bias_type = case["bia-dt"] or ("f32" if direction in ("FWD_B", "BWD_WB") else None)
    bias = options.tensor(dst_dims[1:2], bias_type, "a") if bias_type else None
    parameters = {"algorithm": case["alg"], **windows.parameters(layer.window)}
    if direction == "BWD_D":
        op = backward_data(dst, weights, src, **parameters)
    elif direction in ("BWD_W", "BWD_WB"):
        op = backward_weights(src, dst, weights, bias, **parameters)
    else:
        op = forward(src, weights, bias, dst, prop_kind=options.PROP_KINDS[direction], **parameters)
    return task_for(case, op, channel_masks=_GROUPED_MASKS if weights.rank > src.rank else None)


def driver_for(ops: tuple[Any, Any, Any]) -> Driver:
    """`ops` are the classes of forward, backward-data and backward-weights."""
    return Driver(
        {
            "dir": options.choice("FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB"),
            "dt": options.THREE_DATA_TYPES,
            "bia-dt": options.BIAS_DATA_TYPE,
            "stag": options.tag("any"),
            "wtag": options.tag("any"),
            "dtag": options.tag("any"),
            "strides": options.strides(3),
            "alg": Option(values.named(_ALGORITHMS), "DIRECT", ", ".join(_ALGORITHMS)),
            "mb": options.MINIBATCH,
            **options.COMMON,
        },
        partial(_problem, ops[0].is_transposed),
        partial(_task, ops),
    )


DRIVER = driver_for(
    (pl.ConvolutionForward, pl.ConvolutionBackwardData, pl.ConvolutionBackwardWeights)
)
