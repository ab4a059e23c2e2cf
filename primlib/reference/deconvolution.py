"""Deconvolution: the passes of a convolution under other names."""

from primlib.ops.deconvolution import (
    DeconvolutionBackwardData,
    DeconvolutionBackwardWeights,
    DeconvolutionForward,
)
from primlib.reference.convolution import DEFINITION

DEFINITIONS = dict.fromkeys(
    (DeconvolutionForward, DeconvolutionBackwardData, DeconvolutionBackwardWeights), DEFINITION
)
