"""Weighted sums of tensors. Problems look like 2x16x3, and --sdt has a type for each source.

benchdnn-py --sum --sdt=f32:bf16 --scales=0.5:2 2x16x3
"""

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.tasks import task_for


def _task(case: Case) -> Task:
    tags, scales = (
        options.one_for_each(name, case[name], len(case["sdt"])) for name in ("stag", "scales")
    )
    sources = [options.tensor(case.problem, *each) for each in zip(case["sdt"], tags, strict=True)]
    dst = options.tensor(case.problem, case["ddt"], case["dtag"])
    return task_for(case, pl.Sum(sources, dst, scales=scales))


DRIVER = Driver(
    {
        "sdt": Option(values.several(values.data_type), "f32:f32", "a data type for each source"),
        "ddt": options.DATA_TYPE,
        "stag": options.SOURCE_TAGS,
        "dtag": options.FREE_TAG,
        "scales": Option(values.several(values.real), "1", "a number for each source, or one"),
        "inplace": options.IN_PLACE,
        **options.COMMON,
    },
    problems.shape,
    _task,
)
