"""docs/examples/digits_gru.py, run as a user runs it."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
HAS_TORCH = importlib.util.find_spec("torch") is not None


@pytest.fixture(scope="module")
def report():
    command = [sys.executable, "-m", "docs.examples.digits_gru", *["--torch"] * HAS_TORCH]
    # OpenMP's threads crawl while other tests hold the cores.
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    lines = subprocess.check_output(command, cwd=ROOT, env=variables, text=True).splitlines()
    return dict(line.split(": ") for line in lines)


def test_it_learns(report):
    assert float(report["held-out accuracy"]) >= 0.95


@pytest.mark.skipif(not HAS_TORCH, reason="needs PyTorch")
def test_its_loss_follows_pytorch(report):
    ours, theirs = (np.float64(report[f"{name} losses"].split()) for name in ("primlib", "torch"))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-3)
