"""A chunk of attention's scores, and the launch of attention_weights.cu on it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from primlib.core.args import Arg
from primlib.core.layout import divide_up
from primlib.core.loops import Loop
from primlib.core.problem import Problem
from primlib.core.program import Step
from primlib.core.stages import View
from primlib.gpu.device import Device, Geometry
from primlib.gpu.source import (
    C_TYPES,
    build,
    definitions,
    nest_words,
    power_of_two_above,
    type_definitions,
)
from primlib.ops.sdpa import Sdpa, attention_of

_THREADS = 256
_KEYS_A_THREAD = 16
# A group of this many reads whole sectors.
_SMALLEST_GROUP = 8
_TENSORS = (Arg.MASK, Arg.WORKSPACE, Arg.DST, Arg.DIFF_DST)


class Chunk(NamedTuple):
    """A box of (batch, heads, group, queries), and the first keys, which are all that it sees."""

    starts: tuple[int, ...]
    dims: tuple[int, ...]
    keys: int

    def of_queries(self, view: View) -> View:
        dims = (*self.dims, view.desc.dims[4])
        return View(view.buffer, view.desc.submemory(dims, (*self.starts, 0)))

    def of_keys(self, view: View) -> View:
        """Broadcast over the group."""
        matrix = self.keys, view.desc.dims[4]
        part = view.desc.submemory((*self.dims[:2], 1, *matrix), (*self.starts[:2], 0, 0, 0))
        return View(view.buffer, part.broadcast_to((*self.dims[:3], *matrix)))


class Scores(NamedTuple):
    """A value for each query and key of a chunk. All have the same strides."""

    dots: View
    weights: View
    diff_weights: View | None = None
    diff_dots: View | None = None


def weights_step(
    device: Device,
    problem: Problem[Sdpa],
    tensors: Mapping[Arg, View],
    chunk: Chunk,
    scores: Scores,
) -> Step:
    """dst stands in for each buffer that the problem lacks."""
    sizes = attention_of(problem)
    parts = [chunk.of_queries(tensors.get(arg, tensors[Arg.DST])) for arg in _TENSORS]
    *row_strides, column_strides = zip(*(part.desc.strides or () for part in parts), strict=True)
    loops = list(map(Loop, chunk.dims, row_strides))
    nest = nest_words([part.desc.offset for part in parts], loops[::-1])
    pitch = (scores.dots.desc.strides or ())[3]
    words = [
        *(*nest, *column_strides, chunk.starts[3], chunk.starts[0]),
        *(sizes.queries, sizes.keys, sizes.value_features, chunk.keys, pitch),
        *(sizes.causal != "none", sizes.causal == "bottom_right"),
        int(np.float64(sizes.scale).view(np.uint64)),
    ]
    group = power_of_two_above(divide_up(sizes.keys, _KEYS_A_THREAD))
    group = min(max(group, _SMALLEST_GROUP), _THREADS)
    constants = {
        **{"kThreads": _THREADS, "kGroup": group, "kColumns": 1, "kRows": 1},
        "kIsBackward": Arg.DIFF_DST in problem,
        "kHasMask": Arg.MASK in problem,
        "kHasLengths": Arg.KV_LENGTHS in problem,
        "kHasWorkspace": Arg.WORKSPACE in problem,
    }
    mask, _, dst, diff_dst = parts
    typed = {"real": scores.dots, "Weight": scores.weights, "Mask": mask}
    typed |= {"Dst": dst, "DiffDst": diff_dst}
    types = {name: C_TYPES[view.desc.dtype] for name, view in typed.items()}
    geometry = Geometry(divide_up(nest[0] * group, _THREADS), _THREADS, _THREADS // 32 * 8)
    prelude = type_definitions(types) + definitions(constants)
    buffers = (
        *(view.buffer if view else Arg.DST for view in scores),
        Arg.KV_LENGTHS if Arg.KV_LENGTHS in problem else Arg.DST,
        *(part.buffer for part in parts),
    )
    return Step(build(device, "attention_weights.cu", prelude, geometry, words), buffers)
