from primlib import Arg, ShuffleBackward, ShuffleForward
from tests.conformance.case import Case, invalid, on_hardware, unimplemented
from tests.conformance.layouts import md, pick, random_dims, random_layout

OPS = ShuffleForward, ShuffleBackward

CASES = [
    Case(
        ShuffleForward(md((6,), "s32"), axis=0, group_size=3),
        values={Arg.SRC: [0, 1, 2, 3, 4, 2**31 - 1]},
        expected={Arg.DST: [0, 3, 1, 4, 2, 2**31 - 1]},
    ),
    Case(ShuffleBackward(md((2, 12, 3, 5), "bf16", "nChw8c"), group_size=4)),
    *on_hardware(
        Case(op(md((2, 36, 12, 5), dtype, tag), axis=axis, group_size=size))
        for op, dtype in zip(OPS, ("u8", "f32"), strict=True)
        for tag in ("nchw", "nhwc", "nChw16c")
        for axis, size in ((1, 1), (1, 2), (1, 18), (-2, 3))
    ),
    *on_hardware(
        Case(op(md((2, channels, 3, width), dtype, tag), group_size=size))
        for op in OPS
        for dtype, tag in (("f32", "aBx8b"), ("f16", "aBx16b"), ("s8", "aBx4b"))
        for channels, size, width in ((6, 2, 1), (70, 2, 7), (117, 13, 91))
    ),
    invalid("group_size is 5", ShuffleForward(md((2, 12)), group_size=5)),
    invalid("group_size is 0", ShuffleForward(md((2, 12)), group_size=0)),
    invalid("axis is 1", ShuffleBackward(md((12,)), group_size=2)),
    unimplemented("src has 12 axes", ShuffleForward(md((2,) * 12), group_size=2)),
]

CONTRACT = [
    Case(op(md((7, 6, 19)), md((7, 6, 19)), group_size=3), free_axes=("axis 0", "axis 2"))
    for op in OPS
]

THREADED = [Case(ShuffleForward(md((3, 116, 28, 28), tag="nhwc"), group_size=58))]


def random_case(rng):
    dims = random_dims(rng, rng.integers(1, 5))
    axis = int(rng.integers(len(dims)))
    size = pick(rng, [each for each in range(1, dims[axis] + 1) if dims[axis] % each == 0])
    tensors = random_layout(rng, dims), random_layout(rng, dims, is_output=True)
    return Case(pick(rng, OPS)(*tensors, axis=axis, group_size=size))
