"""Attention. Problems look like 1x12x128x64:1x12x64x128:1x12x128x64, with transposed keys.

benchdnn-py --sdpa --mask=none,causal_top_left 1x2x32x16:1x2x16x32:1x2x32x16
"""

from typing import Any

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.tasks import task_for

_MASKS = {"buffer": 0b1111, "buffer_1d": 0b1000, "buffer_2d": 0b1100}
_CAUSAL: dict[str, Any] = {"causal_top_left": "top_left", "causal_bottom_right": "bottom_right"}


def _problem(text: str) -> list[options.Dims]:
    shapes = problems.shapes(text)
    if list(map(len, shapes)) != [4, 4, 4]:
        raise ValueError(f"{text!r} is not three shapes of four sizes, for Q, K and V")
    return shapes


def _task(case: Case) -> Task:
    shapes = [*case.problem, (*case.problem[0][:3], case.problem[2][3])]
    tags = (case[f"{letter}tag"] for letter in "qkvd")
    query, transposed_key, value, dst = map(options.tensor, shapes, case["dt"], tags)
    key, mask = transposed_key.permute((0, 1, 3, 2)), None
    if case["mask"] in _MASKS:
        dims = options.masked((*query.dims[:3], key.dims[2]), _MASKS[case["mask"]])
        mask = options.tensor(dims, case["mdt"], "abx")
    op = pl.SdpaForward(
        *(query, key, value, mask, dst),
        causal=_CAUSAL.get(case["mask"], False),
        prop_kind=options.PROP_KINDS.get(case["dir"], "forward_training"),
    )
    return task_for(case, op.backward(op.tensors())[0] if case["dir"] == "BWD_D" else op)


DRIVER = Driver(
    {
        "dir": options.choice("FWD_I", "FWD_D", "BWD_D"),
        "dt": Option(values.per_tensor(values.data_type, 4), "f32", "Q:K:V:DST, or one"),
        **{f"{letter}tag": options.tag("abx") for letter in "qkvd"},
        "mask": options.choice("none", *_MASKS, *_CAUSAL),
        "mdt": options.DATA_TYPE,
        "scale": options.choice("library", "mul", "div"),
        **options.COMMON,
    },
    _problem,
    _task,
)
