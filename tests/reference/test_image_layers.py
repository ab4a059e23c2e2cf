"""Pins the references of binary, pooling and batch normalisation to PyTorch in f64."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg, Attr
from primlib.core.problem import Problem, describe
from primlib.reference import compute
from tests.conformance.cases.batch_normalization import TRAINING, forward
from tests.conformance.cases.binary import ALGORITHMS
from tests.reference.test_basic_ops import F, assert_computes, like, normal, torch


def assert_trains(op, inputs, dst, statistics=()):
    """Forward gives `dst`; backward, on forward's own outputs, gives autograd's gradients."""
    problem = Problem(op, Attr(), describe(op, Attr()).descs)
    results = compute(problem, {arg: x.detach().numpy() for arg, x in inputs.items()})
    outputs = {arg: torch.tensor(each.values) for arg, each in results.items()}
    for arg, expected in {Arg.DST: dst, **dict(statistics)}.items():
        np.testing.assert_allclose(outputs[arg], expected.detach(), 1e-11, 1e-14)
    diff_dst = normal(*dst.shape).cos()
    wanted = {Arg[f"DIFF_{arg.name}"]: x for arg, x in inputs.items() if x.requires_grad}
    gradients = dict(zip(wanted, torch.autograd.grad(dst, wanted.values(), diff_dst), strict=True))
    (backward,) = op.backward(problem.descs)
    assert_computes(backward, {**inputs, **outputs, Arg.DIFF_DST: diff_dst}, gradients)


@pytest.mark.parametrize("algorithm", [*ALGORITHMS, "select"])
def test_binary(algorithm):
    x, y = normal(4, 1, 5).round() + 0.5, normal(3, 1).round() + 0.5
    inputs = {Arg.SRC: x, Arg.SRC_1: y}
    if algorithm == "select":
        inputs[Arg.SRC_2] = normal(3, 5).relu()
        expected = torch.where(inputs[Arg.SRC_2] != 0, x, y)
    else:
        expected = getattr(torch, algorithm)(x, y)
    op = pl.Binary(**{arg.name.lower(): like(x) for arg, x in inputs.items()}, algorithm=algorithm)
    assert_computes(op, inputs, {Arg.DST: expected})


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("algorithm", ["max", "avg_include_padding", "avg_exclude_padding"])
@pytest.mark.parametrize(
    ("sizes", "kernel", "strides", "padding", "dilation"),
    [
        ((10,), 3, 2, 1, 2),
        ((5,), 2, 2, 1, 1),
        ((9, 12), (2, 5), (3, 2), (0, 2), (2, 1)),
        ((7, 7), 7, None, 0, 1),
        ((4, 6, 7), 3, (1, 2, 3), 1, 1),
    ],
)
def test_pooling(sizes, kernel, strides, padding, dilation, algorithm, ceil_mode):
    x = normal(2, 3, *sizes).round().detach().requires_grad_()  # Maxima often tie.
    window = {"kernel": kernel, "strides": strides, "padding": padding, "ceil_mode": ceil_mode}
    if algorithm == "max":
        window["dilation"] = dilation
        y = getattr(F, f"max_pool{len(sizes)}d")(x, kernel, strides, padding, dilation, ceil_mode)
    else:
        counts = algorithm == "avg_include_padding"
        y = getattr(F, f"avg_pool{len(sizes)}d")(x, kernel, strides, padding, ceil_mode, counts)
    op = pl.PoolingForward(like(x), algorithm=algorithm, **window, **TRAINING)
    assert_trains(op, {Arg.SRC: x}, y)


@pytest.mark.parametrize("flags", ["", "CH", "GCH", "CR", "CHA", "GA"])
@pytest.mark.parametrize("dims", [(6, 3), (2, 3, 4, 5)])
def test_batch_normalization(dims, flags):
    x, (scale, shift, mean, deviation) = normal(*dims), normal(4, 3)
    given = {
        "C": (Arg.SCALE, scale),
        "H": (Arg.SHIFT, shift),
        "A": (Arg.SRC_1, normal(*dims).sin()),
    }
    inputs = {Arg.SRC: x, **dict(given[flag] for flag in given if flag in flags)}
    variance, own_mean = torch.var_mean(x, (0, *range(2, x.ndim)), correction=0)
    statistics = {Arg.MEAN: own_mean, Arg.VARIANCE: variance}
    if "G" in flags:
        inputs |= {Arg.MEAN: mean.detach(), Arg.VARIANCE: deviation.detach() ** 2}
        statistics = {}
    parameters = (inputs.get(arg) for arg in (Arg.MEAN, Arg.VARIANCE, Arg.SCALE, Arg.SHIFT))
    y = F.batch_norm(x, *parameters, training="G" not in flags, eps=0.25) + inputs.get(Arg.SRC_1, 0)
    op = forward(like(x), flags, epsilon=0.25, **TRAINING)
    assert_trains(op, inputs, y.relu() if op.fuse_relu else y, statistics)
