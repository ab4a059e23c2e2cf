"""The NumPy reference as the CPU's last implementation, for f64 alone."""

from collections.abc import Sequence

from primlib.core.arrays import elements_of, flat_array, gather, scatter, store_elements
from primlib.core.dtypes import convert
from primlib.core.op import Op
from primlib.core.problem import Problem
from primlib.core.program import Declined, Program, Step, takes_narrow


@takes_narrow()
def reference(problem: Problem[Op], machine: object) -> Program:
    if all(desc.dtype != "f64" for desc in problem.descs.values()):
        raise Declined("it is selected only for f64")
    from primlib.reference import compute

    problem = problem.settled()

    def run(queue: None, addresses: Sequence[int]) -> None:
        data = {
            arg: flat_array(address, desc.nbytes, "u8")
            for (arg, desc), address in zip(problem.descs.items(), addresses, strict=True)
        }
        buffers = {arg: elements_of(data[arg], problem[arg].dtype) for arg in data}
        inputs = {arg: gather(problem[arg], buffers[arg]) for arg in problem.inputs}
        for arg, expected in compute(problem, inputs).items():
            scatter(convert(expected.values, problem[arg].dtype), problem[arg], buffers[arg])
            store_elements(buffers[arg], data[arg])

    return Program("reference", problem.descs, [Step(run, tuple(problem.descs))])
