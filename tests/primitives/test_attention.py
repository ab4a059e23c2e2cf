"""What attention's table cannot say: PyTorch's values, bad lengths, chunks and memory."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg
from primlib.reference import compute
from primlib.testing import Trial, random_inputs, verify
from tests.conformance.cases.sdpa import backward_of, forward
from tests.conformance.layouts import md


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"scale": 0.7, "causal": "top_left"},
        {"causal": "bottom_right"},
        {"mask": md((2, 1, 5, 9), "f64")},
        {"mask": md((5, 9), "bool")},
        {"kv_lengths": md((2,), "s32")},
    ],
    ids=str,
)
def test_the_reference_gives_pytorchs_values(fields, cpu):
    torch = pytest.importorskip("torch")
    op = forward(5, 9, (4, 3), (6, 2), batch=2, dtype="f64", **fields)
    pds = [pl.PrimitiveDesc(each, cpu) for each in (op, backward_of(op))]
    inputs = random_inputs(pds[1])
    ours = compute(pds[0].problem, inputs) | compute(pds[1].problem, inputs)

    mask = torch.tensor(inputs[Arg.MASK]) if op.mask else None
    if op.causal == "bottom_right":
        mask = torch.ones(5, 9, dtype=torch.bool).tril(4)
    if op.kv_lengths:
        mask = torch.arange(9) < torch.tensor(inputs[Arg.KV_LENGTHS]).view(2, 1, 1, 1)
    factors = [
        torch.tensor(inputs[Arg[name]]).requires_grad_() for name in ("QUERY", "KEY", "VALUE")
    ]
    with torch.enable_grad():
        dst = torch.nn.functional.scaled_dot_product_attention(
            *factors, mask, is_causal=op.causal == "top_left", scale=op.scale, enable_gqa=True
        )
    gradients = torch.autograd.grad(dst, factors, torch.tensor(inputs[Arg.DIFF_DST]))
    args = Arg.DST, Arg.DIFF_QUERY, Arg.DIFF_KEY, Arg.DIFF_VALUE
    for arg, theirs in zip(args, (dst.detach(), *gradients), strict=True):
        np.testing.assert_allclose(ours[arg].values, theirs, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("length", [-1, 10])
@pytest.mark.parametrize("queries", [1, 20])
def test_a_bad_length_is_refused_before_anything_is_written(queries, length, engine):
    op = forward(queries, 9, batch=2, kv_lengths=md((2,), "s32"))
    for each in (op, backward_of(op)):
        trial = Trial(pl.PrimitiveDesc(each, engine), {Arg.KV_LENGTHS: [9, length]})
        with pytest.raises(pl.InvalidArgumentsError, match=rf"kv_lengths\[1\] is {length}"):
            trial.execute()
        trial.check_untouched()


def test_an_unfilled_cache_reaches_no_gradient(engine):
    op = backward_of(forward(3, 9, kv_lengths=md((1,), "s32")))
    pd = pl.PrimitiveDesc(op, engine)
    inputs = random_inputs(pd, seed=1)
    length = inputs[Arg.KV_LENGTHS][0] = 4
    inputs[Arg.KEY][:, :, length:] = inputs[Arg.VALUE][:, :, length:] = np.nan
    assert all(np.isfinite(each).all() for each in verify(pd, inputs).outputs.values())


@pytest.mark.parametrize("most_scores", [1, 40, 150, 400])
@pytest.mark.parametrize("causal", ["top_left", "bottom_right"])
def test_chunks_on_the_gpu(causal, most_scores, gpu, monkeypatch):
    monkeypatch.setattr("primlib.gpu.sdpa._MOST_SCORES", most_scores)
    monkeypatch.setattr("primlib.gpu.sdpa._LOWEST_SLAB", 4)
    tensors = {"mask": md((2, 4, 7, 9)), "kv_lengths": md((2,), "s32")}
    op = forward(7, 9, 4, (4, 2), batch=2, causal=causal, **tensors)
    for each in (op, backward_of(op)):
        verify(pl.PrimitiveDesc.candidates(each, gpu)[0])
