"""What the conformance tables cannot say of a convolution: sweeps, and sizes at run time."""

import itertools

import numpy as np
import pytest

import primlib as pl
from primlib import RUNTIME_DIM, Arg
from primlib.testing import verify
from tests.conformance.cases.convolution import directions, forward
from tests.conformance.layouts import md


@pytest.mark.large
@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_ones_give_144_at_every_small_size(algorithm, engine):
    src, weights = md((1, 16, RUNTIME_DIM, RUNTIME_DIM), tag="nhwc"), md((16, 16, 3, 3), tag="any")
    pd = pl.PrimitiveDesc(pl.ConvolutionForward(src, weights, algorithm=algorithm), engine)
    primitive, stream = pl.Primitive(pd), pl.Stream(engine)
    packed = pd.pack(Arg.WEIGHTS, np.ones(weights.dims))
    for height, width in itertools.product(range(3, 21), repeat=2):
        image = pd.pack(Arg.SRC, np.ones((1, 16, height, width)))
        result = pd.pack(Arg.DST, np.full((1, 16, height - 2, width - 2), np.nan))
        primitive.execute(stream, {Arg.SRC: image, Arg.WEIGHTS: packed, Arg.DST: result})
        stream.wait()
        np.testing.assert_allclose(result.read(), 144, 2e-5 * (algorithm == "winograd"))


@pytest.mark.parametrize("op", [pl.ConvolutionForward, pl.DeconvolutionForward])
@pytest.mark.parametrize(
    ("data_axes", "weight_axes"),
    [((0, 2, 3), ()), ((3,), (4,)), ((1,), (0,)), ((1,), (1, 2)), (range(4), range(5))],
    ids=["image", "kernel", "groups", "channels", "all"],
)
def test_any_size_may_come_at_run_time(op, data_axes, weight_axes, cpu):
    def unsized(desc):
        axes = {4: data_axes, 5: weight_axes, 1: [0] * (1 in data_axes)}[desc.rank]
        dims = [RUNTIME_DIM if axis in axes else size for axis, size in enumerate(desc.dims)]
        return md(dims, tag="any")

    layer = forward((2, 6, 9, 8), (2, 5, 3, 3, 2), {"strides": 2, "padding": 1}, op=op)
    for case in directions(layer):
        tensors = case.op.tensors()
        pd = case.with_tensors({arg: unsized(desc) for arg, desc in tensors.items()}).pd(cpu)
        verify(pd, descs={arg: desc.with_tag(pd.args[arg].tag) for arg, desc in tensors.items()})


def test_a_dst_of_the_wrong_size_is_refused_at_run_time(cpu):
    weights = np.ones((1, 1, 3), np.float32)
    pd = pl.PrimitiveDesc(pl.ConvolutionForward(md((1, 1, RUNTIME_DIM)), weights), cpu)
    src, dst = np.ones((2, 1, 1, 9), np.float32)
    with pytest.raises(pl.InvalidArgumentsError, match=r"expected \(1, 1, 7\)"):
        pl.Primitive(pd).execute(pl.Stream(cpu), {Arg.SRC: src, Arg.WEIGHTS: weights, Arg.DST: dst})
    assert (dst == 1).all()


def test_winograd_needs_a_3x3_kernel(cpu):
    op = pl.ConvolutionForward(md((1, 8, 9, 9)), md((8, 8, 5, 5)), algorithm="winograd")
    with pytest.raises(pl.UnimplementedError, match="3x3"):
        pl.PrimitiveDesc(op, cpu)
