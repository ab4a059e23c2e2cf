"""A mistake in a random valid problem must raise `primlib.Error`, with nothing written.

A wild change may happen to be valid. It must then be planned at once, and stay inside its buffers.
"""

import contextlib
import dataclasses
import functools

import numpy as np
import pytest

import primlib as pl
from primlib import Arg, Attr, post
from primlib.core.args import MAX_POST_OPS
from primlib.testing import Trial
from tests.conformance.layouts import md, pick
from tests.hard.guard_pages import execute_fenced
from tests.hard.problems import TYPES, Draft, random_problem

JUNK = ("nonsense", object(), float("nan"), 1j, ["x"], [[1]], {"a": 1}, np.array(["x", "y"]), md)
HUGE = (2**16 + 1, 2**31 - 1, 2**31, 2**32 + 1, 2**40, 2**58, 2**63 - 1, 2**63, 2**64, 10**30)
NUMBERS = (0, 1, 2, 3, 13, 1000, -1, -2, -1000, 0.5, 1e-45, 1e39, float("inf"), *HUGE)
_INDICES = (
    Arg.SELECTION_INDICES,
    Arg.SELECTION_OFFSETS,
    Arg.SELECTION_ROWS,
    Arg.SEQ_LENGTHS,
    Arg.KV_LENGTHS,
)


def _with_size(desc, axis, size):
    return md((*desc.dims[:axis], size, *desc.dims[axis + 1 :]), desc.dtype)


def sizes_that_disagree(rng, draft):
    tensors, names = draft.op.tensors(), draft.shapes.names
    places = [
        (arg, axis)
        for arg, desc in tensors.items()
        for axis, name in enumerate(names.get(arg, ()))
        if desc.dims[axis] > 1
        and any(
            (name, desc.dims[axis]) in zip(names.get(other, ()), tensors[other].dims, strict=False)
            for other in tensors.keys() - {arg}
            if isinstance(name, str)
        )
    ]
    if places:
        arg, axis = pick(rng, places)
        size = tensors[arg].dims[axis] + pick(rng, (1, 16, 1000))
        return draft.op.with_tensors({arg: _with_size(tensors[arg], axis, size)}), draft.attr
    return no_tensors(rng, draft)


def no_tensors(rng, draft):
    return draft.op.with_tensors(dict.fromkeys(draft.op.tensors(), pl.MemoryDesc())), draft.attr


def junk_in_a_field(rng, draft):
    name = pick(rng, dataclasses.fields(draft.op)).name
    return dataclasses.replace(draft.op, **{name: pick(rng, JUNK)}), draft.attr


def junk_in_the_attributes(rng, draft):
    name = pick(rng, dataclasses.fields(Attr)).name
    return draft.op, dataclasses.replace(draft.attr, **{name: pick(rng, JUNK)})


def quantisation_that_does_not_fit(rng, draft):
    arg, desc = pick(rng, list(draft.descs.items()))
    everywhere, last = 2**desc.rank - 1, max(desc.dims[-1:], default=0)
    quants = [pl.Quant(mask) for mask in (-1, everywhere + 1, 2**70)]
    groups = (0,), (-1,), (1,) * (desc.rank + 1), *[(last + 1,)] * (last > 0)
    quant = pick(rng, quants + [pl.Quant(everywhere, each) for each in groups])
    field = pick(rng, ("scales", "zero_points"))
    return draft.op, dataclasses.replace(draft.attr, **{field: {arg: quant}})


def post_ops_that_do_not_fit(rng, draft):
    dims = draft.descs[Arg.DST].dims if Arg.DST in draft.descs else (2,)
    chains = (
        [post.binary("add", md((*dims[:-1], sum(dims[-1:]) + 2)))],
        [post.binary("mul", md((2, *dims)))],
        [post.select(md(dims), pl.MemoryDesc())],
        [post.prelu(pick(rng, (-1, 2 ** len(dims))))],
        [post.eltwise("relu")] * (MAX_POST_OPS + 1),
    )
    return draft.op, dataclasses.replace(draft.attr, post_ops=pick(rng, chains))


def an_output_that_repeats(rng, draft):
    for arg, desc in draft.descs.items():
        if arg in draft.op.roles and draft.op.role(arg).is_output and desc.size > 1:
            repeating = pl.MemoryDesc(desc.dims, desc.dtype, strides=[0] * desc.rank)
            return draft.op.with_tensors({arg: repeating}), draft.attr
    return no_tensors(rng, draft)


MISTAKES = (
    sizes_that_disagree,
    sizes_that_disagree,
    no_tensors,
    junk_in_a_field,
    junk_in_the_attributes,
    quantisation_that_does_not_fit,
    post_ops_that_do_not_fit,
    an_output_that_repeats,
)


