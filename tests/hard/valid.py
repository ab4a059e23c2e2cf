"""A random valid problem must run natively, stay inside its buffers and match the reference."""

import contextlib
import dataclasses
import functools
import pickle
import re
from unittest import mock

import numpy as np

import primlib as pl
from primlib.cpu.machine import _machine, built_isas
from primlib.ops.convolution_family import ConvolutionFamily
from primlib.testing import Trial, random_inputs
from tests.conformance.layouts import pick
from tests.gpu.emulator import EmulatedDevice
from tests.hard.guard_pages import execute_fenced
from tests.hard.problems import Draft, random_problem

_SMALL_CACHES = {"l1_bytes": 16 << 10, "l2_bytes": 64 << 10, "l3_bytes": 256 << 10}


@functools.cache
def _engines(isa):
    """This CPU; one without its optional instructions; one whose caches small problems outgrow."""
    machine = _machine(isa)
    options = {name: False for name, value in vars(machine).items() if value is True}
    engines = [pl.Engine("cpu") for _ in range(4)]
    for engine, changes in zip(engines, ({}, {}, options, _SMALL_CACHES), strict=True):
        engine._target = dataclasses.replace(machine, **changes)
    return engines


@functools.cache
def _gpu():
    """The emulator compiles a kernel only to run it, so plans are cheap."""
    with mock.patch("primlib.gpu.open_device", return_value=EmulatedDevice(False)):
        return pl.Engine("gpu")


def random_engine(rng):
    return pick(rng, _engines(pl.Engine.isas()[0]))


def _moved(rng, pd):
    """The descriptor as if another CPU had made and pickled it."""
    # `pick` would draw differently from one choice, and so change the rest of the round.
    isas = built_isas()
    writer = pick(rng, _engines(isas[int(rng.random() * len(isas))]))
    made = pl.PrimitiveDesc(pd.op, writer, pd.attr)
    moved = pickle.loads(pickle.dumps(made))
    assert moved.args == made.args
    return moved


def _implementations(draft, engine):
    """Winograd's too, which declines under "auto" where it is slower."""
    pds = pl.PrimitiveDesc.candidates(draft.op, engine, draft.attr)
    if isinstance(draft.op, ConvolutionFamily) and not draft.shapes.has_runtime_dims:
        with contextlib.suppress(pl.UnimplementedError):
            forced = dataclasses.replace(draft.op, algorithm="winograd")
            pds.append(pl.PrimitiveDesc(forced, engine, draft.attr))
    return pds


def _with_specials(rng, pd, sizes):
    """The first input, with a NaN or an infinity somewhere.

    What becomes of an infinity in a gradient or a recurrence depends on how terms are grouped.
    """
    takes_infinity = not re.search("Backward|Rnn", type(pd.op).__name__)
    specials = [np.nan, *[np.inf, -np.inf] * takes_infinity]
    arg, values = next(iter(random_inputs(pd, descs=sizes).items()))
    if values.size and pd.args[arg].dtype in ("f32", "bf16", "f16"):
        values = values.copy()
        values.flat[rng.integers(values.size)] = pick(rng, specials)
    return {arg: values}


def verify(rng, draft, engine, sizes=None):
    """Checks each implementation. `sizes` has the descriptors that `draft` leaves to run time."""
    for pd in _implementations(draft, engine):
        assert pd.impl_name != "reference" or pd.problem.real_type == "f64"
        if rng.random() < 0.1:
            pd = _moved(rng, pd)
        values = _with_specials(rng, pd, sizes) if rng.random() < 0.15 else None
        in_place, seed = rng.random() < 0.3, int(rng.integers(1000))
        trial = Trial(pd, values, in_place=in_place, descs=sizes, seed=seed)
        execute_fenced(pd, trial.args, rng)
        trial.check()


def _at_run_time(rng, draft):
    """The same problem with one axis left to run time, and its real descriptors; or None."""
    late, tensors = Draft(draft.op, draft.attr), draft.op.tensors()
    names = draft.axis_names()
    if names and all(desc.is_dense for desc in tensors.values()):
        late.resize(pick(rng, names), pl.RUNTIME_DIM)
    sizes = {
        arg: draft.descs[arg].with_format(desc.format)  # An inferred layout follows the sizes.
        for arg, desc in late.descs.items()
        if desc.has_runtime_dims
    }
    return (late, sizes) if sizes else (draft, None)


def check(rng, note):
    draft, engine, sizes = random_problem(rng), random_engine(rng), None
    if rng.random() < 0.1:
        draft, sizes = _at_run_time(rng, draft)
    threads = pick(rng, (*[1] * 10, 2, 5))
    note(lambda: f"{draft}\n{engine._target}, {threads} threads, run-time sizes {sizes}")
    pl.set_num_threads(threads)
    verify(rng, draft, engine, sizes)
    if rng.random() < 0.25:
        pl.PrimitiveDesc(draft.op, _gpu(), draft.attr)
