"""Convolutions that reach each way in which the GPU back end cuts up its work."""

import pytest

import primlib as pl
from primlib import Attr, MemoryDesc, post
from primlib.gpu import convolution_patches
from primlib.runtime.executable import overlaid
from primlib.testing import verify

CONV, DECONV = pl.ConvolutionForward, pl.DeconvolutionForward

# The op, src, weights, the type, the layout of the data, and the parameters.
LAYERS = {
    "runs of channels": (CONV, (3, 16, 7, 6), (24, 16, 3, 3), "f32", "axb", {"padding": 1}),
    "planes": (CONV, (3, 3, 18, 17), (10, 3, 3, 3), "f16", "abx", {"padding": 1}),
    "pointwise": (CONV, (2, 16, 16, 16), (12, 16, 1, 1), "f32", "abx", {}),
    "depthwise": (CONV, (2, 16, 9, 8), (16, 1, 1, 3, 3), "bf16", "axb", {"strides": 2}),
    "one block": (CONV, (2, 4, 4, 4), (3, 4, 3, 3), "f32", "abCd4c", {"padding": 1}),
    "groups": (DECONV, (2, 20, 11), (2, 9, 10, 4), "f32", "abx", {"strides": 3, "dilation": 2}),
}


@pytest.mark.parametrize(
    ("op", "src", "weights", "dtype", "tag", "parameters"), LAYERS.values(), ids=LAYERS
)
def test_all_passes_in_small_chunks(gpu, monkeypatch, op, src, weights, dtype, tag, parameters):
    monkeypatch.setattr(convolution_patches, "_CHUNK_BYTES", 12_000)
    outputs = weights[0] * (weights[1] if len(weights) > len(src) else 1)
    tensors = MemoryDesc(src, dtype, tag), MemoryDesc(weights, dtype), MemoryDesc((outputs,), dtype)
    training = op(*tensors, prop_kind="forward_training", **parameters)
    forward = pl.PrimitiveDesc(training, gpu)
    problems = [(training, Attr([post.sum(0.5), post.eltwise("relu")]))]
    for each, attr in problems + [(pd.op, None) for pd in forward.backward()]:
        for pd in pl.PrimitiveDesc.candidates(each, gpu, attr):
            verify(pd)


def test_temporaries_share_room_only_when_their_steps_do_not_overlap():
    uses = [[0, 1], [1, 2], [3], [2, 4], [5]]
    offsets, total = overlaid(uses, {1: 256, 2: 300, 3: 200, 4: 512, 5: 1024})
    assert (offsets, total) == ([0, 256, 0, 768, 0], 1280)
