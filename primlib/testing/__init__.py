"""Checks a primitive against the reference and the contract, on any engine.

>>> import primlib as pl
>>> op = pl.SoftmaxForward(pl.MemoryDesc((2, 19, 4), "f32", "nCw8c"), axis=1)
>>> verify(pl.PrimitiveDesc(op, pl.Engine("cpu"))).is_mistrusted
False
"""

from primlib.testing.buffers import check_zero_tail, dirty_padding
from primlib.testing.inputs import random_arguments, random_inputs
from primlib.testing.trial import Outcome, Trial, check_outputs, verify

__all__ = [
    "Outcome",
    "Trial",
    "check_outputs",
    "check_zero_tail",
    "dirty_padding",
    "random_arguments",
    "random_inputs",
    "verify",
]
