"""The pickled form of primlib's objects: a format number, a public name, and keywords.

Nothing in it depends on the CPU. Stored pickles name `restore`, so it must stay here.
"""

import importlib
from collections.abc import Callable
from typing import Any, TypeAlias

from primlib.core.errors import UnimplementedError

FORMAT = 1
"""Goes up when the keywords of a class change their meaning. A new optional one needs no change."""

Reduced: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]


def reduced(name: str, /, **keywords: object) -> Reduced:
    """For `__reduce__`. The keywords are those of the class, or of its `_restore` if it has one."""
    return restore, (FORMAT, name, keywords)


def restore(format: object, name: str, keywords: dict[str, Any]) -> Any:
    advice = "load it with the version of primlib that wrote it, or a later one"
    if format != FORMAT:
        raise UnimplementedError(
            f"this pickle has the format {format!r}; expected {FORMAT}: {advice}"
        )
    try:
        found = getattr(importlib.import_module("primlib"), name)
        return getattr(found, "_restore", found)(**keywords)
    except (AttributeError, KeyError, TypeError) as error:
        raise UnimplementedError(f"this pickle has an unknown {name} ({error}): {advice}") from None
