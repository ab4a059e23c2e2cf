"""One spec an op: its tensors, parameters, shape rule and operation count.

`RnnStackBackwardData` stands in `rnn_stack.py`: the module is the name up to its direction.
"""

import importlib
import importlib.util
import pkgutil
import re

from primlib.core.op import Op


def op_named(name: str) -> type[Op] | None:
    """Imports only the op's own module."""
    words = re.findall("[A-Z][a-z0-9]+", re.sub("(Forward|Backward).*", "", name))
    module = f"{__name__}.{'_'.join(words).lower()}"
    if not words or not importlib.util.find_spec(module):
        return None
    found = getattr(importlib.import_module(module), name, None)
    if not isinstance(found, type) or not issubclass(found, Op):
        return None
    # A base that several specs share lacks the tensors or the shape rule.
    return found if found.roles and found.infer is not Op.infer else None


def all_ops() -> dict[str, type[Op]]:
    modules = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    names = {name for module in modules for name in vars(importlib.import_module(module))}
    return {name: op for name in sorted(names) if (op := op_named(name))}
