"""What the reference cannot show of dropout: its statistics, and the gradients of PyTorch."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg
from primlib.testing import verify

IDENTITY = {"algorithm": "linear", "alpha": 1, "beta": 0}


def mask_of(engine, dims, rate, seed):
    op = pl.EltwiseForward(pl.MemoryDesc(dims, "f32"), **IDENTITY)
    pd = pl.PrimitiveDesc(op, engine, pl.Attr(dropout=rate, dropout_mask=True))
    return verify(pd, {Arg.DROPOUT_SEED: seed}).outputs[Arg.DROPOUT_MASK]


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_draws_are_independent_across_places_and_seeds(rate, cpu_engine):
    first, second = (mask_of(cpu_engine, (1 << 17,), rate, seed) for seed in (0, 1))
    five_sigmas = 5 / np.sqrt(first.size)
    assert abs(first.mean() - (1 - rate)) < five_sigmas / 2
    for other in (second, *(np.roll(first, lag) for lag in (1, 2, 16, 1023, 1024, 1025))):
        assert abs(np.corrcoef(first, other)[0, 1]) < five_sigmas


def test_backward_with_the_same_seed_matches_pytorch(engine):
    torch = pytest.importorskip("torch")
    src, diff_dst = np.random.default_rng(0).standard_normal((2, 3, 19, 37), np.float32)
    op = pl.EltwiseForward(src, algorithm="tanh", prop_kind="forward_training")
    forward = pl.PrimitiveDesc(op, engine, pl.Attr(dropout=0.25, dropout_mask=True))
    values = {Arg.SRC: src, Arg.DIFF_DST: diff_dst, Arg.DROPOUT_SEED: 7}
    outputs = verify(forward, values).outputs | verify(*forward.backward(), values).outputs

    x = torch.tensor(src, requires_grad=True)
    y = x.tanh() * torch.tensor(outputs[Arg.DROPOUT_MASK]) / 0.75
    y.backward(torch.tensor(diff_dst))
    np.testing.assert_allclose(outputs[Arg.DST], y.detach(), atol=1e-5)
    np.testing.assert_allclose(outputs[Arg.DIFF_SRC], x.grad, atol=1e-5)
