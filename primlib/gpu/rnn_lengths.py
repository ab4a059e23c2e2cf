"""Sequence lengths: their check, and the order that they give to the rows of the tape."""

from collections.abc import Sequence

import numpy as np

from primlib.core.args import Arg
from primlib.core.errors import InvalidArgumentsError
from primlib.core.memory_desc import MemoryDesc
from primlib.core.program import Step, Temporary
from primlib.core.stages import View
from primlib.gpu.device import Device, Queue
from primlib.gpu.integers import read_integers
from primlib.ops.rnn_passes import part


def ranking_step(device: Device, steps: int, batch: int) -> tuple[Step, dict[str, View]]:
    """A step that waits for the lengths, checks them and fills in two views.

    `ranking` has the sequences by falling length, and `first_rows` each step's start in the tape.
    """

    def rank(queue: Queue, addresses: Sequence[int]) -> None:
        lengths = read_integers(device, queue, addresses[0], batch)
        for n in np.flatnonzero((lengths < 0) | (lengths > steps)):
            raise InvalidArgumentsError(f"seq_lengths[{n}] is {lengths[n]}; expected 0 to {steps}")
        running = batch - np.bincount(lengths, minlength=steps + 1).cumsum()
        parts = (np.argsort(-lengths, kind="stable"), running.cumsum() - running)
        table = np.concatenate(parts, dtype=np.int32)
        device.copy(addresses[1], table.ctypes.data, table.nbytes, queue)

    desc = MemoryDesc((batch + steps + 1,), "s32")
    table = View(Temporary(desc.nbytes), desc)
    views = {"ranking": part(table, 0, 0, batch), "first_rows": part(table, 0, batch, steps)}
    return Step(rank, (Arg.SEQ_LENGTHS, table.buffer)), views
