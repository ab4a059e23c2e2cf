"""Reads DLPack capsules, since NumPy takes neither bf16 nor device memory from them."""

import ctypes
from typing import Any, NamedTuple

from primlib.core.dtypes import DataType
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import MemoryDesc

HOST = -1
"""The location of host memory. That of device memory is the index of its GPU."""

CPU_DEVICE, CUDA_DEVICE, _PINNED_DEVICE, _MANAGED_DEVICE = 1, 2, 3, 13
_DEFAULT_CUDA_STREAM = 1
_READ_ONLY_FLAG = 1
_TYPES: dict[tuple[int, int], DataType] = {
    (2, 32): "f32",
    (4, 16): "bf16",
    (2, 16): "f16",
    (2, 64): "f64",
    (0, 32): "s32",
    (0, 8): "s8",
    (1, 8): "u8",
    (6, 8): "bool",
    (10, 8): "f8_e4m3",
    (12, 8): "f8_e5m2",
    (14, 8): "e8m0",
}
_CODES = {dtype: code for (code, _), dtype in _TYPES.items()}


class ArrayView(NamedTuple):
    """Somebody's array, seen as a descriptor over a buffer that `owner` keeps alive."""

    desc: MemoryDesc
    address: int
    location: int
    writable: bool
    owner: object


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def view_dlpack(name: str, array: Any) -> ArrayView:
    """The capsule is left unconsumed and becomes the owner: its destructor releases the array.

    A device array's pending work is ordered before CUDA's default stream.
    """
    try:
        return _view(name, array)
    except InvalidArgumentsError:
        raise
    except (BufferError, RuntimeError, ValueError) as error:
        raise InvalidArgumentsError(f"{name} cannot be shared: {error}") from None


def _view(name: str, array: Any) -> ArrayView:
    if hasattr(array, "is_neg") and array.is_neg():  # PyTorch would export it without the sign
        raise BufferError("it is a negated view; `resolve_neg` gives a plain tensor")
    device_type, device_id = array.__dlpack_device__()
    on_gpu = device_type in (CUDA_DEVICE, _MANAGED_DEVICE)
    if not on_gpu and device_type not in (CPU_DEVICE, _PINNED_DEVICE):
        raise InvalidArgumentsError(
            f"{name} is on DLPack device {device_type}; expected CPU or CUDA"
        )
    stream = _DEFAULT_CUDA_STREAM if on_gpu else None
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # DLPack's own way to tell a producer from before version 1
        capsule = array.__dlpack__(stream=stream)
    tensor, flags = _contents(capsule)
    dtype = _TYPES.get((tensor.type_code, tensor.bits))
    if dtype is None or tensor.lanes != 1:
        given = getattr(array, "dtype", "another type")
        raise InvalidArgumentsError(f"{name} holds {given}; expected {', '.join(_TYPES.values())}")
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    desc = MemoryDesc(tensor.shape[: tensor.ndim], dtype, strides=strides)
    address = tensor.data + tensor.byte_offset - desc.offset * tensor.bits // 8
    location = int(device_id) if on_gpu else HOST
    return ArrayView(desc, address, location, not flags & _READ_ONLY_FLAG, capsule)


def relabel(capsule: object, dtype: DataType) -> None:
    _contents(capsule)[0].type_code = _CODES[dtype]


def _contents(capsule: object) -> tuple[_Tensor, int]:
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _Tensor.from_address(pointer), 0
    versioned = _VersionedTensor.from_address(pointer)
    return versioned.tensor, versioned.flags
