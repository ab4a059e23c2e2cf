"""The files that a run writes at its end."""

import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def output_path(*suffixes: str, needs: str = "") -> Callable[[str], Path]:
    """A reader for the name of such a file, which finds a fault before the run and not after it."""

    def read(text: str) -> Path:
        path = Path(text).expanduser()
        if path.suffix.lower() not in suffixes:
            raise ValueError(f"the name must end in one of {', '.join(suffixes)}")
        if os.path.isdir(path):
            raise ValueError(f"{path} is a folder")
        if not os.path.isdir(path.parent) or not os.access(path.parent, os.W_OK):
            raise ValueError(f"{path.parent} is not a folder that can be written to")
        if needs and not importlib.util.find_spec(needs):
            raise ValueError(f"it needs {needs}: pip install {needs}")
        return path

    return read


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write, which takes the place of `path` only once it is whole."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        draft.replace(path)
