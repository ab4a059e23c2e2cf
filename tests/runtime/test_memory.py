import gc
import weakref
from typing import get_args

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import primlib as pl
from primlib import Memory
from primlib.core.dtypes import NIBBLE_TYPES, DataType, numpy_type
from primlib.testing import check_zero_tail, dirty_padding
from tests.conformance.layouts import md, random_dims, random_layout
from tests.core.addresses import offsets_by_tag

GRID = np.arange(24).reshape(2, 3, 4)
VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.swapaxes(0, 2),
    "gaps": lambda x: x[:, 1:, ::2],
    "scalar": lambda x: x[1, 1, 1, ...],
    "empty": lambda x: x[:, :0],
}


@pytest.mark.parametrize("dtype", get_args(DataType))
def test_write_and_read_keep_every_bit(dtype, engine):
    rng, stored = np.random.default_rng(0), numpy_type(dtype)
    for _ in range(12):
        desc = random_layout(rng, random_dims(rng, rng.integers(1, 4)), dtype, is_output=True)
        codes = 2 if dtype == "bool" else 16 if dtype in NIBBLE_TYPES else 256
        noise = rng.integers(codes, size=desc.size * stored.itemsize)
        values = noise.astype(np.uint8).view(stored).reshape(desc.dims)
        memory = Memory(desc, engine)
        assert not any(memory.read().tobytes())
        dirty_padding(memory)
        memory.write(values)
        check_zero_tail(memory)
        for copy in (memory, memory.to(random_layout(rng, desc.dims, dtype, is_output=True))):
            assert (copy.read().dtype, copy.read().tobytes()) == (stored, values.tobytes())


@pytest.mark.parametrize("given", [np.float32, np.float64, ">f4", list])
def test_write_converts_as_a_reorder_does(given, engine):
    values = [0.5, 1.5, -300, np.nan, np.inf]
    memory = Memory(md((5,), "s8"), engine)
    memory.write(values if given is list else np.array(values, given))
    assert memory.read().tolist() == [0, 2, -128, 0, 127]


def test_raw_is_the_buffer_in_its_physical_order(cpu):
    memory = Memory(md(GRID.shape, "f32", "aBc8b"), cpu)
    memory.write(GRID)
    assert (memory.raw.shape, memory.raw.dtype) == ((64,), np.float32)
    assert_array_equal(memory.raw[offsets_by_tag(GRID.shape, "aBc8b")], GRID)
    copy = memory.read()
    memory.raw[0] = 7
    assert (memory.read()[0, 0, 0], copy[0, 0, 0]) == (7, 0)


def test_writing_a_view_of_itself(cpu):
    square = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    expected = square.T.copy()
    Memory.from_array(square).write(square.T)
    assert_array_equal(square, expected)


@pytest.mark.parametrize(
    "make",
    [lambda: bytearray(16), lambda: np.zeros((2, 2), "f4"), lambda: np.zeros(2, np.int64)],
)
def test_wraps_the_callers_buffer(make, cpu):
    buffer = make()
    Memory(md((3,)), cpu, buffer).write([1, 2, 3])
    assert np.frombuffer(buffer, np.float32).tolist() == [1, 2, 3, 0]


def test_wraps_another_memory(engine):
    whole = Memory(md((2, 4)), engine)
    row = Memory(whole.desc.submemory((1, 4), (1, 0)), engine, whole)
    row.write([[1, 2, 3, 4]])
    assert whole.read().tolist() == [[0, 0, 0, 0], [1, 2, 3, 4]]
    with pytest.raises(pl.InvalidArgumentsError, match="offset"):
        Memory(md((2, 2)), engine, row)


def test_parts_of_a_part_address_the_same_buffer(engine):
    whole = Memory(md((3, 4)), engine)
    rows = Memory(whole.desc.submemory((2, 4), (1, 0)), engine, whole)
    columns = Memory(rows.desc.submemory((2, 2), (0, 2)), engine, rows)
    Memory(columns.desc.submemory((1, 2), (1, 0)), engine, columns).write([[1, 2]])
    Memory(columns.desc.permute((1, 0)), engine, columns).write([[3, 1], [4, 2]])
    assert whole.read().tolist() == [[0, 0, 0, 0], [0, 0, 3, 4], [0, 0, 1, 2]]


@pytest.mark.parametrize("export", [lambda memory: memory.raw, np.asarray, np.from_dlpack])
def test_the_buffer_lives_as_long_as_any_view_of_it(export, cpu):
    buffer = np.ones(4, np.float32)
    watch, view = weakref.ref(buffer), export(Memory(md((4,)), cpu, buffer))
    del buffer
    gc.collect(0)
    assert watch() is not None
    del view
    assert watch() is None


@pytest.mark.parametrize("view", [*VIEWS.values(), lambda x: x[::-1, :, ::-3]])
@pytest.mark.parametrize("dtype", ["f32", "bf16", "u8"])
def test_numpy_arrays_go_in_and_out_without_a_copy(view, dtype):
    array = view(GRID.astype(numpy_type(dtype)))
    memory = Memory.from_array(array)
    assert_array_equal(memory.read(), array, strict=True)
    exported = [np.asarray(memory), *([] if dtype == "bf16" else [np.from_dlpack(memory)])]
    memory.write(np.full(array.shape, 7))
    for each in (array, *exported):
        assert_array_equal(each, np.full_like(array, 7), strict=True)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int32", "int8", "bool"])
