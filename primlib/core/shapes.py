"""The vocabulary of shape rules: an op names its tensors' axes, and equal names must agree."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from primlib.core.args import Arg
from primlib.core.dtypes import DataType
from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.core.memory_desc import RUNTIME_DIM, Dims, MemoryDesc, dense
from primlib.core.tags import Format

Names: TypeAlias = Sequence[str | int]
"""For each axis, a name that stands for its size, or the size itself."""

# Stands in for a run-time size while layouts are chosen; large enough to fill any tile.
_TYPICAL_SIZE = 64
# Where many sizes come at run time, a smaller one keeps their product within bounds.
_MANY_SIZES, _SIZE_AMONG_MANY = 6, 8


class Shapes:
    """The descriptors of one problem while its op checks and completes them.

    A run-time size agrees with every size.
    """

    def __init__(self, given: dict[Arg, MemoryDesc]) -> None:
        self.given = given
        self.descs: dict[Arg, MemoryDesc] = {}
        """The arguments that the rule has named so far."""
        self.names: dict[Arg, Names] = {}
        self.has_runtime_dims = False
        self._sizes: dict[str | int, int] = {}
        self._supposed: dict[str | int, int] = {}

    def __contains__(self, arg: Arg) -> bool:
        return arg in self.given

    def __getitem__(self, arg: Arg) -> MemoryDesc:
        if arg not in self.given:
            raise InvalidArgumentsError(f"{arg.name.lower()} is missing; expected a descriptor")
        return self.given[arg]

    def size(self, name: str | int) -> int:
        """The size of a named axis, which may be `RUNTIME_DIM`."""
        return name if isinstance(name, int) else self._sizes.get(name, 1)

    def fix(self, name: str, size: int) -> None:
        """Gives a size to a name, which the tensors that come later must then have."""
        self._sizes[name] = size

    def suppose(self, name: str, size: int) -> None:
        """Gives a typical size to a name, in case that its real one comes at run time."""
        self._sizes.setdefault(name, RUNTIME_DIM)
        self._supposed[name] = size

    def typical_size(self, name: str | int) -> int:
        if (size := self.size(name)) != RUNTIME_DIM:
            return size
        unknown = list(self._sizes.values()).count(RUNTIME_DIM)
        return self._supposed.get(
            name, _TYPICAL_SIZE if unknown < _MANY_SIZES else _SIZE_AMONG_MANY
        )

    def all_axes(self, arg: Arg) -> Names:
        """Names each axis of `arg` after its place."""
        names = [f"axis {axis}" for axis in range(self[arg].rank)]
        self.expect(arg, names)
        return names

    def require_rank(self, arg: Arg, at_least: int) -> int:
        rank = self[arg].rank
        if rank < at_least:
            raise self._mismatch(arg, f"at least {at_least} axes")
        return rank

    def require_types(self, allowed: Sequence[DataType], args: Iterable[Arg] | None = None) -> None:
        for arg in self.descs if args is None else args:
            if arg in self.given and self.given[arg].dtype not in allowed:
                raise UnimplementedError(
                    f"{arg.name.lower()} is {self[arg].dtype}; expected {', '.join(allowed)}"
                )

    def expect(self, arg: Arg, names: Names, broadcasts: int = 0) -> None:
        """Checks `arg` against `names`, of which the first `broadcasts` may be 1 or missing."""
        desc, sizes = self[arg], self._sizes
        missing = len(names) - desc.rank
        if not 0 <= missing <= broadcasts:
            raise self._mismatch(arg, self._spelled(names))
        for axis, size in enumerate(desc.dims, missing):
            if size == 1 and axis < broadcasts:
                continue
            name = names[axis]
            known = name if isinstance(name, int) else sizes.get(name, RUNTIME_DIM)
            if known == RUNTIME_DIM:
                sizes[name] = size
            elif size != known and size != RUNTIME_DIM:
                raise self._mismatch(arg, self._spelled(names))
        self.descs[arg], self.names[arg] = desc, names[missing:] if missing else names
        self.has_runtime_dims |= desc.has_runtime_dims

    def close(self, names: Names) -> None:
        """Settles at 1 the names that only broadcast axes have had, so that nothing widens them."""
        for name in names:
            self._sizes.setdefault(name, self.size(name))

    def optional(self, arg: Arg, names: Names, broadcasts: int = 0) -> None:
        if arg in self.given:
            self.expect(arg, names, broadcasts)

    def output(self, arg: Arg, names: Names, like: Arg, dtype: DataType | None = None) -> None:
        """Checks `arg`, or infers it: dense, in the type, axis order and blocks of `like`."""
        source = self[like]
        if source.is_any or source.rank == len(names):
            self.implied(arg, names, dtype or source.dtype, source.format)
        else:
            self.implied(arg, names, dtype or source.dtype, Format.row_major(len(names)))

    def implied(self, arg: Arg, names: Names, dtype: DataType, format: Format | None) -> None:
        """Checks `arg`, or makes it from its names."""
        if arg not in self.given:
            self.given[arg] = dense(tuple(map(self.size, names)), dtype, format)
        self.expect(arg, names)

    def typical_dims(self, arg: Arg) -> Dims:
        """The sizes of `arg`, with a plausible one for each that comes at run time."""
        return tuple(
            self.typical_size(name) if size == RUNTIME_DIM else size
            for size, name in zip(self[arg].dims, self.names[arg], strict=True)
        )

    def _spelled(self, names: Names) -> str:
        def spell(name: str | int) -> str:
            size = name if isinstance(name, int) else self._sizes.get(name, RUNTIME_DIM)
            return "any size" if size == RUNTIME_DIM else str(size)

        return f"({', '.join(map(spell, names))})"

    def _mismatch(self, arg: Arg, expected: str) -> InvalidArgumentsError:
        dims = self._spelled(self[arg].dims)
        return InvalidArgumentsError(f"{arg.name.lower()} has dims {dims}; expected {expected}")


def normal_axis(name: str, axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidArgumentsError(f"{name} is {axis}; expected {-rank} to {rank - 1}")
    return axis % rank
