"""Group normalisation. Problems look like g32mb2ic320ih64eps0.001.

benchdnn-py --gnorm --dir=FWD_D,BWD_DW --flags=CH g4mb2ic16ih8
"""

from functools import partial

import primlib as pl
from benchdnn_py import normalizations, options
from benchdnn_py.driver import Case, Driver, Task


def _task(case: Case) -> Task:
    dims, epsilon, entries = case.problem
    return normalizations.sample_task(
        case,
        (pl.GroupNormalizationForward, pl.GroupNormalizationBackward),
        options.with_minibatch(case, dims),
        pl.MemoryDesc(dims[1:2], "f32"),
        epsilon=epsilon,
        groups=entries.get("g", 1),
    )


DRIVER = Driver(
    {
        **normalizations.sample_options("abx"),
        "flags": normalizations.flags("GCH"),
        "mb": options.MINIBATCH,
        **options.COMMON,
    },
    partial(normalizations.problem, extra=["g"]),
    _task,
)
