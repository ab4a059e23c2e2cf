"""Problems that reach each way in which the GPU back end cuts up its work."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg, Attr, MemoryDesc, post
from primlib.testing import verify


def md(dims, dtype="f32", tag=None, strides=None):
    return MemoryDesc(dims, dtype, tag, strides=strides)


def check(gpu, op, attr=None, **options):
    verify(pl.PrimitiveDesc(op, gpu, attr), **options)


ROWS = {
    "a thread a row": (md((300, 4)), 1),
    "part of a warp a row": (md((70, 21)), 1),
    "a warp a row": (md((33, 512), "bf16"), 1),
    "several warps a row": (md((9, 2048)), 1),
    "rows that start anywhere": (md((7, 1001)), 1),
    "16-bit rows that start anywhere": (md((9, 777), "f16"), 1),
    "a full block": (md((2, 16384)), 1),
    "two launches": (md((1, 300007)), 1),
    "a thread a column": (md((3, 2, 1024)), 1),
    "columns in fragments": (md((2, 100, 64), "bf16"), 1),
    "odd columns": (md((2, 67, 35)), 1),
    "long columns": (md((2000, 32)), 0),
    "columns in two launches": (md((9000, 33)), 0),
    "along a blocked axis": (md((2, 75, 5, 7), tag="nChw8c"), 1),
    "across a blocked axis": (md((2, 19, 40, 3), tag="nChw16c"), 2),
    "blocks within blocks": (md((5, 40, 3), tag="ABc4b16a4b"), 1),
    "reversed rows": (md((5, 300), strides=(300, -1)), 1),
    "f64": (md((5, 700), "f64"), 1),
}


@pytest.mark.parametrize("algorithm", ["softmax", "logsoftmax"])
@pytest.mark.parametrize(("desc", "axis"), ROWS.values(), ids=ROWS)
def test_softmax(gpu, desc, axis, algorithm):
    in_place = algorithm == "softmax"
    check(gpu, pl.SoftmaxForward(desc, desc, axis=axis, algorithm=algorithm), in_place=in_place)
    check(
        gpu, pl.SoftmaxBackward(desc, desc, desc, axis=axis, algorithm=algorithm), in_place=in_place
    )


def test_softmax_in_a_cluster(joining_gpu):
    desc = md((2, 40001))
    check(joining_gpu, pl.SoftmaxForward(desc, axis=1))
    check(joining_gpu, pl.SoftmaxBackward(desc, desc, axis=1))


@pytest.mark.parametrize("length", [40001, 300007])
def test_softmax_of_a_long_row_that_is_mostly_masked(joining_gpu, length):
    src = np.full((1, length), -np.inf, np.float32)
    src[0, -2:] = 5
    pd = pl.PrimitiveDesc(pl.SoftmaxForward(src, axis=1), joining_gpu)
    outputs = verify(pd, {Arg.SRC: src}).outputs
    assert outputs[Arg.DST][0, -3:].tolist() == [0, 0.5, 0.5]


MAPS = {
    "fragments with a tail": (md((30001,)), md((30001,))),
    "narrowing": (md((30001,)), md((30001,), "bf16")),
    "widening": (md((100, 333), "s8"), md((100, 333))),
    "rows with gaps": (md((50, 70), strides=(71, 1)), md((50, 70), strides=(72, 1))),
    "square tiles": (md((2, 130, 70)), md((2, 130, 70), "f16", "acb")),
    "tall tiles": (md((2, 3, 40, 50)), md((2, 3, 40, 50), tag="nhwc")),
    "wide tiles": (md((2, 3, 40, 50), "u8", "nhwc"), md((2, 3, 40, 50), "u8")),
    "tiles and padding": (md((2, 19, 20, 20)), md((2, 19, 20, 20), tag="nChw8c")),
    "blocks that do not nest": (md((50, 6), tag="Ab3a"), md((50, 6), tag="Ab8a")),
}


@pytest.mark.parametrize(("src", "dst"), MAPS.values(), ids=MAPS)
def test_reorder(gpu, src, dst):
    check(gpu, pl.Reorder(src, dst))
    check(gpu, pl.Reorder(src, dst), Attr([post.sum(0.5)], scales={Arg.SRC: 1}))


@pytest.mark.parametrize("skip", [1, 2])
def test_buffers_that_start_off_a_fragment(gpu, skip):
    desc, values = md((4, 512)), np.random.default_rng(0).standard_normal((4, 512), np.float32)
    for op in (pl.EltwiseForward(desc, algorithm="tanh"), pl.SoftmaxForward(desc, axis=1)):
        pd = pl.PrimitiveDesc(op, gpu)
        whole = pl.Memory(md((desc.size + skip,)), gpu)
        shifted = pl.Memory._from_view(
            pl.runtime.memory.view_of("src", whole)._replace(
                desc=desc, address=whole._address + 4 * skip
            )
        )
        shifted.write(values)
        pl.Primitive(pd).execute(pl.Stream(gpu), {Arg.SRC: shifted, Arg.DST: shifted})
        pl.testing.check_outputs(pd.problem, {Arg.SRC: values}, {Arg.DST: shifted.read()})


def matmul(src, weights, dtype="f32", bias=None, dst=None):
    return pl.Matmul(md(src, dtype), md(weights, dtype), bias, dst)


PRODUCTS = {
    "straight to cuBLAS": (matmul((33, 20), (20, 17), "bf16"), ()),
    "column-major result": (matmul((33, 20), (20, 17), dst=md((33, 17), tag="ba")), ()),
    "batches as rows": (matmul((3, 2, 5, 20), (20, 17)), ()),
    "batches that cross": (matmul((3, 1, 5, 20), (1, 4, 20, 17)), ()),
    "epilogue in place": (matmul((33, 20), (20, 16), bias=md((16,))), [post.eltwise("tanh")]),
    "sum by cuBLAS": (matmul((33, 20), (20, 16), "f16"), [post.sum(0.5), post.eltwise("relu")]),
    "bias written first": (
        matmul((33, 20), (20, 16), "bf16", md((16,), "bf16")),
        [post.eltwise("relu")],
    ),
    "f32 sums": (
        matmul((33, 20), (20, 16), "bf16", md((16,))),
        [post.eltwise("gelu_erf"), post.sum()],
    ),
    "factors copied": (
        pl.Matmul(md((3, 5, 6), "bf16", strides=(0, 14, 2)), md((6, 7), strides=(-7, 1))),
        (),
    ),
    "a long sum": (matmul((2, 40000), (40000, 3), "f16"), ()),
    "no sum": (matmul((4, 0), (0, 5), bias=md((5,))), ()),
    "bias gradient": (
        pl.InnerProductBackwardWeights(md((700, 9)), md((700, 36)), None, md((36,))),
        (),
    ),
    "long bias gradient": (
        pl.InnerProductBackwardWeights(md((9000, 2)), md((9000, 33)), None, md((33,))),
        (),
    ),
}


@pytest.mark.parametrize(("op", "post_ops"), PRODUCTS.values(), ids=PRODUCTS)
def test_product(gpu, op, post_ops):
    check(gpu, op, Attr(post_ops))


@pytest.mark.parametrize("dims", [(300, 7, 9), (2, 700, 9), (2, 9, 700)])
def test_f32_sums_of_a_large_result_are_made_in_parts(gpu, monkeypatch, dims):
    monkeypatch.setattr("primlib.gpu.product._PART_BYTES", 1024)
    batch, rows, columns = dims
    op = matmul((batch, rows, 6), (batch, 6, columns), "bf16", md(dims))
    pd = pl.PrimitiveDesc(op, gpu)
    assert (
        max(getattr(b, "nbytes", 0) for s in pd._program.steps for b in s.buffers)
        <= pd.dst_desc.nbytes
    )
    verify(pd)
