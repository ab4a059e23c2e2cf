from typing import get_args

import numpy as np
from numpy import inf, nan

from primlib import Arg, Attr, EltwiseBackward, EltwiseForward, post
from primlib.core.algorithms import USE_DST, EltwiseAlgorithm
from tests.conformance.case import Case, invalid, unimplemented
from tests.conformance.layouts import EDGES, in_body_and_tail, md, pick, random_dims, random_layout

ALGORITHMS = get_args(EltwiseAlgorithm)
PARAMETERS = {
    "clip": [(-1.0, 2.0)],
    "clip_v2": [(-1.0, 2.0)],
    "elu": [(None, None), (0.3, None)],
    "hardsigmoid": [(None, None), (-0.25, 0.3)],
    "hardswish": [(None, None), (0.25, 0.3)],
    "huber": [(None, None), (0.5, 2.0)],
    "threshold": [(0.5, -3.0)],
    "linear": [(0.3, -2.0)],
    "pow": [(0.3, beta) for beta in (-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 2.7)],
    "relu": [(None, None), (0.1, None)],
    "soft_relu": [(None, None), (-2.0, None)],
    "swish": [(None, None), (-1.702, None)],
}
FUNCTIONS = [
    {"algorithm": algorithm, "alpha": alpha, "beta": beta}
    for algorithm in ALGORITHMS
    for alpha, beta in PARAMETERS.get(algorithm.removesuffix(USE_DST), [(None, None)])
]
SPECIAL = [
    nan,
    inf,
    -inf,
    0.0,
    -0.0,
    1,
    -1,
    2,
    0.5,
    -2.5,
    3,
    -3,
    1e-20,
    -1e-20,
    89,
    -104,
    1e9,
    -1e9,
]

KNOWN = [
    ({"algorithm": "relu"}, [nan, -2, 3, inf, -inf], [nan, 0, 3, inf, 0]),
    ({"algorithm": "clip", "alpha": -1, "beta": 2}, [nan, -2, 3, inf], [nan, -1, 2, 2]),
    ({"algorithm": "gelu_erf"}, [11, 100, -100, inf], [11, 100, 0, inf]),
    ({"algorithm": "gelu_tanh"}, [11, 100, -100, inf], [11, 100, 0, inf]),
    ({"algorithm": "round"}, [0.5, 1.5, 2.5, -0.5, 2**23 + 1], [0, 2, 2, 0, 2**23 + 1]),
]
"""Functions with inputs and the right results, which hold as post-ops too."""


def forward(desc, dst=None, algorithm="relu", **parameters):
    return EltwiseForward(desc, dst, algorithm=algorithm, **parameters)


def backward(desc, diff=None, result=None, algorithm="relu", **parameters):
    return EltwiseBackward(desc, diff or desc, result, algorithm=algorithm, **parameters)


def function_cases():
    desc, special = md((7, 149)), in_body_and_tail(SPECIAL)
    for function in FUNCTIONS:
        name = "-".join(map(str, function.values()))
        yield Case(forward(desc, **function), name=name)
        if not function["algorithm"].endswith(USE_DST):
            op = forward(md(special.shape), **function)
            yield Case(op, name=f"{name}-special", values={Arg.SRC: special})
        if function["algorithm"] != "round":
            is_flat = function["beta"] == 0
            yield Case(backward(desc, **function), name=f"{name}-backward", may_be_trivial=is_flat)
            op = backward(md(special.shape), **function)
            yield Case(op, name=f"{name}-backward-special", values={op.data_arg: special})


def layout_cases():
    for size in (*EDGES, 1023, 4097):
        yield Case(forward(md((size,)), algorithm="exp"))
        yield Case(backward(md((size,)), algorithm="exp"))
    for tag in ("nhwc", "nChw8c", "nChw16c", "ABcd4b8a2b"):
        blocked, plain = md((2, 3, 5, 7), "f32", tag), md((2, 3, 5, 7))
        for src, dst in ((blocked, blocked), (blocked, plain), (plain, blocked)):
            yield Case(forward(src, dst, "exp"))
            yield Case(backward(src, dst, algorithm="exp"))
    yield Case(forward(md(()), algorithm="exp"))
    yield Case(forward(md((2, 1) * 6, "f32", "lkjihgfedcba"), md((2, 1) * 6), "exp"))


