"""Binary operators. Problems look like 8x16x5x5:1x16, where missing last sizes are 1.

benchdnn-py --binary --alg=ADD,MUL --stag=abx:abx,axb:axb 8x16x5x5:1x16
"""

from typing import get_args

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.skips import Reason, Skipped
from benchdnn_py.tasks import task_for
from primlib.core.algorithms import BinaryAlgorithm

_ALGORITHMS = {name.upper(): name for name in (*get_args(BinaryAlgorithm), "select")}


def _problem(text: str) -> list[options.Dims]:
    """The dims of both sources and of dst."""
    shapes = problems.shapes(text)
    if len(shapes) != 2:
        raise ValueError(f"{text!r} has {len(shapes)} shapes, but needs 2")
    left, right = (dims + (1,) * (max(map(len, shapes)) - len(dims)) for dims in shapes)
    return [left, right, tuple(b if a == 1 else a for a, b in zip(left, right, strict=True))]


def _task(case: Case) -> Task:
    types, tags = (*case["sdt"], case["ddt"]), (*case["stag"], case["dtag"])
    src, src_1, dst = map(options.tensor, case.problem, types, tags, case["strides"])
    if case["inplace"] and src.dims != dst.dims:
        raise Skipped(Reason.IN_PLACE_MISMATCH)
    condition = options.tensor(src.dims, "s8", tags[0]) if case["alg"] == "select" else None
    return task_for(case, pl.Binary(src, src_1, dst, condition, algorithm=case["alg"]))


DRIVER = Driver(
    {
        "sdt": Option(values.per_tensor(values.data_type, 2), "f32:f32", "SRC:SRC1, or one"),
        "ddt": options.DATA_TYPE,
        "stag": Option(values.per_tensor(values.tag, 2), "abx:any", "SRC:SRC1, or one"),
        "dtag": options.tag("any"),
        "strides": options.strides(3),
        "alg": Option(values.named(_ALGORITHMS), "ADD", ", ".join(_ALGORITHMS)),
        "inplace": options.IN_PLACE,
        **options.COMMON,
    },
    _problem,
    _task,
)
