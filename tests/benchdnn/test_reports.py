import csv
import json
import os
import pty
import re
import shlex
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest

import primlib as pl
from benchdnn_py import records

RACE = "--mode=P --max-ms-per-prb=10 --peer=numpy"


def _read_csv(file):
    return list(csv.DictReader(file))


@pytest.mark.parametrize(("name", "read"), [("out.csv", _read_csv), ("OUT.JSON", json.load)])
def test_results_hold_every_case(benchdnn, set_threads, name, read):
    set_threads(1)
    run = benchdnn(f"--results={name} --softmax --axis=1,2 2x3 {RACE} --matmul 8x16:16x8")
    with open(name, newline="") as file:
        checked, refused, raced = read(file)
    assert (run.code, os.listdir()) == (1, [name])
    assert (checked["status"], checked["command"]) == ("PASSED", "benchdnn-py --softmax 2x3")
    assert "axis is 2" in refused["detail"]
    assert float(raced["operations"]) == 2048
    ratio = float(raced["numpy_seconds"]) / float(raced["seconds"])
    assert float(raced["ratio"]) == pytest.approx(ratio)


def test_text_in_a_spreadsheet_is_no_formula(tmp_path):
    records.write(tmp_path / "out.csv", [{"a": "=1+1", "b": "--stag has 3", "c": -1.5}])
    assert (tmp_path / "out.csv").read_text().splitlines()[1] == "'=1+1,'--stag has 3,-1.5"


def test_a_failed_write_keeps_the_old_file(benchdnn, monkeypatch):
    def fill_the_disk(path, _):
        path.write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(records, "write", fill_the_disk)
    Path("out.csv").write_text("old")
    run = benchdnn("--results=out.csv --softmax 2x3")
    assert (run.code, run.err) == (2, "benchdnn-py: No space left on device\n")
    assert (os.listdir(), Path("out.csv").read_text()) == (["out.csv"], "old")


@pytest.mark.parametrize(
    ("cases", "labels"),
    [
        ("""--matmul '8x16:16x8_n"$a<b$"'""", {'--matmul 8x16:16x8_n"$a<b$"', "Roofline"}),
        ("--longest-ms=1 --draw=matmul_large:1", {"matmul_large", "target", "Roofline"}),
    ],
)
def test_a_plot_names_its_rows(benchdnn, set_threads, cases, labels):
    pytest.importorskip("matplotlib")
    set_threads(1)
    assert benchdnn(f"{RACE} --interface=pipeline --plot=race.svg {cases}").code == 0
    assert labels <= set(ElementTree.parse("race.svg").getroot().itertext())


def test_failures_are_listed_as_commands_that_replay_them(benchdnn):
    *_, heading, command, _ = benchdnn("--softmax --axis=1,2 2x3").out.splitlines()
    assert heading == "1 failed. To replay 1 of them:"
    assert benchdnn(shlex.join(shlex.split(command)[1:])).statuses == ["INVALID_ARGUMENTS"]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_gets_a_progress_bar(is_terminal):
    reader, writer = pty.openpty() if is_terminal else os.pipe()
    if is_terminal:
        termios.tcsetwinsize(writer, (24, 80))
    command = [sys.executable, "-m", "benchdnn_py", "--softmax", "--axis=0,1", "2x3"]
    subprocess.run(command, stdout=writer, stderr=writer, cwd=Path(__file__).parents[2], check=True)
    os.close(writer)
    shown = b""
    with suppress(OSError):  # A terminal's end is an error.
        while piece := os.read(reader, 4096):
            shown += piece
    os.close(reader)
    assert b"tests:2 passed:2" in shown
    assert (b"0/2" in shown) == is_terminal


@pytest.mark.parametrize(("problem", "is_shared"), [("2x3", False), ("4096x256", True)])
def test_a_rehearsal_counts_tasks_and_keeps_the_thread_count(benchdnn, problem, is_shared):
    before = pl.get_num_threads()
    out = benchdnn(f"--mode=S --softmax {problem}").out
    (tasks,) = re.findall(r"medians of the cases: \d+ us, (\d+) tasks", out)
    assert int(tasks) >= 64 if is_shared else int(tasks) == 1
    assert pl.get_num_threads() == before
