"""Any op, as a PRIMLIB_VERBOSE line spells it. --batch takes a whole log of such lines.

benchdnn-py --replay 'SoftmaxForward(MemoryDesc((2,19),"f32"),axis=1)'
"""

import ast
import math
import warnings
from collections.abc import Iterable
from typing import Any

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Driver, Task

_POST_OPS = ("eltwise", "sum", "binary", "select", "prelu")
_NAMES = {
    **pl.ops.all_ops(),
    **{name: getattr(pl, name) for name in ("MemoryDesc", "Attr", "Quant", "RUNTIME_DIM")},
    **{f"post.{name}": getattr(pl.post, name) for name in _POST_OPS},
    **{f"Arg.{name}": arg for name, arg in pl.Arg.__members__.items()},
    "Arg.src": pl.Arg.src,
    "inf": math.inf,
}


def _value(node: ast.expr | None) -> Any:
    """Evaluates literals and calls of `_NAMES`, and nothing else: a log may come from anyone."""
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand)
        case ast.Tuple(items) | ast.List(items):
            return tuple(map(_value, items))
        case ast.Dict(keys, items):
            return dict(zip(map(_value, keys), map(_value, items), strict=True))
        case ast.Call(ast.Attribute(desc, "with_strides"), arguments, []):
            return pl.MemoryDesc.with_strides(_value(desc), *map(_value, arguments))
        case ast.Call(function, arguments, keywords):
            named = {str(keyword.arg): _value(keyword.value) for keyword in keywords}
            return _value(function)(*map(_value, arguments), **named)
        case ast.Name() | ast.Attribute() if ast.unparse(node) in _NAMES:
            return _NAMES[ast.unparse(node)]
    raise ValueError(f"{ast.unparse(node) if node else '**'} is not part of primlib's API")


def _problem(text: str) -> tuple[pl.Op, pl.Attr, tuple[tuple[int, ...], ...]]:
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            tree = ast.parse(text.strip("'") + ",", mode="eval")
        parts = _value(tree.body)
    except (SyntaxError, TypeError, AttributeError, RecursionError, MemoryError, pl.Error) as error:
        raise ValueError(getattr(error, "msg", error)) from None
    match (*parts, *(pl.Attr(), ())[len(parts) - 1 :]):
        case (pl.Op() as op, pl.Attr() as attr, tuple(sizes)):
            return op, attr, sizes
    raise ValueError("expected an op, then any Attr, then the dims that come at run time")


def _task(case: Case) -> Task:
    op, attr, all_dims = case.problem
    args = pl.PrimitiveDesc(op, pl.Engine(*case.settings.engine), attr).args if all_dims else {}
    unsized = [arg for arg, desc in args.items() if desc.has_runtime_dims]
    return Task(op, attr, {}, case["inplace"], dict(zip(unsized, all_dims, strict=False)))


def _data_types(case: Case) -> Iterable[str]:
    return [desc.dtype for desc in case.problem[0].tensors().values()]


DRIVER = Driver({"inplace": options.IN_PLACE, **options.SELECTION}, _problem, _task, _data_types)