def test_torch_tensors_go_in_and_out_without_a_copy(view, dtype):
    torch = pytest.importorskip("torch")
    tensor = view(torch.tensor(GRID).to(getattr(torch, dtype)))
    memory = Memory.from_array(tensor)
    assert memory.read().astype(float).tolist() == tensor.double().tolist()
    exported = torch.from_dlpack(memory)
    memory.write(np.ones(tensor.shape))
    assert exported.dtype == tensor.dtype
    assert exported.tolist() == tensor.tolist() == torch.ones_like(tensor).tolist()


def test_write_takes_a_torch_tensor_of_bf16(cpu):
    torch = pytest.importorskip("torch")
    memory = Memory(pl.MemoryDesc(GRID.shape, "f32"), cpu)
    memory.write(torch.tensor(GRID).bfloat16())
    assert_array_equal(memory.read(), GRID)


def test_pack_takes_a_memory_in_any_layout_on_any_engine(engine, cpu):
    blocked = Memory(pl.MemoryDesc(GRID.shape, "f32", "aBc8b"), engine)
    blocked.write(GRID)
    pd = pl.PrimitiveDesc(pl.Reorder(pl.MemoryDesc((pl.RUNTIME_DIM, 3, 4), "f32")), cpu)
    assert_array_equal(pd.pack(pl.Arg.SRC, blocked).read(), GRID)


def test_allocate_names_the_output_whose_size_is_not_known(cpu):
    pd = pl.PrimitiveDesc(pl.Reorder(pl.MemoryDesc((pl.RUNTIME_DIM, 3), "f32")), cpu)
    with pytest.raises(pl.InvalidArgumentsError, match=r"Arg.DST is .*RUNTIME_DIM"):
        pd.allocate()


def test_tensors_that_cannot_be_shared_are_refused():
    torch = pytest.importorskip("torch")
    plain = torch.ones(2)
    negated = torch.complex(plain, plain).conj().imag
    for tensor in (plain.long(), plain.to("meta"), plain.to_sparse(), negated):
        with pytest.raises(pl.InvalidArgumentsError, match="array"):
            Memory.from_array(tensor)


def test_a_read_only_array_stays_read_only():
    array = np.broadcast_to(np.float32(1), (2, 3))
    for memory in (Memory.from_array(array), Memory.from_array(Memory.from_array(array[0, :1]))):
        assert not memory.raw.flags.writeable
        assert not np.asarray(memory).flags.writeable
        with pytest.raises(pl.InvalidArgumentsError, match="read-only"):
            memory.write(np.zeros(memory.desc.dims))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda cpu: Memory((2, 3), cpu), "desc"),
        (lambda cpu: Memory(md((2,)), "cpu"), "engine"),
        (lambda cpu: Memory(md((2,), "f32", "any"), cpu), "desc"),
        (lambda cpu: Memory(md((pl.RUNTIME_DIM,)), cpu), "desc"),
        (lambda cpu: Memory(md((3,), "f32", "A8a"), cpu, np.zeros(3, "f4")), "12 bytes"),
        (lambda cpu: Memory(md((2,)), cpu, np.zeros(2)), "f64"),
        (lambda cpu: Memory(md((2,)), cpu, np.zeros(4, "f4")[::2]), "contiguous"),
        (lambda cpu: Memory(md((2,)), cpu, np.zeros(16, "u1")[1:]), "aligned"),
        (lambda cpu: Memory(md((2,)), cpu, np.zeros(2, object)), "buffer"),
        (lambda cpu: Memory(md((2,)), cpu, [1.0, 2.0]), "buffer"),
        (lambda cpu: Memory(md((2,)), cpu).write([1, 2, 3]), "shape"),
        (lambda cpu: Memory(md((2,)), cpu).write(1), "shape"),
        (lambda cpu: Memory(md((2,)), cpu).write([1j, 2]), "real"),
        (lambda cpu: Memory(md((2,)), cpu).write(["1", "2"]), "real"),
        (lambda cpu: Memory(md((2,)), cpu).write([1, [2]]), "array"),
        (lambda cpu: Memory(md((2,)), cpu).to(md((1, 2))), "desc"),
        (lambda cpu: Memory(pl.MemoryDesc(), cpu).read(), "zero"),
        (lambda cpu: np.asarray(Memory(md((3,), "f32", "A8a"), cpu)), "strided"),
        (lambda cpu: Memory.from_array([1.0]), "array"),
        (lambda cpu: Memory.from_array(np.zeros(2, np.int64)), "int64"),
        (lambda cpu: Memory.from_array(np.zeros(2, "u1,f4")["f1"]), "aligned"),
        (lambda cpu: Memory.from_array(np.zeros((1,) * 13, "f4")), "at most 12"),
    ],
)
def test_refusals(make, message, cpu):
    with pytest.raises(pl.InvalidArgumentsError, match=message):
        make(cpu)


def test_too_large_a_buffer(engine):
    with pytest.raises(pl.OutOfMemoryError):
        Memory(md((2**58,)), engine)
