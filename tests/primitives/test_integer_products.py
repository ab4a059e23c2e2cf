"""What the table of integer products cannot show: outside values, and agreement between CPUs."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg, Attr, Quant, _native
from tests.conformance.case import Case
from tests.conformance.cases.integer_convolution import layer, requantised
from tests.conformance.cases.integer_product import PER_CHANNEL, RELU, product
from tests.conformance.layouts import md

_GROUPS = {Arg.WEIGHTS: Quant(3, (32, 1))}


@pytest.mark.parametrize(
    ("types", "attr"),
    [
        ("u8 s8 u8", Attr([RELU], {**PER_CHANNEL, Arg.DST: 0}, {Arg.SRC: 0, Arg.DST: 0})),
        ("s8 u8 f32", Attr(scales=_GROUPS, zero_points=_GROUPS)),
        ("f32 s8 f32", Attr(scales={Arg.WEIGHTS: 2}, dynamic_quantization=True)),
    ],
)
def test_every_instruction_set_and_layout_gives_the_same_bits(types, attr):
    results = [
        case.verify(case.pd(pl.Engine("cpu", isa=isa))).outputs[Arg.DST]
        for isa in pl.Engine.isas()
        for tag in ("any", "ab", "ba")
        for case in [Case(product(20, 288, 150, types, tag, md((150,))), attr)]
    ]
    assert len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize("channels", [19, 300, 1100])
@pytest.mark.parametrize("dst", ["u8", "f32"])
def test_a_convolution_has_the_same_bits_however_it_is_sliced(channels, dst):
    kind = (1, channels, 4, 5), (40, channels, 3, 3), {"padding": 1}
    case = requantised(layer(kind, f"s8 s8 {dst}"))
    results = [case.verify(case.pd(pl.Engine("cpu", isa=isa))) for isa in pl.Engine.isas()]
    assert len({each.outputs[Arg.DST].tobytes() for each in results}) == 1


@pytest.mark.needs_every_isa
def test_a_cpu_without_the_dot_product_takes_an_older_instruction_set(cpu, monkeypatch):
    monkeypatch.setattr(_native, "multiplies_bytes", lambda: False)
    case = Case(product(11, 211, 77, "u8 s8 s32"))  # Sizes that no cached descriptor has.
    pd = case.pd(cpu)
    assert pd.impl_name in ("avx2:integers", "portable:integers")
    case.verify(pd)


def test_a_quantised_layer_is_that_of_pytorch(cpu):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (9, 70), np.uint8), rng.integers(-128, 128, (33, 70), np.int8)
    scales, zero_points = rng.uniform(1e-3, 2e-3, (33, 1)), rng.integers(-9, 9, (33, 1))
    bias = rng.standard_normal(33)
    values = {
        Arg.SRC: x,
        Arg.WEIGHTS: w,
        Arg.BIAS: bias,
        Arg.scales(Arg.SRC): 0.25,
        Arg.zero_points(Arg.SRC): 120,
        Arg.scales(Arg.WEIGHTS): scales,
        Arg.zero_points(Arg.WEIGHTS): zero_points,
        Arg.scales(Arg.DST): 0.5,
        Arg.zero_points(Arg.DST): 100,
    }
    masks = {Arg.SRC: 0, Arg.WEIGHTS: 1, Arg.DST: 0}
    op = pl.InnerProductForward(x, w, md((33,)), md((9, 33), "u8"))
    case = Case(op, Attr((), masks, masks), values=values)
    ours = case.verify(case.pd(cpu)).outputs[Arg.DST]

    real = map(torch.tensor, (0.25 * (x - 120.0), scales * (w - zero_points), bias))
    theirs = torch.fake_quantize_per_tensor_affine(
        torch.nn.functional.linear(*real).float(), 0.5, 100, 0, 255
    )
    np.testing.assert_array_equal(0.5 * (ours - 100.0), theirs)
