"""ONNX Runtime's MatMulNBits."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

import primlib as pl
from benchdnn_py.peers.compressed_layers import layer_of
from benchdnn_py.race.job import Array, Job, require
from primlib import Arg

# Its accuracy levels. The second rounds src to 8 bits, which changes results by about 1 %.
_IN_F32, _IN_INT8 = 1, 4


def graphs_of(job: Job) -> Iterator[tuple[Job, list[Any]]]:
    """The job on src and dst alone, with each list of nodes that can do it."""
    layer, group = layer_of(job).in_groups(256, 128, 64, 32, 16)
    outputs, depth = layer.codes.shape
    require(0 <= layer.zero_points.min() <= layer.zero_points.max() < 2**layer.bits, "such offsets")

    def packed(values: Array) -> Array:
        if layer.bits == 4:
            values = np.pad(values, ((0, 0), (0, values.shape[1] % 2)))
            values = values[:, ::2] | values[:, 1::2] << 4
        return values.astype(np.uint8)

    constants = {
        "codes": packed(layer.codes).reshape(outputs, depth // group, -1),
        "scales": layer.scales.astype(job.numpy_types[Arg.SRC]),
        **({} if layer.is_symmetric else {"zero_points": packed(layer.zero_points)}),
    }
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(values))
        for name, values in constants.items()
    ]
    descs = {arg: job.descs[arg] for arg in (Arg.SRC, Arg.DST)}
    files = {Arg.SRC: job.input_files[Arg.SRC]}
    bare = replace(job, attr=pl.Attr(), descs=descs, input_files=files)
    options: dict[str, Any] = {"K": depth, "N": outputs, "bits": layer.bits, "block_size": group}
    for level in (_IN_F32, _IN_INT8) if job.attr.fpmath == "any" else (_IN_F32,):
        options |= {"accuracy_level": level, "domain": "com.microsoft"}
        yield (
            bare,
            [*nodes, helper.make_node("MatMulNBits", ["SRC", *constants], ["DST"], **options)],
        )
