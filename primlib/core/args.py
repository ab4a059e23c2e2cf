"""The names of a primitive's arguments."""

import enum

from primlib.core.errors import InvalidArgumentsError, require_type
from primlib.core.parameters import checked
from primlib.core.pickling import Reduced, reduced

ATTRIBUTE_ARGS: set["Arg"] = set()
"""Every scale, zero point and post-op operand that has been named so far."""

MAX_POST_OPS = 32
# With a scale for each, they fill the native table of arguments.
MAX_SOURCES = 127


class Arg(enum.Enum):
    """A key of the argument map: oneDNN's `DNNL_ARG_*` names without the prefix."""

    SRC = "SRC"
    SRC_0 = "SRC"
    FROM = "SRC"
    SRC_1 = "SRC_1"
    SRC_2 = "SRC_2"
    SRC_3 = "SRC_3"
    DST = "DST"
    DST_0 = "DST"
    TO = "DST"
    WEIGHTS = "WEIGHTS"
    WEIGHTS_0 = "WEIGHTS"
    BIAS = "BIAS"
    WORKSPACE = "WORKSPACE"
    SCRATCHPAD = "SCRATCHPAD"
    DIFF_SRC = "DIFF_SRC"
    DIFF_SRC_0 = "DIFF_SRC"
    DIFF_DST = "DIFF_DST"
    DIFF_DST_0 = "DIFF_DST"
    DIFF_WEIGHTS = "DIFF_WEIGHTS"
    DIFF_WEIGHTS_0 = "DIFF_WEIGHTS"
    DIFF_BIAS = "DIFF_BIAS"
    SCALE = "SCALE"
    SHIFT = "SHIFT"
    MEAN = "MEAN"
    VARIANCE = "VARIANCE"
    DIFF_SRC_1 = "DIFF_SRC_1"
    DIFF_SCALE = "DIFF_SCALE"
    DIFF_SHIFT = "DIFF_SHIFT"
    TARGET = "TARGET"
    SELECTION_OFFSETS = "SELECTION_OFFSETS"
    SELECTION_ROWS = "SELECTION_ROWS"
    SELECTION_INDICES = "SELECTION_INDICES"
    SRC_LAYER = "SRC_LAYER"
    SRC_ITER = "SRC_ITER"
    SRC_ITER_C = "SRC_ITER_C"
    DST_LAYER = "DST_LAYER"
    DST_ITER = "DST_ITER"
    DST_ITER_C = "DST_ITER_C"
    WEIGHTS_LAYER = "WEIGHTS_LAYER"
    WEIGHTS_ITER = "WEIGHTS_ITER"
    WEIGHTS_PEEPHOLE = "WEIGHTS_PEEPHOLE"
    WEIGHTS_PROJECTION = "WEIGHTS_PROJECTION"
    AUGRU_ATTENTION = "AUGRU_ATTENTION"
    SEQ_LENGTHS = "SEQ_LENGTHS"
    DROPOUT_SEED = "DROPOUT_SEED"
    DROPOUT_MASK = "DROPOUT_MASK"
    DIFF_SRC_LAYER = "DIFF_SRC_LAYER"
    DIFF_SRC_ITER = "DIFF_SRC_ITER"
    DIFF_SRC_ITER_C = "DIFF_SRC_ITER_C"
    DIFF_DST_LAYER = "DIFF_DST_LAYER"
    DIFF_DST_ITER = "DIFF_DST_ITER"
    DIFF_DST_ITER_C = "DIFF_DST_ITER_C"
    DIFF_WEIGHTS_LAYER = "DIFF_WEIGHTS_LAYER"
    DIFF_WEIGHTS_ITER = "DIFF_WEIGHTS_ITER"
    DIFF_WEIGHTS_PEEPHOLE = "DIFF_WEIGHTS_PEEPHOLE"
    DIFF_WEIGHTS_PROJECTION = "DIFF_WEIGHTS_PROJECTION"
    DIFF_AUGRU_ATTENTION = "DIFF_AUGRU_ATTENTION"
    QUERY = "QUERY"
    KEY = "KEY"
    VALUE = "VALUE"
    MASK = "MASK"
    KV_LENGTHS = "KV_LENGTHS"
    DIFF_QUERY = "DIFF_QUERY"
    DIFF_KEY = "DIFF_KEY"
    DIFF_VALUE = "DIFF_VALUE"

    # Enum hashes its name in Python, which would double the cost of a small execution.
    __hash__ = object.__hash__

    @staticmethod
    def src(index: int) -> "Arg":
        """The source at `index` of an op that has several."""
        _check_index(index, MAX_SOURCES)
        return _named(f"SRC_{index}")

    @staticmethod
    def scales(arg: "Arg") -> "Arg":
        require_type("the argument of scales", arg, Arg)
        return _attribute(f"scales({arg._name_})")

    @staticmethod
    def zero_points(arg: "Arg") -> "Arg":
        require_type("the argument of zero_points", arg, Arg)
        return _attribute(f"zero_points({arg._name_})")

    @staticmethod
    def post_op(index: int) -> "Arg":
        """The operand of the post-op at `index`, counting all of them."""
        _check_index(index, MAX_POST_OPS)
        return _attribute(f"post_op({index})")

    @staticmethod
    def post_op_condition(index: int) -> "Arg":
        """The condition of the `select` post-op at `index`."""
        _check_index(index, MAX_POST_OPS)
        return _attribute(f"post_op_condition({index})")

    def __reduce_ex__(self, protocol: object) -> Reduced:
        return reduced("Arg", name=self.name, is_attribute=self in ATTRIBUTE_ARGS)

    @staticmethod
    def _restore(name: str, is_attribute: bool) -> "Arg":
        return _attribute(name) if is_attribute else _named(name)

    def __repr__(self) -> str:
        return f"Arg.{self.name}"

    __str__ = __repr__


_BY_NAME: dict[str, Arg] = dict(Arg.__members__)


def _named(name: str) -> Arg:
    if name not in _BY_NAME:
        arg = object.__new__(Arg)
        arg._name_ = arg._value_ = name
        _BY_NAME.setdefault(name, arg)
    return _BY_NAME[name]


def _attribute(name: str) -> Arg:
    arg = _named(name)
    ATTRIBUTE_ARGS.add(arg)
    return arg


def _check_index(index: int, limit: int) -> None:
    if isinstance(index, bool) or checked("index", index, int) not in range(limit):
        raise InvalidArgumentsError(
            f"index is {index!r}; expected an integer from 0 to {limit - 1}"
        )
