"""What batch, layer and group normalisation have in common: their tensors and statistics."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import get_args

from primlib.core.args import Arg
from primlib.core.dtypes import FLOAT_TYPES, DataType
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import (
    AttrSupport,
    Descs,
    Op,
    PropKind,
    Role,
    Tensor,
    gradient_of,
    reads,
    writes,
)
from primlib.core.post import PostOp
from primlib.core.shapes import Names, Shapes
from primlib.core.tags import Format

STATISTICS = (Arg.MEAN, Arg.VARIANCE)
PARAMETERS = (Arg.SCALE, Arg.SHIFT, Arg.DIFF_SCALE, Arg.DIFF_SHIFT)


class Normalization(Op):
    _: KW_ONLY
    epsilon: float = 1e-5

    @property
    def has_global_stats(self) -> bool:
        """Whether mean and variance are constants that come from outside."""
        raise NotImplementedError

    @property
    def has_statistics(self) -> bool:
        """Whether they are arguments."""
        return True

    def expect_vectors(
        self,
        shapes: Shapes,
        channel: str | int,
        sets: Names,
        statistics: Iterable[Arg] = STATISTICS,
    ) -> None:
        """Checks the tensors with a value for each channel, and for each set that is normalised."""
        if not 0 <= self.epsilon < math.inf:
            raise InvalidArgumentsError(f"epsilon is {self.epsilon}; expected 0 or more")
        for arg in PARAMETERS:
            shapes.optional(arg, [channel])
        dtype: DataType = "f64" if shapes[Arg.SRC].dtype == "f64" else "f32"
        for arg in statistics if self.has_statistics else ():
            shapes.implied(arg, sets, dtype, Format.row_major(len(sets)))
        shapes.require_types(FLOAT_TYPES, PARAMETERS + STATISTICS)


class NormalizationForward(Normalization):
    """dst = scale * (src - mean) / sqrt(variance + epsilon) + shift.

    With `use_global_stats` it reads mean and variance; that is the default in inference if they are
    given. Otherwise it computes them, and writes them in training or if they are given. The
    variance is the biased one.
    """

    src: Tensor = reads()
    dst: Tensor = writes(in_place_of=Arg.SRC)
    scale: Tensor = reads()
    shift: Tensor = reads()
    mean: Tensor = writes()
    variance: Tensor = writes()
    _: KW_ONLY
    use_global_stats: bool | None = None
    prop_kind: PropKind = "forward_inference"

    @property
    def has_global_stats(self) -> bool:
        if self.use_global_stats is None:
            return self.prop_kind == "forward_inference" and bool(self.mean or self.variance)
        return self.use_global_stats

    @property
    def has_statistics(self) -> bool:
        trains = self.prop_kind == "forward_training"
        return trains or bool(self.has_global_stats or self.mean or self.variance)

    def role(self, arg: Arg) -> Role:
        is_read = arg in STATISTICS and self.has_global_stats
        return Role(is_output=False) if is_read else super().role(arg)

    def attr_support(self, descs: Descs) -> AttrSupport:
        return AttrSupport(get_args(PostOp))

    def _backward_tensors(self, descs: Descs) -> dict[str, MemoryDesc]:
        read = (Arg.SRC, Arg.SCALE, *STATISTICS, Arg.WORKSPACE)
        tensors = {arg.name.lower(): descs[arg] for arg in read if arg in descs}
        for arg in (Arg.SRC, Arg.SRC_1, Arg.DST, Arg.SCALE, Arg.SHIFT):
            if arg in descs:
                tensors[f"diff_{arg.name.lower()}"] = gradient_of(descs[arg])
        return tensors


class NormalizationBackward(Normalization):
    """Reads the mean and variance that forward used. With `use_global_stats` they are constants."""

    src: Tensor = reads()
    diff_dst: Tensor = reads()
    diff_src: Tensor = writes(in_place_of=Arg.DIFF_DST)
    scale: Tensor = reads()
    diff_scale: Tensor = writes()
    diff_shift: Tensor = writes()
    mean: Tensor = reads()
    variance: Tensor = reads()
    _: KW_ONLY
    use_global_stats: bool = False

    @property
    def has_global_stats(self) -> bool:
        return self.use_global_stats
