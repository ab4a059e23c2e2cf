"""Integers that the host must see before it goes on, such as lengths that it has to check."""

import numpy as np

from primlib.core.dtypes import Array
from primlib.gpu.device import Device, Queue


def read_integers(device: Device, queue: Queue, address: int, count: int) -> Array:
    """A copy of `count` contiguous s32 values. It waits for all the work on `queue`."""
    values = np.empty(count, np.int32)
    if count:
        device.copy(values.ctypes.data, address, values.nbytes, queue)
        device.wait(queue)
    return values
