import shlex
from pathlib import Path

import numpy as np
import pytest

import primlib as pl
from benchdnn_py.parsing import command
from primlib import Arg, post
from primlib.testing import random_arguments
from tests.conformance.case import over


@pytest.fixture
def logged(monkeypatch, capsys):
    """Executes a primitive under PRIMLIB_VERBOSE, and gives the line that it printed."""

    def run(pd, args):
        with monkeypatch.context() as patch:
            patch.setenv("PRIMLIB_VERBOSE", "1")
            pl.Primitive(pd).execute(pl.Stream(pd.engine), args)
        (line,) = capsys.readouterr().out.splitlines()
        return line

    return run


def replay_of(line):
    return line.split(",", 5)[5]


def task_of(line):
    (case,) = command.cases(command.parse(shlex.split(replay_of(line))))
    return case.driver.make_task(case)


@over("CONTRACT")
def test_every_op_replays(case, cpu, logged, benchdnn):
    pd = case.pd(cpu)
    line = logged(pd, case.trial(pd).args)
    assert line.startswith(f"primlib_verbose,exec,cpu,{pd.impl_name.replace(',', '+')},")
    assert task_of(line)[:2] == (pd.op, pd.attr)
    run = benchdnn(replay_of(line))
    assert (run.code, run.counts["tests"]) == (0, 1), run.out
    assert benchdnn(run.repros[0]).out == run.out


BLOCKED = pl.MemoryDesc((4, 24, 5), "f32", "aBc8b")
PLAIN = pl.MemoryDesc((2, 8, 3), "bf16")
ATTR = pl.Attr(
    [
        post.sum(0.1, -3),
        post.eltwise("clip", -1 / 3),
        post.binary("max", pl.MemoryDesc((1, 8, 1), "s8", "any")),
        post.select(PLAIN, pl.MemoryDesc((2, 1, 3), "bool")),
        post.prelu(2),
    ],
    scales={Arg.DST: pl.Quant(2, dtype="f16")},
    zero_points={Arg.DST: 0},
    fpmath="tf32",
)


@pytest.mark.parametrize(
    ("op", "attr"),
    [
        (pl.Reorder(BLOCKED.submemory((2, 8, 3), (1, 8, 2)), PLAIN), pl.Attr()),
        (pl.Reorder(pl.MemoryDesc((2, 8, 3), "u8", strides=(0, -7, 2)), PLAIN), pl.Attr()),
        (pl.Reorder(PLAIN.permute((2, 0, 1))), pl.Attr(scales={Arg.SRC: pl.Quant(7, (2, 4))})),
        (pl.Reorder(pl.MemoryDesc((), "f32")), pl.Attr()),
        (pl.Matmul(PLAIN, pl.MemoryDesc((3, 3), "bf16", "any")), ATTR),
    ],
)
def test_views_and_attributes_come_back_exactly(op, attr, cpu, logged):
    pd = pl.PrimitiveDesc(op, cpu, attr)
    args = {arg: pl.Memory(desc, cpu) for arg, desc in pd.args.items()}
    assert task_of(logged(pd, args))[:2] == (op, attr)


def test_run_time_sizes_and_sharing_come_back(cpu, logged, benchdnn):
    op = pl.SoftmaxForward(pl.MemoryDesc((pl.RUNTIME_DIM, 5), "f32"), axis=-1)
    data = np.ones((3, 5), np.float32)
    line = logged(pl.PrimitiveDesc(op, cpu), {Arg.SRC: data, Arg.DST: data})
    task = task_of(line)
    assert (task.op, task.in_place) == (op, True)
    assert task.runtime_dims == {Arg.SRC: (3, 5), Arg.DST: (3, 5)}
    assert benchdnn(replay_of(line)).statuses == ["PASSED"]


def test_a_raw_log_is_a_batch_file(cpu, logged, benchdnn):
    pd = pl.PrimitiveDesc(pl.EltwiseForward(PLAIN, algorithm="tanh"), cpu)
    args = random_arguments(pd)
    shared, apart = logged(pd, {**args, Arg.DST: args[Arg.SRC]}), logged(pd, args)
    Path("log").write_text(f"loading...\n{shared}\nstep #1: {apart}\nloss = 0.5\n")
    run = benchdnn("--batch=log")
    assert run.statuses == ["PASSED", "PASSED"]
    assert ["--inplace=true" in repro for repro in run.repros] == [True, False]


def test_a_log_replays_past_the_private_steps_of_functional(monkeypatch, capsys, benchdnn):
    monkeypatch.setenv("PRIMLIB_VERBOSE", "1")
    x = np.ones((1, 3, 41), np.float32)  # Sizes that no cached plan has.
    pl.functional.tanh(pl.functional.pad(x, (3, 5), "reflect"))
    log = capsys.readouterr().out
    monkeypatch.delenv("PRIMLIB_VERBOSE")
    assert log.splitlines()[0].endswith(",Mix")
    Path("log").write_text(log)
    assert benchdnn("--batch=log").statuses == ["PASSED"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("print(1)", "print is not part of primlib's API"),
        ("Reorder().tensors()", "is not part of primlib's API"),
        ("Reorder(", "invalid syntax"),
        ("Reorder(size=1)", "unexpected keyword"),
        ('Reorder(MemoryDesc((2,),"f33"))', "dtype is 'f33'"),
        ('Reorder(MemoryDesc((2,),"f32").with_strides((-1,),0))', "before the buffer"),
        ("Attr()", "expected an op"),
    ],
)
def test_only_the_api_is_evaluated(benchdnn, text, cause):
    run = benchdnn(f"--replay {shlex.quote(text)}")
    assert (run.code, run.out) == (2, "")
    assert cause in run.err
