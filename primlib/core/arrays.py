"""Arrays seen as descriptors, and buffers seen as arrays."""

from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from primlib.core.dlpack import HOST, ArrayView, view_dlpack
from primlib.core.dtypes import NIBBLE_TYPES, Array, DataType, bits_of, data_type, numpy_type
from primlib.core.errors import Error, InvalidArgumentsError
from primlib.core.memory_desc import MemoryDesc


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> tuple[Any, int]: ...


TensorLike: TypeAlias = MemoryDesc | SupportsDLPack
"""A descriptor, or an array or `Memory` that stands for its own."""


def desc_of(name: str, tensor: object) -> MemoryDesc:
    desc = getattr(tensor, "desc", tensor)
    return desc if isinstance(desc, MemoryDesc) else view_array(name, tensor).desc


def view_array(name: str, array: object) -> ArrayView:
    """A zero-copy view of a NumPy or DLPack array. `name` is what errors call it."""
    if isinstance(array, np.ndarray):
        return _view_numpy(name, array)
    if hasattr(array, "__dlpack__"):
        return view_dlpack(name, array)
    raise InvalidArgumentsError(
        f"{name} is of type {type(array).__name__}; expected a Memory, or a NumPy or DLPack array"
    )


def _view_numpy(name: str, array: Array) -> ArrayView:
    try:
        dtype = data_type(array.dtype)
    except Error as error:
        raise type(error)(f"{name}: {error}") from None
    if not array.flags.aligned:
        raise InvalidArgumentsError(f"{name} is not aligned to its {array.itemsize}-byte elements")
    # A 4-bit array has each value in the low half of a byte, so its strides come out even.
    bits = bits_of(dtype)
    strides = [stride * 8 // bits for stride in array.strides]
    desc = MemoryDesc(array.shape, dtype, strides=strides)
    address = array.ctypes.data - desc.offset * bits // 8
    return ArrayView(desc, address, HOST, array.flags.writeable, array)


class _HostBytes:
    def __init__(self, address: int, nbytes: int, writable: bool, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (nbytes,),
            "data": (address or 1, not writable),  # NumPy takes a null address for no array at all
        }


def flat_array(
    address: int, nbytes: int, dtype: DataType, writable: bool = True, owner: object = None
) -> Array:
    """Host memory as a flat array that keeps `owner` alive."""
    return np.asarray(_HostBytes(address, nbytes, writable, owner)).view(numpy_type(dtype))


def elements_of(data: Array, dtype: DataType) -> Array:
    """Bytes as a flat array of `dtype`: a view, or of a 4-bit type a copy."""
    if dtype in NIBBLE_TYPES:
        data = np.stack([data & 15, data >> 4], axis=1).reshape(-1)
    return data.view(numpy_type(dtype))


def store_elements(flat: Array, data: Array) -> None:
    """Takes the changes to an array from `elements_of` back to its bytes, if it is a copy."""
    if flat.nbytes != data.nbytes:
        codes = flat.view(np.uint8)
        data[:] = codes[::2] & 15 | codes[1::2] << 4


def factor_view(desc: MemoryDesc, flat: Array) -> Array:
    """A view of the buffer with an axis for each factor, which reshapes to `padded_dims`."""
    factors = [factor for axis in desc.axes for factor in axis if factor.size != 1]
    # as_strided goes through the array interface, which cannot name bf16.
    bits = flat[desc.offset :].view(f"u{flat.itemsize}")
    shape = [factor.size for factor in factors]
    strides = [factor.stride * flat.itemsize for factor in factors]
    return as_strided(bits, shape, strides).view(flat.dtype)


def gather(desc: MemoryDesc, flat: Array) -> Array:
    """A copy of the logical values that `flat` holds in the layout `desc`."""
    padded = factor_view(desc, flat).reshape(desc.padded_dims)
    return np.array(padded[tuple(map(slice, desc.dims))], order="C")


def scatter(values: Array, desc: MemoryDesc, flat: Array) -> None:
    """Stores logical values of `flat`'s type in the layout `desc`, and zeroes the padding."""
    if desc.padded_dims != desc.dims:
        padded = np.zeros(desc.padded_dims, flat.dtype)
        padded[tuple(map(slice, desc.dims))] = values
        values = padded
    view = factor_view(desc, flat)
    view[...] = values.reshape(view.shape)
