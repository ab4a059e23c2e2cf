import numpy as np

from primlib import Arg, Attr, Concat, post
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.layouts import md, pick, random_dims, random_layout


def by_channels(channels, tag, dst_tag=None, dtype="f32"):
    sources = [md((2, count, 3, 5), dtype, tag) for count in channels]
    return Concat(sources, dst_tag and md((2, sum(channels), 3, 5), "f32", dst_tag), axis=1)


CASES = [
    Case(
        Concat([md((2, 1), "s32"), md((2, 0), "s32"), md((2, 2), "s32")], axis=-1),
        name="all 32 bits",
        values={Arg.SRC: [[2**31 - 1], [2]], Arg.src(2): [[3, 4], [5, 1 - 2**31]]},
        expected={Arg.DST: [[2**31 - 1, 3, 4], [2, 5, 1 - 2**31]]},
    ),
    Case(by_channels((8, 3), "nChw8c")),
    Case(by_channels((3, 8), "nChw8c")),
    Case(by_channels((3, 5), "nhwc", "any", "bf16"), Attr(scales={Arg.src(1): 0})),
    *on_hardware(
        Case(by_channels(channels, tag, dst_tag))
        for channels in ((7,), (16, 32, 1), (5, 17, 33), (1,) * 70)
        for tag in ("nchw", "nhwc", "nChw16c", "any")
        for dst_tag in ("any", "nhwc", "nChw8c")
    ),
    invalid("src_1 has dims", Concat([md((2, 3)), md((3, 3))], axis=1)),
    invalid("dst has dims", Concat([md((2, 3))] * 2, md((2, 5)), axis=1)),
    invalid("axis is 2", Concat([md((2, 3))] * 2, axis=2)),
    invalid("sources must be a list", lambda: Concat([], axis=0)),
    invalid("sources must be a list of", lambda: Concat(np.zeros((2, 3), np.float32), axis=0)),
    invalid("sources must be a list of 1", lambda: Concat([md((2,))] * 1000, axis=0)),
    unimplemented("expected one value", Concat([md((2, 3))], axis=1), Attr(scales={Arg.SRC: 2})),
    unimplemented("post-op", Concat([md((2, 3))], axis=1), Attr([post.sum()])),
]

CONTRACT = [
    Case(
        Concat([md((7, 3, 19)), md((7, 2, 19))], md((7, 5, 19)), axis=1),
        free_axes=("axis 0", "axis 2"),
    )
]

THREADED = [Case(Concat([md((301, 403)), md((301, 77))], axis=1))]


def random_case(rng):
    dims = random_dims(rng, rng.integers(1, 5), most=500)
    axis, lengths = int(rng.integers(len(dims))), [pick(rng, (1, 4, 9)) for _ in range(2)]
    *sources, dst = (
        random_layout(rng, (*dims[:axis], length, *dims[axis + 1 :]), is_output=True)
        for length in (*lengths, sum(lengths))
    )
    return Case(Concat(sources, dst, axis=axis))
