"""Tensors end to end. Problems look like 2x16x3:2x8x3.

benchdnn-py --concat --axis=1 --stag=abx,axb 2x16x3:2x8x3
"""

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.tasks import task_for
from primlib.core.problem import describe


def _task(case: Case) -> Task:
    tags = options.one_for_each("stag", case["stag"], len(case.problem))
    sources = [
        options.tensor(dims, case["sdt"], tag) for dims, tag in zip(case.problem, tags, strict=True)
    ]
    joined = describe(pl.Concat(sources, axis=case["axis"]), pl.Attr())[pl.Arg.DST].dims
    return task_for(
        case,
        pl.Concat(sources, options.tensor(joined, case["ddt"], case["dtag"]), axis=case["axis"]),
    )


DRIVER = Driver(
    {
        "sdt": options.DATA_TYPE,
        "ddt": options.DATA_TYPE,
        "stag": options.SOURCE_TAGS,
        "dtag": options.FREE_TAG,
        "axis": Option(values.integer, "1", "the axis along which they join"),
        **options.COMMON,
    },
    problems.shapes,
    _task,
)
