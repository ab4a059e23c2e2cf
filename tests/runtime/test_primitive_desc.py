import numpy as np
import pytest
from numpy.testing import assert_array_equal

import primlib as pl
from primlib import RUNTIME_DIM, Arg, Attr, PrimitiveDesc, post
from primlib.core.program import Declined
from primlib.cpu import reorder
from primlib.testing import Trial, verify
from tests.conformance.layouts import md, view


def relu(src, dst=None, **parameters):
    return pl.EltwiseForward(src, dst, algorithm="relu", **parameters)


@pytest.mark.parametrize(
    ("op", "dst"),
    [
        (relu(md((2, 19, 3), "bf16", "aBc8b")), md((2, 19, 3), "bf16", "aBc8b")),
        (relu(view((2, 3), "f32", (2, -1), order=(1, 0))), md((2, 3), "f32", "ba")),
        (relu(view((2, 3), "f32", (0, 1))), md((2, 3))),
        (relu(np.zeros((3, 2), np.int8).T), md((2, 3), "s8", "ba")),
        (relu(md((2, 3), "f32", "ba"), md((2, 3), "f16", "any")), md((2, 3), "f16", "ba")),
        (pl.Matmul(md((2, 3), "f16"), md((4, 3, 5))), md((4, 2, 5), "f16")),
        (pl.InnerProductForward(md((2, 3, 4), "f32", "acb"), md((5, 3, 4))), md((2, 5))),
    ],
)
def test_an_output_left_out_follows_its_source(op, dst, cpu):
    assert PrimitiveDesc(op, cpu).dst_desc == dst


def test_equal_requests_share_a_descriptor(cpu):
    def make(alpha=0.5, attr=None):
        return PrimitiveDesc(relu(md((2, 3)), alpha=alpha), pl.Engine("cpu"), attr)

    assert make() is make()
    assert len({make(), make(0.25), make(attr=Attr([post.sum()]))}) == 3


def test_the_cache_tells_apart_orders_that_a_size_of_one_hides(cpu):
    for tag in ("ab", "ba", "ab"):
        pd = PrimitiveDesc(pl.Matmul(md((4, 1), "f32", tag), md((1, 5))), cpu)
        assert pd.dst_desc == md((4, 5), "f32", tag)


def test_implementations_are_tried_in_order_and_say_why_they_decline(cpu, monkeypatch):
    def picky(problem, machine):
        raise Declined("it wants a Tuesday")

    def renamed(problem, machine):
        return usual(problem, machine)._replace(name="renamed")

    usual, op = reorder.IMPLEMENTATIONS[pl.Reorder][-1], pl.Reorder(md((2, 3)))
    monkeypatch.setitem(reorder.IMPLEMENTATIONS, pl.Reorder, (picky, renamed, usual))
    first, second = PrimitiveDesc.candidates(op, cpu)
    assert (first.impl_name, second.impl_name.split(":")[0]) == ("renamed", cpu.isa)
    monkeypatch.setitem(reorder.IMPLEMENTATIONS, pl.Reorder, (picky,))
    with pytest.raises(pl.UnimplementedError, match=r"picky: it wants a Tuesday.*only for f64"):
        PrimitiveDesc.candidates(op, cpu)


def test_the_adapter_shows_in_the_name(cpu):
    op = pl.Matmul(md((9, 9), "f32", "AB3a3b"), md((9, 9)), None, md((9, 9)))
    assert PrimitiveDesc(op, cpu).impl_name.endswith("+reorder(src)")


def test_f64_keeps_its_precision(cpu):
    pd = PrimitiveDesc(pl.Matmul(md((1, 2), "f64"), md((2, 1), "f64")), cpu)
    outcome = verify(pd, {Arg.SRC: [1, 2.0**-50], Arg.WEIGHTS: 1})
    assert (pd.impl_name, outcome.outputs[Arg.DST].item()) == ("reference", 1 + 2.0**-50)


def test_weights_packed_once_serve_every_run_time_size(engine):
    pd = PrimitiveDesc(pl.Matmul(md((RUNTIME_DIM, 20)), md((20, 35), "f32", "any")), engine)
    weights, stream = np.arange(700).reshape(20, 35), pl.Stream(engine)
    packed, primitive = pd.pack(Arg.WEIGHTS, weights), pl.Primitive(pd)
    assert_array_equal(packed.read(), weights)
    for rows in (1, 50, 3):
        src, dst = pd.pack(Arg.SRC, np.eye(rows, 20)), pl.Memory(md((rows, 35)), engine)
        primitive.execute(stream, {Arg.SRC: src, Arg.WEIGHTS: packed, Arg.DST: dst})
        assert_array_equal(dst.read(), np.eye(rows, 20) @ weights)


@pytest.mark.parametrize("dst", [md((4, 3)), md((2, 4)), md((2, 3, 1)), md((2, 3), "f32", "ba")])
def test_run_time_sizes_must_agree(dst, engine):
    pd = PrimitiveDesc(relu(md((RUNTIME_DIM, 3))), engine)
    args = {Arg.SRC: pd.pack(Arg.SRC, np.ones((2, 3))), Arg.DST: pl.Memory(dst, engine)}
    with pytest.raises(pl.InvalidArgumentsError, match=r"dst|DST"):
        pl.Primitive(pd).execute(pl.Stream(engine), args)
    assert not args[Arg.DST].read().any()


