"""The GPU back end: one file an op, over the CUDA text in kernels/."""

from primlib.gpu.device import Device


def open_device(index: int) -> Device:
    """Loads CuPy, which nothing does before a GPU engine is asked for."""
    from primlib.gpu import cuda

    return cuda.open_device(index)
