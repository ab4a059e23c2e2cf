"""Convolution in one to three spatial axes. Weights are ([G,] O, I, ...)."""

from dataclasses import KW_ONLY

from primlib.core.args import Arg
from primlib.core.op import Descs, Op, PropKind, Tensor, reads, writes
from primlib.ops.convolution_family import ConvolutionFamily


class ConvolutionForward(ConvolutionFamily):
    """dst[n, o, p] = sum over i and k of src[n, i, q] * weights[o, i, k], plus bias[o].

    On each spatial axis q = p * stride + k * dilation - padding; src is 0 outside its bounds.
    """

    src: Tensor = reads()
    weights: Tensor = reads()
    bias: Tensor = reads()
    dst: Tensor = writes()
    _: KW_ONLY
    prop_kind: PropKind = "forward_inference"

    direction = "forward"
    parts = Arg.SRC, Arg.WEIGHTS, Arg.DST

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        return self.gradient_ops(ConvolutionBackwardData, ConvolutionBackwardWeights, descs)


class ConvolutionBackwardData(ConvolutionFamily):
    """The gradient of src. Left out, diff_src takes the smallest sizes that give diff_dst's."""

    diff_dst: Tensor = reads()
    weights: Tensor = reads()
    diff_src: Tensor = writes()

    direction = "backward_data"
    parts = Arg.DIFF_SRC, Arg.WEIGHTS, Arg.DIFF_DST


class ConvolutionBackwardWeights(ConvolutionFamily):
    """The gradients of weights and bias. diff_weights must be given: it shows the groups."""

    src: Tensor = reads()
    diff_dst: Tensor = reads()
    diff_weights: Tensor = writes()
    diff_bias: Tensor = writes()

    direction = "backward_weights"
    parts = Arg.SRC, Arg.DIFF_WEIGHTS, Arg.DIFF_DST
