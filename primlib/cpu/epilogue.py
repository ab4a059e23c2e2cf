"""Plans the native epilogue (src_cpp/tiles/epilogue.h) from a list of stages."""

from collections.abc import Sequence
from typing import NamedTuple

from primlib.core.dtypes import DataType
from primlib.core.stages import Binary, Eltwise, Select, Stage, Sum, operands

# Forward, these differ in name only.
_SYNONYMS = {"clip_v2": "clip"}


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


def _plan_stage(stage: Stage) -> StagePlan:
    dtypes = tuple(view.desc.dtype for view in operands([stage]))
    match stage:
        case Eltwise(algorithm, alpha, beta):
            return StagePlan(_SYNONYMS.get(algorithm, algorithm), alpha, beta)
        case Binary(algorithm):
            return StagePlan(algorithm, operand_dtypes=dtypes)
        case Select():
            return StagePlan("select", operand_dtypes=dtypes)
        case Sum():
            return StagePlan("sum", stage.scale, stage.zero_point, old_dst_dtype=stage.dtype)
