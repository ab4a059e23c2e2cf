import ctypes.util
import importlib.util
import os
import re
import shlex
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

import primlib as pl
from benchdnn_py import peers, timing
from benchdnn_py.parsing import command
from benchdnn_py.race import table
from benchdnn_py.race.arena import Arena, Times
from benchdnn_py.race.ceilings import Limits
from benchdnn_py.race.heat import Heat, overall_mean
from benchdnn_py.race.job import Entry
from benchdnn_py.workload import Workload
from primlib import Arg

CPU = ("cpu", 0)
SECONDS = 0.005
FORWARD = [
    "--softmax --stag=abx,axb,aBx8b --axis=1,2 2x19x5",
    "--eltwise --alg=relu,tanh,exp,log,sqrt,abs --alpha=0 --beta=0 --tag=axb 2x16x5",
    "--matmul --wtag=abx,any 5x16:16x24 1x16:16x24",
    "--matmul --wtag=acb 2x5x16:2x16x8",
    "--ip mb3ic4ih2oc8",
]
COPIES = ["--reorder --ddt=f32,f16 --dtag=axb 2x3x5"]
FUNCTIONS = [
    "--eltwise --alg=gelu_erf,gelu_tanh,logistic,mish --alpha=0 --beta=0 64",
    "--eltwise --alg=elu,swish,soft_relu --alpha=1 --beta=0 64",
]
FUSED = ["--matmul --bia-dt=f32 --attr-post-ops=relu+tanh 5x16:16x24"]
BACKWARD = [
    "--softmax --dir=BWD_D --alg=SOFTMAX,LOGSOFTMAX --stag=abx,axb 2x19x5",
    "--eltwise --dir=BWD_D --alg=relu,gelu_erf,gelu_tanh,tanh_dst,mish --alpha=0 --beta=0 64",
    "--ip --dir=BWD_D,BWD_W,BWD_WB mb3ic4ih2oc8",
]
WINDOWS = (
    "ic16ih8oc16kh3sh2ph1 g2ic6iw9oc4kw3dw1pw2 g16ic16ih6oc16kh3ph1 mb1ic3id4ih5iw6oc2kd2kh3kw1sh2"
)
CONVOLUTIONS = [
    f"--conv --attr-post-ops=,relu {WINDOWS}",
    f"--deconv {WINDOWS} ic3ih4oc2oh8kh3sh2ph1",
    "--conv --stag=axb --dtag=axb ic3ih8oc5kh3",
]
CONVOLUTIONS_BACKWARD = [f"--{name} --dir=BWD_D,BWD_WB {WINDOWS}" for name in ("conv", "deconv")]
ATTRIBUTES = [
    "--matmul --attr-post-ops=sum:0.5+mul:f32:per_oc+prelu:per_oc 5x16:16x24",
    "--reorder --ddt=s8 --dtag=aBx8b --attr-scales=src:per_dim_1+dst:common:0.1 2x19x5",
]
COVERAGE = {
    "onednn": FORWARD + COPIES + FUNCTIONS + FUSED + BACKWARD + ATTRIBUTES,
    "torch": FORWARD + COPIES + FUNCTIONS + FUSED + BACKWARD,
    "onnxruntime": FORWARD + COPIES + FUNCTIONS + FUSED,
    "ncnn": FORWARD + FUNCTIONS,
    "numpy": FORWARD + COPIES,
}
for name in ("onednn", "torch", "onnxruntime", "ncnn"):
    COVERAGE[name] += CONVOLUTIONS + CONVOLUTIONS_BACKWARD * (name in ("onednn", "torch"))
    COVERAGE[name] += [
        "--binary --alg=ADD,MAX --stag=abx:abx 2x16x5:2x16x5",
        "--pool --dir=FWD_I --alg=max,avg_np,avg_p --tag=abx,any ic16ih8kh3sh2ph1 ic16ih4kh4",
        "--bnorm --dir=FWD_I --flags=GCH --tag=abx,any ic16ih5",
    ]
for name in ("onednn", "torch", "numpy"):
    COVERAGE[name] += ["--matmul --encoding=csr+0.8::,:coo+0.8: 5x16:16x24"]
for name in ("onednn", "torch"):
    COVERAGE[name] += [
        "--binary --alg=GE,SELECT 2x16x5:1x16",
        "--pool --dir=FWD_D,BWD_D --alg=max,avg_np --tag=abx,axb ic16ih8kh3sh2ph1 ic3iw9kw2sw2",
        "--bnorm --dir=FWD_D,BWD_DW --flags=CH --tag=abx,axb ic16ih5",
    ]


def is_installed(name):
    if name == "onednn":
        return os.environ.get("PRIMLIB_DNNL") or ctypes.util.find_library("dnnl")
    return importlib.util.find_spec(name)


