"""Compiles kernels for real GPUs, which needs CuPy and NVRTC but no driver."""

import re

from primlib.gpu.source import NVRTC_OPTIONS, kernel_file

ARCHITECTURES = ("sm_80", "sm_90")
ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")


def compiled(text, architecture, *options):
    """The machine code, and the assembler's report."""
    from cupy_backends.cuda.libs import nvrtc

    program = nvrtc.createProgram(text, "kernel.cu", [], [])
    options = [*options, f"-arch={architecture}", "--ptxas-options=-v", *ADDED_BY_CUPY]
    try:
        nvrtc.compileProgram(program, [*NVRTC_OPTIONS, *options])
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)) from None
    else:
        return nvrtc.getCUBIN(program), nvrtc.getProgramLog(program)
    finally:
        nvrtc.destroyProgram(program)


def check_compiles(source):
    """Raises unless the kernel builds, with no spills, for each architecture that can run it."""
    has_clusters = re.search(r"#define CLUSTER (?!1\n)", source)
    for architecture in ("sm_90",) if has_clusters else ARCHITECTURES:
        _, report = compiled(kernel_file("platform.cuh") + source, architecture)
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report
