"""The recurrent stack on the GPU."""

from primlib.core.program import Implementations
from primlib.gpu.rnn import backward, forward
from primlib.ops.rnn_stack import RnnStackBackwardData, RnnStackBackwardWeights, RnnStackForward

IMPLEMENTATIONS: Implementations = {
    RnnStackForward: (forward,),
    RnnStackBackwardData: (backward,),
    RnnStackBackwardWeights: (backward,),
}
