"""The CPU back end: one file an op, which chooses layouts and blocking and builds its kernels."""
