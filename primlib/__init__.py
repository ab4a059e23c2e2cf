"""Deep-learning primitives on tuned CPU and GPU kernels.

>>> import numpy as np
>>> import primlib as pl
>>> engine = pl.Engine("cpu")
>>> pd = pl.PrimitiveDesc(pl.SoftmaxForward(pl.MemoryDesc((1, 2), "f32"), axis=1), engine)
>>> args = {pl.Arg.SRC: np.zeros((1, 2), np.float32), **pd.allocate()}
>>> pl.Primitive(pd).execute(pl.Stream(engine), args)
>>> args[pl.Arg.DST].read().tolist()
[[0.5, 0.5]]
"""

import importlib
import pkgutil
import types
import typing

# In a checkout this folder hides the installed package, which alone has the compiled libraries.
__path__ = pkgutil.extend_path(__path__, __name__)

from primlib import ops as ops
from primlib.core import post as post
from primlib.core.args import Arg as Arg
from primlib.core.attr import Attr as Attr
from primlib.core.attr import Quant as Quant
from primlib.core.errors import EngineError as EngineError
from primlib.core.errors import Error as Error
from primlib.core.errors import InvalidArgumentsError as InvalidArgumentsError
from primlib.core.errors import OutOfMemoryError as OutOfMemoryError
from primlib.core.errors import Status as Status
from primlib.core.errors import UnimplementedError as UnimplementedError
from primlib.core.memory_desc import RUNTIME_DIM as RUNTIME_DIM
from primlib.core.memory_desc import MemoryDesc as MemoryDesc
from primlib.core.op import Op as Op
from primlib.cpu.threads import get_num_threads as get_num_threads
from primlib.cpu.threads import set_num_threads as set_num_threads
from primlib.runtime.engine import Engine as Engine
from primlib.runtime.engine import Stream as Stream
from primlib.runtime.memory import Memory as Memory
from primlib.runtime.pipeline import Pipeline as Pipeline
from primlib.runtime.primitive import Primitive as Primitive
from primlib.runtime.primitive_desc import PrimitiveDesc as PrimitiveDesc
from primlib.runtime.quantized import QuantizedWeights as QuantizedWeights
from primlib.runtime.quantized import quantize as quantize
from primlib.runtime.selection import pack_selection as pack_selection
from primlib.runtime.selection import pack_sparse as pack_sparse

__version__ = "0.1.0"

if typing.TYPE_CHECKING:
    from primlib import functional as functional
    from primlib import rnn as rnn
    from primlib.ops.batch_normalization import (
        BatchNormalizationBackward as BatchNormalizationBackward,
    )
    from primlib.ops.batch_normalization import (
        BatchNormalizationForward as BatchNormalizationForward,
    )
    from primlib.ops.binary import Binary as Binary
    from primlib.ops.concat import Concat as Concat
    from primlib.ops.convolution import ConvolutionBackwardData as ConvolutionBackwardData
    from primlib.ops.convolution import ConvolutionBackwardWeights as ConvolutionBackwardWeights
    from primlib.ops.convolution import ConvolutionForward as ConvolutionForward
    from primlib.ops.deconvolution import DeconvolutionBackwardData as DeconvolutionBackwardData
    from primlib.ops.deconvolution import (
        DeconvolutionBackwardWeights as DeconvolutionBackwardWeights,
    )
    from primlib.ops.deconvolution import DeconvolutionForward as DeconvolutionForward
    from primlib.ops.eltwise import EltwiseBackward as EltwiseBackward
    from primlib.ops.eltwise import EltwiseForward as EltwiseForward
    from primlib.ops.group_normalization import (
        GroupNormalizationBackward as GroupNormalizationBackward,
    )
    from primlib.ops.group_normalization import (
        GroupNormalizationForward as GroupNormalizationForward,
    )
    from primlib.ops.inner_product import InnerProductBackwardData as InnerProductBackwardData
    from primlib.ops.inner_product import InnerProductBackwardWeights as InnerProductBackwardWeights
    from primlib.ops.inner_product import InnerProductForward as InnerProductForward
    from primlib.ops.layer_normalization import (
        LayerNormalizationBackward as LayerNormalizationBackward,
    )
    from primlib.ops.layer_normalization import (
        LayerNormalizationForward as LayerNormalizationForward,
    )
    from primlib.ops.lrn import LrnBackward as LrnBackward
    from primlib.ops.lrn import LrnForward as LrnForward
    from primlib.ops.matmul import Matmul as Matmul
    from primlib.ops.mse import MseBackward as MseBackward
    from primlib.ops.mse import MseForward as MseForward
    from primlib.ops.pooling import PoolingBackward as PoolingBackward
    from primlib.ops.pooling import PoolingForward as PoolingForward
    from primlib.ops.prelu import PreluBackward as PreluBackward
    from primlib.ops.prelu import PreluForward as PreluForward
    from primlib.ops.reduction import Reduction as Reduction
    from primlib.ops.reorder import Reorder as Reorder
    from primlib.ops.resampling import ResamplingBackward as ResamplingBackward
    from primlib.ops.resampling import ResamplingForward as ResamplingForward
    from primlib.ops.rnn import RnnBackward as RnnBackward
    from primlib.ops.rnn import RnnForward as RnnForward
    from primlib.ops.rnn_stack import RnnStackBackwardData as RnnStackBackwardData
    from primlib.ops.rnn_stack import RnnStackBackwardWeights as RnnStackBackwardWeights
    from primlib.ops.rnn_stack import RnnStackForward as RnnStackForward
    from primlib.ops.sdpa import SdpaBackward as SdpaBackward
    from primlib.ops.sdpa import SdpaForward as SdpaForward
    from primlib.ops.selective_inner_product import (
        SelectiveInnerProductBackwardData as SelectiveInnerProductBackwardData,
    )
    from primlib.ops.selective_inner_product import (
        SelectiveInnerProductBackwardWeights as SelectiveInnerProductBackwardWeights,
    )
    from primlib.ops.selective_inner_product import (
        SelectiveInnerProductForward as SelectiveInnerProductForward,
    )
    from primlib.ops.shuffle import ShuffleBackward as ShuffleBackward
    from primlib.ops.shuffle import ShuffleForward as ShuffleForward
    from primlib.ops.softmax import SoftmaxBackward as SoftmaxBackward
    from primlib.ops.softmax import SoftmaxForward as SoftmaxForward
    from primlib.ops.sparse_matmul import SparseMatmul as SparseMatmul
    from primlib.ops.sum import Sum as Sum
else:

    def __getattr__(name):
        """Imports each op at first use, so that a program pays only for those that it needs."""
        if name in ("functional", "rnn", "testing", "torch"):
            return importlib.import_module(f"{__name__}.{name}")
        if name == "__all__":
            own = (key for key, it in globals().items() if not isinstance(it, types.ModuleType))
            return sorted({"post", *(key for key in own if key[0] != "_"), *ops.all_ops()})
        if op := ops.op_named(name):
            return globals().setdefault(name, op)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *ops.all_ops()})
