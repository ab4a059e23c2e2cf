"""Valid random inputs for any primitive descriptor."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from primlib.core.args import Arg
from primlib.core.dtypes import Array, convert
from primlib.core.op import Descs, Op
from primlib.core.problem import Problem, describe, typical
from primlib.reference import definition_of
from primlib.reference.attributes import sample_attributes
from primlib.reference.definition import Sampler
from primlib.runtime.memory import Memory
from primlib.runtime.primitive_desc import PrimitiveDesc

Values: TypeAlias = Mapping[Arg, ArrayLike]


def sized_problem(pd: PrimitiveDesc, descs: Descs | None) -> Problem[Op]:
    """`descs` gives run-time sizes. An argument that it leaves out follows the others."""
    if not any(desc.has_runtime_dims for desc in pd.args.values()):
        return pd.problem
    return typical(pd.op, pd.attr, describe(pd.op, pd.attr, {**pd.args, **(descs or {})}))


def random_inputs(
    pd: PrimitiveDesc, values: Values | None = None, *, descs: Descs | None = None, seed: int = 0
) -> dict[Arg, Array]:
    """The logical values of each input, in its type; under a sum post-op, of dst too.

    Those in `values` are broadcast and converted instead of drawn.
    """
    problem, sampler = sized_problem(pd, descs), Sampler(seed, values)
    with np.errstate(all="ignore"):
        chosen = {
            **sample_attributes(problem, sampler),
            **definition_of(pd.op).sample(problem, sampler),
            **(values or {}),
        }
    inputs = {}
    for arg in problem.inputs:
        desc = problem[arg]
        given = np.asarray(chosen[arg]) if arg in chosen else sampler.normal(desc)
        if given.shape != desc.dims:
            given = np.broadcast_to(given, desc.dims).copy()
        inputs[arg] = convert(given, desc.dtype)
    return inputs


def random_arguments(
    pd: PrimitiveDesc, values: Values | None = None, *, descs: Descs | None = None, seed: int = 0
) -> dict[Arg, Memory]:
    """Ordinary memories for every argument, the inputs holding `random_inputs`."""
    args = {arg: Memory(desc, pd.engine) for arg, desc in sized_problem(pd, descs).descs.items()}
    for arg, array in random_inputs(pd, values, descs=descs, seed=seed).items():
        args[arg].write(array)
    return args
