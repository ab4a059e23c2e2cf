"""Batch normalisation. Problems look like mb2ic64ih56eps0.001.

benchdnn-py --bnorm --dir=FWD_D,BWD_DW --flags=CH --tag=abx,axb mb2ic16ih14
"""

from typing import Any

import primlib as pl
from benchdnn_py import normalizations, options
from benchdnn_py.driver import Case, Driver, Task
from benchdnn_py.tasks import task_for


def _task(case: Case) -> Task:
    (dims, epsilon, _), flags, direction = case.problem, case["flags"], case["dir"]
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
        "flags": normalizations.flags("GCHRA", ", R ReLU, A add and ReLU"),
        "mb": options.MINIBATCH,
        "inplace": options.IN_PLACE,
        **options.COMMON,
    },
    normalizations.problem,
    _task,
)
