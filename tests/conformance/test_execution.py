"""The contract of every primitive: pipelines, threads and concurrent callers."""

import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primlib as pl
from tests.conformance.case import over

CALLERS = 4


def bits(outputs):
    """A workspace may hold bytes that nothing wrote."""
    return {arg: each.tobytes() for arg, each in outputs.items() if arg is not pl.Arg.WORKSPACE}


@over("CONTRACT")
def test_pipeline_runs_on_bound_and_on_swapped_memories(case, engine):
    pd, stream = case.pd(engine), pl.Stream(engine)
    first, second, other = (case.trial(pd, seed=seed) for seed in range(3))
    pipeline = pl.Pipeline([(pl.Primitive(pd), trial.args) for trial in (first, second)])
    pipeline.execute(stream, swap={first.args[arg]: other.args[arg] for arg in pd.args})
    stream.wait()
    first.check_untouched()
    second.check()
    other.check()
    pipeline.execute(stream)
    stream.wait()
    first.check()


@over("CONTRACT")
def test_pipeline_refuses_a_bad_swap_before_any_step_writes(case, engine):
    pd, stream = case.pd(engine), pl.Stream(engine)
    first, second = case.trial(pd), case.trial(pd)
    pipeline = pl.Pipeline([(pl.Primitive(pd), trial.args) for trial in (first, second)])
    stray = pl.Memory(pl.MemoryDesc((1, 1), "bool"), engine)
    for swap in ({stray: stray}, *({memory: stray} for memory in second.args.values())):
        with pytest.raises(pl.InvalidArgumentsError, match=r"swap|step 1"):
            pipeline.execute(stream, swap)
    stream.wait()
    first.check_untouched()
    second.check_untouched()


@over("THREADED")
def test_same_bits_at_any_thread_count(case, cpu_engine, set_threads):
    results = []
    for threads in (1, 2, 3, 7):
        set_threads(threads)
        trial = case.trial(pl.PrimitiveDesc.candidates(case.op, cpu_engine, case.attr)[0])
        trial.execute()
        results.append(bits(trial.outputs() if results else trial.check().outputs))
    assert all(result == results[0] for result in results)


@over("THREADED")
def test_concurrent_callers_of_a_primitive_whose_maker_has_exited(case, engine):
    with ThreadPoolExecutor(1) as maker:
        primitive = maker.submit(lambda: pl.Primitive(case.pd(engine))).result()

    def call(trial):
        stream = pl.Stream(engine)
        primitive.execute(stream, trial.args)
        stream.wait()
        return bits(trial.outputs())

    alone, together = ([case.trial(primitive.pd, seed=i) for i in range(CALLERS)] for _ in range(2))
    with ThreadPoolExecutor(CALLERS) as callers:
        results = list(callers.map(call, together))
    assert results == list(map(call, alone))


@over("THREADED")
def test_the_callers_floating_point_mode_is_restored(case, cpu_engine):
    case.trial(case.pd(cpu_engine)).execute()
    smallest = np.array([1], np.uint32).view(np.float32)
    assert (smallest + smallest).view(np.uint32) == 2


@over("CONTRACT")
def test_offsets_past_32_bits(case, cpu_engine):
    """Each tensor in turn has its first axis spread over a sparse file."""
    usual = case.pd(cpu_engine)
    for arg, desc in usual.args.items():
        if arg not in case.op.roles or desc.strides is None:
            continue
        far = pl.MemoryDesc(desc.dims, desc.dtype, strides=(2**31 + 64, *desc.strides[1:]))
        pd, trial = case.with_tensors({**usual.args, arg: far}).pd(cpu_engine), case.trial(usual)
        with tempfile.TemporaryFile() as file:
            memory = pl.Memory(far, cpu_engine, np.memmap(file, mode="w+", shape=far.nbytes))
        np.asarray(memory)[...] = trial.args[arg].read()
        pl.Primitive(pd).execute(pl.Stream(cpu_engine), {**trial.args, arg: memory})
        trial.args[arg].write(np.array(memory))
        trial.check()
