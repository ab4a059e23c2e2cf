"""benchdnn's state machine: options persist, and each problem runs their cross product."""

import difflib
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchdnn_py import families
from benchdnn_py.driver import Case, driver_names, find_driver
from benchdnn_py.messages import note
from benchdnn_py.parsing import batch, values
from benchdnn_py.parsing.batch import Word
from benchdnn_py.settings import SETTINGS, WITHOUT_EFFECT, Settings

_MAX_DEPTH = 64
_MAX_WORDS = 1_000_000
_MAX_DRAWN = 1000
_LONGEST_QUOTE = 500


class UsageError(Exception):
    """A fault in the command line or a batch file. The message says where, and why."""


class Group(NamedTuple):
    """A problem, with the lists of option values that were in force where it stood."""

    settings: Settings
    driver_name: str
    lists: Mapping[str, Sequence[str]]
    problem_text: str

    @property
    def case_count(self) -> int:
        return math.prod(map(len, self.lists.values())) * self.settings.repeats_per_prb


def parse(arguments: Sequence[str]) -> list[Group]:
    """Read everything before anything runs, so that a slip shows at once."""
    parser = _Parser()
    parser.read((Word(argument, "command line") for argument in arguments), ())
    if not parser.groups:
        raise UsageError("there is no problem to run; see --help")
    if parser.unused:
        note(f"{parser.unused} has no effect: options apply to the problems after them")
    return parser.groups


def cases(groups: Iterable[Group]) -> Iterator[Case]:
    indices = itertools.count()
    for settings, driver_name, lists, problem_text in groups:
        for combination in itertools.product(*lists.values()):
            texts = dict(zip(lists, combination, strict=True))
            for _ in range(settings.repeats_per_prb):
                yield Case(next(indices), settings, driver_name, texts, problem_text)


def _fit(text: str) -> str:
    """The text for a message of one line, whatever a file held."""
    half = _LONGEST_QUOTE // 2
    text = text if len(text) <= _LONGEST_QUOTE else f"{text[:half]}...{text[-half:]}"
    return text if text.isprintable() else repr(text)


def _spelling(name: str) -> str:
    return name.lower().replace("_", "-")


class _Parser:
    def __init__(self) -> None:
        self.groups: list[Group] = []
        self.unused = ""
        """An option of the command line itself that no problem has followed yet."""
        self._settings = Settings()
        self._drivers = {_spelling(name): name for name in driver_names()}
        self._driver_name = ""
        self._given: dict[str, dict[str, list[str]]] = {name: {} for name in driver_names()}
        self._words = itertools.count()

    def read(self, words: Iterable[Word], open_files: tuple[Path, ...]) -> None:
        for text, where in words:
            try:
                self._take(text, open_files)
            except ValueError as error:
                raise UsageError(f"{where}: {_fit(text)}: {_fit(str(error))}") from None

    def _take(self, text: str, open_files: tuple[Path, ...]) -> None:
        if next(self._words) > _MAX_WORDS:
            raise ValueError(f"the batch files come to more than {_MAX_WORDS} words")
        if not text.startswith("-"):
            self._add_problem(text)
            return
        written, equals, value = re.sub(r"^-v(?=[0-9]+$)", "--verbose=", text).partition("=")
        name = _spelling(written.removeprefix("--"))
        if not open_files:
            self.unused = text
        if equals and name == "batch":
            self.unused = ""
            self._include(value, open_files)
        elif equals and name == "draw":
            self._draw(value)
        elif not equals and name in self._drivers:
            self._driver_name = self._drivers[name]
        elif not equals and name == "reset":
            self._given[self._driver_name] = {}
        elif equals and name in SETTINGS:
            self._settings = self._settings.changed(name, value)
        elif not (equals and name in WITHOUT_EFFECT):
            self._set_option(name, value if equals else None)

    def _include(self, name: str, open_files: tuple[Path, ...]) -> None:
        path = batch.find(name, open_files[-1] if open_files else None)
        if any(map(path.samefile, open_files)):
            raise ValueError(f"{path} includes itself")
        if len(open_files) == _MAX_DEPTH:
            raise ValueError(f"batch files nest more than {_MAX_DEPTH} deep")
        self.read(batch.read_words(path), (*open_files, path))

    def _draw(self, value: str) -> None:
        """Leaves the driver and the options as it found them."""
        listed, count_text = values.fields(value, 2)
        names = list(map(values.choice("all", *families.FAMILIES), listed.split(",")))
        count = values.count(count_text or "10")
        if count > _MAX_DRAWN:
            raise ValueError(f"at most {_MAX_DRAWN} problems are drawn from a family")
        settings, driver_name, given = self._settings, self._driver_name, dict(self._given)
        for name in families.FAMILIES if "all" in names else names:
            self._settings = replace(settings, family=name)
            for words in families.draw(name, count, settings.seed, settings.longest_ms / 1e3):
                self.read((Word(word, name) for word in words), ())
        self._settings, self._driver_name, self._given = settings, driver_name, given

    def _set_option(self, spelling: str, value: str | None) -> None:
        options = find_driver(self._driver_name).options if self._driver_name else {}
        names = {_spelling(name): name for name in options}
        if value is None and spelling in (*names, *SETTINGS, "batch", "draw"):
            raise ValueError(f"it needs a value, as in --{spelling}=VALUE")
        if value is None or spelling not in names:
            raise ValueError(self._unknown(spelling, names))
        option = options[names[spelling]]
        items = []
        for item in value.split(",") if option.is_list else [value]:
            items += [item] if item else option.default.split(",")
        for item in items:
            option.read(item)
        self._given[self._driver_name][names[spelling]] = items

    def _unknown(self, spelling: str, options: Iterable[str]) -> str:
        known = [*options, *SETTINGS, *self._drivers, "batch", "draw", "reset"]
        close = [name for name in difflib.get_close_matches(spelling, known) if name != spelling]
        hint = f"; did you mean --{close[0]}?" if close else ""
        if self._driver_name:
            return f"--{self._driver_name} has no such option{hint}"
        return f"no such option, and no driver before it ({self._driver_list()}){hint}"

    def _driver_list(self) -> str:
        return ", ".join(f"--{name}" for name in self._drivers.values())

    def _add_problem(self, text: str) -> None:
        if not self._driver_name:
            raise ValueError(f"a driver must come first: {self._driver_list()}")
        self._settings.check()
        driver, given = find_driver(self._driver_name), self._given[self._driver_name]
        driver.read_problem(text)
        lists = {
            name: given.get(name) or option.default.split(",")
            for name, option in driver.options.items()
        }
        self.groups.append(Group(self._settings, self._driver_name, lists, text))
        self.unused = ""
