"""Interpolation. Problems look like mb2ic16ih7oh14iw5ow10.

benchdnn-py --resampling --alg=nearest,linear mb2ic16ih7oh14
"""

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.tasks import task_for


def _problem(text: str) -> tuple[options.Dims, options.Dims]:
    found = problems.entries(text, ["ic"], ["mb", "id", "ih", "iw", "od", "oh", "ow"])
    source, result = problems.spatial(found, "i"), problems.spatial(found, "o")
    if not source or len(source) != len(result):
        raise ValueError("the sizes of src and dst must name the same axes, as in ih7oh14")
    return (found.get("mb", 2), found["ic"], *source), (found.get("mb", 2), found["ic"], *result)


def _task(case: Case) -> Task:
    src, dst = (
        options.tensor(options.with_minibatch(case, dims), case[dtype], case["tag"])
        for dims, dtype in zip(case.problem, ("sdt", "ddt"), strict=True)
    )
    method = {"algorithm": case["alg"], "align_corners": case["align-corners"]}
    if case["dir"] == "BWD_D":
        return task_for(case, pl.ResamplingBackward(dst, src, **method))
    return task_for(
        case, pl.ResamplingForward(src, dst, prop_kind=options.PROP_KINDS[case["dir"]], **method)
    )


_ALGORITHMS = {
    prefix + name: name for prefix in ("", "resampling_") for name in ("nearest", "linear")
}

DRIVER = Driver(
    {
        "dir": options.choice("FWD_D", "FWD_I", "BWD_D"),
        "sdt": options.DATA_TYPE,
        "ddt": options.DATA_TYPE,
        "tag": options.tag("abx"),
        "alg": Option(values.named(_ALGORITHMS), "nearest", "nearest, linear"),
        "align-corners": Option(values.boolean, "false", "true or false"),
        "mb": options.MINIBATCH,
        **options.COMMON,
    },
    _problem,
    _task,
)
