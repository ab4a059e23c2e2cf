"""A workload that runs at the CPU's peak rate of arithmetic."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from primlib.core.args import Arg
from primlib.core.memory_desc import MemoryDesc
from primlib.core.program import Step
from primlib.cpu.machine import open_machine
from primlib.cpu.products.integers import integer_machine, step_depth
from primlib.runtime.dispatch import reorder_problem
from primlib.runtime.engine import Engine, Stream
from primlib.runtime.executable import make_executable
from primlib.runtime.memory import Memory


class _Plan(NamedTuple):
    tasks: int
    fmas_a_task: int
    on_integers: bool


def fma_workload(threads: int, dtype: str = "f32") -> tuple[Callable[[], object], int]:
    """A call that keeps `threads` threads multiplying and adding, and its count of operations.

    For s8 and u8 it runs the exact dot products of the integer tile, and else f32 arithmetic.
    """
    engine, machine = Engine("cpu"), open_machine(None)
    plan = _Plan(tasks=8 * threads, fmas_a_task=24 * 8192, on_integers=dtype in ("s8", "u8"))
    machine = integer_machine(machine) if plan.on_integers else machine
    products = step_depth(machine) if plan.on_integers else 1
    desc = MemoryDesc((plan.tasks, machine.lanes), "f32")
    step = Step(machine.kernel("FmaLoop", plan), (Arg.DST,))
    executable = make_executable(reorder_problem(desc, desc), [step], machine)
    memories = Memory(desc, engine), Memory(desc, engine)
    call = partial(executable.run_checked, Stream(engine), memories)
    return call, 2 * products * desc.size * plan.fmas_a_task
