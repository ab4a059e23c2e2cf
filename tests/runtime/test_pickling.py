"""Everything pickles and copies by value, and loads on a CPU with another instruction set."""

import copy
import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest

import primlib as pl
from primlib import RUNTIME_DIM, Arg, Attr, Quant, post
from primlib.core import pickling
from primlib.testing import check_outputs, check_zero_tail, random_arguments, verify
from tests.conformance.case import over
from tests.conformance.cases.rnn import rnn
from tests.conformance.layouts import md, random_dims, random_layout

ISA_PAIRS = list(itertools.permutations(pl.Engine.isas(), 2))
PACKED = [
    pl.Matmul(md((5, 70)), md((70, 130), "f32", "any")),
    pl.Matmul(md((40, 70), "bf16"), md((70, 130), "bf16", "any")),
    pl.InnerProductForward(md((3, 70)), md((130, 70), "f32", "any")),
    pl.ConvolutionForward(md((1, 19, 6, 6), tag="any"), md((70, 19, 1, 1), tag="any")),
    pl.ConvolutionForward(md((1, 35, 6, 6), tag="any"), md((35, 1, 1, 3, 3), tag="any")),
    pl.ConvolutionForward(md((1, 32, 14, 14), tag="any"), md((64, 32, 3, 3), tag="any")),
    rnn("lstm", (2, 1, 9, 35), tags=(None, "any")),
]


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture(params=[pickled, copy.deepcopy])
def copied(request):
    return request.param


def check_execution(primitive, args):
    pd = primitive.pd
    inputs = {arg: args[arg].read() for arg in pd.problem.inputs}
    primitive.execute(pl.Stream(pd.engine), args)
    outputs = {arg: args[arg].read() for arg in pd.problem.outputs}
    check_outputs(pd.problem, inputs, outputs, pd.impl_name)


@over("CONTRACT")
def test_every_op_survives(case, engine):
    for pd in pl.PrimitiveDesc.candidates(case.op, engine, case.attr):
        twin = pickled(pl.Primitive(pd)).pd
        for name in ("op", "attr", "engine", "args", "impl_name"):
            assert getattr(twin, name) == getattr(pd, name)
    case.verify(twin)


@pytest.mark.parametrize("op", PACKED, ids=lambda op: type(op).__name__)
@pytest.mark.parametrize(("writer", "reader"), ISA_PAIRS)
def test_packed_weights_work_on_another_instruction_set(op, writer, reader, monkeypatch):
    monkeypatch.setenv("PRIMLIB_MAX_ISA", writer)
    pd = pl.PrimitiveDesc(op, pl.Engine("cpu"))
    data = pickle.dumps((pl.Primitive(pd), random_arguments(pd)))
    monkeypatch.setenv("PRIMLIB_MAX_ISA", reader)
    primitive, args = pickle.loads(data)
    assert primitive.pd.impl_name.startswith(reader)
    check_execution(primitive, args)


def test_run_time_sizes_stay_open(cpu, copied):
    op = pl.Matmul(md((RUNTIME_DIM, 70)), md((70, 130), "f32", "any"))
    verify(copied(pl.PrimitiveDesc(op, cpu)), descs={Arg.SRC: md((3, 70))})


def test_a_backward_descriptor_keeps_its_workspace(cpu, copied):
    src = md((2, 19, 6, 6), "f32", "nChw8c")
    op = pl.PoolingForward(src, algorithm="max", kernel=2, prop_kind="forward_training")
    forward = pl.PrimitiveDesc(op, cpu)
    (backward,) = forward.backward()
    assert copied(backward).args == backward.args == copied(forward).backward()[0].args


def test_an_engine_that_is_held_back_stays_so_where_it_can(monkeypatch):
    best, *older = pl.Engine.isas()
    for isa in older:
        assert pickled(pl.Stream(pl.Engine("cpu", isa=isa))).engine.isa == isa
    data = pickle.dumps([pl.Engine("cpu", isa=isa) for isa in (best, *older)])
    oldest = pl.Engine.isas()[-1]
    monkeypatch.setenv("PRIMLIB_MAX_ISA", oldest)
    assert {engine.isa for engine in pickle.loads(data)} == {oldest}


@pytest.mark.parametrize("dtype", ["f32", "bf16", "u8", "s4"])
def test_memories_keep_their_layout_and_values(dtype, cpu, copied):
    rng = np.random.default_rng(0)
    for _ in range(30):
        dims = random_dims(rng, rng.integers(1, 4), most=300)
        memory = pl.Memory(random_layout(rng, dims, dtype), cpu)
        memory.raw.view(np.uint8)[:] = rng.integers(256, size=memory.desc.nbytes)
        twin, bits = copied(memory), memory.read().tobytes()
        memory.raw.fill(0)
        assert (twin.desc, twin.desc.format) == (memory.desc, memory.desc.format)
        assert twin.read().tobytes() == bits


def test_memories_stay_on_their_engine(engine, copied):
    memory = pl.Memory(md((2, 3), "f32", "aB8b"), engine)
    memory.write([[1, 2, 3], [4, 5, 6]])
    twin = copied(memory)
    assert (twin.engine, twin.read().tolist()) == (engine, memory.read().tolist())
    check_zero_tail(twin)


@pytest.mark.parametrize("desc", [pl.MemoryDesc(), md(()), md((0, 3))], ids=repr)
def test_memories_of_next_to_nothing(desc, cpu, copied):
    assert copied(pl.Memory(desc, cpu)).desc == desc


