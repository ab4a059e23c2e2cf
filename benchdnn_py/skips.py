"""Every reason to skip a case. That primlib lacks a feature is not one: that is UNIMPLEMENTED."""

from enum import Enum


class Reason(Enum):
    NO_MATCH = "--match leaves it out"
    OTHER_TYPE = "--only-dt leaves it out"
    BEFORE_START = "--start leaves it out"
    NO_IMPLEMENTATION_LEFT = "--impl or --skip-impl leaves no implementation"
    IN_PLACE_MISMATCH = "one buffer cannot have two types or layouts"
    UNUSED_PARAMETER = "the algorithm does not take this alpha or beta"
    NO_DERIVATIVE = "the function has no gradient"
    NOTHING_TO_AVERAGE = "a window holds only padding, which this average leaves out"
    NOT_OF_THIS_CELL = "the cell has no such activation, peephole or projection"
    WIDTHS_DO_NOT_CHAIN = "a step or layer cannot read what the one before gives"
    NOT_FOR_WINOGRAD = "Winograd is for a dense kernel of 3 on each axis, with stride 1"
    INTEGERS_DO_NOT_TRAIN = "a network that rounds its states to 8 bits has no gradient"
    NOT_A_STACK = "the options mix the two families of recurrent ops"
    PRIVATE_FORMAT = "compensation and the packed encoding are oneDNN's private formats"


class Skipped(Exception):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.value)
