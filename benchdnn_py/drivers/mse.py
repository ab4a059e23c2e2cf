"""The squared error of each sample. Problems look like 64x1000.

benchdnn-py --mse --dir=FWD_D,BWD_D 64x100
"""

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.tasks import task_for


def _task(case: Case) -> Task:
    dims, axis = options.with_minibatch(case, case.problem), case["axis"]
    src = options.tensor(dims, case["dt"], case["tag"])
    if case["dir"] == "BWD_D":
        return task_for(case, pl.MseBackward(src, src, src, batch_axis=axis))
    prop_kind = options.PROP_KINDS[case["dir"]]
    return task_for(case, pl.MseForward(src, src, batch_axis=axis, prop_kind=prop_kind))


DRIVER = Driver(
    {
        "dir": options.choice("FWD_D", "FWD_I", "BWD_D"),
        "dt": options.DATA_TYPE,
        "tag": options.tag("abx"),
        "axis": Option(values.integer, "0", "the axis that counts the samples"),
        "mb": options.MINIBATCH,
        "inplace": options.IN_PLACE,
        **options.COMMON,
    },
    problems.shape,
    _task,
)
