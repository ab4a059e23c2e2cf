import os

# Set before NumPy loads. OpenBLAS's threads spin at their barriers, which makes the reference's
# long products many times slower when other work shares the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
