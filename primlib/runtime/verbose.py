"""`PRIMLIB_VERBOSE`: a line on standard output for each execution.

The line ends in the arguments that replay it in benchdnn-py. They spell the op and its attributes
as calls of the public API, drawn from their fields, so that no op needs code here. A step
of `primlib.functional` that is no public op has only its name there.
"""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence

from primlib import _native
from primlib.core.args import Arg
from primlib.core.attr import NO_ATTR, Attr
from primlib.core.memory_desc import RUNTIME_DIM, MemoryDesc
from primlib.core.post import PostOp
from primlib.ops import op_named
from primlib.runtime.engine import Stream
from primlib.runtime.executable import in_place_input
from primlib.runtime.memory import Memory
from primlib.runtime.primitive_desc import PrimitiveDesc


def is_enabled() -> bool:
    """Read when a primitive is made."""
    return _native.getenv("PRIMLIB_VERBOSE").strip().lower() not in (b"", b"0", b"none", b"false")


@contextlib.contextmanager
def reported(
    made: PrimitiveDesc, sized: PrimitiveDesc, memories: Sequence[Memory], stream: Stream
) -> Iterator[None]:
    """Times the execution inside it, waiting for the stream before and after.

    `sized` is `made` with any run-time sizes filled in, and `memories` are its arguments.
    """
    stream.wait()
    start = time.perf_counter()
    yield
    stream.wait()
    milliseconds = (time.perf_counter() - start) * 1e3
    impl = sized.impl_name.replace(",", "+")
    name, args = type(made.op).__name__, dict(zip(sized.args, memories, strict=True))
    end = _replay(made, sized, args) if op_named(name) else name
    line = f"primlib_verbose,exec,{made.engine.kind},{impl},{milliseconds:.4f},{end}\n"
    print(line, end="", flush=True)  # One write, so that threads do not mix their lines.


def _replay(made: PrimitiveDesc, sized: PrimitiveDesc, args: Mapping[Arg, Memory]) -> str:
    words = ["--replay", f"--engine={made.engine.kind}:{made.engine.index}"]
    pairs = ((arg, in_place_input(sized.problem, arg)) for arg in args)
    if any(twin and args[twin]._address == args[arg]._address for arg, twin in pairs):
        words.append("--inplace=true")
    sizes = tuple(sized.args[arg].dims for arg, desc in made.args.items() if desc.has_runtime_dims)
    parts = [made.op, made.attr, sizes][: 3 if sizes else 1 if made.attr == NO_ATTR else 2]
    return " ".join([*words, f"'{','.join(map(_spelled, parts))}'"])


def _spelled(value: object) -> str:
    """Python text for `value`, with no space or single quote in it."""
    if isinstance(value, MemoryDesc):
        return repr(value).replace(" ", "").replace("'", '"')
    if isinstance(value, Arg):
        is_member = value.name in Arg.__members__
        return repr(value) if is_member else f"Arg.src({value.name.removeprefix('SRC_')})"
    if isinstance(value, PostOp):
        function = type(value).__name__.removesuffix("PostOp").lower()
        return f"post.{function}({','.join(map(_spelled, value))})"
    if dataclasses.is_dataclass(value):
        usual = vars(NO_ATTR) if isinstance(value, Attr) else {}
        fields = (
            f"{field.name}={_spelled(getattr(value, field.name))}"
            for field in dataclasses.fields(value)
            if getattr(value, field.name) != usual.get(field.name, field.default)
        )
        return f"{type(value).__name__}({','.join(fields)})"
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_spelled(key)}:{_spelled(value[key])}" for key in value) + "}"
    if isinstance(value, tuple):
        return f"({','.join(map(_spelled, value))}{',' * (len(value) == 1)})"
    if isinstance(value, str):
        return f'"{value}"'
    return "RUNTIME_DIM" if value == RUNTIME_DIM else repr(value)
