"""The plain float64 definition of each op, with the error that a kernel may have.

The op classes of `primlib/ops/name.py` have theirs in `primlib/reference/name.py`, as
`DEFINITIONS`.
"""

import importlib
from collections.abc import Mapping

import numpy as np

from primlib.core.args import Arg
from primlib.core.dtypes import Array
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.reference.definition import Definition
from primlib.reference.dropout import dropout_mask
from primlib.reference.expected import Expected

__all__ = ["Expected", "compute", "definition_of"]


def definition_of(op: Op) -> Definition:
    module = importlib.import_module(type(op).__module__.replace("primlib.ops", __name__))
    definition: Definition = module.DEFINITIONS[type(op)]
    return definition


def compute(
    problem: Problem[Op], inputs: Mapping[Arg, Array], impl_name: str = ""
) -> dict[Arg, Expected]:
    """Every output, from the logical values of every input in the type of its descriptor."""
    definition = definition_of(problem.op)
    variants = (each for word, each in definition.variants.items() if word in impl_name)
    with np.errstate(all="ignore"):
        outputs = next(variants, definition.compute)(problem, inputs)
    if Arg.DROPOUT_MASK in problem:
        outputs = {**outputs, Arg.DROPOUT_MASK: Expected(dropout_mask(problem, inputs))}
    return {
        arg: Expected(*(np.broadcast_to(part, problem[arg].dims) for part in expected))
        for arg, expected in outputs.items()
    }
