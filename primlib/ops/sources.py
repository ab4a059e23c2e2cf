"""The base of ops that take a list of sources, which `execute` finds under `Arg.src(i)`."""

import dataclasses
from collections.abc import Sequence
from typing import Self

from primlib.core.args import MAX_SOURCES, Arg
from primlib.core.arrays import TensorLike, desc_of
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Descs
from primlib.ops.composite import Composite


class OfSources(Composite):
    sources: Sequence[TensorLike] = dataclasses.field(metadata={"is_list": True})

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.sources, list | tuple) or not 0 < len(self.sources) <= MAX_SOURCES:
            raise InvalidArgumentsError(f"sources must be a list of 1 to {MAX_SOURCES} tensors")
        descs = tuple(desc_of(f"source {i}", each) for i, each in enumerate(self.sources))
        if any(desc.is_zero for desc in descs):
            raise InvalidArgumentsError("a source is the zero descriptor; expected a tensor")
        vars(self).update(sources=descs, _key=(self._key, descs, *(d.format for d in descs)))

    @property
    def source_args(self) -> list[Arg]:
        return list(map(Arg.src, range(len(self.sources))))

    def tensors(self) -> dict[Arg, MemoryDesc]:
        return dict(zip(self.source_args, vars(self)["sources"], strict=True)) | super().tensors()

    def with_tensors(self, descs: Descs) -> Self:
        sources = tuple(map(descs.get, self.source_args, vars(self)["sources"]))
        return dataclasses.replace(super().with_tensors(descs), sources=sources)
