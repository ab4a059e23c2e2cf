import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import primlib as pl
from primlib import RUNTIME_DIM, MemoryDesc
from tests.conformance.layouts import md, pick, random_dims, random_layout
from tests.core.addresses import offsets_of


def random_descs(count=400):
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield rng, random_layout(rng, random_dims(rng, rng.integers(1, 5), most=600))


def random_factors(rng, size):
    dims = []
    while size > 1 and len(dims) < 5:
        dims.append(pick(rng, [factor for factor in range(1, size + 1) if size % factor == 0]))
        size //= dims[-1]
    return (*dims, size)


@pytest.mark.parametrize(
    ("desc", "padded_dims", "nbytes", "strides"),
    [
        (md((2, 3, 4)), (2, 3, 4), 96, (12, 4, 1)),
        (md((2, 3, 4), "bf16", "acb"), (2, 3, 4), 48, (12, 1, 3)),
        (md((2, 19, 4), "s8", "aBc8b"), (2, 24, 4), 192, None),
        (md((2, 16), "f64", "aB8b"), (2, 16), 256, (16, 1)),
        (md(()), (), 4, ()),
        (md((2, 0, 3)), (2, 0, 3), 0, (3, 3, 1)),
        (md((2**20, 2**20)), (2**20, 2**20), 2**42, (2**20, 1)),
        (MemoryDesc((2, 3), "u8", strides=(10, -2)), (2, 3), 15, (10, -2)),
        (MemoryDesc((5, 3), "u8", strides=(0, 1)), (5, 3), 3, (0, 1)),
        (md((2, 3), "f32", "any"), (2, 3), 0, None),
        (md((RUNTIME_DIM, 3)), (RUNTIME_DIM, 3), 0, None),
        (MemoryDesc(), (), 0, None),
    ],
    ids=repr,
)
def test_properties(desc, padded_dims, nbytes, strides):
    assert (desc.padded_dims, desc.nbytes, desc.strides) == (padded_dims, nbytes, strides)
    assert desc.is_zero == (desc == MemoryDesc())
    assert eval(repr(desc)) == desc == pickle.loads(pickle.dumps(desc))


