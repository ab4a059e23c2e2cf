"""Lets threadpoolctl see and limit the pool, whichever is imported first.

To import it here would slow every `import primlib`, so a finder waits for someone else to.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from primlib import _native

_NAME = "threadpoolctl"


def register_when_imported() -> None:
    if module := sys.modules.get(_NAME):
        _register(module)
    else:
        sys.meta_path.insert(0, _Finder())


class _Finder:
    """Takes the spec that the other finders give, and registers after its module has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _NAME:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Finder))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register(module)


def _register(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):  # It came with version 3.2.
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "primlib"
        filename_prefixes = ("libprimlib_base",)

        def get_num_threads(self) -> int:
            return _native.get_num_threads()

        def set_num_threads(self, count: int) -> None:
            _native.set_num_threads(min(count, _native.MAX_THREADS))

        def get_version(self) -> str:
            return str(sys.modules["primlib"].__version__)

    threadpoolctl.register(Controller)
