"""Problems that reach each way in which the GPU back end shares out a recurrence."""

import pytest

import primlib as pl
from primlib.gpu import rnn_launches
from primlib.gpu.rnn_teams import Recurrence, Shape, candidates, plan_teams
from primlib.testing import verify
from tests.conformance.cases.rnn import INT8, RAGGED, rnn, training
from tests.conformance.cases.rnn_stack import stack

NETWORKS = {
    "lstm": stack("lstm", (3, 5, 4, 23), 2, 2, has=RAGGED, dropout=0.3),
    "projection": rnn("lstm", (3, 5, 4, 23), has=("weights_peephole", *RAGGED), projected=10),
    "augru": rnn("augru", (3, 5, 4, 23), "sum", has=RAGGED),
    "lbr_gru": rnn("lbr_gru", (3, 5, 4, 23), "right2left", types=("bf16", "bf16")),
    "f64": rnn("gru", (3, 5, 23, 23), "concat", layers=2, has=RAGGED, types=("f64", "f64")),
}


def with_most_blocks(device, work):
    return max(candidates(device, work), key=lambda teams: teams.blocks)


def stepwise(device, work):
    return with_most_blocks(device, work)._replace(is_stepwise=True)


def streamed_in_rounds(device, work):
    teams = with_most_blocks(device, work)
    slices = tuple(part._replace(held=1, kept=0, chunks=part.vectors + 1) for part in teams.slices)
    return teams._replace(at_once=1, rows=2, rows_at_once=2, slices=slices)


def check(gpu, op, attr=None):
    """`candidates` goes round the cache, which knows nothing of a forced plan."""
    verify(pl.PrimitiveDesc.candidates(op, gpu, attr)[0])


@pytest.mark.parametrize("plan", [with_most_blocks, stepwise, streamed_in_rounds])
@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
def test_teams_of_blocks(joining_gpu, monkeypatch, plan, network):
    monkeypatch.setattr(rnn_launches, "plan_teams", plan)
    for case in training(network)[1:]:
        check(joining_gpu, case.op)


def test_a_team_quantises_whole_rows(gpu, monkeypatch):
    monkeypatch.setattr(rnn_launches, "plan_teams", with_most_blocks)
    check(gpu, rnn("gru", (2, 3, 5, 40), types=("f32", "s8")), INT8)


def test_a_team_hands_on_zeros(joining_gpu, monkeypatch):
    monkeypatch.setattr(rnn_launches, "plan_teams", with_most_blocks)
    check(joining_gpu, rnn("relu", (3, 2, 5, 40), has=()))


@pytest.mark.parametrize(
    "sizes", [(2, 3, 4, 165), (2, 1, 4, 300)], ids=["partly in shared memory", "streamed"]
)
def test_wide_states(gpu, sizes):
    for case in training(stack("lstm", sizes))[1:3]:
        check(gpu, case.op)


@pytest.mark.real_gpu
@pytest.mark.parametrize("cell", ["lstm", "gru"])
@pytest.mark.parametrize("sizes", [(200, 1, 32, 256), (20, 70, 64, 512), (4, 40, 64, 1500)])
def test_full_grids(gpu, joining_gpu, cell, sizes):
    for case in training(rnn(cell, sizes, "concat", has=RAGGED))[1:]:
        check(gpu, case.op)
        check(joining_gpu, case.op)


class LargeDevice:
    multiprocessors, shared_bytes = 132, 227 << 10
    launches_cooperatively = True


@pytest.mark.parametrize("batch", [1, 7, 64, 5000])
@pytest.mark.parametrize("hidden", [1, 16, 100, 512, 1025, 8000])
def test_every_plan_fits_a_large_device(hidden, batch):
    device, work = LargeDevice(), Recurrence((Shape(4, 1, hidden, hidden),), 4, 35, batch, 2)
    assert plan_teams(device, work) in candidates(device, work)
    for teams in candidates(device, work):
        blocks, threads, shared_bytes, _ = teams.geometry(4)
        assert blocks <= device.multiprocessors
        assert shared_bytes <= device.shared_bytes
        assert teams.rows * teams.units <= threads
        assert teams.blocks * teams.units >= hidden
