"""The part of oneDNN's C API that the race needs, through ctypes."""

import ctypes
import ctypes.util
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

import primlib as pl
from benchdnn_py import timing
from benchdnn_py.race.job import Array, Unsupported, aligned_bytes, lookup
from primlib.core.dtypes import NIBBLE_TYPES

_CPU, _IN_ORDER, _TAG_ANY = 1, 1, 1
_QUERY_NAME, _QUERY_ARGUMENT = 8, 255


def _load() -> ctypes.CDLL:
    path = os.environ.get("PRIMLIB_DNNL") or ctypes.util.find_library("dnnl")
    if not path:
        raise ImportError("libdnnl was not found")
    return ctypes.CDLL(path)


_library = _load()
_library.dnnl_primitive_desc_query_md.restype = ctypes.c_void_p
_library.dnnl_memory_desc_get_size.restype = ctypes.c_size_t


def _enum(name: str, limit: int) -> dict[str, int]:
    """An enum's members below `limit`, as the library itself names them."""
    to_text = getattr(_library, f"dnnl_{name}2str")
    to_text.restype = ctypes.c_char_p
    return {to_text(code).decode(): code for code in range(limit)}


ALGORITHMS = _enum("alg_kind", 0x30010)
DATA_TYPES = _enum("dt", 32)
PROPAGATIONS = _enum("prop_kind", 256)
FPMATH_MODES = {"strict": 0, "bf16": 1, "f16": 2, "any": 3, "tf32": 4}
_STATUSES = {code: name for name, code in _enum("status", 16).items()}
_TAGS = _enum("fmt_tag", 2048)


class Handle(ctypes.c_void_p):
    """An object of the library, destroyed with its last reference."""

    destroy: Callable[["Handle"], object] | None = None

    def __del__(self) -> None:
        if self.destroy:
            self.destroy(self)


Descs = Callable[[str], list[Handle | None]]
"""Gives the descriptors of the arguments that the text names; None for those that are absent."""


def call(function: str, *arguments: object) -> None:
    """Call dnnl_<function>. Python's floats go as C floats."""
    converted = (ctypes.c_float(a) if isinstance(a, float) else a for a in arguments)
    if status := getattr(_library, f"dnnl_{function}")(*converted):
        raise Unsupported(f"dnnl_{function} gave {_STATUSES[status]}")


def create(kind: str, function: str, *arguments: object) -> Handle:
    handle = Handle()
    call(function, ctypes.byref(handle), *arguments)
    handle.destroy = getattr(_library, f"dnnl_{kind}_destroy")
    return handle


ENGINE = create("engine", "engine_create", _CPU, ctypes.c_size_t(0))
_STREAM = create("stream", "stream_create", ENGINE, _IN_ORDER)


def sizes(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * 12)(*values)


def memory_desc(desc: pl.MemoryDesc) -> Handle:
    shape = len(desc.dims), sizes(desc.dims), lookup(DATA_TYPES, desc.dtype)
    if desc.strides is None:
        tag = _TAG_ANY if desc.is_any else _tag_of(desc)
        return create("memory_desc", "memory_desc_create_with_tag", *shape, tag)
    return create("memory_desc", "memory_desc_create_with_strides", *shape, sizes(desc.strides))


def _tag_of(desc: pl.MemoryDesc) -> int:
    for name, code in _TAGS.items():
        with suppress(pl.Error):
            if desc.with_tag(name) == desc:
                return code
    raise Unsupported("no tag for this blocked layout")


def primitive_desc(name: str, *arguments: object) -> Handle:
    return create("primitive_desc", f"{name}_primitive_desc_create", *arguments)


def primitive(descriptor: Handle) -> Handle:
    return create("primitive", "primitive_create", descriptor)


def impl_name(descriptor: Handle) -> str:
    name = ctypes.c_char_p()
    call("primitive_desc_query", descriptor, _QUERY_NAME, 0, ctypes.byref(name))
    return (name.value or b"").decode()


def argument_desc(descriptor: Handle, argument: int) -> Handle | None:
    """The layout that a primitive wants for an argument, if it names one."""
    desc = Handle(_library.dnnl_primitive_desc_query_md(descriptor, _QUERY_ARGUMENT, argument))
    is_named = _library.dnnl_memory_desc_get_size(desc)
    return create("memory_desc", "memory_desc_clone", desc) if is_named else None


class Memory:
    def __init__(self, desc: Handle, buffer: Array | None = None) -> None:
        size = _library.dnnl_memory_desc_get_size(desc)
        self.desc, self.buffer = desc, aligned_bytes(size) if buffer is None else buffer
        address = ctypes.c_void_p(self.buffer.ctypes.data)
        self.handle = create("memory", "memory_create", desc, ENGINE, address)

    def copy_to(self, other: "Memory") -> None:
        reorder = primitive_desc("reorder", self.desc, ENGINE, other.desc, ENGINE, None)
        stopwatch(primitive(reorder), {ARGUMENTS["SRC"]: self, ARGUMENTS["DST"]: other})(1)


def row_major(array: Array) -> Memory:
    """A view of `array`; but of 4-bit values a copy in f32, from which oneDNN can reorder."""
    if pl.MemoryDesc(array.shape, array.dtype).dtype in NIBBLE_TYPES:
        array = array.astype(np.float32)
    return Memory(memory_desc(pl.MemoryDesc(array.shape, array.dtype)), array)


class _Argument(ctypes.Structure):
    _fields_ = (("number", ctypes.c_int), ("memory", ctypes.c_void_p))


def stopwatch(executable: Handle, memories: Mapping[int, Memory]) -> timing.Stopwatch:
    """Time an execution as C++ would see it: less the time of a call that is refused at once."""
    table = (_Argument * len(memories))(*(_Argument(n, m.handle) for n, m in memories.items()))
    arguments = _STREAM, len(table), table
    execute = _library.dnnl_primitive_execute
    working = timing.on_host(partial(execute, executable, *arguments))
    refused = timing.on_host(partial(execute, Handle(), *arguments))
    cost_of_python = min(refused(20) for _ in range(20)) / 20

    def run(times: int, _keep_alive: object = memories) -> float:
        return working(times) - times * cost_of_python

    return run


# DNNL_ARG_*, from dnnl_types.h.
_FORWARD_ARGUMENTS = {
    **dict.fromkeys(("SRC", "SRC_LAYER"), 1),
    **dict.fromkeys(("SRC_1", "SRC_ITER"), 2),
    **dict.fromkeys(("SRC_2", "SRC_ITER_C"), 3),
    "AUGRU_ATTENTION": 4,
    **dict.fromkeys(("DST", "DST_LAYER"), 17),
    "DST_ITER": 18,
    "DST_ITER_C": 19,
    **dict.fromkeys(("WEIGHTS", "WEIGHTS_LAYER"), 33),
    "WEIGHTS_ITER": 34,
    "WEIGHTS_PEEPHOLE": 35,
    "WEIGHTS_PROJECTION": 36,
    "BIAS": 41,
}
ARGUMENTS = {
    **_FORWARD_ARGUMENTS,
    **{f"DIFF_{name}": 128 + number for name, number in _FORWARD_ARGUMENTS.items()},
    **{"MEAN": 49, "VARIANCE": 50, "SCALE": 51, "SHIFT": 52, "DIFF_SCALE": 255, "DIFF_SHIFT": 256},
    "WORKSPACE": 64,
    "MULTIPLE_SRC": 1024,
    "ATTR_SCALES": 4096,
    "ATTR_ZERO_POINTS": 8192,
    "ATTR_POST_OP": 32768,
}
