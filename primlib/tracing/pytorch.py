"""PyTorch's tensors in traced functions: quick access to their memory, and autograd."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from primlib import _native
from primlib.core.errors import InvalidArgumentsError, UnimplementedError
from primlib.tracing.calls import Function, traced
from primlib.tracing.kinds import is_array
from primlib.tracing.tape import with_tape

# In the order of base/lent_threads.h.
_OPENMP = "GOMP_parallel", "omp_get_max_threads", "omp_get_num_threads", "omp_get_thread_num"

_is_grad_enabled, _is_tracing = torch.is_grad_enabled, torch._C._is_tracing
_is_transformed = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack


def is_plain(requires_grad: bool) -> bool:
    """Whether PyTorch has nothing to record about a call."""
    if requires_grad and _is_grad_enabled():
        return False
    is_watched = _is_tracing() or _is_transformed() or _dispatch_modes()
    return not (is_watched or forward_ad._current_level >= 0)


def wants_gradient(given: Sequence[Any]) -> bool:
    """Refuses a call that PyTorch would record in a way that cannot see into it."""
    tensors = [it for it in given if isinstance(it, torch.Tensor)]
    if not is_plain(requires_grad=False):
        makes_graph = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
        if _is_tracing() or _is_transformed() or makes_graph:
            raise UnimplementedError(
                "torch.jit.trace, make_fx and torch.func cannot see into primlib"
            )
        if any(forward_ad.unpack_dual(it).tangent is not None for it in tensors):
            raise UnimplementedError("an argument has a tangent; only reverse mode is implemented")
    if not (_is_grad_enabled() and any(it.requires_grad for it in tensors)):
        return False
    if len(tensors) < sum(map(is_array, given)):
        raise InvalidArgumentsError(
            "an argument requires a gradient; expected only tensors with it"
        )
    return True


def with_gradient(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if "inplace" in function.names:
        named = dict(zip(function.names, args, strict=False)) | kwargs
        if named.get("inplace") and len(named) == len(args) + len(kwargs):
            # The gradient may need the old values, and `copy_` refuses what autograd must.
            source = named["input"]
            changes = {"input": source.clone(), "inplace": False}
            return source.copy_(with_gradient(function, (), named | changes))
    if function.in_training is None:
        body = functools.partial(with_tape, function.body)
        function.in_training = traced(body, ("needs", *function.names))
    return _Differentiable.apply(function.in_training, tuple(kwargs), *args, *kwargs.values())


class _Differentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, call: Any, keywords: tuple[str, ...], *given: Any) -> Any:
        needs = "".join(["01"[need] for need in context.needs_input_grad[2:]])
        count = len(given) - len(keywords)
        returned = call(needs, *given[:count], **dict(zip(keywords, given[count:], strict=True)))
        context.tape = tape = returned[0]
        arrays, results = given + returned, returned[1 : 1 + tape.result_count]
        context.save_for_backward(*[arrays[place] for place in tape.saved])
        if len(tape.differentiable) < len(results):
            fixed = (it for place, it in enumerate(results) if place not in tape.differentiable)
            context.mark_non_differentiable(*(it for it in fixed if it is not None))
        return results if tape.is_tuple else results[0]

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        if _is_grad_enabled():
            raise UnimplementedError("create_graph is True; there are no gradients of gradients")
        seeds = [gradients[place] for place in context.tape.differentiable]
        return None, None, *context.tape.backward(*context.saved_tensors, *seeds)


def _openmp() -> list[int]:
    """The entry points of the runtime that PyTorch is linked with; zeros if there is none."""
    try:
        library = ctypes.CDLL(torch._C.__file__)
        return [ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0 for name in _OPENMP]
    except (OSError, AttributeError):
        return [0] * len(_OPENMP)


_native.key_by_address(torch.dtype)
# An older PyTorch has no such table, or one that is not in a capsule. Its calls stay in Python.
_exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
if type(_exchange).__name__ == "PyCapsule":
    _native.meet_pytorch([torch.Tensor, torch.nn.Parameter], _exchange, is_plain, _openmp())
