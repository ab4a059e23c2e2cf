"""The GPU back end: one file an op, over the CUDA text in kernels/. It is imported on demand."""
