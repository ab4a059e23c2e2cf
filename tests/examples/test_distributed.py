"""The examples for several machines, run as a user runs them. They use only the loopback."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import primlib as pl

ROOT = Path(__file__).parents[2]


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


def report_of(example, **variables):
    command = [sys.executable, "-m", f"docs.examples.{example}"]
    text = subprocess.check_output(command, cwd=ROOT, env=os.environ | variables, timeout=600)
    return dict(line.split(": ") for line in text.decode().splitlines() if ": " in line)


@needs("distributed")
def test_dask_workers_of_another_instruction_set_use_packed_weights():
    oldest = pl.Engine.isas()[-1]
    on_workers = json.dumps({"PRIMLIB_MAX_ISA": oldest})
    report = report_of("dask_inference", DASK_DISTRIBUTED__NANNY__ENVIRON=on_workers)
    assert report["workers"].split() == [oldest] * 2
    assert int(report["rows"]) == 10_000
    assert float(report["largest error"]) < 1e-4


@needs("torch")
def test_two_processes_train_as_one_of_pytorch_does():
    report = report_of("torch_distributed")
    assert float(report["last losses"]) < 0.8 * float(report["first losses"])
    assert float(report["largest difference"]) < 1e-5
