"""Every path of the CPU's Winograd convolution, and its guard.

`verify` holds an implementation named "winograd" to the local error bound.
"""

import math

import numpy as np
import pytest
from numpy import inf, nan

import primlib as pl
from primlib import Arg
from primlib.testing import verify
from tests.conformance.layouts import md, pick, random_layout

FLT_MAX = float(np.finfo(np.float32).max)
DIRECTIONS = "forward", "backward_data", "backward_weights"
SUM_AND_RELU = pl.post.sum(), pl.post.eltwise("relu")


def convolution(direction, src, weights, dst, **parameters):
    parameters = {"algorithm": "winograd", **parameters}
    if direction == "backward_data":
        return pl.ConvolutionBackwardData(dst, weights, src, **parameters)
    op = pl.ConvolutionForward if direction == "forward" else pl.ConvolutionBackwardWeights
    tensors = (weights, None, dst) if direction == "forward" else (dst, weights)
    return op(src, *tensors, **parameters)


def layer(direction, batch, inputs, outputs, height, width, padding=1, **parameters):
    result = (batch, outputs, height + 2 * padding - 2, width + 2 * padding - 2)
    dims = (batch, inputs, height, width), (outputs, inputs, 3, 3), result
    descs = [md(each, tag="any") for each in dims]
    return convolution(direction, *descs, padding=padding, **parameters)


def factors(pd):
    """The argument that the windows slide over, and the one that weighs it."""
    data = Arg.SRC if Arg.SRC in pd.args else Arg.DIFF_DST
    return data, Arg.WEIGHTS if Arg.WEIGHTS in pd.args else Arg.DIFF_DST


def normal(pd, arg):
    return np.random.default_rng(0).standard_normal(pd.args[arg].dims)


def only_output(outcome):
    (output,) = outcome.outputs.values()
    return output


@pytest.mark.parametrize("seed", range(24))
def test_random_sizes_layouts_and_types(seed, cpu_engine):
    rng = np.random.default_rng(seed)
    batch, groups = rng.integers(1, 3, 2).tolist()
    inputs, outputs = (pick(rng, (1, 5, 16, 24, 64, 70)) for _ in range(2))
    before, after = (tuple(rng.integers(-1, 4, 2).tolist()) for _ in range(2))
    size = pick(rng, ((5, 5), (6, 9), (11, 7), (5, 34)))
    result = np.add(size, before) + after - 2

    def desc(dims, *tags):
        dtype, tag = pick(rng, ("f32", "f32", "f32", "bf16", "f16")), pick(rng, (None, *tags))
        return md(dims, dtype, tag) if tag else random_layout(rng, dims, dtype, is_output=True)

    src = desc((batch, groups * inputs, *size), "any", "nchw")
    weights = desc((groups, outputs, inputs, 3, 3), "any", "goihw", "gOIhw8i8o")
    dst = desc((batch, groups * outputs, *result.tolist()), "any", "nchw")
    padding = {"padding": before, "padding_r": after}
    for direction in DIRECTIONS[1:]:
        verify(pl.PrimitiveDesc(convolution(direction, src, weights, dst, **padding), cpu_engine))
    bias = md((groups * outputs,))
    op = pl.ConvolutionForward(src, weights, bias, dst, algorithm="winograd", **padding)
    verify(pl.PrimitiveDesc(op, cpu_engine, pl.Attr(SUM_AND_RELU[seed % 3 :])))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    ("kernel", "strides"),
    [
        ((5, 5), 1),
        ((1, 7), 1),
        ((4, 2), 1),
        ((4, 4), 2),
        ((7, 5), (2, 1)),
        ((3, 3, 3), 1),
        ((2, 5, 4), 2),
        ((6,), 2),
        ((3,), 1),
    ],
    ids=str,
)
def test_other_windows_as_sums_of_parts(direction, kernel, strides, cpu_engine, monkeypatch):
    monkeypatch.setattr("primlib.cpu.convolutions.winograd._is_faster", lambda *_: True)
    rng = np.random.default_rng(len(kernel) + sum(kernel) + len(direction))
    for wild in (1, 30, inf):
        groups, rank = pick(rng, (1, 2)), len(kernel)
        inputs, outputs = (pick(rng, (5, 16, 32, 70)) for _ in range(2))
        before, after = (tuple(rng.integers(-1, 3, rank).tolist()) for _ in range(2))
        size = np.add(kernel, rng.integers(2, (40, 10, 5)[rank - 1], rank))
        result = (size + before + after - kernel) // strides + 1
        dtype, tag = pick(rng, ("f32", "f32", "bf16")), pick(rng, ("any", "abx"))
        src = md((2, groups * inputs, *size.tolist()), dtype, tag)
        dst = md((2, groups * outputs, *result.tolist()), dtype, tag)
        weights = md((groups, outputs, inputs, *kernel), dtype, "any")
        window = {"strides": strides, "padding": before, "padding_r": after}
        window["algorithm"] = "winograd" if set(kernel) == {3} else "auto"
        attr = pl.Attr(SUM_AND_RELU * (direction == "forward"))
        pd = pl.PrimitiveDesc(convolution(direction, src, weights, dst, **window), cpu_engine, attr)
        assert "winograd" in pd.impl_name
        values = {arg: normal(pd, arg).clip(-1, 1) for arg in factors(pd)}
        values[factors(pd)[0]].flat[rng.integers(math.prod(result), size=2)] = wild
        verify(pd, values)


