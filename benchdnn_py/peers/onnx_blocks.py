"""ONNX Runtime on data in its own blocked layout, as between the layers of a model.

Its optimiser wraps an image op in reorders from and to that layout. Here they are cut off the
optimised graph, and run outside the timing.
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import onnx
from onnx import TensorProto, helper

from benchdnn_py import timing
from benchdnn_py.race.job import Array, Entry, Job, aligned_bytes
from primlib import Arg

Sessions = Callable[[Any, str], Any]
"""Opens a model, and saves its optimised form under the path unless that is empty."""


def entries(job: Job, model: Any, open_session: Sessions) -> Iterator[Entry]:
    """`model` has one input, SRC, and one output, DST, both row-major."""
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        open_session(model, file.name)
        optimised = onnx.load(file.name)
    nodes = list(optimised.graph.node)
    if nodes[-1].op_type != "ReorderOutput":
        return
    first = int(nodes[0].op_type == "ReorderInput")
    values = {model.graph.input[0].name: job.array(Arg.SRC)}

    def run(part: Sequence[Any]) -> Any:
        """Adds the result of these nodes to `values`."""
        (source,) = values.keys() & {name for node in part for name in node.input}
        result = part[-1].output[0]
        session = open_session(_with_nodes(optimised, part, source, result), "")
        (array,) = session.run([result], {source: values[source]})
        values[result] = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
        values[result][...] = array
        return session, source, result

    if first:
        run(nodes[:1])
    session, source, result = run(nodes[first:-1])
    binding = session.io_binding()
    for bind, name in ((binding.bind_input, source), (binding.bind_output, result)):
        bind(name, "cpu", 0, TensorProto.FLOAT, values[name].shape, values[name].ctypes.data)

    def outputs() -> Mapping[Arg, Array]:
        return {Arg.DST: values[run(nodes[-1:])[2]]}

    yield Entry(timing.on_host(partial(session.run_with_iobinding, binding)), outputs)


def _with_nodes(model: Any, nodes: Sequence[Any], source: str, result: str) -> Any:
    ends = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in (source, result)
    )
    graph = helper.make_graph(nodes, "part", *ends, model.graph.initializer)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
