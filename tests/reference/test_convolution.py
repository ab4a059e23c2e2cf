"""Pins the convolution references, and their shape rules, to PyTorch in f64."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg, Attr
from primlib.core.problem import Problem, describe
from primlib.reference import compute
from tests.conformance.layouts import md
from tests.reference.test_basic_ops import F, assert_computes, like, normal, torch

# Groups, spatial sizes, kernel, strides, dilation, and the padding before and after.
WINDOWS = [
    (1, (9,), (3,), (1,), (1,), (1,), (1,)),
    (2, (11,), (2,), (3,), (2,), (4,), (0,)),
    (1, (7, 8), (3, 2), (2, 1), (1, 3), (0, 2), (1, 5)),
    (3, (9, 8), (1, 3), (2, 2), (1, 1), (-1, 1), (2, -2)),
    (2, (4, 5, 6), (2, 3, 1), (1, 2, 3), (2, 1, 1), (1, 0, 2), (0, 1, 2)),
]


def padded(x, before, after):
    return F.pad(x, [size for pair in zip(before[::-1], after[::-1], strict=True) for size in pair])


def assert_directions(name, x, w, b, y, parameters, dst=None):
    dy = normal(y.numel()).reshape(y.shape)
    dx, dw, db = torch.autograd.grad(y, (x, w, b), dy)
    inputs = {Arg.SRC: x, Arg.WEIGHTS: w, Arg.DIFF_DST: dy}
    forward = getattr(pl, f"{name}Forward")(like(x), like(w), like(b), dst, **parameters)
    assert_computes(forward, {**inputs, Arg.BIAS: b}, {Arg.DST: y})
    to_data, to_weights = forward.backward(describe(forward, Attr()).descs)
    assert_computes(to_data, inputs, {Arg.DIFF_SRC: dx})
    assert_computes(to_weights, inputs, {Arg.DIFF_WEIGHTS: dw, Arg.DIFF_BIAS: db})


@pytest.mark.parametrize("inputs", [1, 4])
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_convolution(window, inputs):
    groups, space, kernel, strides, dilation, before, after = window
    x, b = normal(2, groups * inputs, *space), normal(groups * 3)
    w = normal(*[groups] * (groups > 1), 3, inputs, *kernel)
    convolve = getattr(F, f"conv{len(space)}d")
    flat = w.reshape(-1, inputs, *kernel)
    y = convolve(padded(x, before, after), flat, b, strides, 0, dilation, groups)
    parameters = {"strides": strides, "dilation": dilation, "padding": before, "padding_r": after}
    assert_directions("Convolution", x, w, b, y, parameters)


@pytest.mark.parametrize("is_widened", [False, True])
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_deconvolution(window, is_widened):
    groups, space, kernel, strides, dilation, before, after = window
    x, w, b = normal(2, groups * 4, *space), normal(groups, 3, 4, *kernel), normal(groups * 3)
    extra = [(stride - 1) * is_widened for stride in strides]
    convolve = getattr(F, f"conv_transpose{len(space)}d")
    whole = convolve(x, w.transpose(1, 2).flatten(0, 1), None, strides, 0, extra, groups, dilation)
    y = padded(whole, np.negative(before), np.negative(after)) + b.reshape(-1, *[1] * len(space))
    parameters = {"strides": strides, "dilation": dilation, "padding": before, "padding_r": after}
    assert_directions("Deconvolution", x, w, b, y, parameters, like(y) if is_widened else None)


@pytest.mark.parametrize("mask", [0, 1, 2, 3])
def test_scales_of_grouped_weights(mask):
    x, w, src_scales = normal(2, 6, 5), normal(2, 4, 3, 2), normal(2, 1, 1)
    scales = normal(2 if mask & 1 else 1, 4 if mask & 2 else 1, 1, 1)
    inputs = {Arg.SRC: x, Arg.WEIGHTS: w}
    inputs |= {Arg.scales(Arg.SRC): src_scales, Arg.scales(Arg.WEIGHTS): scales}
    y = F.conv1d(x * src_scales, (w * scales).flatten(0, 1), groups=2)
    attr = Attr(scales={Arg.SRC: 1, Arg.WEIGHTS: mask})
    assert_computes(pl.ConvolutionForward(like(x), like(w)), inputs, {Arg.DST: y}, attr)


def test_winograds_bound_is_local():
    x, w, dy = (normal(*dims).detach() for dims in ((2, 3, 9, 8), (4, 3, 3, 3), (2, 4, 9, 8)))
    x[0, 1, 0, 0] = dy[1, 2, 5, 5] = 1e6
    src, weights, dst = (md(each.shape) for each in (x, w, dy))

    def peaks(data):
        return F.max_pool2d(data.abs().amax(1, keepdim=True), 3, 1, 1)

    windows = F.unfold(x.abs(), 3, padding=1).amax((0, 2)).reshape(3, 3, 3)
    inputs = {Arg.SRC: x.numpy(), Arg.WEIGHTS: w.numpy(), Arg.DIFF_DST: dy.numpy()}
    for op, totals, largest in (
        (pl.ConvolutionForward(src, weights, padding=1), w.abs().sum((1, 2, 3)), peaks(x)),
        (pl.ConvolutionBackwardData(dst, weights, padding=1), w.abs().sum((0, 2, 3)), peaks(dy)),
        (
            pl.ConvolutionBackwardWeights(src, dst, weights, padding=1),
            dy.abs().sum((0, 2, 3))[:, None],
            windows,
        ),
    ):
        problem = Problem(op, Attr(), describe(op, Attr()).descs)
        (result,) = compute(problem, inputs, "winograd").values()
        np.testing.assert_allclose(result.bound, 2e-5 * totals[..., None, None] * largest, 1e-6)
