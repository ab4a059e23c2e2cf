"""Element-wise functions. Problems look like 2x19x16x64.

benchdnn-py --eltwise --dir=FWD_D,BWD_D --alg=gelu_erf,tanh --alpha=0 --beta=0 2x19x16
"""

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import attributes, problems, values
from benchdnn_py.skips import Reason, Skipped
from benchdnn_py.tasks import task_for

_TAKE_BETA = ("clip", "clip_v2", "hardsigmoid", "hardswish", "huber", "linear", "pow", "threshold")
_TAKE_ALPHA = (*_TAKE_BETA, "elu", "hardshrink", "relu", "soft_relu", "softshrink", "swish")


def _task(case: Case) -> Task:
    algorithm, alpha, beta = case["alg"], case["alpha"], case["beta"]
    name = algorithm.removesuffix("_use_dst_for_bwd")
    if (alpha and name not in _TAKE_ALPHA) or (beta and name not in _TAKE_BETA):
        raise Skipped(Reason.UNUSED_PARAMETER)
    try:
        pl.post.eltwise(algorithm, alpha, beta)
    except pl.InvalidArgumentsError:
        raise Skipped(Reason.UNUSED_PARAMETER) from None
    data = options.tensor(options.with_minibatch(case, case.problem), case["dt"], case["tag"])
    function = {"algorithm": algorithm, "alpha": alpha, "beta": beta}
    if case["dir"] != "BWD_D":
        prop_kind = options.PROP_KINDS[case["dir"]]
        return task_for(case, pl.EltwiseForward(data, data, prop_kind=prop_kind, **function))
    if name == "round":
        raise Skipped(Reason.NO_DERIVATIVE)
    return task_for(case, pl.EltwiseBackward(data, data, data, **function))


DRIVER = Driver(
    {
        "dir": options.choice("FWD_D", "FWD_I", "BWD_D"),
        "dt": options.DATA_TYPE,
        "tag": options.tag("abx"),
        "alg": Option(attributes.function, "relu", ", ".join(attributes.FUNCTIONS)),
        "alpha": Option(values.real, "0,0.25,-0.25", "a number"),
        "beta": Option(values.real, "0,0.25,-0.25", "a number"),
        "mb": options.MINIBATCH,
        "inplace": options.IN_PLACE,
        **options.COMMON,
    },
    problems.shape,
    _task,
)
