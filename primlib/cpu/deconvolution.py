"""Deconvolution on the CPU: each op is a pass of a convolution."""

from primlib.core.program import Implementations
from primlib.cpu.convolution import PASSES
from primlib.ops.deconvolution import (
    DeconvolutionBackwardData,
    DeconvolutionBackwardWeights,
    DeconvolutionForward,
)

IMPLEMENTATIONS: Implementations = dict.fromkeys(
    (DeconvolutionForward, DeconvolutionBackwardData, DeconvolutionBackwardWeights), PASSES
)
