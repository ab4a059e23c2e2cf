"""Layer and RMS normalisation. Problems look like 8x128x768.

benchdnn-py --lnorm --flags=CH,CM --dt=f32,bf16 8x768
"""

import primlib as pl
from benchdnn_py import normalizations, options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values


def _statistics_tag(text: str) -> str:
    return "any" if text == "undef" else values.tag(text)


def _task(case: Case) -> Task:
    dims, rms = case.problem, "M" in case["flags"]
    has_statistics = case["dir"] != "FWD_I" or "G" in case["flags"]
    statistics = (
        options.tensor(dims[:-1] or (1,), "f32", case["stat_tag"]) if has_statistics else None
    )
    return normalizations.sample_task(
        case,
        (pl.LayerNormalizationForward, pl.LayerNormalizationBackward),
        dims,
        options.tensor(dims[-1:], case["ss_dt"], "a"),
        mean=None if rms else statistics,
        variance=statistics,
        epsilon=normalizations.EPSILON,
        rms=rms,
    )


DRIVER = Driver(
    {
        **normalizations.sample_options("abx"),
        "stat_tag": Option(_statistics_tag, "any", "the format tag of mean and variance"),
        "ss_dt": options.DATA_TYPE,
        "flags": normalizations.flags("GCHM", ", M root mean square"),
        **options.COMMON,
    },
    problems.shape,
    _task,
)
