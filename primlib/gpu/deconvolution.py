"""Deconvolution on the GPU: the passes of a convolution, under other names."""

from primlib.core.program import Implementations
from primlib.gpu.convolution import cublas, direct
from primlib.ops.deconvolution import (
    DeconvolutionBackwardData,
    DeconvolutionBackwardWeights,
    DeconvolutionForward,
)

IMPLEMENTATIONS: Implementations = dict.fromkeys(
    (DeconvolutionForward, DeconvolutionBackwardData, DeconvolutionBackwardWeights),
    (direct, cublas),
)
