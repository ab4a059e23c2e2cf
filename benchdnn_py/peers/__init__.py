"""The libraries that primlib is raced against.

Each module has `entries(job)`, which yields every way in which its library can do the job. The
race keeps the fastest one that gives primlib's values. To add an op, add a function to `OPS`.
"""

INSTALL_HINTS = {
    "onednn": "conda install -c conda-forge onednn, then set PRIMLIB_DNNL to its libdnnl",
    "torch": "pip install torch",
    "onnxruntime": "pip install onnx onnxruntime",
    "ncnn": "pip install ncnn",
    "numpy": "pip install numpy",
}
ON_GPU = ("torch",)
WITHOUT_ISA_CAP = ("onnxruntime", "ncnn")
