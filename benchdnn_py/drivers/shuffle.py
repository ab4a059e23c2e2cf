"""Channel shuffles. Problems look like 2x12x32x17.

benchdnn-py --shuffle --group=3 --tag=abx,axb 2x12x8x5
"""

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.tasks import task_for


def _task(case: Case) -> Task:
    data = options.tensor(case.problem, case["dt"], case["tag"])
    op = pl.ShuffleBackward if case["dir"] == "BWD_D" else pl.ShuffleForward
    return task_for(case, op(data, data, axis=case["axis"], group_size=case["group"]))


DRIVER = Driver(
    {
        "dir": options.choice("FWD_D", "BWD_D"),
        "dt": options.DATA_TYPE,
        "tag": options.tag("abx"),
        "axis": Option(values.integer, "1", "the axis to shuffle"),
        "group": Option(values.count, "1", "the size of a group"),
        **options.COMMON,
    },
    problems.shape,
    _task,
)
