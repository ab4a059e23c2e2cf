"""Random valid problems for every op.

One starts from an op's `random_case`, or from a small row of its table, and takes a series of
random changes. A change stays if the op's spec accepts it, so a new type or attribute is drawn as
soon as a spec takes it.
"""

import contextlib
import dataclasses
import functools
from typing import Literal, get_args, get_origin

import primlib as pl
from primlib import Arg, post
from primlib.core.algorithms import BinaryAlgorithm
from primlib.core.attr import FpMath
from primlib.core.dtypes import INTEGER_TYPES, SCALE_TYPES, DataType
from primlib.core.problem import describe
from tests.conformance.case import tables
from tests.conformance.cases.eltwise import FUNCTIONS
from tests.conformance.layouts import EDGES, md, pick, random_layout

MOST_ELEMENTS, MOST_OPERATIONS = 40_000, 3_000_000

# Arithmetic in f64 is the reference itself.
TYPES = [dtype for dtype in get_args(DataType) if dtype != "f64"]
_USUAL_TYPES = ("f32", "bf16", "f16", "s8", "u8")
# These have the most kernels, so they are drawn more often.
_WEIGHTS = {"convolution": 5, "matmul": 4, "inner_product": 2, "reorder": 2, "pooling": 2}
# A negative power would make much of the sign of a zero, which no contract fixes.
_POST_FUNCTIONS = [each for each in FUNCTIONS if each["algorithm"] != "pow" or each["beta"] >= 0]
# Whole tiles take paths of their own.
_SIZES = (0, *EDGES, 6, 8, 12, 16, 32, 48, 64, 64, 96, 128, 256)
_NUMBERS = {
    "epsilon": (1e-5, 1e-3, 0.5),
    "p": (1.0, 2.0, 2.5),
    "eps": (0.0, 0.5),
    "scale": (None, 0.3, -1.0),
    "k": (1.0, 2.5),
}


class Draft:
    """An op and attributes that the spec accepts."""

    def __init__(self, op, attr):
        self.op, self.attr, self.shapes = op, attr, describe(op, attr)

    @property
    def descs(self):
        return self.shapes.descs

    def attempt(self, *, op=None, attr=None):
        """Keeps what the two functions make of the op and attributes, if it is valid and small."""
        with contextlib.suppress(pl.Error):
            changed = Draft(op(self.op) if op else self.op, attr(self.attr) if attr else self.attr)
            if changed.is_small:
                vars(self).update(vars(changed))
                return True
        return False

    def attempt_fields(self, **fields):
        return self.attempt(op=lambda op: dataclasses.replace(op, **fields))

    def attempt_attr(self, **fields):
        return self.attempt(attr=lambda attr: dataclasses.replace(attr, **fields))

    def attempt_tensors(self, change, args=None):
        """`change(arg, desc)` gives the new descriptor of each of `args`."""
        tensors = self.op.tensors()
        chosen = tensors if args is None else args
        return self.attempt(
            op=lambda op: op.with_tensors({arg: change(arg, tensors[arg]) for arg in chosen})
        )

    @property
    def is_small(self):
        # The workspace and the padding of odd blocks may be several times the data.
        return self.op.operations(self.descs) <= MOST_OPERATIONS and all(
            desc.size <= MOST_ELEMENTS and desc.nbytes <= 64 * MOST_ELEMENTS
            for desc in self.descs.values()
        )

    def axis_names(self):
        names = (name for arg in self.op.tensors() for name in self.shapes.names.get(arg, ()))
        return [name for name in dict.fromkeys(names) if isinstance(name, str)]

    def resized(self, name, size, keeps_dst):
        """The op with another size on a named axis. A dst that is not kept is inferred anew."""
        changes = {}
        for arg, desc in self.op.tensors().items():
            if name in (names := self.shapes.names.get(arg, ())):
                dims = map({name: size}.get, names, desc.dims)
                changes[arg] = md(dims, desc.dtype, desc.tag)
        return self.op.with_tensors(changes if keeps_dst else changes | {Arg.DST: None})

    def resize(self, name, size):
        if not self.attempt(op=lambda _: self.resized(name, size, keeps_dst=True)):
            self.attempt(op=lambda _: self.resized(name, size, keeps_dst=False))

    def __str__(self):
        return f"{self.op}\n{self.attr}"


@functools.cache
def generators():
    return tables("random_case")


@functools.cache
def _small_rows():
    """Rows that take any values, by file."""
    rows = {
        file: [
            case
            for case in table
            if not case.expect_to_fail and case.values is None and Draft(*case.make()).is_small
        ]
        for file, table in tables("CASES").items()
    }
    return {file: table for file, table in rows.items() if table}


def random_problem(rng):
    draft = _first_draft(rng)
    for change, chance in (
        (_change_parameters, 0.7),
        (_state_outputs, 0.7),
        (_change_types, 0.7),
        (_change_layouts, 0.6),
        (_add_quantisation, 0.6),
        (_add_post_ops, 0.5),
        (_add_options, 0.2),
    ):
        if rng.random() < chance:
            change(rng, draft)
    return draft


def _first_draft(rng):
    from_table = rng.random() < 0.4
    sources = _small_rows() if from_table else generators()
    source = sources[pick(rng, [file for file in sources for _ in range(_WEIGHTS.get(file, 1))])]
    draft = Draft(*(pick(rng, source) if from_table else source(rng)).make())
    if not draft.is_small:
        return _first_draft(rng)
    # Each convolution is run by all the algorithms that take it.
    if getattr(draft.op, "algorithm", None) == "winograd":
        draft.attempt_fields(algorithm="auto")
    for name in draft.axis_names():
        if rng.random() < (0.4 if from_table else 0.25):
            draft.resize(name, pick(rng, (*_SIZES, *map(int, rng.integers(0, (30, 30, 700))))))
    return draft