@pytest.mark.parametrize(
    ("given", "name"),
    [(np.float32, "f32"), (ml_dtypes.bfloat16, "bf16"), (np.dtype("u1"), "u8"), (bool, "bool")],
)
def test_numpy_types(given, name):
    assert MemoryDesc(np.array([2, 3]), given) == md((2, 3), name)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: md((2, -1)), "dims"),
        (lambda: md((2.0, 1)), "dims"),
        (lambda: md(3), "dims"),
        (lambda: md((1,) * 13), "at most 12"),
        (lambda: md((2**40, 2**40)), "dims"),
        (lambda: md((0, 2**70)), "dims"),
        (lambda: md((2,), "f32", "A" + "999999999a" * 3), "blocks"),
        (lambda: md((0,), "f32", "A" + "999999999a" * 3), "blocks"),
        (lambda: md((2,), "float"), "dtype"),
        (lambda: md((2,), np.complex64), "dtype"),
        (lambda: md((2,), np.floating), "dtype"),
        (lambda: md((2,), None), "dtype"),
        (lambda: MemoryDesc((2,), "f32", "a", strides=(1,)), "tag"),
        (lambda: MemoryDesc((2,), "f32", strides=(1, 1)), "strides"),
        (lambda: MemoryDesc((2,), "f32", strides=(2**62,)), "strides"),
        (lambda: MemoryDesc((RUNTIME_DIM,), "f32", strides=(1,)), "RUNTIME_DIM"),
        (lambda: md((2, 3)).reshape((5,)), "dims"),
        (lambda: md((2, 3), "f32", "ba").reshape((6,)), "copy"),
        (lambda: md((2, 3), "f32", "aB8b").reshape((6,)), "copy"),
        (lambda: md((2, 3), "f32", "any").reshape((6,)), "layout"),
        (lambda: md((2, 3)).permute((0, 0)), "axes"),
        (lambda: md((2, 3)).permute((0, 1, 2)), "axes"),
        (lambda: md((2, 3)).submemory((2, 2), (0, 2)), "fit"),
        (lambda: md((2, 3)).submemory((1, 1), (-1, 0)), "fit"),
        (lambda: md((2, 3)).submemory((1,), (0,)), "offsets"),
        (lambda: md((2, 19), "f32", "aB8b").submemory((2, 8), (0, 4)), "block"),
        (lambda: md((2, 19), "f32", "aB8b").submemory((2, 5), (0, 8)), "block"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(pl.InvalidArgumentsError, match=message):
        make()


def test_immutable():
    desc = md((2, 3))
    with pytest.raises(AttributeError):
        desc.dims = (3, 2)
    with pytest.raises(AttributeError):
        del desc.dims


def test_equal_exactly_when_the_physical_layout_is():
    rng = np.random.default_rng(0)
    for dims in ((1, 8, 1), (2, 1, 3), (4, 16), (1, 1), (8,)):
        descs = [random_layout(rng, dims) for _ in range(60)]
        layouts = [(offsets_of(desc).tolist(), desc.padded_dims) for desc in descs]
        for one, other in itertools.combinations(range(len(descs)), 2):
            if descs[one] == descs[other]:
                assert layouts[one] == layouts[other]
                assert (hash(descs[one]), descs[one].nbytes) == (
                    hash(descs[other]),
                    descs[other].nbytes,
                )
            elif descs[one].padded_dims == dims:
                assert layouts[one] != layouts[other]


def test_type_sizes_and_any_tell_descriptors_apart():
    descs = [md((2, 3)), md((2, 3), "s32"), md((3, 2)), md((2, 3, 1)), md((2, 3), "f32", "any")]
    descs += [md((RUNTIME_DIM, 3)), md((RUNTIME_DIM, 3), "f32", "ba"), md(()), MemoryDesc()]
    assert len(set(descs)) == len(descs)


def test_repr_is_an_expression():
    for _, desc in random_descs():
        assert eval(repr(desc)) == desc


def test_strides_are_numpys():
    for _, desc in random_descs():
        if desc.strides is not None:
            flat = np.arange(desc.nbytes // 4)[desc.offset :]
            steps = [stride * flat.itemsize for stride in desc.strides]
            assert_array_equal(as_strided(flat, desc.dims, steps), offsets_of(desc))
        if not desc.may_repeat:
            assert len(np.unique(offsets_of(desc))) == desc.size


def test_permute_is_numpys_transpose():
    for rng, desc in random_descs():
        axes = rng.permutation(desc.rank) - desc.rank * rng.integers(2)
        permuted = desc.permute(axes)
        assert_array_equal(offsets_of(permuted), offsets_of(desc).transpose(axes))
        assert (permuted.nbytes, permuted.is_dense) == (desc.nbytes, desc.is_dense)


def test_reshape_succeeds_wherever_numpy_needs_no_copy():
    for rng, desc in random_descs(1500):
        dims = pick(rng, (random_factors(rng, desc.size), (1, *desc.dims, 1)))
        try:
            reshaped = desc.reshape(dims)
        except pl.InvalidArgumentsError:
            assert dims != (1, *desc.dims, 1)
            if desc.strides is not None:
                with pytest.raises(ValueError, match="copy"):
                    as_strided(np.zeros(1, "u1"), desc.dims, desc.strides).reshape(dims, copy=False)
        else:
            assert_array_equal(offsets_of(reshaped), offsets_of(desc).reshape(dims))
            assert (reshaped.nbytes, reshaped.is_dense) == (desc.nbytes, desc.is_dense)


def test_submemory_is_numpys_slice():
    for rng, desc in random_descs():
        cuts = [
            sorted(rng.choice([*range(0, size, desc.format.block_size(axis)), size], 2, False))
            for axis, size in enumerate(desc.dims)
        ]
        part = desc.submemory([stop - start for start, stop in cuts], [start for start, _ in cuts])
        assert_array_equal(offsets_of(part), offsets_of(desc)[tuple(slice(*cut) for cut in cuts)])
        assert part.nbytes <= desc.nbytes


def test_broadcast_repeats_values_and_groups():
    for rng, desc in random_descs():
        if desc.padded_dims == desc.dims:
            repeats = [pick(rng, (1, 3)) for _ in desc.dims]
            wide = desc.broadcast_to((2, *map(int, np.multiply(desc.dims, repeats))))
            assert_array_equal(
                offsets_of(wide), np.kron(offsets_of(desc), np.ones((2, *repeats), int))
            )
