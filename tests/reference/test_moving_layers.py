"""Pins the references of the layers that only move, mix or reduce values to PyTorch."""

import pytest

import primlib as pl
from primlib import Arg
from tests.conformance.layouts import md
from tests.reference.test_basic_ops import F, assert_computes, normal, torch


def assert_both_ways(forward, inputs, dst):
    assert_computes(forward, inputs, {Arg.DST: dst})
    descs = {arg: md(tensor.shape, "f64") for arg, tensor in {**inputs, Arg.DST: dst}.items()}
    (backward,), diff_dst = forward.backward(descs), normal(*dst.shape).detach().cos()
    gradients = torch.autograd.grad(dst, list(inputs.values()), diff_dst)
    twins = [Arg[f"DIFF_{arg.name}"] for arg in inputs]
    given = {arg: x for arg, x in inputs.items() if arg in backward.roles}
    assert_computes(
        backward, {**given, Arg.DIFF_DST: diff_dst}, dict(zip(twins, gradients, strict=True))
    )


def f64(tensor):
    return md(tensor.shape, "f64")


def test_concat_and_sum():
    first, second = normal(2, 3, 4), normal(2, 3, 4).exp()
    sources, inputs = [f64(first)] * 2, {Arg.SRC: first, Arg.SRC_1: second}
    assert_computes(pl.Concat(sources, axis=-2), inputs, {Arg.DST: torch.cat([first, second], -2)})
    assert_computes(pl.Sum(sources, scales=(0.3, -2)), inputs, {Arg.DST: 0.3 * first - 2 * second})


def test_shuffle():
    src = normal(2, 12, 3)
    assert_both_ways(
        pl.ShuffleForward(f64(src), group_size=4), {Arg.SRC: src}, F.channel_shuffle(src, 3)
    )


def test_prelu():
    src, weights = normal(2, 5, 3), normal(1, 5, 1)
    inputs = {Arg.SRC: src, Arg.WEIGHTS: weights}
    assert_both_ways(
        pl.PreluForward(f64(src), f64(weights)), inputs, F.prelu(src, weights.flatten())
    )


@pytest.mark.parametrize(
    ("algorithm", "function"),
    [
        ("sum", lambda x: x.sum((0, 2))),
        ("mean", lambda x: x.mean((0, 2))),
        ("mul", lambda x: x.prod(2).prod(0)),
        ("min", lambda x: x.amin((0, 2))),
        ("max", lambda x: x.amax((0, 2))),
        ("norm_lp_sum", lambda x: torch.linalg.vector_norm(x, 3, (0, 2))),
        ("norm_lp_power_p_max", lambda x: torch.linalg.vector_norm(x, 3, (0, 2)) ** 3),
    ],
)
def test_reduction(algorithm, function):
    src = normal(2, 5, 3)
    op = pl.Reduction(f64(src), md((1, 5, 1), "f64"), algorithm=algorithm, p=3)
    assert_computes(op, {Arg.SRC: src}, {Arg.DST: function(src).reshape(1, 5, 1)})


@pytest.mark.parametrize(
    ("source", "result"), [((5,), (13,)), ((7, 1), (3, 4)), ((3, 4, 9), (7, 4, 1))]
)
@pytest.mark.parametrize(
    ("algorithm", "align_corners"),
    [("nearest", None), ("nearest_floor", None), ("linear", False), ("linear", True)],
)
def test_resampling(source, result, algorithm, align_corners):
    linear = ("linear", "bilinear", "trilinear")[len(source) - 1]
    mode = {"nearest": "nearest-exact", "nearest_floor": "nearest", "linear": linear}[algorithm]
    src = normal(2, 3, *source)
    dst = F.interpolate(src, result, mode=mode, align_corners=align_corners)
    op = pl.ResamplingForward(
        f64(src), f64(dst), algorithm=algorithm, align_corners=bool(align_corners)
    )
    assert_both_ways(op, {Arg.SRC: src}, dst)


@pytest.mark.parametrize("size", [1, 4, 5, 21])
def test_lrn_across_channels(size):
    src = normal(2, 7, 3)
    op = pl.LrnForward(f64(src), local_size=size, alpha=0.3, beta=0.6, k=2)
    assert_both_ways(op, {Arg.SRC: src}, F.local_response_norm(src, size, 0.3, 0.6, 2))


def test_lrn_within_a_channel():
    src = normal(2, 3, 6, 5)
    op = pl.LrnForward(f64(src), algorithm="within_channel", local_size=3, alpha=0.3)
    assert_both_ways(op, {Arg.SRC: src}, src * (1 + 0.3 * F.avg_pool2d(src**2, 3, 1, 1)) ** -0.75)
