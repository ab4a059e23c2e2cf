"""Local response normalisation. Problems look like mb2ic96ih55ls5alpha0.0001beta0.75k1.

benchdnn-py --lrn --dir=FWD_D,BWD_D --alg=ACROSS,WITHIN mb2ic16ih9ls5
"""

from typing import Any

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.tasks import task_for

_REALS = {"alpha": 1 / 8192, "beta": 0.75, "k": 1.0}
_ALGORITHMS = {"ACROSS": "across_channels", "WITHIN": "within_channel"}


def _problem(text: str) -> tuple[options.Dims, dict[str, Any]]:
    text, reals = problems.split_reals(text, _REALS)
    found = problems.entries(text, ["ic"], ["mb", "id", "ih", "iw", "ls"])
    dims = (found.get("mb", 2), found["ic"], *problems.spatial(found, "i"))
    return dims, {"local_size": found.get("ls", 5), **reals}


def _task(case: Case) -> Task:
    dims, parameters = case.problem
    data = options.tensor(options.with_minibatch(case, dims), case["dt"], case["tag"])
    parameters["algorithm"] = case["alg"]
    if case["dir"] == "BWD_D":
        return task_for(case, pl.LrnBackward(data, data, data, **parameters))
    return task_for(
        case, pl.LrnForward(data, data, prop_kind=options.PROP_KINDS[case["dir"]], **parameters)
    )


DRIVER = Driver(
    {
        "dir": options.choice("FWD_D", "FWD_I", "BWD_D"),
        "dt": options.DATA_TYPE,
        "tag": options.tag("abx"),
        "alg": Option(values.named(_ALGORITHMS), "ACROSS", ", ".join(_ALGORITHMS)),
        "mb": options.MINIBATCH,
        **options.COMMON,
    },
    _problem,
    _task,
)
