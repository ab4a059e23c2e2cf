"""Reorders between buffers on any engines, one of which may be the host and the other a GPU."""

import functools
from collections.abc import Sequence

from primlib import _native
from primlib.core.args import Arg
from primlib.core.attr import NO_ATTR
from primlib.core.dlpack import HOST
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.core.program import Step, Temporary, renamed
from primlib.cpu.machine import Machine
from primlib.gpu.device import Queue
from primlib.runtime.dispatch import programs, reorder_problem
from primlib.runtime.engine import Engine, Stream, Target
from primlib.runtime.executable import make_executable


def transfer(src: _native.Buffer, dst: _native.Buffer, engine: Engine) -> None:
    """Copies the logical values, after all the work on the engine's streams."""
    executable = _executable(src.desc, dst.desc, engine._target, host_end(src, dst))
    executable.run_checked(Stream(engine, _default=True), (src, dst))


def host_end(src: _native.Buffer, dst: _native.Buffer) -> Arg | None:
    """The argument of a reorder that is on the host while the other is not."""
    if (src._location == HOST) == (dst._location == HOST):
        return None
    return Arg.SRC if src._location == HOST else Arg.DST


def staged(problem: Problem[Op], target: Target, on_host: Arg) -> list[Step]:
    """A GPU reorder's steps, with copies for the end that is on the host. They wait for the GPU."""
    assert not isinstance(target, Machine)
    desc = problem[on_host]
    first, count = desc.first_byte, desc.nbytes - desc.first_byte

    def copy(queue: Queue, addresses: Sequence[int]) -> None:
        target.copy(addresses[0] + first, addresses[1] + first, count, queue)
        target.wait(queue)

    if count == 0:
        return []
    same_bytes = problem[Arg.SRC] == problem[Arg.DST] and desc.padded_dims == desc.dims
    if same_bytes and not desc.has_gaps and problem.attr == NO_ATTR:
        return [Step(copy, (Arg.DST, Arg.SRC))]
    twin = Temporary(desc.nbytes)
    # The gaps of a destination travel both ways, so that they keep their values.
    upload = [Step(copy, (twin, on_host))] if on_host in problem.inputs or desc.has_gaps else []
    download = [Step(copy, (on_host, twin))] if on_host is Arg.DST else []
    steps = next(programs(problem, target)).steps
    return [*upload, *renamed(steps, {on_host: twin}), *download]


@functools.lru_cache(maxsize=256)
def _executable(
    src: MemoryDesc, dst: MemoryDesc, target: Target, on_host: Arg | None
) -> _native.Executable:
    problem = reorder_problem(src, dst)
    steps = staged(problem, target, on_host) if on_host else next(programs(problem, target)).steps
    return make_executable(problem, steps, target)
