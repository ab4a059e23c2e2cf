"""The checks that stand in for a GPU can fail."""

import ast
import functools
import importlib
import inspect
from pathlib import Path

import pytest

import primlib as pl
from primlib.gpu.source import kernel_file
from primlib.testing import verify
from tests.gpu.emulator import EmulatedDevice
from tests.gpu.emulator.nvrtc import ARCHITECTURES, compiled

TRANSPOSE = pl.Reorder(pl.MemoryDesc((64, 64), "f32"), pl.MemoryDesc((64, 64), "f32", "ba"))
SOFTMAX = pl.SoftmaxForward(pl.MemoryDesc((2, 2048), "f32"), axis=1)


class Saboteur(EmulatedDevice):
    def __init__(self, right, wrong):
        super().__init__()
        self.right, self.wrong = right, wrong

    def kernel(self, source, *rest):
        assert self.right in source
        return super().kernel(source.replace(self.right, self.wrong, 1), *rest)


@pytest.mark.parametrize(
    ("op", "right", "wrong", "complaint"),
    [
        (TRANSPOSE, "__syncthreads();", "", "values are wrong"),
        (SOFTMAX, "__syncthreads();", "", "values are wrong"),
        (SOFTMAX, "__syncthreads();\n  }", "}", "values are wrong"),
        (SOFTMAX, "__syncthreads();", "if (warp) __syncthreads();", "others never reach"),
        (
            TRANSPOSE,
            "Index output_size, input_size;",
            "int output_size, input_size;",
            "parameters of",
        ),
    ],
)
def test_the_emulator_catches(monkeypatch, op, right, wrong, complaint):
    device = Saboteur(right, wrong)
    monkeypatch.setattr("primlib.gpu.open_device", lambda index: device)
    with pytest.raises(AssertionError, match=complaint):
        verify(pl.PrimitiveDesc(op, pl.Engine("gpu")))


@pytest.mark.parametrize("file", ["cuda.py", "cublas.py"])
def test_every_cupy_name_exists(file):
    cupy = pytest.importorskip("cupy")
    # Only the module's own file can be read where the cuBLAS library is not installed.
    libraries = Path(inspect.getfile(importlib.import_module("cupy_backends.cuda.libs"))).parent
    cublas_bytes = next(libraries.glob("cublas.*.so")).read_bytes()
    modules = {"cupy": cupy, "driver": cupy.cuda.driver, "runtime": cupy.cuda.runtime}
    tree = ast.parse((Path(pl.__file__).parent / "gpu" / file).read_text())
    names = [
        ast.unparse(node).split(".") for node in ast.walk(tree) if isinstance(node, ast.Attribute)
    ]
    names = [name for name in names if name[0] in (*modules, "cublas")]
    assert names
    for module, *path in names:
        if module == "cublas":
            assert path[0].encode() in cublas_bytes
        else:
            functools.reduce(getattr, path, modules[module])


CONVERSIONS = """
extern "C" __global__ void conversions(float* floats, unsigned short* half, unsigned* pairs) {
  floats[2] = half_to_float(*half);
  pairs[0] = floats_to_halves(floats[0], floats[1]);
  pairs[1] = floats_to_bfloats(floats[0], floats[1]);
}
"""
BY_NVIDIAS_HEADERS = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
template <class Pair>
__device__ unsigned bits(Pair pair) { return *reinterpret_cast<unsigned*>(&pair); }
#define half_to_float(half) __half2float(__ushort_as_half(half))
#define floats_to_halves(low, high) bits(__floats2half2_rn(low, high))
#define floats_to_bfloats(low, high) bits(__floats2bfloat162_rn(low, high))
"""


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_our_ptx_conversions_are_the_machine_code_of_nvidias_own(architecture):
    """The emulator cannot run PTX."""
    pathfinder = pytest.importorskip("cuda.pathfinder")
    include = f"-I{pathfinder.find_nvidia_header_directory('cudart')}"
    ours, nvidias = (
        compiled(head + CONVERSIONS, architecture, include)[0]
        for head in (kernel_file("platform.cuh"), BY_NVIDIAS_HEADERS)
    )
    assert ours == nvidias