def _change_parameters(rng, draft):
    if isinstance(draft.op, pl.EltwiseForward | pl.EltwiseBackward):
        draft.attempt_fields(**pick(rng, FUNCTIONS))
        return
    for name, annotation in draft.op.parameters.items():
        choices = _NUMBERS.get(name, (False, True) if annotation is bool else ())
        if get_origin(annotation) is Literal:
            choices = [each for each in get_args(annotation) if each != "winograd"]
        if choices and rng.random() < 0.4:
            draft.attempt_fields(**{name: pick(rng, choices)})


def _state_outputs(rng, draft):
    draft.attempt(op=lambda op: op.with_tensors(draft.descs))


def _change_types(rng, draft):
    def kind(arg):
        return "weights" if "WEIGHTS" in arg.name else draft.op.role(arg).is_output

    tensors = draft.op.tensors()
    reals = [arg for arg, desc in tensors.items() if desc.dtype != "s32"]
    principal = [arg for arg in reals if tensors[arg].rank > 1 and arg is not Arg.WORKSPACE]
    for _ in range(4):
        data = pick(rng, (*_USUAL_TYPES, *_USUAL_TYPES, pick(rng, TYPES)))
        weights = pick(rng, ("s8" if data == "u8" else data, pick(rng, TYPES)))
        types = {False: data, "weights": weights, True: pick(rng, (data, pick(rng, TYPES)))}
        if draft.attempt_tensors(
            lambda arg, desc, types=types: desc.with_dtype(types[kind(arg)]),
            pick(rng, (reals, principal)),
        ):
            break
    for arg in reals:
        if rng.random() < 0.15:
            draft.attempt_tensors(lambda _, desc: desc.with_dtype(pick(rng, TYPES)), [arg])


def _change_layouts(rng, draft):
    """The layouts that kernels are written for must be common, or only the adapter is tested."""
    shared = pick(rng, ("abx", "abx", "axb", "axb", "aBx8b", "aBx16b", "any", None, None))

    def laid_out(arg, desc):
        if "WEIGHTS" in arg.name and rng.random() < 0.5:
            return desc.with_tag("any")
        if shared and rng.random() < 0.9:
            return desc.with_tag(shared)
        return random_layout(rng, desc.dims, desc.dtype, draft.op.role(arg).is_output)

    for arg, desc in draft.op.tensors().items():
        if desc.rank:
            draft.attempt_tensors(laid_out, [arg])


def _add_quantisation(rng, draft):
    support = draft.op.attr_support(draft.descs)
    for field, types in (("scales", SCALE_TYPES), ("zero_points", INTEGER_TYPES)):
        for arg in getattr(support, field):
            for _ in range(3 if arg in draft.descs and rng.random() < 0.6 else 0):
                dtype = pick(rng, (None, None, pick(rng, [t for t in types if t in TYPES])))
                quant = _random_quant(rng, draft.descs[arg].dims, dtype)
                if draft.attempt_attr(**{field: {**getattr(draft.attr, field), arg: quant}}):
                    break


def _random_quant(rng, dims, dtype):
    rank = len(dims)
    one_axis = 1 << int(rng.integers(max(rank, 1)))
    mask = pick(rng, (0, one_axis, one_axis, int(rng.integers(2**rank)), 2**rank - 1))
    groups = [
        pick(rng, [1, *(group for group in range(2, size + 1) if size % group == 0)])
        for size in dims[-2:]
    ]
    return pl.Quant(mask, pick(rng, ((), (), groups, [*groups[:-1], 1])), dtype)


def _add_post_ops(rng, draft):
    if draft.op.attr_support(draft.descs).post_ops:
        for _ in range(pick(rng, (1, 1, 1, 2, 2, 3, 6))):
            draft.attempt(
                attr=lambda attr: dataclasses.replace(
                    attr, post_ops=[*attr.post_ops, _random_post_op(rng, draft.descs[Arg.DST])]
                )
            )


def _random_post_op(rng, dst):
    def operand(dtype=None):
        dims = [pick(rng, (1, size)) for size in dst.dims]
        dims = pick(rng, (dims, dims, dst.dims, dims[1:]))
        dtype = dtype or pick(rng, ("f32", "f32", pick(rng, TYPES)))
        return random_layout(rng, dims, dtype) if dims and rng.integers(2) else md(dims, dtype)

    match pick(rng, ("eltwise", "eltwise", "binary", "binary", "sum", "sum", "prelu", "select")):
        case "eltwise":
            return post.eltwise(**pick(rng, ({"algorithm": "relu"}, pick(rng, _POST_FUNCTIONS))))
        case "binary":
            algorithm = pick(rng, ("add", "mul", pick(rng, get_args(BinaryAlgorithm))))
            return post.binary(algorithm, operand())
        case "sum":
            dtype = pick(rng, (None, None, "s8", "u8")) if dst.dtype in ("s8", "u8") else None
            return post.sum(pick(rng, (1, 1, -0.5)), pick(rng, (0, 0, 3)), dtype)
        case "prelu":
            return post.prelu(int(rng.integers(2**dst.rank)))
        case "select":
            return post.select(operand(), operand(pick(rng, ("bool", "s8"))))


def _add_options(rng, draft):
    draft.attempt_attr(fpmath=pick(rng, get_args(FpMath)))
    if rng.integers(2):
        draft.attempt_attr(dynamic_quantization=True)
    if rng.integers(2):
        draft.attempt_attr(dropout=pick(rng, (0.3, 1.0)), dropout_mask=bool(rng.integers(2)))
