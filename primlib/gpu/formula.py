"""Formulas: what a kernel computes for each element, as a C expression that is fused into it."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from primlib.core.dtypes import WIDENED, size_of
from primlib.core.stages import Binary, Eltwise, Select, Stage, Sum, View
from primlib.gpu.device import Launch, Queue
from primlib.gpu.source import C_TYPES, definitions

# The widest access that a thread can make.
FRAGMENT_BYTES = 16

_BIT_TYPES = {1: "unsigned char", 2: "unsigned short", 4: "unsigned", 8: "unsigned long long"}


class Formula(NamedTuple):
    """`text` may name `in[i]` for each input, `c[i]` for each constant, and the kernel's `value`.

    Constants are passed at launch, so formulas that differ only in them share a compilation.
    """

    text: str
    inputs: tuple[View, ...] = ()
    constants: tuple[float, ...] = ()

    def then(self, stages: Iterable[Stage], dst: View) -> "Formula":
        text, inputs, constants = self.text, list(self.inputs), list(self.constants)

        def read(view: View) -> str:
            inputs.append(view)
            return f"in[{len(inputs) - 1}]"

        def constant(value: float) -> str:
            constants.append(value)
            return f"c[{len(constants) - 1}]"

        for stage in stages:
            match stage:
                case Eltwise(algorithm, alpha, beta):
                    text = f"eltwise::{algorithm}({text}, {constant(alpha)}, {constant(beta)})"
                case Binary("sum", operand, alpha):
                    text = f"({text} + {constant(alpha)} * {read(operand)})"
                case Binary("scaled_mul", operand, alpha):
                    text = f"({text} * ({constant(alpha)} * {read(operand)}))"
                case Binary():
                    text = f"binary::{stage.algorithm}({text}, {read(stage.operand)})"
                case Select(operand, condition, True):
                    text = f"({read(condition)} > 0 ? {read(operand)} : {text})"
                case Select(operand, condition):
                    text = f"({read(condition)} != 0 ? {text} : {read(operand)})"
                case Sum(scale, zero_point, dtype):
                    old = read(View(dst.buffer, dst.desc.with_dtype(dtype or dst.desc.dtype)))
                    text = f"({text} + {constant(scale)} * ({old} - {constant(zero_point)}))"
        return Formula(text, tuple(inputs), tuple(constants))

    def literal(self) -> str:
        """The text with its constants written in, for where no `c` is at hand."""
        text = self.text
        for index, bits in enumerate(np.array(self.constants, np.float64).view(np.uint64)):
            text = text.replace(f"c[{index}]", f"real(bits_as<double>({bits}ULL))")
        return text


def copy_of(source: View) -> Formula:
    return Formula("in[0]", (source,))


ZERO = Formula("real()")


class Operands:
    """A formula with its output: what operands.cuh needs from the host."""

    def __init__(self, formula: Formula, output: View) -> None:
        self.formula = formula
        self.views = (output, *formula.inputs)
        self.item_bytes = [size_of(view.desc.dtype) for view in self.views]
        types = [view.desc.dtype for view in self.views]
        self._moves_bits = formula.text in ("in[0]", ZERO.text) and len(set(types)) == 1
        # A float holds only 24 bits of an s32.
        self.real_bytes = 8 if "f64" in types or types[1:2] == ["s32"] else 4

    def prelude(self, width: int, packed: Sequence[bool], extra_buffers: int = 0) -> str:
        """`packed` says which operands have their fragments contiguous and aligned."""
        if self._moves_bits:
            real = _BIT_TYPES[self.item_bytes[0]]
            types = [real] * len(self.views)
        else:
            real = "double" if self.real_bytes == 8 else "float"
            types = [C_TYPES[view.desc.dtype] for view in self.views]
        counts = {
            "kOperands": len(types),
            "kBuffers": len(types) + extra_buffers,
            "kWidth": width,
            "kConstants": len(self.formula.constants),
        }
        return "\n".join(
            (
                f"using real = {real};\n{definitions(counts)}",
                '#include "formula.cuh"',
                '#include "narrow.cuh"' * any(view.desc.dtype in WIDENED for view in self.views),
                "" if self._moves_bits else '#include "functions.cuh"',
                *(
                    f"template <> struct Operand<{index}> : Tensor<{name}, {int(is_packed)}> {{}};"
                    for index, (name, is_packed) in enumerate(zip(types, packed, strict=True))
                ),
                f"FORMULA({self.formula.text})\n",
            )
        )

    def constant_words(self) -> list[int]:
        """The `Constants` of formula.cuh."""
        with np.errstate(over="ignore"):
            values = np.array((*self.formula.constants, 0), f"f{self.real_bytes}")
        return list(values.view(f"u{self.real_bytes}").tolist())


def by_alignment(build: Callable[[bool], Launch]) -> Launch:
    """Runs `build(True)`, or `build(False)` if a buffer starts off a fragment's boundary."""
    aligned, unaligned = build(True), functools.cache(lambda: build(False))

    def launch(queue: Queue, addresses: Sequence[int]) -> None:
        is_aligned = math.gcd(FRAGMENT_BYTES, *addresses) == FRAGMENT_BYTES
        (aligned if is_aligned else unaligned())(queue, addresses)

    return launch
