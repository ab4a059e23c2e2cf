"""Plans the native epilogue (src_cpp/tiles/stages/epilogue.h) from a list of stages."""

from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.dtypes import DataType
from primlib.core.stages import Binary, Eltwise, Select, Stage, Sum, operands
from primlib.cpu.machine import Machine

# Forward, these differ in name only.
_SYNONYMS = {"clip_v2": "clip"}

# Nanoseconds a vector, measured on Zen 3 and rounded, of the functions that cost more than a load.
_COSTS = {
    "sqrt": 2,
    **dict.fromkeys(("elu", "exp", "gelu_tanh", "logistic", "mish", "swish", "tanh"), 3),
    **dict.fromkeys(("gelu_erf", "log", "soft_relu"), 5),
    "pow": 15,
}


class StagePlan(NamedTuple):
    function: str
    """A name from one of the tables in src_cpp/tiles/*_stages.cpp."""
    alpha: float = 0.0
    beta: float = 0.0
    operand_dtypes: tuple[DataType, ...] = ()
    old_dst_dtype: DataType | None = None
    """Set if the stage reads what dst held, as this type."""


class EpiloguePlan(NamedTuple):
    source_dtype: DataType
    dst_dtype: DataType
    stages: tuple[StagePlan, ...]


def plan_epilogue(
    stages: Sequence[Stage], source_dtype: DataType, dst_dtype: DataType
) -> EpiloguePlan:
    """The kernel passes a view for each of `primlib.core.stages.operands(stages)`, in order."""
    planned = [_plan_stage(stage) for stage in stages]
    if dst_dtype == "bool":
        planned.append(StagePlan("to_bool"))
    return EpiloguePlan(source_dtype, dst_dtype, tuple(planned))


def nanoseconds(stages: Sequence[Stage], machine: Machine) -> float:
    """The rough cost of the stages' arithmetic on one element."""
    names = (_plan_stage(stage).function.removesuffix("_backward") for stage in stages)
    return sum(_COSTS.get(name, 0.3) for name in names) / machine.lanes


def _plan_stage(stage: Stage) -> StagePlan:
    dtypes = tuple(view.desc.dtype for view in operands([stage]))
    match stage:
        case Eltwise(algorithm, alpha, beta):
            return StagePlan(_SYNONYMS.get(algorithm, algorithm), alpha, beta)
        case Binary(algorithm, _, alpha, beta):
            return StagePlan(algorithm, alpha, beta, dtypes)
        case Select():
            return StagePlan("select_by_sign" if stage.by_sign else "select", operand_dtypes=dtypes)
        case Sum():
            return StagePlan("sum", stage.scale, stage.zero_point, old_dst_dtype=stage.dtype)
