import pickle

import numpy as np
import pytest

import primlib as pl
from primlib import Arg, Attr, Quant, post
from tests.conformance.layouts import md

ATTRS = [
    Attr(),
    Attr([post.eltwise("relu")]),
    Attr([post.eltwise("relu", 0.1)]),
    Attr([post.sum(), post.eltwise("relu")]),
    Attr([post.eltwise("relu"), post.sum()]),
    Attr([post.binary("add", md((2,))), post.select(md((2,)), md((2,), "bool")), post.prelu(1)]),
    Attr(scales={Arg.SRC: 0}),
    Attr(scales={Arg.SRC: 1}),
    Attr(scales={Arg.SRC: Quant(1, (2,), "f16")}),
    Attr(zero_points={Arg.SRC: 0}),
    Attr(dynamic_quantization=True),
    Attr(fpmath="bf16"),
    Attr(dropout=0.5),
]


def test_attributes_are_values():
    copies = pickle.loads(pickle.dumps(ATTRS))
    assert copies == ATTRS
    assert len({*ATTRS, *copies}) == len(ATTRS)


def test_other_spellings_are_equal():
    assert Attr(scales={Arg.SRC: np.int64(2)}) == Attr(scales={Arg.SRC: Quant(2, [], np.float32)})
    assert Attr(iter([post.eltwise("swish")])) == Attr([post.eltwise("swish", np.float32(1), 0)])
    assert post.binary("add", np.zeros((2, 3), "f4").T) == post.binary("add", md((3, 2), tag="ba"))


def test_an_attr_keeps_no_link_to_what_it_was_made_from():
    post_ops, scales = [post.sum()], {Arg.SRC: 0}
    attr = Attr(post_ops, scales)
    post_ops.clear()
    scales.clear()
    assert attr == Attr([post.sum()], {Arg.SRC: 0})
    with pytest.raises(TypeError):
        attr.scales[Arg.DST] = 0
    with pytest.raises(AttributeError):
        attr.dropout = 0.5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Attr(post.sum()), "post_ops"),
        (lambda: Attr(["relu"]), "post_ops"),
        (lambda: Attr([post.sum()] * 33), "at most 32"),
        (lambda: Attr(scales=[0]), "scales"),
        (lambda: Attr(scales={"src": 0}), "scales"),
        (lambda: Attr(scales={Arg.SRC: 0.5}), "mask"),
        (lambda: Attr(zero_points={Arg.SRC: Quant(0, 2)}), "groups"),
        (lambda: Attr(fpmath="fast"), "fpmath"),
        (lambda: Attr(dropout=1.5), "dropout"),
        (lambda: Attr(dropout=np.nan), "dropout"),
        (lambda: Attr(dynamic_quantization="yes"), "dynamic_quantization"),
        (lambda: post.eltwise("gelu"), "algorithm"),
        (lambda: post.eltwise("relu", np.nan), "alpha"),
        (lambda: post.binary("xor", md((2,))), "algorithm"),
        (lambda: post.binary("add", (2,)), "md"),
        (lambda: post.sum(zero_point=2**31), "zero_point"),
        (lambda: post.sum(dtype="int"), "dtype"),
        (lambda: post.prelu("all"), "mask"),
        (lambda: Arg.scales("src"), "scales"),
        (lambda: Arg.src(-1), "index"),
        (lambda: Arg.post_op(32), "index"),
        (lambda: Arg.post_op(np.float32(1)), "index"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(pl.InvalidArgumentsError, match=message):
        make()


def test_args_are_singletons():
    def named():
        attributes = [Arg.scales(Arg.SRC), Arg.scales(Arg.DST), Arg.zero_points(Arg.SRC)]
        return [*Arg, Arg.src(70), Arg.post_op(0), Arg.post_op_condition(0), *attributes]

    assert len({*named(), *named(), *pickle.loads(pickle.dumps(named()))}) == len(named())
    assert (Arg.src(0), Arg.FROM, Arg.TO, Arg.src(1)) == (Arg.SRC, Arg.SRC, Arg.DST, Arg.SRC_1)
    assert Arg.src(3) is Arg.SRC_3
    for name in ("SRC", "DST", "WEIGHTS", "DIFF_SRC", "DIFF_DST", "DIFF_WEIGHTS"):
        assert Arg[f"{name}_0"] is Arg[name]
    assert Arg.post_op(np.int64(3)) is Arg.post_op(3)


@pytest.mark.parametrize(
    ("error", "base", "status"),
    [
        (pl.InvalidArgumentsError, ValueError, "invalid_arguments"),
        (pl.UnimplementedError, NotImplementedError, "unimplemented"),
        (pl.OutOfMemoryError, MemoryError, "out_of_memory"),
        (pl.EngineError, RuntimeError, "runtime_error"),
    ],
)
def test_errors_derive_from_pythons_own(error, base, status):
    copy = pickle.loads(pickle.dumps(error("cause")))
    assert isinstance(copy, pl.Error)
    assert isinstance(copy, base)
    assert copy.status is pl.Status[status]
