"""The contract of every primitive: bad arguments are refused by name, with nothing written."""

import re

import numpy as np
import pytest

import primlib as pl
from primlib.core.dtypes import numpy_type
from primlib.runtime.executable import in_place_input
from primlib.testing import check_outputs
from tests.conformance.case import over
from tests.conformance.layouts import md


def assert_refused(trial, args, named, stream=None):
    """By `execute`, and by a pipeline."""
    primitive, stream = pl.Primitive(trial.pd), stream or pl.Stream(trial.pd.engine)
    for call in (
        lambda: primitive.execute(stream, args),
        lambda: pl.Pipeline([(primitive, args)]).execute(stream),
    ):
        with pytest.raises(pl.InvalidArgumentsError, match=re.escape(str(named))):
            call()
    pl.Stream(trial.pd.engine).wait()
    trial.check_untouched()


def mismatched(desc):
    yield md((*desc.dims[:-1], desc.dims[-1] - 1), desc.dtype)
    yield md((*desc.dims, 1), desc.dtype)
    yield md(desc.dims, "s32" if desc.dtype == "f32" else "f32")
    if desc.size > 1:
        yield pl.MemoryDesc(desc.dims, desc.dtype, strides=[2 * s for s in md(desc.dims).strides])


def raw_bytes(engine, count):
    return pl.Memory(md((count,), "u8"), engine)


@over("CONTRACT")
def test_missing(case, engine):
    trial = case.trial(case.pd(engine))
    for arg in trial.args:
        assert_refused(trial, {key: trial.args[key] for key in trial.args if key is not arg}, arg)
        for stand_in in (None, 3, [1.0], trial.args[arg].desc):
            assert_refused(trial, {**trial.args, arg: stand_in}, arg)


@over("CONTRACT")
def test_mismatched(case, engine):
    trial = case.trial(case.pd(engine))
    for arg, memory in trial.args.items():
        for desc in (*mismatched(memory.desc), pl.MemoryDesc()):
            assert_refused(trial, {**trial.args, arg: pl.Memory(desc, engine)}, arg)


@over("CONTRACT")
def test_overlapping(case, engine):
    trial = case.trial(case.pd(engine))
    descs = trial.pd.args
    shared = raw_bytes(engine, 8 + max(desc.nbytes for desc in descs.values()))

    def placed(arg, start):
        return shared._window(descs[arg], start)

    for output in trial.problem.outputs:
        for other in descs.keys() - {output}:
            is_in_place = other is in_place_input(trial.problem, output)
            overlapping = {output: placed(output, 0), other: placed(other, 4 * is_in_place)}
            assert_refused(trial, {**trial.args, **overlapping}, "overlaps")
    assert not shared.read().any()


@over("CONTRACT")
def test_operands_that_nothing_asked_for(case, engine):
    trial = case.trial(case.pd(engine))
    unasked = [pl.Arg.scales(pl.Arg.DST), pl.Arg.zero_points(pl.Arg.SRC), pl.Arg.post_op(7)]
    for arg in set(unasked) - trial.args.keys():
        assert_refused(trial, {**trial.args, arg: raw_bytes(engine, 4)}, arg)
    for bias in {pl.Arg.BIAS, pl.Arg.DIFF_BIAS} & trial.args.keys():
        unbiased = case.with_tensors({bias: None})
        other = unbiased.trial(unbiased.pd(engine))
        assert_refused(other, {**other.args, bias: trial.args[bias]}, bias)


@over("CONTRACT")
def test_other_keys_are_ignored(case, engine):
    trial = case.trial(case.pd(engine))
    trial.args |= {pl.Arg.SCRATCHPAD: raw_bytes(engine, 4), pl.Arg.src(9): None}
    trial.execute()
    trial.check()


@over("CONTRACT")
def test_not_a_stream_or_a_map(case, engine):
    trial = case.trial(case.pd(engine))
    assert_refused(trial, trial.args, "stream", stream=engine)
    assert_refused(trial, list(trial.args.values()), "args")


@over("CONTRACT")
def test_memories_and_streams_stay_with_their_device(case, engine, cpu):
    """All instruction sets share the host. A GPU's reorder alone may reach across."""
    pd = case.pd(engine)
    trial, hosted = case.trial(pd), case.trial(case.pd(cpu))
    if engine.kind == "cpu":
        pl.Primitive(pd).execute(pl.Stream(cpu), hosted.args)
        hosted.check()
        return
    assert_refused(trial, trial.args, "stream", stream=pl.Stream(cpu))
    for arg in trial.args:
        assert_refused(hosted, {**hosted.args, arg: trial.args[arg]}, arg)
        if not isinstance(case.op, pl.Reorder):
            assert_refused(trial, {**trial.args, arg: hosted.args[arg]}, arg)


@over("CONTRACT")
def test_read_only(case, cpu):
    trial = case.trial(case.pd(cpu))
    for arg in trial.problem.outputs:
        desc = trial.pd.args[arg]
        frozen = [pl.Memory(desc, cpu, bytes(desc.nbytes))]
        if desc.strides is not None:
            frozen.append(np.asarray(frozen[0]))
        for output in frozen:
            assert_refused(trial, {**trial.args, arg: output}, f"{arg} is read-only")


@over("CONTRACT", where=lambda case: all(desc.strides for desc in case.op.tensors().values()))
def test_plain_arrays(case, cpu):
    trial = case.trial(case.pd(cpu))
    arrays = {arg: np.array(memory) for arg, memory in trial.args.items()}
    for arg, array in arrays.items():
        array.flags.writeable = arg in trial.problem.outputs
        for desc in mismatched(trial.pd.args[arg]):
            assert_refused(trial, {**arrays, arg: np.asarray(pl.Memory(desc, cpu))}, arg)
        swapped = array.astype(numpy_type(trial.pd.args[arg].dtype).newbyteorder())
        if array.itemsize > 1:
            assert_refused(trial, {**arrays, arg: swapped}, arg)
    pl.Primitive(trial.pd).execute(pl.Stream(cpu), arrays)
    check_outputs(trial.problem, trial.inputs, arrays, trial.pd.impl_name)
