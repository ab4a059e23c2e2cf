import re
import shlex

import pytest

import primlib as pl
from benchdnn_py.parsing import command
from primlib import Arg, post


def md(dims, dtype="f32", tag=None, **strides):
    return pl.MemoryDesc(dims, dtype, tag, **strides)


def task_of(given):
    (case,) = command.cases(command.parse(shlex.split(given)))
    return case.driver.make_task(case)


RUNTIME = pl.RUNTIME_DIM


@pytest.mark.parametrize(
    ("given", "op"),
    [
        (
            "--softmax --dir=FWD_I --ddt=u8 --stag=axb --alg=LOGSOFTMAX --axis=2 --mb=5 2x3x4",
            pl.SoftmaxForward(
                md((5, 3, 4), tag="acb"), md((5, 3, 4), "u8", "any"), axis=2, algorithm="logsoftmax"
            ),
        ),
        (
            "--eltwise --dir=BWD_D --dt=bf16 --alg=elu_dst --alpha=2 --beta=0 7",
            pl.EltwiseBackward(*[md((7,), "bf16")] * 3, algorithm="elu_use_dst_for_bwd", alpha=2),
        ),
        (
            "--reorder --ddt=s8 --strides=8x1: --dtag=ba 2x3",
            pl.Reorder(md((2, 3), strides=(8, 1)), md((2, 3), "s8", "ba")),
        ),
        (
            "--reorder --runtime-dim-mask=62 2x3",
            pl.Reorder(md((2, RUNTIME)), md((2, RUNTIME))),
        ),
        (
            "--matmul --dt=f16:bf16:f32 --bia-dt=f32 --bia_mask=4 1x2x3:5x3x4",
            pl.Matmul(md((1, 2, 3), "f16"), md((5, 3, 4), "bf16"), md((1, 1, 4)), md((5, 2, 4))),
        ),
        (
            "--matmul --runtime_dims_masks=1:2 2x3:3x4",
            pl.Matmul(md((RUNTIME, 3)), md((3, RUNTIME)), None, md((RUNTIME, RUNTIME))),
        ),
        (
            "--ip --dir=BWD_WB --stag=abx --wtag=abx --dtag=ab ic3id5ih2_oc4",
            pl.InnerProductBackwardWeights(
                md((2, 3, 5, 2, 2)), md((2, 4)), md((4, 3, 5, 2, 2)), md((4,))
            ),
        ),
    ],
)
def test_a_case_becomes_its_op(given, op):
    assert task_of(given).op == op


def test_attributes_take_their_masks_and_values():
    task = task_of(
        "--matmul --attr-scales=src:common:0.25+wei:per_oc:bf16 --attr-zero-points=dst:common:-2 "
        "--attr-post-ops=sum:0.5:1+relu:0.1:0:3+mul:s8:per_tensor:acb+add:f32:5+prelu:per_oc"
        "+select:f32.2 5x2x3:5x3x4"
    )
    assert task.values == {Arg.scales(Arg.SRC): 0.25, Arg.zero_points(Arg.DST): -2}
    assert task.attr == pl.Attr(
        [
            post.sum(0.5, 1),
            post.eltwise("relu", 0.1),
            post.eltwise("linear", 3),
            post.binary("mul", md((5, 2, 4), "s8", "acb")),
            post.binary("add", md((5, 1, 4), tag="any")),
            post.prelu(2),
            post.select(md((1, 2, 1), tag="any"), md((5, 2, 4), "s8", "any")),
        ],
        scales={Arg.SRC: 0, Arg.WEIGHTS: pl.Quant(4, dtype="bf16")},
        zero_points={Arg.DST: 0},
    )


