"""Tells whether a trace by torch.fx means the same as the Python code that it ran.

Each function of the model is read as it is called, and before it has any effect.
"""

import dis
import gc
import itertools
import operator
import sys
from types import CodeType, FrameType
from typing import Any

import torch
from torch import fx

# What a stand-in for a tensor answers wrongly, or what differs from call to call.
_QUESTIONS = {"isinstance", "is_tensor", "type", "hasattr", "grad", "grad_fn"}
_QUESTIONS |= {"is_grad_enabled", "is_inference_mode_enabled", "random", "time", "next"}
# What would happen once, in the trace, and never again.
_EFFECTS = {"print", "setattr", "register_buffer", "append", "extend", "insert", "update"}
_EFFECTS |= {"setdefault", "pop", "clear"}
_STORES = {"STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL"}
# `is`, and the handler of a `try` or a `with`.
_UNRECORDED = {"IS_OP", "PUSH_EXC_INFO"}
# Decorators, checkpoints and custom gradients, which call back into the model unseen.
_WRAPPERS = "torch.utils.", "torch.amp.", "torch.autograd."


class NotTraceable(Exception):
    pass


class Purity:
    """While it is entered, code that a graph could not stand for raises `NotTraceable`."""

    def __init__(self) -> None:
        self._forwards: set[CodeType] = set()
        self._compared_with_none: dict[CodeType, set[str]] = {}
        """The variables of each function that has been read."""

    def watch(self, module: Any) -> None:
        self._forwards.add(type(module).forward.__code__)

    def __enter__(self) -> None:
        self._outer, self._collects = sys.gettrace(), gc.isenabled()
        self._generator = torch.get_rng_state()
        gc.disable()  # A finaliser would look like a call of the model's.
        sys.settrace(self._on_call)

    def __exit__(self, *error: object) -> None:
        was_stopped = sys.gettrace() != self._on_call
        sys.settrace(self._outer)
        if self._collects:
            gc.enable()
        if was_stopped or not torch.equal(self._generator, torch.get_rng_state()):
            raise NotTraceable

    def _on_call(self, frame: FrameType, event: str, result: object) -> Any:
        code, home = frame.f_code, str(frame.f_globals.get("__name__"))
        is_forward = code in self._forwards
        if not (is_forward or (frame.f_back and frame.f_back.f_code in self._compared_with_none)):
            return None
        if home.startswith(_WRAPPERS):
            raise NotTraceable
        if home.startswith(("torch.", "primlib.")) and not is_forward:
            return None
        if code not in self._compared_with_none:
            self._compared_with_none[code] = _read(code)
        return self._on_step

    def _on_step(self, frame: FrameType, event: str, result: object) -> Any:
        for name in self._compared_with_none[frame.f_code]:
            if _may_be_none(frame.f_locals.get(name)):
                raise NotTraceable
        return self._on_step


def _read(code: CodeType) -> set[str]:
    """Refuses impure code, and returns the variables that it compares with None."""
    steps = list(dis.get_instructions(code))
    if (_QUESTIONS | _EFFECTS) & set(code.co_names):
        raise NotTraceable
    if any(step.opname in _STORES | _UNRECORDED for step in steps):
        raise NotTraceable
    if any(step.opname == "STORE_DEREF" and step.argval in code.co_freevars for step in steps):
        raise NotTraceable
    return {it.argval for it, jump in itertools.pairwise(steps) if jump.opname.endswith("_NONE")}


def _may_be_none(value: object) -> bool:
    """A stand-in never is, but this one is for a part of a layer's result."""
    if not isinstance(value, fx.Proxy) or value.node.target is not operator.getitem:
        return False
    return bool(value.node.args[0].op == "call_module")
