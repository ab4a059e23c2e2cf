"""Zeros in the padding of blocked layouts, after a write over dirty memory. Problems: 3x33x1.

benchdnn-py --zeropad --tag=aBx8b,aBx16b 3x33x1
"""

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Task
from benchdnn_py.parsing import problems
from benchdnn_py.tasks import task_for


def _task(case: Case) -> Task:
    plain, padded = (options.tensor(case.problem, case["dt"], tag) for tag in ("abx", case["tag"]))
    return task_for(case, pl.Reorder(plain, padded))


DRIVER = Driver(
    {"dt": options.DATA_TYPE, "tag": options.tag("abx"), **options.COMMON}, problems.shape, _task
)
