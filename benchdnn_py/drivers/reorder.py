"""Copies between layouts and types. Problems look like 2x19x16x64.

benchdnn-py --reorder --stag=abx --dtag=axb,aBx8b --ddt=f32,bf16 2x19x16x8
"""

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.skips import Reason, Skipped
from benchdnn_py.tasks import task_for


def _compensations(text: str) -> list[tuple[str, int]]:
    entries = [values.fields(entry, 2) for entry in text.split("+")] if text else []
    flag = values.choice("s8s8_comp", "zp_comp")
    return [(flag(name), values.count(mask)) for name, mask in entries]


def _task(case: Case) -> Task:
    if case["oflag"]:
        raise Skipped(Reason.PRIVATE_FORMAT)

    def reorder(runtime_mask: int) -> pl.Op:
        src_strides, dst_strides = case["strides"]
        src = options.tensor(case.problem, case["sdt"], case["stag"], src_strides, runtime_mask)
        dst = options.tensor(case.problem, case["ddt"], case["dtag"], dst_strides, runtime_mask)
        return pl.Reorder(src, dst)

    return task_for(case, reorder(0), runtime_op=reorder(case["runtime-dim-mask"]))


DRIVER = Driver(
    {
        "sdt": options.DATA_TYPE,
        "ddt": options.DATA_TYPE,
        "stag": options.tag("abx"),
        "dtag": options.tag("abx"),
        "strides": options.strides(2),
        "runtime-dim-mask": Option(values.count, "0", "a bit for each size that comes at run time"),
        "oflag": Option(_compensations, "", "FLAG:MASK"),
        **options.COMMON,
    },
    problems.shape,
    _task,
)
