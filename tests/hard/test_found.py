"""A small case of each kind of fault that the random tests have found."""

import numpy as np
import pytest

import primlib as pl
from primlib import RUNTIME_DIM, Arg, Attr, Quant, post
from primlib.testing import verify
from tests.conformance.layouts import md

TRAINING = {"prop_kind": "forward_training"}
WINOGRAD = {"padding": 1, "algorithm": "winograd"}
GROUPS = {Arg.DST: Quant(0b11, (3, 2))}
IMAGE_GROUPS = {Arg.DST: Quant(0b1111, (3, 2))}
IN_PAIRS = md((4, 2, 6), "f32", "abC2c")

PROBLEMS = {
    "an integer bias that repeats by a stride of 0": (
        pl.Matmul(md((3, 2), "u8"), md((2, 3), "s8"), pl.MemoryDesc((3, 3), "u8", strides=(0, 1))),
        Attr(),
    ),
    "shuffles that skip the start of a row, for AddressSanitizer": (
        pl.ResamplingForward(md((2, 8, 4), "s8", "axb"), md((2, 8, 1), "f32", "axb")),
        Attr(),
    ),
    **{
        f"the padding of {op.__name__} in {tag}": (
            op(md((1, 5, 6, 6)), md((1, 3, 6, 6)), md((3, 5, 3, 3), tag=tag), **WINOGRAD),
            Attr(),
        )
        for op in (pl.ConvolutionBackwardWeights, pl.DeconvolutionBackwardWeights)
        for tag in ("Abcd16a", "aBcd16b")
    },
    "groups on the dst of an f64 product": (
        pl.Matmul(md((6, 3), "f64"), md((3, 4), "f64")),
        Attr(scales=GROUPS),
    ),
    "a gradient whose taps are reversed": (
        pl.ConvolutionBackwardWeights(
            md((1, 2, 6, 6)),
            md((1, 2, 4, 4)),
            pl.MemoryDesc((2, 2, 3, 3), "f32", strides=(18, 9, 3, -1)),
            algorithm="winograd",
        ),
        Attr(),
    ),
    "one packed column under a batch": (
        pl.Matmul(md((2, 4, 9), "u8"), md((1, 9, 1), "s8", "any")),
        Attr(),
    ),
    "taps that meet only padding": (
        pl.ConvolutionBackwardWeights(*[md((2, 64, 40, 1))] * 2, md((64, 64, 3, 3)), padding=1),
        Attr(),
    ),
    "groups on dst": (pl.Matmul(md((6, 5)), md((5, 8))), Attr([], GROUPS, GROUPS)),
    "groups on an image": (
        pl.ConvolutionForward(md((1, 2, 6, 8)), md((3, 2, 1, 1))),
        Attr([], IMAGE_GROUPS, IMAGE_GROUPS),
    ),
    "a strided layout spelled with blocks": (
        pl.RnnStackForward(IN_PAIRS, cell="tanh", hidden_size=3, bidirectional=True),
        Attr(),
    ),
    "post-ops on an empty dst beside statistics": (
        pl.BatchNormalizationForward(md((0, 7)), **TRAINING),
        Attr([post.eltwise("relu")]),
    ),
}
UNIMPLEMENTED = {
    "too many layers to plan": (
        pl.RnnStackForward(md((1, 1, 1)), cell="relu", hidden_size=1, num_layers=2**40),
        Attr(),
    ),
    "too long a stride to plan": (
        pl.DeconvolutionForward(md((1, 1, 4)), md((1, 1, 2)), strides=2**31 - 1),
        Attr(),
    ),
    "resampling to bool": (pl.ResamplingForward(md((1, 1, 2)), md((1, 1, 3), "bool")), Attr()),
}


@pytest.mark.parametrize(("op", "attr"), PROBLEMS.values(), ids=PROBLEMS)
def test_results(op, attr, engine):
    for pd in pl.PrimitiveDesc.candidates(op, engine, attr):
        verify(pd)


@pytest.mark.parametrize(("op", "attr"), UNIMPLEMENTED.values(), ids=UNIMPLEMENTED)
def test_refusals(op, attr, cpu):
    with pytest.raises(pl.UnimplementedError):
        pl.PrimitiveDesc(op, cpu, attr)


def test_lengths_that_come_at_run_time_may_join_into_a_known_one(cpu):
    late = md((RUNTIME_DIM, 3))
    pd = pl.PrimitiveDesc(pl.Concat([late, md((4, 3)), late], md((9, 3)), axis=0), cpu)
    verify(pd, descs={Arg.SRC: md((1, 3)), Arg.SRC_2: md((4, 3))})
    with pytest.raises(pl.InvalidArgumentsError, match="at least 4"):
        pl.PrimitiveDesc(pl.Concat([late, md((4, 3))], md((3, 3)), axis=0), cpu)


def test_channels_of_a_group_at_run_time_agree_with_the_bias(cpu):
    weights = md((17, RUNTIME_DIM, 5, 3), "s8")
    op = pl.ConvolutionForward(md((3, 85, 4), "s8"), weights, md((17,)))
    pd = pl.PrimitiveDesc(op, cpu, Attr(zero_points={Arg.WEIGHTS: 0b11}))
    verify(pd, descs={Arg.WEIGHTS: md((17, 1, 5, 3), "s8")})


def test_an_empty_tensor_leaves_no_trace_in_the_next_call(cpu_engine, set_threads):
    set_threads(1)
    for batch in (0, 90):
        op = pl.BatchNormalizationForward(md((batch, 16, 400), tag="aBc16b"), **TRAINING)
        verify(pl.PrimitiveDesc(op, cpu_engine))


def test_a_relu_cell_that_is_off_stops_a_nan_gradient(engine):
    op = pl.RnnStackForward(md((1, 1, 2)), cell="relu", hidden_size=3, **TRAINING)
    backward = pl.PrimitiveDesc(op, engine).backward()[0]
    outcome = verify(backward, {Arg.WORKSPACE: 0, Arg.DIFF_DST_LAYER: float("nan")})
    assert not outcome.outputs[Arg.DIFF_SRC_LAYER].any()


def test_a_nan_query_spoils_its_gradient_even_if_it_sees_no_key(cpu_engine):
    op = pl.SdpaForward(*[md((1, 1, 3, 4))] * 3, md((3, 1), "bool"), **TRAINING)
    (backward,) = pl.PrimitiveDesc(op, cpu_engine).backward()
    outcome = verify(backward, {Arg.QUERY: float("nan"), Arg.MASK: 0, Arg.WORKSPACE: 0})
    assert np.isnan(outcome.outputs[Arg.DIFF_QUERY]).all()


def test_a_descriptor_that_starts_in_half_a_byte_says_so():
    desc = md((5, 8), "s4").submemory((5, 7), (0, 1))
    assert repr(desc).endswith(".with_strides((8, 1), 1)")
