"""`--help`, written from the declarations of the settings and the drivers."""

import importlib
import textwrap
from collections.abc import Mapping, Sequence

from benchdnn_py import drivers, options
from benchdnn_py.driver import Option, driver_names, find_driver
from benchdnn_py.families import FAMILIES
from benchdnn_py.parsing.batch import INPUTS
from benchdnn_py.settings import SETTINGS

_INTRODUCTION = """\
usage: benchdnn-py [SETTING...] --DRIVER {OPTION | PROBLEM | --batch=FILE | --reset}...
       benchdnn-py [SETTING...] --draw=FAMILY[,FAMILY...][:COUNT]
       benchdnn-py --DRIVER --help
       benchdnn-py --overhead

Checks and times primlib. Options persist and apply to the problems after them. A value is a comma
list, and each problem runs the cross product; --OPTION= restores the default.

  benchdnn-py --softmax --sdt=f32,bf16 --stag=abx,aBx8b 2x19x16x64
  benchdnn-py --mode=P --peer=all --max-ms-per-prb=200 --batch=perf_matmul_small
  benchdnn-py --mode=P --peer=all --max-ms-per-prb=200 --seed=7 --plot=race.png --draw=softmax:20
"""


def text(arguments: Sequence[str]) -> str:
    """The options of the drivers that the arguments name, or else the overview."""
    named = [name for name in driver_names() if f"--{name}" in arguments]
    return "\n".join(map(_driver_help, named)) or _overview()


def _overview() -> str:
    settings = {f"--{name}=": setting.summary for name, setting in SETTINGS.items()}
    summaries = {f"--{name}": _docstring(name)[0] for name in driver_names()}
    lists = _words("Built-in lists", sorted(path.name for path in INPUTS.iterdir()))
    tables = _table("Settings", settings), _table("Drivers", summaries)
    return "\n".join([_INTRODUCTION, *tables, _words("Families", ["all", *FAMILIES]), lists])


def _words(title: str, words: Sequence[str]) -> str:
    return f"{title}:\n{textwrap.indent(textwrap.fill(' '.join(words), 98), '  ')}\n"


def _driver_help(name: str) -> str:
    own = {key: it for key, it in find_driver(name).options.items() if key not in options.COMMON}
    tables = _options(f"Options of --{name}", own), _options("Of every driver", options.COMMON)
    listed = "".join(f"  {line}\n" for line in _docstring(name)[2:])
    return "\n".join([f"{_docstring(name)[0]}\n", f"Examples:\n{listed}", *tables])


def _docstring(name: str) -> list[str]:
    """A driver's summary, a blank line, and examples."""
    return (importlib.import_module(f"{drivers.__name__}.{name}").__doc__ or "\n").splitlines()


def _options(title: str, declared: Mapping[str, Option]) -> str:
    return _table(title, {f"--{name}={it.default}": it.summary for name, it in declared.items()})


def _table(title: str, rows: Mapping[str, str]) -> str:
    lines = (
        textwrap.fill(summary, 100, initial_indent=f"  {name:<27} ", subsequent_indent=" " * 30)
        for name, summary in rows.items()
    )
    return "\n".join([f"{title}:", *lines, ""])
