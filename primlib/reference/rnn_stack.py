"""The recurrent stack, which shares its definition with the other recurrent ops."""

from primlib.ops.rnn_stack import RnnStackBackwardData, RnnStackBackwardWeights, RnnStackForward
from primlib.reference.definition import Definition
from primlib.reference.rnn import backward, forward, sample

DEFINITIONS = {
    RnnStackForward: Definition(forward, sample),
    RnnStackBackwardData: Definition(backward, sample),
    RnnStackBackwardWeights: Definition(backward, sample),
}
