"""The references of layer, RMS and group normalisation give PyTorch's values."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg
from primlib.reference import compute
from primlib.testing import random_inputs
from tests.conformance.layouts import md

torch = pytest.importorskip("torch")
functional = torch.nn.functional

SRC, VECTOR = md((3, 6, 6), "f64"), md((6,), "f64")
FIELDS = {"src": SRC, "scale": VECTOR, "epsilon": 0.01, "prop_kind": "forward_training"}
PAIRS = {
    "layer": (
        pl.LayerNormalizationForward(shift=VECTOR, **FIELDS),
        lambda x, scale, shift: functional.layer_norm(x, (6,), scale, shift, 0.01),
    ),
    "rms": (
        pl.LayerNormalizationForward(shift=VECTOR, rms=True, **FIELDS),
        lambda x, scale, shift: functional.rms_norm(x, (6,), scale, 0.01) + shift,
    ),
    "group": (
        pl.GroupNormalizationForward(shift=VECTOR, groups=2, **FIELDS),
        lambda x, scale, shift: functional.group_norm(x, 2, scale, shift, 0.01),
    ),
}


@pytest.mark.parametrize(("op", "function"), PAIRS.values(), ids=PAIRS)
def test_the_reference_gives_pytorchs_values(op, function, cpu):
    pd = pl.PrimitiveDesc(op, cpu)
    (backward,) = pd.backward()
    values = random_inputs(backward, seed=1) | random_inputs(pd)
    for each in (pd, backward):
        values |= {arg: result.values for arg, result in compute(each.problem, values).items()}

    leaves = [torch.tensor(values[arg]).requires_grad_() for arg in (Arg.SRC, Arg.SCALE, Arg.SHIFT)]
    with torch.enable_grad():
        dst = function(*leaves)
    gradients = torch.autograd.grad(dst, leaves, torch.tensor(values[Arg.DIFF_DST]))
    args = Arg.DST, Arg.DIFF_SRC, Arg.DIFF_SCALE, Arg.DIFF_SHIFT
    for arg, theirs in zip(args, (dst.detach(), *gradients), strict=True):
        np.testing.assert_allclose(values[arg], theirs, rtol=1e-9, atol=1e-12)
