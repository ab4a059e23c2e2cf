"""`PRIMLIB_VERBOSE`: a line on standard output for each execution."""

import contextlib
import os
import time
from collections.abc import Iterator

from primlib.runtime.engine import Stream
from primlib.runtime.primitive_desc import PrimitiveDesc


def is_enabled() -> bool:
    """Read when a primitive is made."""
    return os.environ.get("PRIMLIB_VERBOSE", "").strip().lower() not in ("", "0", "none", "false")


@contextlib.contextmanager
def reported(pd: PrimitiveDesc, stream: Stream) -> Iterator[None]:
    """Times the execution inside it, waiting for the stream before and after."""
    stream.wait()
    start = time.perf_counter()
    yield
    stream.wait()
    milliseconds = (time.perf_counter() - start) * 1e3
    print(f"primlib_verbose,exec,{pd.engine.kind},{pd.impl_name},{milliseconds:.4f},{pd.op}")
