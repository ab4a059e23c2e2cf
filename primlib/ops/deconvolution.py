"""Deconvolution, or transposed convolution. Weights are ([G,] O, I, ...), with O for dst."""

from dataclasses import KW_ONLY

from primlib.core.args import Arg
from primlib.core.op import Descs, Op, PropKind, Tensor, reads, writes
from primlib.ops.convolution_family import ConvolutionFamily


class DeconvolutionForward(ConvolutionFamily):
    """dst[n, o, q] = sum over i, p and k of src[n, i, p] * weights[o, i, k], plus bias[o].

    On each spatial axis q = p * stride + k * dilation - padding. A dst that is given may be up to
    stride - 1 larger than the one inferred, which is PyTorch's `output_padding`.
    """

    src: Tensor = reads()
    weights: Tensor = reads()
    bias: Tensor = reads()
    dst: Tensor = writes()
    _: KW_ONLY
    prop_kind: PropKind = "forward_inference"

    direction = "backward_data"
    parts = Arg.DST, Arg.WEIGHTS, Arg.SRC
    is_transposed = True

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        return self.gradient_ops(DeconvolutionBackwardData, DeconvolutionBackwardWeights, descs)


class DeconvolutionBackwardData(ConvolutionFamily):
    """The gradient of src."""

    diff_dst: Tensor = reads()
    weights: Tensor = reads()
    diff_src: Tensor = writes()

    direction = "forward"
    parts = Arg.DIFF_DST, Arg.WEIGHTS, Arg.DIFF_SRC
    is_transposed = True


class DeconvolutionBackwardWeights(ConvolutionFamily):
    """The gradients of weights and bias. diff_weights must be given: it shows the groups."""

    src: Tensor = reads()
    diff_dst: Tensor = reads()
    diff_weights: Tensor = writes()
    diff_bias: Tensor = writes()

    direction = "backward_weights"
    parts = Arg.DIFF_DST, Arg.DIFF_WEIGHTS, Arg.SRC
    is_transposed = True