@pytest.mark.parametrize("tag", ["nhwc", "nchw"])
@pytest.mark.parametrize(
    ("inputs", "kernel", "stride"), [(3, 7, 2), (7, 7, 1), (8, 5, 1), (1, 4, 2), (9, 5, 1)]
)
@pytest.mark.parametrize("wild", [1, 8, nan])
def test_the_parts_of_few_channels_in_one_stack(
    inputs, kernel, stride, tag, wild, cpu_engine, monkeypatch
):
    monkeypatch.setattr("primlib.cpu.convolutions.winograd._is_faster", lambda *_: True)
    src, weights = md((1, inputs, 13, 66), tag=tag), md((20, inputs, kernel, kernel), tag="any")
    op = pl.ConvolutionForward(src, weights, md((20,)), strides=stride, padding=kernel // 2)
    pd = pl.PrimitiveDesc(op, cpu_engine)
    assert "winograd" in pd.impl_name
    image = normal(pd, Arg.SRC).clip(-1, 1)
    image[0, -1, 6, 30] = wild
    verify(pd, {Arg.SRC: image})


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("height", "width"), [(2, 13), (5, 6), (7, 10), (9, 15), (14, 17)])
@pytest.mark.parametrize("tag", ["any", "oihw"])
def test_cut_tiles_and_panels_of_each_width(direction, height, width, tag, cpu_engine):
    inputs, outputs = 16 + 4 * height, 16 + 4 * width
    src, dst = (md((1, channels, height, width), tag="any") for channels in (inputs, outputs))
    op = convolution(direction, src, md((outputs, inputs, 3, 3), tag=tag), dst, padding=1)
    verify(pl.PrimitiveDesc(op, cpu_engine))


def test_gradients_in_the_padded_layout_of_forward(cpu_engine):
    op = layer("forward", 1, 21, 37, 13, 13, prop_kind="forward_training")
    forward = pl.PrimitiveDesc(op, cpu_engine)
    assert forward.weights_desc.padded_dims[0] == 48
    for pd in forward.backward():
        assert pd.impl_name == forward.impl_name
        verify(pd)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "sizes",
    [(1, 128, 128, 7, 7), (1, 130, 80, 10, 11), (3, 16, 32, 30, 33), (3, 80, 65, 25, 27)],
    ids=["few tiles", "chunks", "kept filters", "blocks"],
)
def test_bits_do_not_depend_on_the_threads(direction, sizes, cpu_engine, set_threads):
    pd = pl.PrimitiveDesc(layer(direction, *sizes), cpu_engine)
    values = {arg: normal(pd, arg) for arg in factors(pd)}
    values[factors(pd)[0]][0, 1, 0, 0] = 100
    values[factors(pd)[0]][0, 1, -1, -1] = 25
    values[factors(pd)[1]][-1, -1, 0, 0] = inf
    set_threads(1)
    expected = only_output(verify(pd, values))
    inputs = {arg: pd.pack(arg, value) for arg, value in values.items()}
    for threads in (2, 13):
        set_threads(threads)
        outputs = pd.allocate()
        pl.Primitive(pd).execute(pl.Stream(cpu_engine), {**inputs, **outputs})
        np.testing.assert_array_equal(outputs.popitem()[1].read(), expected)


def test_a_gradient_too_large_to_slice_adds_up_its_blocks(cpu):
    verify(pl.PrimitiveDesc(layer("backward_weights", 65, 270, 256, 2, 2), cpu))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("value", [30, 1e6, FLT_MAX / 2, inf, nan])
@pytest.mark.parametrize("factor", [0, 1], ids=["in the data", "in the filter"])
@pytest.mark.parametrize("place", [(0, 0), (-2, -1)])
def test_one_wild_value_stays_in_its_windows(direction, value, factor, place, cpu_engine):
    pd = pl.PrimitiveDesc(layer(direction, 1, 20, 17, 9, 10), cpu_engine)
    values = {arg: normal(pd, arg).clip(-1, 1) for arg in factors(pd)}
    values[factors(pd)[factor]][(0, 16, *place)] = value
    verify(pd, values)