@pytest.mark.parametrize(
    ("given", "count"),
    [
        ("--softmax --dir=FWD_D,BWD_D --stag=abx,aBx8b --inplace=false,true 2x19x5", 8),
        ("--softmax --sdt=s8 --attr-scales=src:common:0.05 --attr-post-ops=,add:f32:2 4x19", 2),
        ("--eltwise --dir=FWD_D,BWD_D --alg=tanh,exp_dst --alpha=0 --beta=0 --tag=axb 2x3x7", 4),
        ("--reorder --ddt=bf16,s8 --attr-post-ops=,sum --runtime-dim-mask=0,63 --dtag=ba 9x7", 8),
        ("--matmul --wtag=ab,any --runtime_dims_masks=,1:0,3:3 --bia-dt=undef,f32 5x7:7x9", 12),
        ("--ip --dir=FWD_B,FWD_D,FWD_I,BWD_D,BWD_W,BWD_WB --stag=any,axb mb3ic5ih2oc7", 12),
        ("--conv --dir=FWD_B,BWD_D,BWD_WB --alg=direct,wino --stag=any,abx g2ic6ih7oc4kh3ph1", 12),
        ("--conv --dir=BWD_D ic8ih9oc8kh1sh3", 1),
        ("--deconv --dir=FWD_I,BWD_D,BWD_W --dt=f32,bf16 ic5id2oc4kd3sd2", 6),
        ("--zeropad --dt=s8,f64 --tag=Abc4a,ABc8b16a 3x33x2", 4),
    ],
)
def test_cases_pass_and_each_repro_runs_its_own_case(benchdnn, given, count):
    run = benchdnn(given)
    assert (run.code, run.statuses, run.counts["passed"]) == (0, ["PASSED"] * count, count)
    assert len(set(run.repros)) == count
    assert benchdnn(run.repros[-1]).repros == run.repros[-1:]


@pytest.mark.parametrize(
    ("given", "status", "counted"),
    [
        ("--softmax --match=^3 2x3", "SKIPPED", {"skipped"}),
        ("--start=1 --softmax 2x3", "SKIPPED", {"skipped"}),
        ("--only-dt=f32,f16 --softmax --ddt=f8_e5m2 2x3", "SKIPPED", {"skipped"}),
        ("--only-dt=f32 --matmul --dt=f32:bf16:f32 2x3:3x4", "SKIPPED", {"skipped"}),
        ("--only-dt=f32,f16 --softmax --ddt=f16 2x3", "PASSED", {"passed"}),
        ("--softmax --inplace=true --ddt=f16 2x3", "SKIPPED", {"skipped"}),
        ("--softmax --impl=nonesuch 2x3", "SKIPPED", {"skipped"}),
        ("--softmax --skip-impl=nonesuch 2x3", "PASSED", {"passed"}),
        ("--eltwise --alg=exp --alpha=1 --beta=0 2x3", "SKIPPED", {"skipped"}),
        ("--eltwise --alg=clip --alpha=1 --beta=0 2x3", "SKIPPED", {"skipped"}),
        ("--eltwise --dir=BWD_D --alg=round --alpha=0 --beta=0 2x3", "SKIPPED", {"skipped"}),
        ("--conv --alg=wino ic2ih8oc2kh5", "SKIPPED", {"skipped"}),
        ("--eltwise --alg=linear --alpha=0 --beta=0 8x8", "MISTRUSTED", {"mistrusted"}),
        ("--softmax --axis=2 2x3", "INVALID_ARGUMENTS", {"invalid_arguments", "failed"}),
        ("--softmax --stag=nchw 2x3", "INVALID_ARGUMENTS", {"invalid_arguments", "failed"}),
        ("--softmax --attr-post-ops=relu 2x3", "UNIMPLEMENTED", {"unimplemented", "failed"}),
        ("--matmul --encoding=:packed+0.9: 2x3:3x4", "SKIPPED", {"skipped"}),
        ("--reorder --attr-rounding-mode=dst:environment 2x3", "PASSED", {"passed"}),
        (
            "--sum --attr-rounding-mode=dst:stochastic 2",
            "UNIMPLEMENTED",
            {"unimplemented", "failed"},
        ),
        ("--reorder --oflag=zp_comp:1 2x3", "SKIPPED", {"skipped"}),
        ("--reorder --ddt=f4_e3m0 2x3", "UNIMPLEMENTED", {"unimplemented", "failed"}),
        ("--softmax 9999999x9999999", "FAILED", {"failed"}),
        ("--mode=I --softmax 2x3", "INITIALIZED", {"passed"}),
        ("--mode=R --softmax 2x3", "EXECUTED", {"passed"}),
    ],
)
def test_each_status_is_counted_and_sets_the_exit_code(benchdnn, given, status, counted):
    run = benchdnn(given)
    assert run.statuses == [status]
    assert {name for name, count in run.counts.items() if count} == {"tests", *counted}
    assert run.code == ("failed" in counted)


