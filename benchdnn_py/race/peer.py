"""A handle on a peer's process, which is paused except while it answers."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
from typing import Any

import numpy as np

import primlib as pl
from benchdnn_py.race.job import Unsupported

_LOAD_SECONDS = 120
_AVX2_CAPS = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def features_to_hide() -> list[str]:
    """The CPU's AVX-512 features, in NumPy's words, if primlib is capped to AVX2."""
    if os.environ.get("PRIMLIB_MAX_ISA", "").lower() != "avx2":
        return []
    found = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
    return [name for name in found if name.startswith(("AVX512", "X86_V4"))]


def _environment(peer: str) -> dict[str, str]:
    threads = pl.get_num_threads()
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path)))
    for name in ("OPENBLAS_CORETYPE", "PRIMLIB_VERBOSE"):
        environment.pop(name, None)
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        environment[name] = str(threads)
    if threads == os.cpu_count():  # OpenMP's spinning threads crawl when two share a core.
        environment.setdefault("OMP_PROC_BIND", "true")
    if peer == "onednn" and (folder := os.path.dirname(environment.get("PRIMLIB_DNNL", ""))):
        # It needs the C++ library beside it, and NumPy would load the system's older one first.
        searched = [folder, *filter(None, [environment.get("LD_LIBRARY_PATH")])]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(searched)
    if hidden := features_to_hide():
        environment |= _AVX2_CAPS | {"NPY_DISABLE_CPU_FEATURES": " ".join(hidden)}
    return environment


class Peer:
    """Pausing keeps a library's idle threads from spinning against the next contestant."""

    def __init__(self, name: str, *, pauses: bool) -> None:
        self.name, self._pauses = name, pauses
        self._start()

    def _start(self) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        command = [sys.executable, "-P", "-m", "benchdnn_py.race.worker", str(theirs.fileno())]
        with theirs:
            self._process = subprocess.Popen(
                command,
                env=_environment(self.name),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
            )
        self._connection.send(("load", (self.name,)))

    @property
    def pid(self) -> int:
        return self._process.pid

    def wait_until_loaded(self) -> None:
        self._answer(_LOAD_SECONDS)

    def ask(self, method: str, *arguments: object, patience: float) -> Any:
        """Call a method of `Worker`. A process that dies or hangs is replaced."""
        self._process.send_signal(signal.SIGCONT)
        self._connection.send((method, arguments))
        try:
            return self._answer(patience)
        except Unsupported:
            if self._connection.closed:
                self._start()
                self.wait_until_loaded()
            raise

    def _answer(self, patience: float) -> Any:
        if not self._connection.poll(patience):
            self.close()
            raise Unsupported("it took too long")
        try:
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise Unsupported("its process died") from None
        if self._pauses:
            self._pause()
        if isinstance(answer, Unsupported):
            raise answer
        return answer

    def _pause(self) -> None:
        """Waits for the stop: its threads spin until the one that takes the signal gets a core."""
        self._process.send_signal(signal.SIGSTOP)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._process.pid, os.WUNTRACED)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