@pytest.mark.parametrize("value", [1e6, -inf, nan])
@pytest.mark.parametrize("post_ops", [SUM_AND_RELU, SUM_AND_RELU[1:]])
def test_tiles_summed_again_get_the_bias_and_post_ops_once(value, post_ops, cpu_engine):
    src, weights = md((1, 80, 8, 8), tag="any"), md((32, 80, 3, 3), tag="any")
    op = pl.ConvolutionForward(src, weights, md((32,)), padding=1, algorithm="winograd")
    pd = pl.PrimitiveDesc(op, cpu_engine, pl.Attr(post_ops))
    image = normal(pd, Arg.SRC)
    image[0, 70, 2, 5] = value
    verify(pd, {Arg.SRC: image})


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("step", [1, 5.9, 31])
def test_the_bound_holds_where_all_channels_round_alike(direction, step, cpu_engine):
    pd = pl.PrimitiveDesc(layer(direction, 16, 64, 64, 8, 8, padding=0), cpu_engine)
    data, weights = factors(pd)
    rng = np.random.default_rng(0)
    image = np.full(pd.args[data].dims, float(step))
    for index, sample in enumerate(image):
        sample[:, index // 4 :, index % 4 :][:, :3, :3] = 1
    image *= rng.uniform(1, 2, (16, 1, 1, 1))
    verify(pd, {data: image, weights: 0.3})


@pytest.mark.parametrize("direction", DIRECTIONS[:2])
@pytest.mark.parametrize(("channels", "period", "size"), [(32, 1, 20), (256, 1, 7), (96, 3, 20)])
def test_the_bound_holds_for_copies_of_channels(direction, channels, period, size, cpu_engine):
    pd = pl.PrimitiveDesc(layer(direction, 1, channels, channels, size, size), cpu_engine)
    data, weights = factors(pd)
    rng, copies = np.random.default_rng(0), np.arange(channels) % period
    image = rng.choice([-1, 1, -1, 1, 5.9], (1, period, size, size))[:, copies]
    one_tap = np.eye(9)[np.arange(channels) % 9].reshape(-1, 1, 3, 3)
    filters = (rng.standard_normal((channels, period, 1, 1)) * one_tap)[:, copies]
    verify(
        pd, {data: image, weights: filters if direction == "forward" else filters.swapaxes(0, 1)}
    )


def test_a_tap_that_meets_only_zeros_gets_exactly_zero(cpu_engine):
    pd = pl.PrimitiveDesc(layer("backward_weights", 2, 70, 16, 9, 9), cpu_engine)
    image = normal(pd, Arg.SRC)
    image[:, 66, 1:] = 0
    gradient = only_output(verify(pd, {Arg.SRC: image}))
    assert not gradient[:, 66, 2].any()
    assert gradient[:, 66, :2].all()


@pytest.mark.parametrize("axis", [2, 3])
@pytest.mark.parametrize("tap", range(3))
def test_a_faint_tap_on_an_axis_with_one_result(axis, tap, cpu_engine):
    sides = (3, 9) if axis == 2 else (9, 3)
    pd = pl.PrimitiveDesc(layer("backward_weights", 2, 5, 16, *sides, padding=0), cpu_engine)
    image = normal(pd, Arg.SRC)
    np.moveaxis(image, axis, 0)[tap] *= 1e-4
    verify(pd, {Arg.SRC: image})


@pytest.mark.parametrize("size", [7, 13, 14, 16])
def test_the_guard_lets_rectified_data_pass(size, cpu):
    """A tile that was summed directly would be exact on these integers."""
    pd = pl.PrimitiveDesc(layer("forward", 1, 32, 32, size, size), cpu)
    values = {arg: (3 * normal(pd, arg)).round() for arg in factors(pd)}
    result = only_output(verify(pd, {**values, Arg.SRC: values[Arg.SRC].clip(0)}))
    assert (result != result.round()).any(axis=1)[0, ::4, ::4].all()


def test_only_the_faint_results_of_a_tile_are_summed_again(cpu):
    """Those are exact on these integers, and the others are not."""
    pd = pl.PrimitiveDesc(layer("forward", 1, 32, 32, 6, 6, padding=0), cpu)
    values = {arg: (9 * normal(pd, arg)).round().clip(-15, 15) for arg in factors(pd)}
    values[Arg.SRC][..., :3, :3] = values[Arg.SRC][..., :3, :3].clip(-1, 1)
    (result,) = only_output(verify(pd, values))
    assert np.argwhere((result == result.round()).all(axis=0)).tolist() == [[0, 0]]


def test_a_long_gradient_does_not_drift(cpu):
    pd = pl.PrimitiveDesc(layer("backward_weights", 4, 2, 3, 250, 250), cpu)
    verify(pd, {Arg.SRC: 0.3, Arg.DIFF_DST: 0.1})


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    ("inputs", "algorithm", "chosen"),
    [(64, "auto", "winograd"), (64, "direct", "direct"), (1, "auto", "direct")],
)
def test_the_choice_of_algorithm(direction, inputs, algorithm, chosen, cpu_engine):
    op = layer(direction, 1, inputs, 64, 56, 56, algorithm=algorithm)
    assert pl.PrimitiveDesc(op, cpu_engine).impl_name.endswith(chosen)
