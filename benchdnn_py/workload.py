"""A primitive with random arguments, ready to be run and timed."""

import time
from functools import partial

import numpy as np

import primlib as pl
from benchdnn_py import timing
from benchdnn_py.driver import Task
from benchdnn_py.perf_template import Measurement


def _random_inputs(pd):
    from primlib.core.dtypes import NUMPY_TYPES, convert

    inputs = {}
    for seed, arg in enumerate(pd.problem.inputs):
        desc = pd.args[arg]
        block = np.random.default_rng(seed).standard_normal(min(desc.size, 100003), np.float32)
        if getattr(pd.op, "algorithm", "") in ("log", "sqrt") or "scales" in arg.name:
            block = abs(block) + 0.1
        inputs[arg] = np.resize(convert(block, desc.dtype), desc.dims)
    return inputs


class Workload:
    def __init__(self, task: Task, pd: pl.PrimitiveDesc, sized: pl.PrimitiveDesc) -> None:
        """`sized` is `pd` with its run-time sizes filled in."""
        self.pd, self.op = sized, task.op
        self.inputs = _random_inputs(sized)
        for arg, value in task.values.items():
            self.inputs[arg][...] = value
        self.args = sized.allocate()
        self.args |= {arg: sized.pack(arg, values) for arg, values in self.inputs.items()}
        for arg in sized.problem.outputs:
            if task.in_place and (twin := task.op.role(arg).in_place_of):
                self.args[arg] = self.args[twin]
        start = time.perf_counter()
        self.primitive = pl.Primitive(pd)
        self._primitive_seconds = time.perf_counter() - start
        self.stream = pl.Stream(pd.engine)
        call = partial(self.primitive.execute, self.stream, self.args)
        on_gpu = pd.engine.kind == "gpu"
        self.stopwatch = (
            timing.on_cuda_stream(call, self.stream.handle) if on_gpu else timing.on_host(call)
        )
        call()
        self.stream.wait()

    @classmethod
    def of(cls, op: pl.Op, engine: pl.Engine) -> "Workload":
        pd = pl.PrimitiveDesc(op, engine)
        return cls(Task(op, pd.attr, {}), pd, pd)

    def measurement(self, seconds: list[float], descriptor_seconds: float = 0) -> Measurement:
        problem = self.pd.problem
        return Measurement(
            self.primitive.pd.impl_name,
            self.op.operations(self.pd.args),
            sum(problem[arg].nbytes for arg in problem.inputs),
            sum(problem[arg].nbytes for arg in problem.outputs),
            descriptor_seconds,
            self._primitive_seconds,
            seconds,
        )
