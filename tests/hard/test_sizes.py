"""Tensors of more than 2**31 elements, and very many shapes. They need 10 GB, and `--slow`."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg
from primlib.testing import check_outputs, random_inputs
from tests.conformance.layouts import md
from tests.runtime.test_limits import MB, in_new_process, peak_bytes, prepared

pytestmark = [pytest.mark.slow, pytest.mark.measures_memory]

SAMPLE = (16, 64, 64)
# The last two samples lie wholly past 2**31 elements.
BATCH = 2**31 // np.prod(SAMPLE).item() + 2


def images(batch, dtype="s8", tag="axb"):
    return md((batch, *SAMPLE), dtype, tag)


OF_A_BATCH = {
    "reorder": lambda n: pl.Reorder(images(n), images(n, "u8", "abx")),
    "eltwise": lambda n: pl.EltwiseForward(images(n), algorithm="abs"),
    "binary": lambda n: pl.Binary(images(n), md((n, 16, 1, 1)), algorithm="mul"),
    "softmax": lambda n: pl.SoftmaxForward(images(n, "bf16", "abx"), axis=3),
    "layer norm": lambda n: pl.LayerNormalizationForward(images(n, "bf16", "abx")),
    "pooling": lambda n: pl.PoolingForward(images(n), algorithm="max", kernel=2),
    "reduction": lambda n: pl.Reduction(images(n), md((n, 1, 1, 1)), algorithm="sum"),
    "matmul": lambda n: pl.Matmul(images(n, "bf16", "abx"), md((64, 2), "bf16")),
    "integers": lambda n: pl.InnerProductForward(images(n, "u8", "abx"), md((2, *SAMPLE), "s8")),
    "convolution": lambda n: pl.ConvolutionForward(
        images(n, "bf16"), md((2, 16, 2, 2), "bf16"), strides=8
    ),
}


@pytest.mark.parametrize("make", OF_A_BATCH.values(), ids=OF_A_BATCH)
def test_the_last_samples_of_a_huge_batch(make, cpu):
    small, huge = (pl.PrimitiveDesc(make(batch), cpu) for batch in (2, BATCH))
    args = {arg: pl.Memory(desc, cpu) for arg, desc in huge.args.items()}
    ends = {arg: np.asarray(args[arg])[-desc.dims[0] :] for arg, desc in small.args.items()}
    inputs = random_inputs(small)
    for arg, values in inputs.items():
        ends[arg][...] = values
    pl.Primitive(huge).execute(pl.Stream(cpu), args)
    check_outputs(small.problem, inputs, ends, huge.impl_name)


def test_one_huge_axis(cpu):
    x, total = pl.Memory(md((2**31 + 67,), "s8"), cpu), np.zeros(1, np.float32)
    x.raw[[0, 2**31 - 1, 2**31, -1]] = -1, -2, -4, -8
    for op, dst in (
        (pl.EltwiseForward(x, algorithm="abs"), x),
        (pl.Reduction(x, total, algorithm="sum"), total),
    ):
        pl.Primitive(pl.PrimitiveDesc(op, cpu)).execute(pl.Stream(cpu), {Arg.SRC: x, Arg.DST: dst})
    assert total == 15


def growth_over_many_shapes():
    """Over all 10,000, and over the last 3,000. Their sizes stay alike."""
    peaks = []
    for index in np.random.default_rng(0).permutation(10_000).tolist():
        rows, columns = 1 + index // 200, 1 + index // 5 % 40
        image, matrix = md((1, 4, rows, columns)), md((rows, columns))
        op = (
            pl.Matmul(matrix, md((columns, 9), tag="any")),
            pl.ConvolutionForward(image, md((5, 4, 3, 3)), padding=1),
            pl.PoolingForward(image, algorithm="max", kernel=3, padding=1),
            pl.SoftmaxForward(matrix, axis=0),
            pl.RnnStackForward(md((2, rows, columns)), cell="lstm", hidden_size=5),
        )[index % 5]
        prepared(op)()
        peaks.append(peak_bytes())
    return peaks[-1] - peaks[0], peaks[-1] - peaks[7000]


def test_memory_levels_off_over_many_shapes():
    in_all, at_the_end = in_new_process(growth_over_many_shapes)
    assert in_all < 64 * MB
    assert at_the_end < 2 * MB