def test_every_size_of_twelve_may_come_at_run_time(cpu):
    pd = PrimitiveDesc(relu(md((RUNTIME_DIM,) * 12)), cpu)
    assert not verify(pd, descs={Arg.SRC: md((2, 1) * 6)}).is_mistrusted


@pytest.mark.parametrize("op", [relu(md((5, 9))), pl.Matmul(md((5, 3)), md((3, 9)), md((9,)))])
def test_the_most_post_ops(op, cpu_engine):
    scales = dict.fromkeys((Arg.SRC, Arg.WEIGHTS, Arg.DST), 0) if type(op) is pl.Matmul else {}
    attr = Attr([post.select(md((5, 9)), md((5, 9), "s8"))] * 32, scales)
    assert not verify(PrimitiveDesc(op, cpu_engine, attr)).is_mistrusted


def test_an_operand_may_not_be_dst_itself(engine):
    attr = Attr([post.binary("add", md((5, 7)))])
    trial = Trial(PrimitiveDesc(pl.Matmul(md((5, 3)), md((3, 7))), engine, attr))
    trial.args[Arg.post_op(0)] = trial.args[Arg.DST]
    with pytest.raises(pl.InvalidArgumentsError, match="overlaps"):
        trial.execute()
    trial.check_untouched()


def test_interleaved_views_do_not_overlap(cpu_engine):
    both = np.tile(np.float32([-1, 9, 2, 9]), (40, 20))
    src, dst = both[:, ::2], both[:, 1::2]
    primitive = pl.Primitive(PrimitiveDesc(relu(src, dst), cpu_engine))
    primitive.execute(stream=pl.Stream(cpu_engine), args={Arg.SRC: src, Arg.DST: dst})
    assert_array_equal(both, np.tile([-1, 0, 2, 2], (40, 20)))


def test_a_pipeline_feeds_each_step_to_the_next(engine):
    pd = PrimitiveDesc(pl.EltwiseForward(md((2,)), algorithm="square"), engine)
    first, middle, other = (pd.pack(Arg.SRC, [value, 1]) for value in (0, 0, 3))
    square, stream = pl.Primitive(pd), pl.Stream(engine)
    pipeline = pl.Pipeline((square, {Arg.SRC: src, Arg.DST: middle}) for src in (first, middle))
    first.write([2, 1])
    for swap, result in (({}, 16), ({first: other}, 81), ({}, 16)):
        pipeline.execute(stream, swap)
        assert middle.read().tolist() == [result, 1]


def test_a_swap_may_change_run_time_sizes(cpu):
    pd = PrimitiveDesc(relu(md((RUNTIME_DIM,))), cpu)
    bound, longer = pd.pack(Arg.SRC, [-1]), np.float32([-1, 2, -3])
    pipeline = pl.Pipeline([(pl.Primitive(pd), {Arg.SRC: bound, Arg.DST: bound})])
    pipeline.execute(pl.Stream(cpu), swap={bound: longer})
    assert (bound.read().tolist(), longer.tolist()) == ([-1], [0, 2, 0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda pd: PrimitiveDesc("relu", pd.engine), "op"),
        (lambda pd: PrimitiveDesc(pd.op, "cpu"), "engine"),
        (lambda pd: PrimitiveDesc(pd.op, pd.engine, {}), "attr"),
        (lambda pd: PrimitiveDesc(pd.op, pd.engine, hint=pd.op), "hint"),
        (lambda pd: pd.query_md("src"), "arg"),
        (lambda pd: pd.pack(Arg.WEIGHTS, [1]), "arg"),
        (lambda pd: pd.pack(Arg.SRC, [[1]]), "dims"),
        (lambda pd: pd.pack(Arg.SRC, [1, [1]]), "array"),
        (lambda pd: pd.allocate(), "sizes"),
        (lambda pd: pl.Primitive(pd.op), "pd"),
        (lambda pd: pl.Pipeline([pl.Primitive(pd)]), "step 0"),
        (lambda pd: pl.Pipeline([(pd, {})]), "step 0"),
        (lambda pd: pl.Pipeline([]).execute(None), "stream"),
        (lambda pd: pl.Stream("cpu"), "engine"),
        (lambda pd: pl.Engine("tpu"), "kind"),
        (lambda pd: pl.Engine("cpu", 1), "index"),
        (lambda pd: pl.Engine("cpu", isa="mmx"), "isa"),
        (lambda pd: relu((2, 3)), "src"),
        (lambda pd: relu(md((2,)), prop_kind="backward"), "prop_kind"),
    ],
)
def test_refusals(make, message, cpu):
    pd = PrimitiveDesc(relu(md((RUNTIME_DIM,))), cpu)
    with pytest.raises(pl.InvalidArgumentsError, match=message):
        make(pd)


@pytest.mark.needs_every_isa
def test_the_environment_caps_the_instruction_set(monkeypatch):
    monkeypatch.setenv("PRIMLIB_MAX_ISA", "portable")
    assert (pl.Engine.isas(), pl.Engine("cpu").isa) == (["portable"], "portable")
    with pytest.raises(pl.UnimplementedError, match="isa"):
        pl.Engine("cpu", isa="avx512")
    monkeypatch.setenv("PRIMLIB_MAX_ISA", "mmx")
    with pytest.raises(pl.InvalidArgumentsError, match="PRIMLIB_MAX_ISA"):
        pl.Engine("cpu")
