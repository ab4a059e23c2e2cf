"""The 8-bit floats and the 4-bit types, held to ml_dtypes."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg, Attr, Memory, MemoryDesc, Quant, post
from primlib.core.dtypes import NIBBLE_TYPES, WIDENED, numpy_type
from primlib.testing import verify

FLOATS = [dtype for dtype, wide in WIDENED.items() if wide == "f32"]


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_round_as_ml_dtypes_does(dtype, engine):
    # Every tie of these types is a bf16; a bit to either side of it breaks the tie.
    bits = (np.arange(0, 2**16, 8, dtype=np.uint32) << 16)[:, None] + np.uint32([0, 1, 2**32 - 1])
    values = bits.view(np.float32)
    memory = Memory(MemoryDesc(values.shape, dtype), engine)
    memory.write(values)
    with np.errstate(all="ignore"):
        expected = values.astype(numpy_type(dtype))
    np.testing.assert_array_equal(memory.read().view(np.uint8), expected.view(np.uint8))
    widened = memory.to(MemoryDesc(values.shape, "f32")).read()
    np.testing.assert_array_equal(widened, expected.astype(np.float32))


@pytest.mark.parametrize(
    ("dtype", "raw"), [("s4", [0x20, 0x78, 0x70, 0x0E]), ("u4", [0x20, 0xF0, 0x80, 0x00])]
)
@pytest.mark.parametrize("given", [np.float32, np.float64])
def test_integers_saturate_and_lie_low_nibble_first(dtype, raw, given, engine):
    memory = Memory(MemoryDesc((7,), dtype), engine)
    memory.write(np.array([0.5, 1.5, -300, np.inf, np.nan, 7.5, -2.5], given))
    assert memory.desc.nbytes == 4
    assert memory.raw.tolist() == raw


@pytest.mark.parametrize("dtype", NIBBLE_TYPES)
def test_a_part_leaves_the_other_half_of_its_bytes_alone(dtype, engine):
    whole = Memory(MemoryDesc((3, 5), dtype), engine)
    expected = np.ones((3, 5), np.float32)
    whole.write(expected)
    for value, (dims, at) in enumerate([((2, 2), (1, 2)), ((1, 3), (0, 0))], 2):
        Memory(whole.desc.submemory(dims, at), engine, whole).write(np.full(dims, value, "f4"))
        expected[at[0] : at[0] + dims[0], at[1] : at[1] + dims[1]] = value
    np.testing.assert_array_equal(whole.read().astype(np.float32), expected)


@pytest.mark.parametrize("dtype", WIDENED)
def test_an_array_is_viewed_in_place(dtype):
    array = np.ones((3, 4), np.float32).astype(numpy_type(dtype))
    Memory.from_array(array[::-1, 1::2]).write([[2, 2], [4, 4], [1, 2]])
    assert array.astype(np.float32).tolist() == [[1, 1, 1, 2], [1, 4, 1, 4], [1, 2, 1, 2]]


@pytest.mark.parametrize("dtype", ["f8_e4m3", "f8_e5m2", "e8m0"])
def test_bytes_travel_by_dlpack(dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([0.5, 4.0]).to(getattr(torch, numpy_type(dtype).name))
    memory = Memory.from_array(tensor)
    assert memory.desc.dtype == dtype
    assert torch.from_dlpack(memory).float().tolist() == [0.5, 4.0]


@pytest.mark.parametrize("dtype", ["f8_e4m3", "f4_e2m1", "s4"])
def test_the_adapter_gives_them_to_other_ops(dtype, engine):
    desc = MemoryDesc((3, 19, 5), dtype, "aBc8b")
    attr = Attr([post.sum(dtype=dtype), post.binary("add", MemoryDesc((19, 1), "u4"))])
    pd = pl.PrimitiveDesc(pl.Binary(desc, desc, desc, algorithm="sub"), engine, attr)
    assert "reference" not in pd.impl_name
    verify(pd)


@pytest.mark.parametrize(
    ("dtype", "scale_type"), [("u4", "f16"), ("s4", "f8_e4m3"), ("f4_e2m1", "e8m0")]
)
def test_groups_have_narrow_scales_and_zero_points(dtype, scale_type, engine):
    narrow, wide = MemoryDesc((12, 7), dtype, "ba"), MemoryDesc((12, 7), "f32")
    scales, zero_points = Quant(3, (4, 1), scale_type), Quant(3, (4, 1), "s4")
    for op, arg in ((pl.Reorder(narrow, wide), Arg.SRC), (pl.Reorder(wide, narrow), Arg.DST)):
        attr = Attr(scales={arg: scales}, zero_points={arg: zero_points})
        assert not verify(pl.PrimitiveDesc(op, engine, attr)).is_mistrusted
