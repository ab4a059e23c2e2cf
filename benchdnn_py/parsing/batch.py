"""Find batch files and split them into words that remember where they stood."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

INPUTS = Path(__file__).parent.parent / "inputs"

_VERBOSE_LINE = re.compile(r"primlib_verbose,.*?,--replay(.*)")
# A problem's quoted name may hold a "#".
_BEFORE_COMMENT = re.compile(r'(?:"[^"\s]*"|[^#])*')


class Word(NamedTuple):
    text: str
    where: str
    """What an error message starts with, such as `shapes_ci:12`."""


def find(name: str, including: Path | None) -> Path:
    """Look beside the including file, in the working folder, then among the built-in lists."""
    folders = [including.parent] if including else []
    for folder in (*folders, Path(), INPUTS):
        if os.path.exists(folder / name) and not os.path.isdir(folder / name):
            return folder / name
    raise ValueError(f"there is no batch file {name!r}")


def read_words(path: Path) -> list[Word]:
    """The words of a batch file, or the replay commands of a PRIMLIB_VERBOSE log."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    lines = text.split("\n")
    logged = [_VERBOSE_LINE.search(line) for line in lines]
    if any(logged):  # The other lines are the logging program's own output.
        lines = [f"--replay --reset {match[1]}" if match else "" for match in logged]
    words = (
        Word(word, f"{path}:{number}")
        for number, line in enumerate(lines, start=1)
        for word in _BEFORE_COMMENT.findall(line)[0].split()
    )
    return list(_join_continued(words))


def _join_continued(words: Iterator[Word]) -> Iterator[Word]:
    """A backslash that ends a word, or follows an unfinished list, joins the next word to it."""
    held = None
    for word in words:
        if held and held.text.endswith("\\") and not word.text.startswith("--"):
            held = held._replace(text=held.text[:-1] + word.text)
        elif word.text != "\\":
            if held:
                yield held._replace(text=held.text.removesuffix("\\"))
            held = word
        elif held and held.text.endswith((",", "+", ":")):
            held = held._replace(text=held.text + "\\")
    if held:
        yield held._replace(text=held.text.removesuffix("\\"))