def test_the_summary_has_benchdnn_s_form(benchdnn):
    assert benchdnn("--softmax 2x3").out == (
        "0:PASSED __REPRO: --softmax 2x3\n"
        "tests:1 passed:1 skipped:0 mistrusted:0 unimplemented:0 invalid_arguments:0 failed:0 "
        "listed:0\n"
    )


@pytest.mark.parametrize(("place", "cause"), [(2, "values are wrong"), (7, "padd")])
def test_a_wrong_tail_or_dirty_padding_fails(benchdnn, monkeypatch, place, cause):
    execute = pl.Primitive.execute

    def execute_badly(self, stream, args):
        execute(self, stream, args)
        args[Arg.DST].raw[place] += 0.01

    monkeypatch.setattr(pl.Primitive, "execute", execute_badly)
    run = benchdnn("--softmax --stag=aB8b 1x3")
    assert (run.code, run.statuses, run.counts["failed"]) == (1, ["FAILED"], 1)
    assert cause in run.out


def test_jobs_give_the_same_lines_in_the_same_order(benchdnn):
    given = "--softmax --axis=0,1,2 --sdt=f32,bf16 --inplace=true,false 2x3 4x5x6"
    assert benchdnn(f"--jobs=2 {given}") == benchdnn(given)


def test_a_template_s_fields_agree_with_the_case_and_each_other(benchdnn):
    template = (
        "%idx%;%driver%;%wtag%;%desc%;%name%;%Kops%;%ibytes%;%obytes%;%-time%;%+time%;%flops%"
    )
    run = benchdnn(
        f"--mode=P --fix-times-per-prb=3 --perf-template='{template}' "
        "--matmul --wtag=ba 10x20:20x30_nfc"
    )
    heading, line = run.out.splitlines()[1:3]
    assert heading == "idx;driver;wtag;desc;name;Kops;ibytes;obytes;min_time;max_time;flops"
    *texts, least, most, rate = line.split(";")
    assert texts == ["0", "matmul", "ba", '10x20:20x30_n"fc"', '"fc"', "12", "3200", "1200"]
    assert 0 < float(least) <= float(most)
    assert float(rate) * float(least) / 1e3 == pytest.approx(12000, rel=1e-4)


@pytest.mark.parametrize(("mode", "statuses"), [("P", []), ("F", []), ("cp", ["PASSED"])])
@pytest.mark.parametrize("template", ["def", "csv"])
def test_timing_prints_a_line_under_its_heading(benchdnn, mode, statuses, template):
    run = benchdnn(f"--mode={mode} --max-ms-per-prb=1 --perf-template={template} --softmax 2x3")
    heading, line = re.findall(r"^perf,.*", run.out, re.MULTILINE)
    assert heading.count(",") == line.count(",")
    assert (run.statuses, run.counts["passed"]) == (statuses, 1)


@pytest.mark.parametrize(
    ("given", "dims", "window"),
    [
        (
            "--conv ic3ih224oc64oh112kh7sh2ph3",
            [(2, 3, 224, 224), (64, 3, 7, 7), (2, 64, 112, 112)],
            [(2, 2), (3, 3), (3, 3), (1, 1)],
        ),
        (
            "--conv --mb=5 g1mb9ic4oc6_ih9kh3sh2dh1_iw8ow8kw3",
            [(5, 4, 9, 8), (1, 6, 4, 3, 3), (5, 6, 3, 8)],
            [(2, 1), (0, 1), (0, 1), (2, 1)],
        ),
        (
            "--conv ic1oc1iw13ow12kw3pw0",
            [(2, 1, 13), (1, 1, 3), (2, 1, 12)],
            [(1,), (0,), (1,), (1,)],
        ),
        (
            "--deconv g2ic4oc6iw8kw4sw2pw1",
            [(2, 4, 8), (2, 3, 2, 4), (2, 6, 16)],
            [(2,), (1,), (1,), (1,)],
        ),
    ],
)
def test_a_window_follows_from_the_entries_that_are_given(given, dims, window):
    op = task_of(given).op
    assert [op.src.dims, op.weights.dims, op.dst.dims] == dims
    assert [op.strides, op.padding, op.padding_r, op.dilation] == window
