"""Softmax and log-softmax. Problems look like 2x19x16x64.

benchdnn-py --softmax --dir=FWD_D,BWD_D --stag=abx,aBx8b --axis=1,3 2x19x16x8
"""

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.tasks import task_for

_ALGORITHMS = {
    "SOFTMAX": "softmax",
    "LOGSOFTMAX": "logsoftmax",
    "SOFTMAX_INF_AS_ZERO": "softmax_inf_as_zero",
    "softmax_accurate": "softmax",
    "softmax_log": "logsoftmax",
    "softmax_accurate_inf_as_zero": "softmax_inf_as_zero",
}


def _task(case: Case) -> Task:
    dims = options.with_minibatch(case, case.problem)
    src = options.tensor(dims, case["sdt"], case["stag"])
    dst = options.tensor(dims, case["ddt"], case["dtag"])
    function = {"axis": case["axis"], "algorithm": case["alg"]}
    if case["dir"] == "BWD_D":
        return task_for(case, pl.SoftmaxBackward(dst, dst, src, **function))
    prop_kind = options.PROP_KINDS[case["dir"]]
    return task_for(case, pl.SoftmaxForward(src, dst, prop_kind=prop_kind, **function))


DRIVER = Driver(
    {
        "dir": options.choice("FWD_D", "FWD_I", "BWD_D"),
        "sdt": options.DATA_TYPE,
        "ddt": options.DATA_TYPE,
        "stag": options.tag("abx"),
        "dtag": options.tag("any"),
        "alg": Option(values.named(_ALGORITHMS), "SOFTMAX", "SOFTMAX, LOGSOFTMAX"),
        "axis": Option(values.integer, "1", "the axis that sums to 1"),
        "mb": options.MINIBATCH,
        "inplace": options.IN_PLACE,
        **options.COMMON,
    },
    problems.shape,
    _task,
)
