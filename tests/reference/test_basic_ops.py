"""Pins the reference to PyTorch in f64, since it would agree with its own mistakes."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg, Attr, Quant, post
from primlib.core.algorithms import USE_DST
from primlib.core.problem import Problem, describe
from primlib.reference import compute
from tests.conformance.cases.eltwise import FUNCTIONS
from tests.conformance.cases.selective_inner_product import directions as selective_directions
from tests.conformance.cases.selective_inner_product import selection
from tests.conformance.layouts import md

torch = pytest.importorskip("torch")
F = torch.nn.functional

TORCH_FUNCTIONS = {
    "clip": lambda x, a, b: x.clamp(a, b),
    "clip_v2": lambda x, a, b: F.hardtanh(x, a, b),
    "elu": lambda x, a, b: F.elu(x, a),
    "gelu_erf": lambda x, a, b: F.gelu(x),
    "gelu_tanh": lambda x, a, b: F.gelu(x, approximate="tanh"),
    "hardsigmoid": lambda x, a, b: F.hardtanh(a * x + b, 0, 1),
    "hardswish": lambda x, a, b: x * F.hardtanh(a * x + b, 0, 1),
    "hardshrink": lambda x, a, b: F.hardshrink(x, a),
    "huber": lambda x, a, b: b * F.huber_loss(x, torch.zeros_like(x), "none", a),
    "softshrink": lambda x, a, b: F.softshrink(x, a),
    "threshold": lambda x, a, b: F.threshold(x, a, b),
    "linear": lambda x, a, b: a * x + b,
    "logistic": lambda x, a, b: x.sigmoid(),
    "mish": lambda x, a, b: F.mish(x),
    "pow": lambda x, a, b: a * x**b,
    "relu": lambda x, a, b: F.leaky_relu(x, a) if a else x.relu(),
    "soft_relu": lambda x, a, b: F.softplus(x, a, threshold=500),
    "swish": lambda x, a, b: F.silu(a * x) / a,
}


def normal(*dims):
    return torch.tensor(np.random.default_rng(dims).normal(0, 2, dims), requires_grad=True)


def assert_computes(op, inputs, outputs, attr=None):
    attr = attr or Attr()
    problem = Problem(op, attr, describe(op, attr).descs)
    results = compute(problem, {arg: x.detach().numpy() for arg, x in inputs.items()})
    assert results.keys() == outputs.keys()
    for arg, tensor in outputs.items():
        np.testing.assert_allclose(results[arg].values, tensor.detach(), 1e-11, 1e-14)
        assert results[arg].values.shape == tensor.shape


def like(tensor):
    return md(tensor.shape, "f64")


def torch_function(op):
    name, alpha, beta = op.function
    return lambda x: TORCH_FUNCTIONS.get(name, lambda x, a, b: getattr(x, name)())(x, alpha, beta)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda each: "-".join(map(str, each.values())))
def test_eltwise(function):
    x = torch.cat([normal(200), torch.tensor([30.0, -30.0, 1e-9])])
    op = pl.EltwiseForward(like(x), **function)
    y, dy = torch_function(op)(x), normal(len(x))
    assert_computes(op, {Arg.SRC: x}, {Arg.DST: y})
    if op.algorithm != "round":
        inputs = {Arg.DST: y} if op.algorithm.endswith(USE_DST) else {Arg.SRC: x}
        (dx,) = torch.autograd.grad(y, x, dy)
        backward = pl.EltwiseBackward(like(x), like(x), **function)
        assert_computes(backward, {**inputs, Arg.DIFF_DST: dy}, {Arg.DIFF_SRC: dx})
    lowest = -1 if op.algorithm == "pow" and abs(op.beta) == 0.5 else -np.inf
    special = torch.tensor([np.nan, np.inf, lowest, 0], dtype=torch.float64)
    op = pl.EltwiseForward(like(special), **function)
    # One value at a time: PyTorch's vector code for GELU takes infinity to NaN.
    results = torch.stack([torch_function(op)(value) for value in special])
    assert_computes(op, {Arg.SRC: special}, {Arg.DST: results})


@pytest.mark.parametrize(
    ("algorithm", "function"),
    [("hardsigmoid", F.hardsigmoid), ("hardswish", F.hardswish), ("swish", F.silu), ("elu", F.elu)],
)
def test_the_usual_forms(algorithm, function):
    x = normal(99)
    op = pl.EltwiseForward(like(x), algorithm=algorithm)
    assert_computes(op, {Arg.SRC: x}, {Arg.DST: function(x)})


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(
    ("algorithm", "function"), [("softmax", F.softmax), ("logsoftmax", F.log_softmax)]
)
def test_softmax(algorithm, function, axis):
    x, dy = normal(4, 5, 6), normal(120).reshape(4, 5, 6)
    y, parameters = function(x, axis), {"axis": axis, "algorithm": algorithm}
    gradients = {Arg.DIFF_SRC: torch.autograd.grad(y, x, dy)[0]}
    op = pl.SoftmaxBackward(like(x), like(x), **parameters)
    assert_computes(op, {Arg.DST: y, Arg.DIFF_DST: dy}, gradients)
    x = x.detach() + 800
    x[0, 0, 0], x[1, 1, 1], x[2, 2, 2], x[3] = np.nan, np.inf, -np.inf, -np.inf
    op = pl.SoftmaxForward(like(x), **parameters)
    assert_computes(op, {Arg.SRC: x}, {Arg.DST: function(x, axis)})


def test_softmax_scales_its_source_first():
    x, scale = (normal(4, 5) * 9).to(torch.int8), torch.tensor([[-0.25]])
    op = pl.SoftmaxForward(md((4, 5), "s8"), md((4, 5)), axis=1)
    inputs, y = {Arg.SRC: x, Arg.scales(Arg.SRC): scale}, F.softmax(x.double() * -0.25, 1)
    assert_computes(op, inputs, {Arg.DST: y}, Attr(scales={Arg.SRC: 0}))


def test_matmul_with_every_kind_of_attribute():
    x, w, b, old = normal(2, 1, 4, 5), normal(3, 5, 6), normal(6), normal(2, 3, 4, 6)
    operands = [normal(4, 1), normal(1, 3, 1, 1), normal(1, 6)]
    keep, scale, dst_scale = normal(4, 6) > 0, normal(1, 1, 6), normal(1, 1, 1, 1)
    chain = [post.binary("sub", like(operands[0])), post.prelu(2)]
    chain += [post.select(like(operands[2]), keep), post.sum(0.3, 2), post.eltwise("tanh")]
    attr = Attr(chain, {Arg.DST: 0, Arg.WEIGHTS: 4}, {Arg.DST: 0})
    inputs = {Arg.SRC: x, Arg.WEIGHTS: w, Arg.BIAS: b, Arg.DST: old, Arg.post_op_condition(2): keep}
    inputs |= {Arg.post_op(index): operand for index, operand in enumerate(operands)}
    inputs |= {Arg.scales(Arg.WEIGHTS): scale, Arg.scales(Arg.DST): dst_scale}
    inputs[Arg.zero_points(Arg.DST)] = torch.full((1, 1, 1, 1), 7, dtype=torch.int32)
    y = F.prelu(x @ (w * scale) + b - operands[0], operands[1].flatten())
    y = (torch.where(keep, y, operands[2]) + 0.3 * (old - 2)).tanh() / dst_scale + 7
    assert_computes(pl.Matmul(like(x), like(w), like(b)), inputs, {Arg.DST: y}, attr)


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "div", "min", "max", "ge", "gt", "le", "lt", "eq", "ne"]
)
def test_binary_post_ops(name):
    y = torch.tensor([np.nan, -np.inf, -2, 0, 3, np.inf], dtype=torch.float64)
    x = y[:, None].repeat(1, 6)
    op, attr = pl.EltwiseForward(like(x), algorithm="linear"), Attr([post.binary(name, like(y))])
    assert_computes(op, {Arg.SRC: x, Arg.post_op(0): y}, {Arg.DST: getattr(x, name)(y)}, attr)


def test_inner_product():
    x, w, b, dy = normal(4, 3, 2), normal(5, 3, 2), normal(5), normal(4, 5)
    y = F.linear(x.flatten(1), w.flatten(1), b)
    dx, dw, db = torch.autograd.grad(y, (x, w, b), dy)
    inputs = {Arg.SRC: x, Arg.WEIGHTS: w, Arg.DIFF_DST: dy}
    forward = pl.InnerProductForward(like(x), like(w), like(b))
    assert_computes(forward, {**inputs, Arg.BIAS: b}, {Arg.DST: y})
    assert_computes(pl.InnerProductBackwardData(like(y), like(w)), inputs, {Arg.DIFF_SRC: dx})
    op = pl.InnerProductBackwardWeights(like(x), like(y), None, like(b))
    assert_computes(op, inputs, {Arg.DIFF_WEIGHTS: dw, Arg.DIFF_BIAS: db})


def test_reorder_dequantises_by_groups():
    q, scales = (normal(4, 6) * 20).to(torch.int8), normal(4, 2)
    zero_points = torch.tensor([[1], [-2], [3], [0]], dtype=torch.int32)
    attr = Attr(scales={Arg.SRC: Quant(3, (3,), "f64")}, zero_points={Arg.SRC: 1})
    inputs = {Arg.SRC: q, Arg.scales(Arg.SRC): scales, Arg.zero_points(Arg.SRC): zero_points}
    real = (q - zero_points) * scales.repeat_interleave(3, 1)
    assert_computes(pl.Reorder(md((4, 6), "s8"), like(q)), inputs, {Arg.DST: real}, attr)


@pytest.mark.parametrize(("dims", "batch_axis"), [((4, 3), 0), ((4, 3, 2), -2), ((5,), 0)])
def test_mse(dims, batch_axis):
    x, target = normal(*dims), normal(2, *dims)[0]
    squares = F.mse_loss(x, target, reduction="none").movedim(batch_axis, 0)
    losses = (squares.flatten(1) if len(dims) > 1 else squares[None]).sum(1) / 2
    inputs, gradient = {Arg.SRC: x, Arg.TARGET: target}, torch.autograd.grad(losses.mean(), x)[0]
    for op, outputs in (
        (pl.MseForward, {Arg.DST: losses}),
        (pl.MseBackward, {Arg.DIFF_SRC: gradient}),
    ):
        assert_computes(op(like(x), like(x), batch_axis=batch_axis), inputs, outputs)


@pytest.mark.parametrize("softmax", [False, True])
@pytest.mark.parametrize("rows", [[[4, 0, 4], [], [1], [0, 2]], [list(range(5))] * 4])
def test_selective_inner_product(rows, softmax):
    x, w, b = normal(4, 3), normal(5, 3), normal(5)

    def picked(dense):
        parts = [
            dense[n, row].softmax(0) if softmax else dense[n, row] for n, row in enumerate(rows)
        ]
        return F.pad(torch.cat(parts), (0, 2))

    y = picked(F.linear(x, w, b))
    dy = normal(len(y))
    dx, dw, db = torch.autograd.grad(y, (x, w, b), dy)
    inputs = {arg: torch.tensor(each) for arg, each in selection(rows, len(y)).items()}
    inputs |= {Arg.SRC: x, Arg.WEIGHTS: w, Arg.BIAS: b, Arg.DST: y, Arg.DIFF_DST: dy}
    cases = selective_directions(*map(like, (x, w, b, y)), softmax)
    outputs = {Arg.DST: y}, {Arg.DIFF_SRC: dx}, {Arg.DIFF_WEIGHTS: dw, Arg.DIFF_BIAS: db}
    for case, expected in zip(cases, outputs, strict=True):
        assert_computes(case.op, inputs, expected)
    activated = {Arg.DST: picked(F.linear(x, w, b).tanh())}
    assert_computes(cases[0].op, inputs, activated, Attr([post.eltwise("tanh")]))
