"""Builds a whole model for ONNX Runtime, one node at a time."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from benchdnn_py import timing
from benchdnn_py.peers.onnxruntime import model_of, open_session
from benchdnn_py.race.job import Array, Entry
from primlib import Arg


class Graph:
    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def node(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        """An input is the name of a value, or a constant. Gives the name of the result."""
        result, names = f"{operator}_{len(self._nodes)}", []
        for index, each in enumerate(inputs):
            names.append(each if isinstance(each, str) else f"{result}_{index}")
            if not isinstance(each, str):
                self._constants.append(numpy_helper.from_array(each, names[-1]))
        self._nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def entry(self, inputs: Mapping[str, Array], result: str, like: Array) -> Entry:
        """Runs the graph up to `result`, which has the shape and type of `like`."""

        def info(name: str, array: Array) -> Any:
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            return helper.make_tensor_value_info(name, element, array.shape)

        ends = [info(*each) for each in inputs.items()], [info(result, like)]
        session = open_session(
            model_of(helper.make_graph(self._nodes, "model", *ends, self._constants))
        )
        feed = {name: np.ascontiguousarray(array) for name, array in inputs.items()}
        call = partial(session.run, None, feed)
        return Entry(timing.on_host(call), lambda: {Arg.DST: call()[0]})
