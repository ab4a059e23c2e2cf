import re
import shlex
from typing import NamedTuple

import pytest

from benchdnn_py.cli import main


class Run(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def counts(self):
        (summary,) = re.findall(r"^tests:.*", self.out, re.MULTILINE)
        return {name: int(count) for name, count in re.findall(r"(\w+):(\d+)", summary)}

    @property
    def statuses(self):
        return re.findall(r"^\d+:([A-Z_]+)", self.out, re.MULTILINE)

    @property
    def repros(self):
        return re.findall(r"__REPRO: (.*)", self.out)


@pytest.fixture
def benchdnn(capsys, tmp_path, monkeypatch):
    """Runs a command line, as a shell would split it, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        code = main(shlex.split(command))
        return Run(code, *capsys.readouterr())

    return run
