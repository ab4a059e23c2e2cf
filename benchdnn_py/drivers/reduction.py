"""Sums, products, extremes and norms. Problems are SRC:DST, such as 32x17x2x3:1x17x1x1.

benchdnn-py --reduction --alg=sum,max 32x17x2x3:1x17x1x1
"""

from typing import get_args

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.tasks import task_for


def _task(case: Case) -> Task:
    src_dims, dst_dims = case.problem
    src = options.tensor(src_dims, case["sdt"], case["stag"])
    dst = options.tensor(dst_dims, case["ddt"], case["dtag"])
    return task_for(
        case, pl.Reduction(src, dst, algorithm=case["alg"], p=case["p"], eps=case["eps"])
    )


DRIVER = Driver(
    {
        "sdt": options.DATA_TYPE,
        "ddt": options.DATA_TYPE,
        "stag": options.tag("abx"),
        "dtag": options.tag("any"),
        "alg": options.choice(*get_args(pl.Reduction.parameters["algorithm"])),
        "p": Option(values.real, "1", "the power of a norm"),
        "eps": Option(values.real, "0", "what a norm adds, or its least value"),
        **options.COMMON,
    },
    problems.two_shapes,
    _task,
)
