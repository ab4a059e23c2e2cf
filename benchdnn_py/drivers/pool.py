"""Pooling. Problems look like mb2ic64ih112oh56kh3sh2ph1.

benchdnn-py --pool --alg=max,avg_np --tag=abx,axb mb2ic16ih28kh3sh2ph1
"""

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values, windows
from benchdnn_py.skips import Reason, Skipped
from benchdnn_py.tasks import task_for
from primlib.ops.window import Slide

_SHORT_NAMES = {"max": "max", "avg_np": "avg_exclude_padding", "avg_p": "avg_include_padding"}
_ALGORITHMS = _SHORT_NAMES | {f"pooling_{name}": name for name in _SHORT_NAMES.values()}


def _problem(text: str) -> tuple[options.Dims, list[Slide]]:
    found = problems.entries(text, required=("ic",), optional=("mb", *windows.KEYS))
    return (found.get("mb", 2), found["ic"]), windows.slides(found)


def _task(case: Case) -> Task:
    leading, window = options.with_minibatch(case, case.problem[0]), case.problem[1]
    is_filled = all(slide.empty_window() is None for slide in window)
    if case["alg"] == "avg_exclude_padding" and not is_filled:
        raise Skipped(Reason.NOTHING_TO_AVERAGE)
    sources, results = [slide.source for slide in window], [slide.result for slide in window]
    src = options.tensor((*leading, *sources), case["dt"][0], case["tag"])
    dst = options.tensor((*leading, *results), case["dt"][1], case["tag"])
    kernel = tuple(slide.kernel for slide in window)
    parameters = {"algorithm": case["alg"], "kernel": kernel, **windows.parameters(window)}
    if case["dir"] == "BWD_D":
        return task_for(case, pl.PoolingBackward(dst, src, **parameters))
    prop_kind = options.PROP_KINDS[case["dir"]]
    return task_for(case, pl.PoolingForward(src, dst, prop_kind=prop_kind, **parameters))


DRIVER = Driver(
    {
        "dir": options.choice("FWD_D", "FWD_I", "BWD_D"),
        "dt": Option(values.per_tensor(values.data_type, 2), "f32", "SRC:DST, or one"),
        "tag": options.tag("abx"),
        "alg": Option(values.named(_ALGORITHMS), "max", ", ".join(_SHORT_NAMES)),
        "mb": options.MINIBATCH,
        **options.COMMON,
    },
    _problem,
    _task,
)
