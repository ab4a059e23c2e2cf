"""ReLU with trained slopes. Problems are SRC:WEIGHTS, such as 2x16x3x4:1x16x1x1.

benchdnn-py --prelu --dir=FWD_D,BWD_DW 2x16x3x4:1x16x1x1
"""

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.tasks import task_for


def _task(case: Case) -> Task:
    src, weights = map(options.tensor, case.problem, case["sdt"], case["stag"])
    if case["dir"] == "BWD_DW":
        return task_for(case, pl.PreluBackward(src, weights, src, src, weights))
    return task_for(
        case, pl.PreluForward(src, weights, src, prop_kind=options.PROP_KINDS[case["dir"]])
    )


DRIVER = Driver(
    {
        "dir": options.choice("FWD_D", "FWD_I", "BWD_DW"),
        "sdt": Option(values.per_tensor(values.data_type, 2), "f32", "SRC:WEI, or one"),
        "stag": Option(values.per_tensor(values.tag, 2), "abx:any", "SRC:WEI, or one"),
        **options.COMMON,
    },
    problems.two_shapes,
    _task,
)
