import numpy as np
from numpy.testing import assert_array_equal

from primlib.core.arrays import factor_view
from primlib.core.loops import Box, Loop, boxes, padding_boxes
from tests.conformance.layouts import md, random_dims, random_layout
from tests.core.addresses import offsets_of


def visits(nests, tensors):
    """A sorted row of offsets, one for each tensor, for each element that the nests visit."""
    rows = []
    for offsets, loops in nests:
        places = np.array([offsets])
        for size, strides in loops:
            places = (places[:, None] + np.outer(range(size), strides)).reshape(-1, tensors)
        rows += places.tolist()
    return sorted(rows)


def test_boxes_visit_each_element_of_every_tensor_once():
    rng = np.random.default_rng(0)
    for _ in range(300):
        dims = random_dims(rng, rng.integers(1, 4), most=400)
        descs = [random_layout(rng, dims) for _ in range(3)]
        ranges = [range(*sorted(map(int, rng.integers(size + 1, size=2)))) for size in dims]
        for chosen in (None, ranges):
            part = tuple(slice(each.start, each.stop) for each in chosen or ())
            columns = [offsets_of(desc)[part].ravel() for desc in descs]
            assert visits(boxes(descs, chosen), 3) == sorted(np.transpose(columns).tolist())


def test_padding_boxes_visit_the_padding_once():
    rng = np.random.default_rng(0)
    for _ in range(300):
        desc = random_layout(rng, random_dims(rng, rng.integers(1, 4), most=200), is_output=True)
        padding = np.setdiff1d(factor_view(desc, np.arange(desc.nbytes // 4)), offsets_of(desc))
        assert_array_equal(np.ravel(visits(padding_boxes(desc), 1)), padding)


def test_equal_dense_layouts_are_one_loop():
    desc = md((2, 16, 5), "f32", "aBc8b")
    assert boxes([desc, desc]) == [Box((0, 0), (Loop(160, (1, 1)),))]


def test_the_number_of_boxes_does_not_grow_with_the_size():
    def count(size):
        return len(boxes([md((size, 2), "f32", "Ab3a"), md((size, 2), "f32", "Ab8a")]))

    assert count(24 * 10 + 7) == count(24 * 10**9 + 7)
