"""Compiles kernels for real GPUs, which needs CuPy and NVRTC but no driver."""

import functools
import re

from primlib.gpu.source import NVRTC_OPTIONS, kernel_file


@functools.cache
def check_compiles(source, name):
    """Raises unless the kernel builds, with no spills, for each architecture that can run it."""
    from cupy_backends.cuda.libs import nvrtc

    has_clusters = re.search(r"#define CLUSTER (?!1\n)", source)
    for architecture in ("sm_90",) if has_clusters else ("sm_80", "sm_90"):
        program = nvrtc.createProgram(kernel_file("platform.cuh") + source, f"{name}.cu", [], [])
        # CuPy adds the last to every compilation.
        options = [f"-arch={architecture}", "--ptxas-options=-v", "-ftz=true"]
        try:
            nvrtc.compileProgram(program, [*NVRTC_OPTIONS, *options])
        except nvrtc.NVRTCError:
            raise AssertionError(nvrtc.getProgramLog(program)) from None
        else:
            log = nvrtc.getProgramLog(program)
        finally:
            nvrtc.destroyProgram(program)
        assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log
