"""Batch normalisation. Problems look like mb2ic64ih56eps0.001."""

import re
from typing import Any

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.tasks import task_for

_EPSILON = re.compile(r"eps([0-9.]+(?:e[-+]?[0-9]+)?)")


def _problem(text: str) -> tuple[options.Dims, float]:
    epsilon = _EPSILON.search(text)
    rest = _EPSILON.sub("", text, count=1).replace("__", "_")
    found = problems.entries(rest, required=("ic",), optional=("mb", "id", "ih", "iw"))
    dims = found.get("mb", 2), found["ic"], *problems.spatial(found, "i")
    return dims, values.real(epsilon[1]) if epsilon else 1 / 16


def _flags(text: str) -> str:
    if not re.fullmatch("[GCHRA]*", text):
        raise ValueError(f"{text!r} has letters other than G, C, H, R and A")
    return text


def _task(case: Case) -> Task:
    (dims, epsilon), flags, direction = case.problem, case["flags"], case["dir"]
    dims = options.with_minibatch(case, dims)
    src, dst = (options.tensor(dims, case["dt"], case["tag"], each) for each in case["strides"])
    vector = pl.MemoryDesc(dims[1:2], "f32")
    scale, shift = (vector if flag in flags else None for flag in "CH")
    addend = dst if "A" in flags else None
    parameters: dict[str, Any] = {
        "epsilon": epsilon,
        "use_global_stats": "G" in flags,
        "fuse_relu": "R" in flags or "A" in flags,
    }
    if direction in options.PROP_KINDS:
        parameters |= {"src_1": addend, "prop_kind": options.PROP_KINDS[direction]}
        return task_for(case, pl.BatchNormalizationForward(src, dst, scale, shift, **parameters))
    if direction == "BWD_DW":
        parameters |= {"diff_scale": scale, "diff_shift": shift}
    op = pl.BatchNormalizationBackward(src, dst, src, scale, diff_src_1=addend, **parameters)
    return task_for(case, op)


DRIVER = Driver(
    {
        "dir": options.choice("FWD_D", "FWD_I", "BWD_D", "BWD_DW"),
        "dt": options.DATA_TYPE,
        "tag": options.tag("abx"),
        "strides": options.strides(2),
        "flags": Option(
            _flags, "", "G global statistics, C scale, H shift, R ReLU, A add and ReLU"
        ),
        "mb": options.MINIBATCH,
        "inplace": options.IN_PLACE,
        **options.COMMON,
    },
    _problem,
    _task,
)