def test_a_view_takes_no_more_than_its_own_values():
    table = np.arange(10**6, dtype=np.float32).reshape(1000, -1)
    for view in table[:10, 5], table[7, :10], np.broadcast_to(table[3, :10], (10**9, 10)):
        data = pickle.dumps(pl.Memory.from_array(view))
        assert len(data) < 1000
        np.testing.assert_array_equal(np.asarray(pickle.loads(data))[-5:], view[-5:])


def test_values_travel_out_of_band(cpu):
    memory, buffers = pl.Memory(md((10**5,)), cpu), []
    memory.raw[:] = 3
    data = pickle.dumps(memory, 5, buffer_callback=buffers.append)
    assert len(data) < 1000
    twin = pickle.loads(data, buffers=[bytes(each) for each in buffers])
    twin.raw[:] += 1
    assert (twin.read() == 4).all()


def doubling(src, dst, engine):
    op = pl.EltwiseForward(src, dst, algorithm="linear", alpha=2)
    return pl.Primitive(pl.PrimitiveDesc(op, engine)), {Arg.SRC: src, Arg.DST: dst}


def test_a_pipeline_stays_bound_to_the_memories_beside_it(engine, copied):
    src, between, dst = (pl.Memory(md(dims), engine) for dims in ((2, 3), (2, 3), (6,)))
    flat = pl.Memory(md((6,)), engine, between)
    pipeline = pl.Pipeline([doubling(src, between, engine), doubling(flat, dst, engine)])
    twin, twin_src, twin_between, twin_dst = copied((pipeline, src, between, dst))
    twin_src.write(np.ones((2, 3)))
    twin.execute(pl.Stream(engine))
    assert (twin_between.read() == 2).all()
    assert (twin_dst.read() == 4).all()
    assert not dst.read().any()


def test_views_of_one_array_still_overlap_in_a_copied_pipeline(cpu, copied):
    x = np.arange(12, dtype=np.float32)
    steps = [(x[1:5], x[5:9]), (x[8:4:-1], x[1:5]), (x[4:8:2], x[9::2]), (x[3:], np.zeros(9, "f4"))]
    pipeline = pl.Pipeline([doubling(*pair, cpu) for pair in steps])
    twin = copied(pipeline)
    for each in twin, pipeline:
        each.execute(pl.Stream(cpu))
    np.testing.assert_array_equal(twin.steps[-1][1][Arg.DST].read(), steps[-1][1])


def test_errors_keep_their_kind(copied):
    with pytest.raises(pl.Error) as caught:
        md((-1,))
    twin = copied(caught.value)
    assert (type(twin), twin.args) == (pl.InvalidArgumentsError, caught.value.args)
    assert copied(twin.status) is pl.Status.invalid_arguments


@pytest.mark.parametrize("format", [0, 2, "1", None])
def test_another_format_is_named(format, cpu, monkeypatch):
    pd = pl.PrimitiveDesc(PACKED[0], cpu)
    values = pd, pd.op, pd.attr, pd.src_desc, pd.allocate(), cpu, Arg.SRC, pl.Pipeline([])
    with monkeypatch.context() as patch:
        patch.setattr(pickling, "FORMAT", format)
        pickles = list(map(pickle.dumps, values))
    for data in pickles:
        with pytest.raises(pl.UnimplementedError, match=f"format {format!r}; expected 1"):
            pickle.loads(data)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("FourierForward", {}),
        ("Matmul", {"new_option": 1}),
        ("Attr", {"post_ops": [("NewPostOp", {})]}),
    ],
)
def test_what_a_later_version_adds_is_named(name, keywords):
    with pytest.raises(pl.UnimplementedError, match=f"unknown {name}"):
        pickling.restore(pickling.FORMAT, name, keywords)


X, W = np.arange(-8, 8).reshape(2, 8), np.arange(8 * 70).reshape(8, 70) % 7 - 3


def sample():
    """format_1.pickle is `pickle.dumps(sample())` on a CPU with AVX-512. Never write it again."""
    engine, bias = pl.Engine("cpu"), md((1, 70))
    chain = [post.binary("add", bias), post.eltwise("relu"), post.sum(2), post.prelu(0)]
    attr = Attr([*chain, post.select(bias, md((2, 1), "bool"))], {Arg.WEIGHTS: Quant(2)})
    descs = [pl.MemoryDesc(), md((RUNTIME_DIM, 3), "u8", "ba"), md((3,), "bf16", "any")]
    descs += [pl.MemoryDesc((2, 3), "s8", strides=(-8, 2)), md((2, 19), "f16", "aB8b")]
    ops = [pl.Concat([bias, bias], axis=0), *PACKED]
    pd = pl.PrimitiveDesc(pl.Matmul(md(X.shape), md(W.shape, tag="any")), engine, Attr(chain[1:2]))
    args = {Arg.SRC: pd.pack(Arg.SRC, X), Arg.WEIGHTS: pd.pack(Arg.WEIGHTS, W), **pd.allocate()}
    values = [attr, descs, ops, Arg.scales(Arg.WEIGHTS)]
    return values, pl.Pipeline([(pl.Primitive(pd), args)]), pl.Stream(engine), args


@pytest.mark.parametrize("isa", pl.Engine.isas())
def test_a_stored_pickle_of_format_1_loads(isa, monkeypatch):
    monkeypatch.setenv("PRIMLIB_MAX_ISA", isa)
    data = Path(__file__).with_name("format_1.pickle").read_bytes()
    values, pipeline, stream, args = pickle.loads(data)
    assert values == sample()[0]
    pipeline.execute(stream)
    np.testing.assert_array_equal(args[Arg.DST].read(), np.maximum(X @ W, 0))