@pytest.fixture(autouse=True)
def _one_thread(set_threads, monkeypatch):
    """Spinning threads would crawl beside other tests."""
    set_threads(1)
    monkeypatch.delenv("PRIMLIB_MAX_ISA", raising=False)


@pytest.mark.parametrize("name", peers.INSTALL_HINTS)
def test_a_peer_gives_primlib_s_values(name, cpu):
    if not is_installed(name):
        pytest.skip(f"{name} is not installed")
    with closing(Arena([name], CPU)) as arena:
        for given in COVERAGE[name]:
            for case in command.cases(command.parse(shlex.split(given))):
                task = case.driver.make_task(case)
                times = arena.race(Workload(task, pl.PrimitiveDesc(task.op, cpu, task.attr)), 0)
                assert (list(times.peers), times.absent) == ([name], {}), case.repro()


def _entry(seconds, values):
    return Entry(lambda times: times * seconds, lambda: {Arg.DST: values})


def _three_ways(job):
    right = job.inputs[Arg.SRC]
    yield from (_entry(3.0, right), _entry(1.0, right[::-1]), _entry(2.0, right))


def _only_wrong(job):
    yield _entry(1.0, np.zeros(64))


def _dies(job):
    os._exit(1)


def test_the_fastest_right_way_is_kept_and_a_dead_peer_is_replaced(cpu):
    workload = Workload.of(pl.Reorder(pl.MemoryDesc((64,), "f32")), cpu)
    with closing(Arena(["numpy"], CPU)) as arena:
        assert arena.race(workload, 0, entries=_dies).absent == {"numpy": "its process died"}
        assert "VALUES DIFFER" in arena.race(workload, 0, entries=_only_wrong).absent["numpy"]
        assert arena.race(workload, 0, entries=_three_ways).peers == {"numpy": 2.0}


def test_the_mean_caps_ratios_and_leaves_out_short_cases(cpu, capsys, monkeypatch):
    outcomes = [
        Times([1e-3], {"a": 9e-3, "b": 20e-3}, {}),
        Times([1e-3, 5e-3, 9e-3], {"a": 8e-3, "b": 4e-3}, {}),
        Times([1e-3], {"a": 0.85e-3}, {}),
        Times([1e-3], {"a": 9e-6}, {"b": "no such op"}),
    ]
    arena = SimpleNamespace(engine=CPU, names=["a", "b"], race=lambda *_: outcomes.pop(0))
    monkeypatch.setattr(table.Ceilings, "limits", lambda *_: Limits(3_500_000, 7e9))
    race, workload = table.Race(arena), Workload.of(pl.Reorder(pl.MemoryDesc((4,), "f32")), cpu)
    for case in ("fast", "slow", "short"):
        race.run(workload, 0, case)
    race.summarise()
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[2:]] == [
        "1000 9000 20000 9.00x 50% of 7 GB/s fast",
        "5000 8000 4000 0.80x 10% of 7 GB/s slow",
        "1000 9.00 - (0.01) 50% of 7 GB/s short",
        "b sat out 1: no such op",
        "geometric mean: 2.00x over 2 cases of 10 us or more",
        "worst: 0.85x again after 0.80x, 10% of 7 GB/s, slow",
    ]


def test_each_group_of_families_weighs_the_same():
    ratios = [("softmax", 4), ("softmax", 4), ("softmax", 4), ("reorder", 4), ("eltwise", 0.25)]
    heats = [Heat("", name, Times([1], {"a": it}, {}), Limits(1, 1)) for name, it in ratios]
    assert overall_mean(heats) == pytest.approx(2)


def test_a_race_names_a_missing_peer_and_goes_on(benchdnn, monkeypatch):
    monkeypatch.setenv("PRIMLIB_DNNL", "/absent/libdnnl.so")
    run = benchdnn("--mode=CP --max-ms-per-prb=10 --peer=numpy,onednn --matmul 8x16:16x8")
    assert re.search(r"onednn is not installed .*conda install", run.err)
    assert re.search(r"primlib +numpy +ratio", run.out)
    assert re.search(r"% of \d+ G[BF]/s +--matmul 8x16:16x8", run.out)
    assert (run.code, run.statuses) == (0, ["PASSED"])


def test_the_overhead_report_has_its_six_rows(benchdnn, monkeypatch):
    monkeypatch.setattr("benchdnn_py.race.overhead._SECONDS", SECONDS)
    run = benchdnn("--overhead")
    rows = re.findall(r"primlib +[\d.]+ us +(\w+) +(.*)", run.out)
    assert [peer for peer, _ in rows] == ["torch", *["onednn"] * 5]
    assert all(beside.endswith("x") == bool(is_installed(peer)) for peer, beside in rows)


def test_a_device_is_timed_between_two_marks_after_a_call_that_warms_it():
    calls = []
    stopwatch = timing.on_device(lambda: calls.append(0), lambda: len(calls), lambda a, b: b - a)
    assert (stopwatch(5), len(calls)) == (5, 6)
