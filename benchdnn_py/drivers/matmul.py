"""Matrix products. Problems look like 12x128x64:12x64x128, and may add dst's sizes.

benchdnn-py --matmul --wtag=ab,any --bia-dt=f32 --attr-post-ops=gelu_erf 32x256:256x100
benchdnn-py --matmul --dt=f32,bf16 12x32x64:12x64x32
"""

import primlib as pl
from benchdnn_py import options, sparse
from benchdnn_py.driver import Case, Driver, Option, Task
from benchdnn_py.options import Dims
from benchdnn_py.parsing import problems, values
from benchdnn_py.tasks import task_for
from primlib import Arg


def _problem(text: str) -> list[Dims]:
    shapes = problems.shapes(text)
    if len(shapes) not in (2, 3) or len(set(map(len, shapes))) > 1 or len(shapes[0]) < 2:
        raise ValueError("expected MxK:KxN, with the same number of batch sizes before each")
    (*src_batch, m, k), (*weights_batch, weights_k, n) = shapes[:2]
    if k != weights_k:
        raise ValueError(f"K is {k} in src but {weights_k} in the weights")
    batch = (b if a == 1 else a for a, b in zip(src_batch, weights_batch, strict=True))
    return [*shapes, (*batch, m, n)][:3]


def _runtime_masks(text: str) -> list[int]:
    return [values.count(mask or "0") for mask in values.fields(text, 2)]


def _task(case: Case) -> Task:
    shapes, tags = case.problem, (case["stag"], case["wtag"], case["dtag"])
    rank = len(shapes[0])
    m_bit, n_bit = 1 << rank - 2, 1 << rank - 1

    def matmul(src_mask: int, weights_mask: int) -> pl.Op:
        dst_mask = (src_mask & ~n_bit) | (weights_mask & ~m_bit)
        masks = src_mask, weights_mask, dst_mask
        src, weights, dst = map(options.tensor, shapes, case["dt"], tags, case["strides"], masks)
        bias_dims = options.masked(dst.dims, case["bia_mask"])
        bias = options.tensor(bias_dims, case["bia-dt"], "abx") if case["bia-dt"] else None
        return pl.Matmul(src, weights, bias, dst)

    if case["encoding"]:
        return sparse.sparse_task(case, matmul(0, 0))
    last_axes = {"per_oc": n_bit, "per_ocic": n_bit | m_bit}
    return task_for(
        case,
        matmul(0, 0),
        runtime_op=matmul(*case["runtime_dims_masks"]),
        channel_masks=dict.fromkeys((Arg.SRC, Arg.WEIGHTS, Arg.DST), last_axes),
    )


DRIVER = Driver(
    {
        "dt": options.THREE_DATA_TYPES,
        "stag": options.tag("abx"),
        "wtag": options.tag("abx"),
        "dtag": options.tag("abx"),
        "strides": options.strides(3),
        "bia-dt": options.BIAS_DATA_TYPE,
        "bia_mask": Option(values.count, "2", "a bit for each axis of dst that the bias spans"),
        "runtime_dims_masks": Option(_runtime_masks, "", "SRC:WEI bits of run-time sizes"),
        "encoding": Option(sparse.encodings, "", "SRC:WEI:DST, such as csr+0.99:: or :coo:"),
        "dynamic-int8": options.DYNAMIC_INT8,
        **options.COMMON,
    },
    _problem,
    _task,
)
