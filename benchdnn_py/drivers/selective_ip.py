"""Selective inner products. Problems look like mb100ic512oc1024sel15, for 15 columns a row.

benchdnn-py --selective_ip --dir=FWD_B,BWD_D --ragged=true mb10ic64oc1024sel15
"""

import numpy as np

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.race.job import Array
from benchdnn_py.tasks import task_for
from primlib import Arg


def _problem(text: str) -> dict[str, int]:
    sizes = problems.entries(text, required=("ic", "oc", "sel"), optional=("mb",))
    if sizes["sel"] > sizes["oc"]:
        raise ValueError(f"sel is {sizes['sel']}; expected at most oc, {sizes['oc']}")
    return sizes


def _selection(rows: int, columns: int, selected: int, is_ragged: bool) -> dict[Arg, Array]:
    """Distinct columns in rising order, as other libraries need them."""
    rng = np.random.default_rng(0)
    counts = np.full(rows, selected)
    if is_ragged:
        counts = np.minimum(rng.integers(max(2 * selected, 1), size=rows), columns)
    chosen = [np.sort(rng.choice(columns, count, replace=False)) for count in counts]
    return {
        Arg.SELECTION_OFFSETS: np.cumsum([0, *counts]),
        Arg.SELECTION_INDICES: np.concatenate([np.empty(0, int), *chosen]),
    }


def _task(case: Case) -> Task:
    sizes, direction, softmax = case.problem, case["dir"], case["softmax"]
    rows, columns = options.with_minibatch(case, (sizes.get("mb", 2), sizes["oc"]))
    selection = _selection(rows, columns, sizes["sel"], case["ragged"])
    count = len(selection[Arg.SELECTION_INDICES])
    shapes = (rows, sizes["ic"]), (columns, sizes["ic"]), (count,)
    src, weights, dst = map(options.tensor, shapes, case["dt"], (case["stag"], case["wtag"], "a"))
    has_bias = direction in ("FWD_B", "BWD_WB")
    bias = options.tensor((columns,), "f32", "a") if has_bias else None
    prop_kind = options.PROP_KINDS.get(direction, "forward_training")
    forward = pl.SelectiveInnerProductForward(
        src, weights, bias, dst, max_selected=count, softmax=softmax, prop_kind=prop_kind
    )
    data, of_weights = forward.backward(forward.tensors())
    backward = {"BWD_D": data, "BWD_W": of_weights, "BWD_WB": of_weights}
    task = task_for(case, backward.get(direction, forward))
    unread = columns - len(np.unique(selection[Arg.SELECTION_INDICES]))
    row_bytes = pl.MemoryDesc((sizes["ic"],), weights.dtype).nbytes
    unread_bytes = 0 if task.op is of_weights else unread * row_bytes
    return task._replace(values={**task.values, **selection}, unread_bytes=unread_bytes)


DRIVER = Driver(
    {
        "dir": options.choice("FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB"),
        "dt": options.THREE_DATA_TYPES,
        "stag": options.tag("any"),
        "wtag": options.tag("any"),
        "softmax": Option(values.boolean, "false", "true or false"),
        "ragged": Option(values.boolean, "false", "true gives rows 0 to 2 * sel - 1 columns"),
        "mb": options.MINIBATCH,
        **options.COMMON,
    },
    _problem,
    _task,
)
