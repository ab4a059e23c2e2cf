"""The recurrent stack on the CPU."""

from primlib.core.program import Implementations
from primlib.cpu.rnn import backward, forward
from primlib.ops.rnn_stack import RnnStackBackwardData, RnnStackBackwardWeights, RnnStackForward

IMPLEMENTATIONS: Implementations = {
    RnnStackForward: (forward,),
    RnnStackBackwardData: (backward,),
    RnnStackBackwardWeights: (backward,),
}
