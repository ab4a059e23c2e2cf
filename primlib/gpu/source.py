"""Puts together a kernel's text and the bytes of its first parameter."""

import functools
import re
from collections.abc import Mapping, Sequence
from importlib import resources

import numpy as np

from primlib.core.dtypes import DataType
from primlib.core.loops import Loop
from primlib.gpu.device import Device, Geometry, Launch

C_TYPES: dict[DataType, str] = {
    "f32": "float",
    "bf16": "BFloat16",
    "f16": "Half",
    "f64": "double",
    "s32": "int",
    "s8": "signed char",
    "u8": "unsigned char",
    "bool": "bool",
    "f8_e4m3": "Minifloat<4, 3>",
    "f8_e5m2": "Minifloat<5, 2>",
    "e8m0": "PowerOfTwo",
    "f4_e2m1": "Minifloat<2, 1>",
    "s4": "Nibble<-8>",
    "u4": "Nibble<0>",
}

NVRTC_OPTIONS = ("--std=c++17",)

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


@functools.cache
def kernel_file(name: str) -> str:
    return resources.files("primlib.gpu").joinpath("kernels", name).read_text(encoding="utf-8")


def definitions(constants: Mapping[str, int]) -> str:
    return "".join(f"constexpr int {name} = {int(value)};\n" for name, value in constants.items())


def type_definitions(types: Mapping[str, str]) -> str:
    aliases = (f"using {name} = {meaning};\n" for name, meaning in types.items())
    return f'#include "types.cuh"\n{"".join(aliases)}'


def build(
    device: Device, file: str, prelude: str, geometry: Geometry, words: Sequence[int]
) -> Launch:
    """The kernel that `file` defines under its own name, after the host's `prelude`.

    `words` are the fields of its first parameter, all of which are 8 bytes wide.
    """
    arguments = np.array([word % 2**64 for word in words], np.uint64)
    return device.kernel(_text(prelude, file), file.removesuffix(".cu"), geometry, arguments)


def divisor_words(value: int) -> tuple[int, int, int]:
    """A `Divisor` of nest.cuh."""
    shift = (value - 1).bit_length()
    return value, (2**shift - value) * 2**64 // value + 1, shift


def nest_words(offsets: Sequence[int], loops: Sequence[Loop]) -> list[int]:
    """A `Nest` of nest.cuh, from loops that run from innermost to outermost."""
    count, divisors, strides = 1, list[int](), list[int]()
    for loop in loops:
        count *= loop.size
        divisors += divisor_words(loop.size)
        strides += loop.strides
    return [count, *offsets, *divisors, *strides]


def power_of_two_above(count: int) -> int:
    """The least power of two that is `count` or more."""
    return 1 << max(count - 1, 0).bit_length()


@functools.lru_cache(maxsize=256)
def _text(prelude: str, file: str) -> str:
    """Includes each header once. NVRTC could, but then CuPy's disk cache would miss its changes."""
    included = set()

    def contents(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        return _INCLUDE.sub(contents, kernel_file(match[1]))

    return _INCLUDE.sub(contents, f'{prelude}\n#include "{file}"')
