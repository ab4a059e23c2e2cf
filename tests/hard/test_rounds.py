"""A quick, seeded share of the random tests."""

import numpy as np
import pytest

import primlib as pl
from tests.hard.problems import generators
from tests.hard.rounds import play

ROUNDS_A_TEST = 100


@pytest.mark.parametrize("batch", range(5))
def test_valid_problems(batch, cpu_engine, set_threads, monkeypatch):
    first = (10 * pl.Engine.isas().index(cpu_engine.isa) + batch) * ROUNDS_A_TEST
    monkeypatch.setenv("PRIMLIB_MAX_ISA", cpu_engine.isa)
    for seed in range(first, first + ROUNDS_A_TEST):
        play("valid", seed)


@pytest.mark.parametrize("kind", ["invalid", "tags", "commands"])
@pytest.mark.parametrize("batch", range(3))
def test_bad_input(kind, batch, set_threads):
    for seed in range(batch * ROUNDS_A_TEST, (batch + 1) * ROUNDS_A_TEST):
        play(kind, seed)


def test_every_op_has_a_generator():
    rng, missing = np.random.default_rng(0), set(pl.ops.all_ops().values())
    for _ in range(200):
        missing -= {type(draw(rng).op) for draw in generators().values()}
        if not missing:
            break
    assert not missing, "give these a `random_case` in tests/conformance/cases"
