from primlib import (
    Arg,
    Attr,
    InnerProductBackwardData,
    InnerProductBackwardWeights,
    InnerProductForward,
    post,
)
from tests.conformance.case import Case, invalid, unimplemented
from tests.conformance.cases.matmul import small_integers
from tests.conformance.layouts import EDGES, md, pick, random_dims, random_layout


def directions(src, weights, bias, dst, **options):
    return [
        Case(InnerProductForward(src, weights, bias, dst), **options),
        Case(InnerProductBackwardData(dst, weights, src), **options),
        Case(InnerProductBackwardWeights(src, dst, weights, bias), **options),
    ]


def layer(batch, features, outputs, tags=(None, None, None), types=("f32",) * 3, has_bias=True):
    dims = ((batch, *features), (outputs, *features), (batch, outputs))
    src, weights, dst = map(md, dims, types, tags)
    return src, weights, md((outputs,), types[1]) if has_bias else None, dst


def shape_cases():
    for index, size in enumerate(EDGES[::2]):
        tags = (None, ("oi", "io", "any")[index % 3], None)
        for sizes in ((size, (19,), 35), (7, (size,), 35), (7, (19,), size)):
            yield from directions(*layer(*sizes, tags, has_bias=index % 2))
    for tags in (
        ("nchw", "oihw", "nc"),
        ("nhwc", "ohwi", "cn"),
        ("nhwc", "hwio", "nc"),
        ("nhwc", "oihw", "nc"),
        ("nhwc", "any", "any"),
        ("any", "ohwi", "nc"),
        ("any", "any", "any"),
        ("nChw8c", "oIhw8i", "nc"),
        ("nChw16c", "OIhw16i16o", "nC8c"),
    ):
        yield from directions(*layer(5, (19, 2, 3), 21, tags), values=small_integers)
    yield from directions(*layer(3, (8, 2, 1, 3), 5, ("nCdhw8c", "oIdhw8i", None)))
    yield from directions(*layer(100_000, (3,), 5), values={Arg.DIFF_DST: 0.1})


def typed_cases():
    for types in (("bf16",) * 3, ("f16",) * 3, ("bf16", "f32", "bf16"), ("f32", "f16", "f32")):
        yield from directions(*layer(7, (5, 9), 35, (None, "any", None), types))


def attribute_cases():
    for tag in ("oiw", "wio", "any"):
        op = InnerProductForward(*layer(7, (5, 9), 35, (None, tag, None)))
        chain = [
            post.sum(0.5),
            post.eltwise("relu"),
            post.binary("mul", md((1, 35))),
            post.prelu(2),
        ]
        yield Case(op, Attr(chain))
        yield Case(op, Attr(scales={Arg.SRC: 0, Arg.WEIGHTS: 1, Arg.DST: 0}))
        yield Case(op, Attr(scales={Arg.SRC: 1, Arg.WEIGHTS: 0, Arg.DST: 2}))


CASES = [
    *shape_cases(),
    *typed_cases(),
    *attribute_cases(),
    invalid("weights has dims", InnerProductForward(md((2, 3)), md((3, 4)))),
    invalid("weights has dims", InnerProductForward(md((2, 3, 2)), md((4, 6)))),
    invalid("src has dims", InnerProductForward(md((3,)), md((4, 3)))),
    invalid("bias has dims", InnerProductForward(md((2, 3)), md((4, 3)), md((3,)))),
    invalid("weights has dims", InnerProductBackwardData(md((2, 5)), md((4, 3)))),
    invalid("diff_dst has dims", InnerProductBackwardWeights(md((2, 3)), md((5, 4)))),
    unimplemented("post-op", InnerProductBackwardData(md((2, 4)), md((4, 3))), Attr([post.sum()])),
]

CONTRACT = directions(*layer(7, (3, 5), 19))

THREADED = [*directions(*layer(131, (301,), 203)), *directions(*layer(50_021, (5,), 7))]


def random_case(rng):
    batch, outputs = pick(rng, EDGES[:14]), pick(rng, EDGES[:14])
    descs = layer(batch, random_dims(rng, rng.integers(1, 4), most=200), outputs)
    layouts = [
        pick(rng, (desc.with_tag("any"), *[random_layout(rng, desc.dims, is_output=True)] * 4))
        for desc in descs
    ]
    return pick(rng, directions(*layouts))
