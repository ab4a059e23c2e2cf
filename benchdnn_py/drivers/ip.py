"""Inner products. Problems look like mb2ic64ih7iw7oc1000.

benchdnn-py --ip --dir=FWD_B,BWD_D,BWD_WB mb2ic16ih3iw3oc100
"""

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Task
from benchdnn_py.parsing import problems
from benchdnn_py.tasks import task_for


def _problem(text: str) -> dict[str, int]:
    return problems.entries(text, required=("ic", "oc"), optional=("mb", "id", "ih", "iw"))


def _task(case: Case) -> Task:
    sizes, direction = case.problem, case["dir"]
    features = sizes["ic"], *problems.spatial(sizes, "i")
    batch, channels = options.with_minibatch(case, (sizes.get("mb", 2), sizes["oc"]))
    shapes = (batch, *features), (channels, *features), (batch, channels)
    tags = case["stag"], case["wtag"], case["dtag"]
    src, weights, dst = map(options.tensor, shapes, case["dt"], tags)
    bias_type = case["bia-dt"] or ("f32" if direction in ("FWD_B", "BWD_WB") else None)
    bias = options.tensor((channels,), bias_type, "a") if bias_type else None
    if direction == "BWD_D":
        return task_for(case, pl.InnerProductBackwardData(dst, weights, src))
    if direction in ("BWD_W", "BWD_WB"):
        return task_for(case, pl.InnerProductBackwardWeights(src, dst, weights, bias))
    prop_kind = options.PROP_KINDS[direction]
    return task_for(case, pl.InnerProductForward(src, weights, bias, dst, prop_kind=prop_kind))


DRIVER = Driver(
    {
        "dir": options.choice("FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB"),
        "dt": options.THREE_DATA_TYPES,
        "bia-dt": options.BIAS_DATA_TYPE,
        "stag": options.tag("any"),
        "wtag": options.tag("any"),
        "dtag": options.tag("any"),
        "mb": options.MINIBATCH,
        "dynamic-int8": options.DYNAMIC_INT8,
        **options.COMMON,
    },
    _problem,
    _task,
)
