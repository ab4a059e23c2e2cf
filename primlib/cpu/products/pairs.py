"""Products of bf16 by bf16 on CPUs that multiply and add two such values in each lane.

Two neighbours along the depth fill 32 bits, so all but the multiplication treats them as one f32.
"""

from primlib.core.layout import Factor, merged
from primlib.core.memory_desc import MemoryDesc
from primlib.cpu.machine import Machine


def in_pairs(machine: Machine, left: MemoryDesc, right: MemoryDesc) -> list[MemoryDesc] | None:
    """The two factors with half the depth, if both hold their pairs side by side."""
    if not (left.dtype == right.dtype == "bf16" and machine.multiplies_pairs):
        return None
    a, b = _halved(left, left.rank - 1), _halved(right, right.rank - 2)
    return [a, b] if a and b else None


def _halved(desc: MemoryDesc, depth_axis: int) -> MemoryDesc | None:
    dims, depth = list(desc.dims), desc.dims[depth_axis]
    if desc.size == 0 or depth % 2 or desc.offset % 2:
        return None
    *outer, (size, stride) = merged(desc.axes[depth_axis])
    if stride != 1 or size % 2:
        return None
    axes = list(desc.axes)
    dims[depth_axis] = depth // 2
    axes[depth_axis] = merged((*outer, Factor(size // 2, 2))) or (Factor(1, 2),)
    if any(factor.size > 1 and factor.stride % 2 for axis in axes for factor in axis):
        return None
    halved = tuple(tuple(Factor(size, step // 2) for size, step in axis) for axis in axes)
    return desc.with_axes(tuple(dims), halved, -desc.offset // 2).with_dtype("f32")