def _check_mistake(rng, draft, note):
    mistake = pick(rng, MISTAKES)
    note(lambda: f"with {mistake.__name__}")
    with pytest.raises(pl.Error):  # noqa: PT012
        op, attr = mistake(rng, draft)
        note(lambda: f"which is {op}\n{attr}")
        pl.PrimitiveDesc(op, pl.Engine("cpu"), attr)


def _check_wrong_arguments(rng, draft, note):
    pd = pl.PrimitiveDesc(draft.op, pl.Engine("cpu"), draft.attr)
    trial = Trial(pd)
    arg, desc = pick(rng, list(pd.args.items()))
    other_type = pick(rng, [dtype for dtype in TYPES if dtype != desc.dtype])
    others = md((*desc.dims[:-1], sum(desc.dims[-1:]) + 1), desc.dtype), md(desc.dims, other_type)
    wrong = pick(rng, (None, *JUNK, *(pl.Memory(other, pd.engine) for other in others)))
    indices = [each for each in _INDICES if each in pd.args and pd.args[each].size]
    if indices and all(desc.size for desc in pd.args.values()):
        arg = pick(rng, indices)
        values = trial.inputs[arg].copy()
        # An index past the last offset is not read, so the offsets must reach it.
        is_read = arg is not Arg.SELECTION_INDICES or _reads_an_entry(trial.inputs)
        values.flat[0] = pick(rng, (-1, -(2**31), 2**31 - 1, 10**6))
        if is_read and not pd.args[arg].may_repeat:
            wrong = pd.pack(arg, values)
    note(lambda: f"with {wrong!r} as {arg}")
    with pytest.raises(pl.Error):
        pl.Primitive(pd).execute(pl.Stream(pd.engine), {**trial.args, arg: wrong})
    trial.check_untouched()


def _reads_an_entry(inputs):
    return Arg.SELECTION_OFFSETS not in inputs or inputs[Arg.SELECTION_OFFSETS][-1] > 0


def _wild_number(rng):
    return pick(rng, NUMBERS) * pick(rng, (1, 1, 1, -1))


def wild_parameter(rng, draft):
    name = pick(rng, [*draft.op.parameters] or [*vars(draft.op)][:1])
    numbers = [_wild_number(rng) for _ in range(pick(rng, (0, 1, 2, 2, 3, 20)))]
    return dataclasses.replace(draft.op, **{name: pick(rng, (numbers, *[_wild_number(rng)] * 2))})


def wild_window(rng, draft):
    """Padding makes room for a wide kernel, stride or dilation."""
    if "padding" not in draft.op.parameters:
        return wild_parameter(rng, draft)
    size = pick(rng, (100, 10**4, *HUGE))
    names = [name for name in ("kernel", "dilation") if name in draft.op.parameters]
    fields = dict.fromkeys(("padding", "strides", pick(rng, [*names, "strides"])), size)
    results = {Arg.DST: None} if "prop_kind" in draft.op.parameters else {}
    return dataclasses.replace(draft.op.with_tensors(results), padding_r=None, **fields)


def wild_tensor(rng, draft):
    arg, desc = pick(rng, list(draft.op.tensors().items()))
    dims = [pick(rng, (size, size, size, 0, 1, pl.RUNTIME_DIM)) for size in desc.dims]
    dims = pick(rng, (dims, dims, dims[1:], dims[:-1], [*dims, 1], [], [1] * 12))
    changed = md(dims, pick(rng, (desc.dtype, pick(rng, TYPES))), pick(rng, (None, "any")))
    return draft.op.with_tensors({arg: pick(rng, (changed, changed, changed, None))})


def wild_size(rng, draft):
    names = draft.axis_names() or [None]
    return draft.resized(pick(rng, names), pick(rng, HUGE), keeps_dst=rng.integers(2))


def _check_wild_change(rng, draft, note):
    change = pick(rng, (wild_parameter, wild_window, wild_tensor, wild_size))
    with contextlib.suppress(pl.Error):
        op = change(rng, draft)
        note(lambda: f"changed to {op}")
        pd = pl.PrimitiveDesc(op, pl.Engine("cpu"), draft.attr)
        wild = Draft(op, draft.attr)
        if wild.is_small and not wild.shapes.has_runtime_dims:
            # Zeros are valid indices and lengths, and need no reference.
            args = {arg: pl.Memory(desc, pd.engine) for arg, desc in pd.args.items()}
            execute_fenced(pd, args, rng)


def check(rng, note):
    draft = random_problem(rng)
    note(functools.partial(str, draft))
    pl.set_num_threads(1)
    pick(rng, (_check_mistake, _check_wrong_arguments, *[_check_wild_change] * 2))(rng, draft, note)
