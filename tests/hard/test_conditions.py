"""Hostile conditions, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, affinity and /proc")


@pytest.mark.parametrize(
    "name",
    [
        "many_threads_on_two_cores",
        "eight_callers_at_once",
        "fork_during_a_call",
        "exit_during_calls",
        "ctrl_c_during_a_pipeline",
        pytest.param("no_room_for_a_buffer", marks=pytest.mark.measures_memory),
        pytest.param("no_room_for_scratch", marks=pytest.mark.measures_memory),
    ],
)
def test_the_process_bears(name):
    command = [sys.executable, "-m", "tests.hard.conditions", name]
    variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    root = Path(__file__).parents[2]
    assert subprocess.check_output(command, cwd=root, env=variables, timeout=600) == b"done\n"
