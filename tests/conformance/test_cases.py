"""Every op's table, and its random cases, against the reference."""

import numpy as np
import pytest

import primlib as pl
from primlib.runtime.executable import in_place_input
from tests.conformance.case import over, tables

CASES_A_SEED = 10
# An emulated engine compiles for most random cases, so it takes one seed.
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.large) for seed in range(1, 10))]


def verify_everywhere(case, engine):
    """The outcome of each implementation, out of place and, where the op allows, in place."""
    for pd in pl.PrimitiveDesc.candidates(case.op, engine, case.attr):
        yield case.verify(pd)
        if any(in_place_input(pd.problem, arg) for arg in pd.problem.outputs):
            yield case.verify(pd, in_place=True)


@over("CASES", where=lambda case: not case.expect_to_fail)
def test_results(case, engine):
    for outcome in verify_everywhere(case, engine):
        assert not outcome.is_mistrusted or case.may_be_trivial or case.values is not None
        for arg, expected in case.expected.items():
            actual = outcome.outputs[arg].astype(np.float64)
            np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), case.rtol)


@over("CASES", where=lambda case: case.expect_to_fail)
def test_refusals(case, engine):
    with pytest.raises(pl.Error, match=case.message) as caught:
        case.pd(engine)
    assert caught.value.status is case.expected_status


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("file", "draw"), tables("random_case").items(), ids=tables("random_case"))
def test_random_layouts(file, draw, seed, engine):
    rng = np.random.default_rng([seed, *file.encode()])
    for _ in range(CASES_A_SEED):
        case = draw(rng)
        try:
            assert list(verify_everywhere(case, engine))
        except Exception as error:
            error.add_note(f"{case.op}\n{case.attr}")
            raise


def test_every_op_has_a_contract_case():
    ops = set(pl.ops.all_ops().values())
    covered = {type(case.op) for table in tables("CONTRACT").values() for case in table}
    assert ops - {pl.Op} == covered