def typed_cases():
    dims = (3, 19, 9)
    for dtype, algorithm in (("bf16", "gelu_erf"), ("f16", "tanh")):
        yield Case(forward(md(dims, dtype, "aBc8b"), algorithm=algorithm))
        yield Case(backward(md(dims, dtype, "aBc8b"), algorithm=algorithm))
    for dtype in ("s32", "s8", "u8"):
        yield Case(forward(md(dims, dtype, "aBc8b"), algorithm="linear", alpha=2.5, beta=0.5))
        yield Case(forward(md(dims, dtype), alpha=0.25))
    yield Case(forward(md(dims, "s8"), md(dims, "f32"), "logistic"))
    yield Case(forward(md(dims, "f32"), md(dims, "u8"), "exp"))
    yield Case(backward(md(dims, "bf16"), md(dims, "f32"), md(dims, "f16"), "elu"))
    wide = in_body_and_tail([2**24 + 1, 2**31 - 1, -(2**31), -5, 0])
    yield Case(
        forward(md(wide.shape, "s32")),
        name="s32-keeps-every-digit",
        values={Arg.SRC: wide},
        expected={Arg.DST: np.maximum(wide, 0)},
    )


def post_op_cases():
    for tag in ("abcd", "acdb", "aBcd8b"):
        desc = md((2, 19, 3, 5), "f32", tag)
        for operand in (md((1, 1, 1, 1)), md((19, 1, 1)), md((5,)), md((2, 1, 3, 1)), desc):
            yield Case(forward(desc), Attr([post.binary("add", operand)]))
        chain = [post.sum(0.5, 2), post.prelu(2), post.eltwise("exp")]
        yield Case(forward(desc, algorithm="tanh"), Attr(chain))


def known_cases():
    for function, src, dst in KNOWN:
        x, y = in_body_and_tail(src), in_body_and_tail(dst)
        name, results = f"known-{function['algorithm']}", {Arg.DST: y}
        yield Case(
            forward(md(x.shape), **function), name=name, values={Arg.SRC: x}, expected=results
        )
        identity, attr = forward(md(x.shape), algorithm="linear"), Attr([post.eltwise(**function)])
        yield Case(identity, attr, name=f"{name}-post-op", values={Arg.SRC: x}, expected=results)


CASES = [
    *function_cases(),
    *layout_cases(),
    *typed_cases(),
    *post_op_cases(),
    *known_cases(),
    invalid("algorithm is 'gelu'", lambda: forward(md((4,)), algorithm="gelu")),
    invalid("alpha", lambda: forward(md((4,)), algorithm="clip", alpha=2, beta=1)),
    invalid("alpha", lambda: forward(md((4,)), algorithm="soft_relu", alpha=0)),
    invalid("alpha", lambda: forward(md((4,)), algorithm="relu_use_dst_for_bwd", alpha=-1)),
    invalid("alpha", lambda: forward(md((4,)), alpha="1")),
    invalid("round", backward(md((4,)), algorithm="round")),
    invalid("dst has dims", forward(md((4,)), md((5,)))),
    invalid("src is missing", forward(None)),
    invalid("post_op", forward(md((4, 3))), Attr([post.binary("add", md((2, 3)))])),
    unimplemented("s8", backward(md((4,), "s8"))),
    unimplemented("scales", forward(md((4,))), Attr(scales={Arg.SRC: 0})),
]

CONTRACT = [
    Case(forward(md((3, 19, 5)), algorithm="exp")),
    Case(backward(md((3, 19, 5)), algorithm="exp")),
]

THREADED = [
    Case(forward(md((300_007,)), algorithm="gelu_erf")),
    Case(backward(md((5, 19, 3001), "f32", "aBc8b"), md((5, 19, 3001)), algorithm="tanh")),
]


def random_case(rng):
    dims = random_dims(rng, rng.integers(1, 6))
    first, second = random_layout(rng, dims), random_layout(rng, dims)
    result = pick(rng, (None, random_layout(rng, dims, is_output=True)))
    if rng.integers(2):
        return Case(backward(first, second, result, "exp"))
    operand = random_layout(rng, [pick(rng, (1, size)) for size in dims])
    return Case(forward(first, result), Attr([post.binary("add", operand)]))
