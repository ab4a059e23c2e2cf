"""The contract of every primitive: what it answers, and the layouts and sizes that it takes."""

import dataclasses

import pytest

import primlib as pl
from primlib.core.problem import describe
from tests.conformance.case import over
from tests.conformance.layouts import view

QUERIES = ["src", "dst", "weights", "bias", "workspace"]
QUERIES += [f"diff_{name}" for name in QUERIES[:4]]


def free_axes(case):
    names = describe(case.op, case.attr).names
    every = dict.fromkeys(name for arg in case.op.tensors() for name in names[arg])
    return [name for name in case.free_axes or every if isinstance(name, str)]


def resized(case, sizes):
    """The case with other sizes for some named axes."""
    names = describe(case.op, case.attr).names
    return case.with_tensors(
        {
            arg: pl.MemoryDesc(map(sizes.get, names[arg], desc.dims), desc.dtype, desc.tag)
            for arg, desc in case.op.tensors().items()
        }
    )


def each_tensor(case, engine):
    own = {*case.op.roles, *case.op.tensors()}
    return [(arg, desc) for arg, desc in case.pd(engine).args.items() if arg in own]


@over("CONTRACT")
def test_queries(case, engine):
    pd = case.pd(engine)
    assert case.op.tensors().items() <= pd.args.items()
    assert (pd.op, pd.attr, pd.engine) == (case.op, case.attr, engine)
    for arg in (*pl.Arg, *pd.args):
        assert pd.query_md(arg) == pd.args.get(arg, pl.MemoryDesc())
        assert pd.query_md(arg).is_zero == (arg not in pd.args)
    for name in QUERIES:
        assert getattr(pd, f"{name}_desc") == pd.query_md(pl.Arg[name.upper()])
    assert pl.PrimitiveDesc.candidates(case.op, engine, case.attr)[0].impl_name == pd.impl_name
    assert "reference" not in pd.impl_name
    assert all(memory.desc == pd.args[arg] for arg, memory in pd.allocate().items())


@over("CONTRACT")
@pytest.mark.parametrize("step", [2, -1, 0], ids=["gaps", "reversed", "broadcast"])
def test_views_give_the_result_of_their_copy(case, step, engine):
    for arg, desc in each_tensor(case, engine):
        steps = [step if axis in (0, desc.rank - 1) else 1 for axis in range(desc.rank)]
        viewed = case.with_tensors({arg: view(desc.dims, desc.dtype, steps)})
        if case.op.role(arg).is_output and viewed.op.tensors()[arg].may_repeat:
            with pytest.raises(pl.InvalidArgumentsError, match=arg.name.lower()):
                viewed.pd(engine)
        else:
            viewed.verify(viewed.pd(engine))


@over("CONTRACT")
@pytest.mark.parametrize("tag", ["xa", "Ax8a", "any"])
def test_any_tensor_may_take_any_layout(case, tag, engine):
    """The trial leaves NaN in the padding of inputs, and demands zeros in that of outputs."""
    tagged = {arg: desc.with_tag(tag) for arg, desc in each_tensor(case, engine)}
    for changes in (tagged, *({arg: desc} for arg, desc in tagged.items())):
        changed = case.with_tensors(changes)
        pd = changed.pd(engine)
        assert all(desc.is_concrete for desc in pd.args.values())
        assert all(desc.is_any or pd.args[arg] == desc for arg, desc in changes.items())
        changed.verify(pd)


@over("CONTRACT")
def test_each_axis_may_be_empty(case, engine):
    for name in free_axes(case):
        empty = resized(case, {name: 0})
        empty.verify(empty.pd(engine))


@over("CONTRACT")
def test_sizes_may_come_at_run_time(case, engine):
    names = free_axes(case)
    for chosen in (names, *([name] for name in names)):
        pd = resized(case, dict.fromkeys(chosen, pl.RUNTIME_DIM)).pd(engine)
        assert any(desc.has_runtime_dims for desc in pd.args.values())
        for size in (6, 1, 0, 17):
            sized = resized(case, dict.fromkeys(chosen, size))
            sized.verify(pd, descs=sized.op.tensors())


@over("CONTRACT")
def test_f64(case, cpu):
    tensors = case.op.tensors()
    wide = {arg: desc.with_format(desc.format, "f64") for arg, desc in tensors.items()}
    double = case.with_tensors({arg: wide[arg] for arg in tensors if tensors[arg].dtype == "f32"})
    double.verify(double.pd(cpu))


@over("CONTRACT", where=lambda case: "prop_kind" in case.op.parameters)
def test_one_map_serves_a_training_step(case, engine):
    def with_kind(kind):
        return dataclasses.replace(case, op=dataclasses.replace(case.op, prop_kind=kind))

    with pytest.raises(pl.InvalidArgumentsError, match="prop_kind"):
        with_kind("forward_inference").pd(engine).backward()
    if case.attr != pl.Attr():
        return
    pd = with_kind("forward_training").pd(engine)
    trial = case.trial(pd)
    trial.execute()
    descs, values = dict(pd.args), {**trial.inputs, **trial.check().outputs}
    for backward in pd.backward():
        for arg, desc in backward.args.items():
            twin = pl.Arg.__members__.get(arg.name.removeprefix("DIFF_"), arg)
            assert descs.setdefault(arg, desc) == desc == descs[twin]
        step = dataclasses.replace(case, values=values).trial(backward)
        step.execute()
        values |= {**step.inputs, **step.check().outputs}
    assert any(arg.name.startswith(("DIFF_SRC", "DIFF_QUERY")) for arg in descs)
