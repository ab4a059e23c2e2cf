"""Any command line or batch file is refused with one line, or gives cases that make their ops.

The texts are damaged copies of the project's own problem lists, with random options.
"""

import contextlib
import functools
import io
import itertools
import tempfile
from pathlib import Path

import primlib as pl
from benchdnn_py.driver import find_driver
from benchdnn_py.parsing import batch, command
from benchdnn_py.settings import SETTINGS
from benchdnn_py.skips import Skipped
from primlib.core.problem import describe
from primlib.runtime.verbose import _spelled
from tests.conformance.layouts import pick
from tests.hard.problems import TYPES, random_problem
from tests.hard.texts import mutated

_PIECES = (*":+,x=_.-n#", "--", "mb", "kh", "ph", "id", "dh", "g", "--reset", "--batch=", *TYPES)
_VALUES = (
    *TYPES,
    *("true", "false", "0", "1", "3", "-1", "0.5", "2x3", "any", "abx", "axb", "aBx8b", "undef"),
    *("sum", "relu", "add", "select", "prelu", "src", "wei", "dst", "common", "per_oc", "FWD_I"),
)
_PYTHON_PIECES = (*"()[]{},:=-.*", "None", "Attr()", "Arg.SRC", "RUNTIME_DIM", "post.sum()", "()")
_CASES_TO_MAKE = 3


@functools.cache
def _groups():
    """Each driver's problems, with the options that they have in the lists."""
    groups = {}
    lists = [[f"--batch={path}"] for path in sorted(batch.INPUTS.iterdir())]
    for arguments in (*lists, ["--ip", "mb2ic3ih4oc5"], ["--zeropad", "--tag=aBx8b", "2x3x4"]):
        for group in command.parse(arguments):
            groups.setdefault(group.driver_name, []).append(group)
    return list(groups.values())


def _random_value(rng, hints):
    fields = [pick(rng, pick(rng, (_VALUES, hints))) for _ in range(pick(rng, (1, 1, 1, 2, 3, 5)))]
    return "".join(field + pick(rng, ":::+,") for field in fields)[:-1]


def _random_words(rng):
    group = pick(rng, pick(rng, _groups()))
    options = find_driver(group.driver_name).options
    words = [
        f"--{name}={','.join(texts)}"
        for name, texts in group.lists.items()
        if ",".join(texts) != options[name].default
    ]
    for _ in range(rng.integers(3)):
        name, option = pick(rng, list(pick(rng, (options, options, options, SETTINGS)).items()))
        hints = option.summary.replace(",", "").split() or _VALUES
        words.append(f"--{name}={_random_value(rng, hints)}")
    words = [f"--{group.driver_name}", *words, group.problem_text]
    for place in (-1, rng.integers(len(words))):
        words[place] = pick(rng, (words[place], mutated(rng, words[place], _PIECES)))
    return words


def _random_replay(rng):
    draft = random_problem(rng)
    text = f"{_spelled(draft.op)},{_spelled(draft.attr)}"
    assert find_driver("replay").read_problem(text)[:2] == (draft.op, draft.attr)
    return ["--replay", mutated(rng, text, _PYTHON_PIECES)]


def _as_batch_file(rng, words, folder):
    path = Path(folder, "list")
    words = [*words, *pick(rng, ([], [], [], [f"--batch={path}"], [f"--batch={folder}"]))]
    text = "".join(word + pick(rng, (" ", " ", "\n", "\r\n", " \\\n", " # x\n")) for word in words)
    path.write_bytes(mutated(rng, text, _PIECES).encode(errors="surrogateescape"))
    return [f"--batch={path}"]


def check(rng, note):
    words = _random_replay(rng) if rng.random() < 0.15 else _random_words(rng)
    note(lambda: repr([word[:200] for word in words]))
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        arguments = _as_batch_file(rng, words, folder) if rng.random() < 0.3 else words
        try:
            groups, message = command.parse(arguments), ""
        except command.UsageError as error:
            groups, message = [], str(error)
    assert message.isprintable(), message
    _make_ops(groups)


def _make_ops(groups):
    for case in itertools.islice(command.cases(groups), _CASES_TO_MAKE):
        case.repro()
        if case.driver_name == "rnn" and case["prop"].startswith("BWD"):
            continue  # Its task runs the forward op.
        with contextlib.suppress(pl.Error, Skipped, MemoryError):
            task = case.driver.make_task(case)
            describe(task.op, task.attr)
