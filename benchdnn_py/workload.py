"""A primitive with random arguments, ready to be run and timed."""

import time
from functools import partial
from typing import Any

import primlib as pl
from benchdnn_py import timing
from benchdnn_py.driver import Task
from benchdnn_py.perf_template import Measurement
from primlib import Arg
from primlib.testing import random_inputs
from primlib.testing.inputs import sized_problem


def sized_descs(task: Task, pd: pl.PrimitiveDesc) -> dict[Arg, pl.MemoryDesc]:
    """Descriptors for the arguments whose sizes `pd` leaves to run time."""
    return {
        arg: pl.MemoryDesc(dims, pd.args[arg].dtype, pd.args[arg].tag)
        for arg, dims in task.runtime_dims.items()
        if pd.query_md(arg).has_runtime_dims
    }


class Workload:
    """Runs once when it is made, so that no timing meets an untouched page."""

    def __init__(self, task: Task, pd: pl.PrimitiveDesc, interface: str = "execute") -> None:
        self.pd, self.op = pd, task.op
        self._unread_bytes = task.unread_bytes
        descs = sized_descs(task, pd)
        self.inputs = random_inputs(pd, task.values, descs=descs)
        if Arg.WEIGHTS in self.inputs and self.inputs[Arg.WEIGHTS].dtype == "int8":
            # Without VNNI the peers saturate on weights of all 8 bits, and would have to sit out.
            self.inputs[Arg.WEIGHTS] = self.inputs[Arg.WEIGHTS].clip(-64, 63)
        self.descs = dict(sized_problem(pd, descs).descs)
        self.args = {arg: pl.Memory(desc, pd.engine) for arg, desc in self.descs.items()}
        for arg, values in self.inputs.items():
            self.args[arg].write(values)
        for arg in pd.problem.outputs:
            twin = task.op.role(arg).in_place_of
            if task.in_place and twin and self.descs[twin] == self.descs[arg]:
                self.args[arg] = self.args[twin]
        start = time.perf_counter()
        self.primitive = pl.Primitive(pd)
        self._primitive_seconds = time.perf_counter() - start
        self.stream = pl.Stream(pd.engine)
        call = partial(self.primitive.execute, self.stream, self.args)
        if interface == "pipeline":
            call = partial(pl.Pipeline([(self.primitive, self.args)]).execute, self.stream)
        self.stopwatch = timing.on_stream(call, self.stream)
        call()
        self.stream.wait()

    @classmethod
    def of(cls, op: pl.Op, engine: pl.Engine) -> "Workload":
        pd = pl.PrimitiveDesc(op, engine)
        return cls(Task(op, pd.attr, {}), pd)

    def outputs(self) -> dict[Arg, Any]:
        return {arg: self.args[arg].read() for arg in self.pd.problem.outputs}

    def measurement(self, seconds: list[float], descriptor_seconds: float = 0) -> Measurement:
        problem = self.pd.problem
        return Measurement(
            self.pd.impl_name,
            self.op.operations(self.descs),
            sum(self.descs[arg].nbytes for arg in problem.inputs) - self._unread_bytes,
            sum(self.descs[arg].nbytes for arg in problem.outputs),
            descriptor_seconds,
            self._primitive_seconds,
            seconds,
        )
