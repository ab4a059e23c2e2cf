"""Inputs that have broken other libraries, across ops. Each op's own are in its table."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg, Attr, post
from primlib.testing import random_arguments, verify
from tests.conformance.cases.convolution import KINDS
from tests.conformance.cases.rnn import rnn
from tests.conformance.layouts import md

LAYERS = {
    **{
        f"{name}-{tag}": pl.ConvolutionForward(md(src, tag=tag), md(weights, tag="any"), **window)
        for name, (src, weights, window) in KINDS.items()
        for tag in ("abx", "axb")
    },
    "deconvolution": pl.DeconvolutionForward(md((1, 9, 5, 5)), md((19, 9, 4, 4)), strides=2),
    **{
        f"inner product-{rows}": pl.InnerProductForward(md((rows, 35)), md((70, 35), tag="any"))
        for rows in (1, 19)
    },
}


@pytest.mark.parametrize("op", LAYERS.values(), ids=LAYERS)
def test_a_fused_relu_keeps_nan(op, cpu_engine):
    for pd in pl.PrimitiveDesc.candidates(op, cpu_engine, Attr([post.eltwise("relu")])):
        assert np.isnan(verify(pd, {Arg.SRC: np.nan}).outputs[Arg.DST]).all()


@pytest.mark.parametrize(
    "op", [*LAYERS.values(), rnn("relu", (2, 3, 9, 35), has=())], ids=[*LAYERS, "rnn"]
)
def test_denormal_weights_are_flushed_and_the_mode_restored(op, cpu_engine):
    """Were they multiplied, many CPUs would take a hundred times as long."""
    for pd in pl.PrimitiveDesc.candidates(op, cpu_engine):
        tiny = {arg: 1e-41 if "WEIGHTS" in arg.name else 1e6 for arg in pd.problem.inputs}
        args = random_arguments(pd, tiny)
        pl.Primitive(pd).execute(pl.Stream(cpu_engine), args)
        assert not any(args[arg].read().any() for arg in pd.problem.outputs)
        assert np.float32(1e-41) * np.float32(2) > 0


def test_dst_is_refused_as_its_own_post_op_operand(engine):
    op = pl.Matmul(md((5, 3)), md((3, 7)))
    pd = pl.PrimitiveDesc(op, engine, Attr([post.binary("add", md((5, 7)))]))
    args = random_arguments(pd)
    with pytest.raises(pl.InvalidArgumentsError, match="overlaps"):
        pl.Primitive(pd).execute(pl.Stream(engine), args | {Arg.post_op(0): args[Arg.DST]})
