"""The kinds of array that a traced function takes and returns."""

import sys
from typing import Any

import numpy as np

from primlib.core.dtypes import data_type
from primlib.core.errors import Error, InvalidArgumentsError, UnimplementedError
from primlib.runtime.memory import Memory, view_of


def is_array(given: object) -> bool:
    return hasattr(type(given), "__dlpack__")


def is_tensor(given: object) -> bool:
    """It never imports PyTorch: a program that has a tensor has done so."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(given, torch.Tensor)


def dtype_named(name: str, dtype: object) -> Any:
    """primlib's name for a type of NumPy or PyTorch."""
    try:
        if type(dtype).__module__ == "torch":
            spelled = str(dtype).removeprefix("torch.")
            return "bf16" if spelled == "bfloat16" else data_type(np.dtype(spelled))
        return data_type(dtype)
    except (Error, TypeError):
        raise UnimplementedError(f"{name} is {dtype}; expected a floating-point type") from None


def memory_of(name: str, array: Any) -> Memory:
    """A view of the array, or a read-only copy of one that kernels cannot read."""
    is_copy = False
    if isinstance(array, np.ndarray):
        if hasattr(array, "mask"):
            raise UnimplementedError(f"{name} is a masked array; expected a plain one")
        if is_copy := not (array.flags.aligned and array.dtype.isnative):
            array = array.astype(array.dtype.newbyteorder("="))
        dtype_named(f"the dtype of {name}", array.dtype)
    elif is_tensor(array):
        if type(array).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
            raise UnimplementedError(f"{name} is a {type(array).__name__}; expected a plain tensor")
        dtype_named(f"the dtype of {name}", array.dtype)
        is_copy = array.is_neg() or array._is_zerotensor()
        array = array.detach().clone() if is_copy else array.detach()
    view = view_of(name, array)
    if view.desc.strides is None or (view.desc.size and not view.address):
        raise InvalidArgumentsError(f"{name} has no strided values; expected a plain array")
    return Memory._from_view(view._replace(writable=view.writable and not is_copy))


def exported(memory: Memory, model: Any, holds_indices: bool) -> Any:
    """The memory as an array of the same kind as `model`."""
    if is_tensor(model):
        torch = sys.modules["torch"]
        array, wide = torch.from_dlpack(memory), torch.int64
    elif isinstance(model, np.ndarray) or type(model).__module__.startswith("cupy"):
        array, wide = memory._strided_view(), np.int64
    elif holds_indices:
        raise UnimplementedError("indices are returned only beside NumPy, CuPy or PyTorch arrays")
    elif hasattr(model, "__array_namespace__"):
        return model.__array_namespace__().from_dlpack(memory)
    else:
        return memory
    return array.reshape(-1, 2).view(wide).reshape(array.shape[:-1]) if holds_indices else array
