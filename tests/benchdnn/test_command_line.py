import random
import re
from pathlib import Path

import pytest

from benchdnn_py.driver import driver_names, find_driver
from benchdnn_py.families import FAMILIES
from benchdnn_py.parsing import command
from benchdnn_py.parsing.batch import INPUTS
from benchdnn_py.runner import Status, run_case


@pytest.mark.parametrize(
    ("given", "cases"),
    [
        ("--softmax 2x3", ["2x3"]),
        ("--softmax --axis=0 2x3 4x5", ["--axis=0 2x3", "--axis=0 4x5"]),
        ("--softmax --axis=0 2x3 --axis= 4x5", ["--axis=0 2x3", "4x5"]),
        ("--softmax --axis=0 --mb=7 --reset 2x3", ["2x3"]),
        ("--softmax --axis=,0 2x3", ["2x3", "--axis=0 2x3"]),
        (
            "--softmax --axis=0,1 --sdt=f16,s8 2x3",
            ["--sdt=f16 --axis=0 2x3", "--sdt=f16 2x3", "--sdt=s8 --axis=0 2x3", "--sdt=s8 2x3"],
        ),
        ("--softmax --axis=0 --reorder --softmax 2x3", ["--axis=0 2x3"]),
        ("--softmax 2x3n'a:1*2' 2x3_nb", ['2x3_n"a:1*2"', '2x3_n"b"']),
        ("--softmax --repeats-per-prb=2 -v1 --mem-check=false 2x3", ["2x3", "2x3"]),
        ("--softmax --Attr_Scales=src:common:1e+1 2x3", ["--attr-scales=src:common:1e+1 2x3"]),
    ],
)
def test_options_persist_and_multiply(benchdnn, given, cases):
    run = benchdnn(f"--mode=L {given}")
    assert run.repros == [f"--softmax {case}" for case in cases]
    assert (run.code, run.counts["listed"], run.counts["passed"]) == (0, len(cases), 0)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("", "no problem to run"),
        ("2x3", "2x3: a driver must come first"),
        ("--sofmax 2x3", "did you mean --softmax?"),
        ("--softmax --axes=1 2x3", "--softmax has no such option; did you mean --axis?"),
        ("--softmax --axis 2x3", "needs a value"),
        ("--softmax --axis=one 2x3", "'one' is not an integer"),
        ("--softmax --sdt=f32,f33 2x3", "'f33' is not one of f32"),
        ("--softmax --stag=abq 2x3", "'abq' is not a format tag"),
        ("--softmax --match=( 2x3", "not a regular expression"),
        ("--softmax 2x-3", "not a list of sizes"),
        ("--overhead --jobs=2", "--overhead takes no other arguments"),
        ("--softmax --attr-post-ops=relux 2x3", "'relux' is not one of sum"),
        ("--softmax --attr-post-ops=add 2x3", "is not one of f32"),
        ("--softmax --attr-scales=src:per_oc:f32:1:1 2x3", "at most 4"),
        ("--softmax --batch=absent", "there is no batch file 'absent'"),
        ("--softmax --batch list", "it needs a value, as in --batch=VALUE"),
        ("--matmul 2x3:4x5", "K is 3 in src but 4 in the weights"),
        ("--matmul 2x3", "expected MxK:KxN"),
        ("--matmul --dt=f32:f32 2x3:3x4", "needs 1 or 3"),
        ("--ip mb2ic3", "oc is missing"),
        ("--ip ic3oc4kh3", "'kh' is not one of"),
        ("--ip ic3oc4ic5", "ic is given twice"),
        ("--mode=X --softmax 2x3", "'X' is not one of C"),
        ("--engine=tpu --softmax 2x3", "'tpu' is not one of cpu, gpu"),
        ("--engine=cpu:1 --softmax 2x3", "index is 1"),
        ("--jobs=0 --softmax 2x3", "not between 1 and 256"),
        ("--jobs=2 --mode=P --softmax 2x3", "--jobs would disturb"),
        ("--peer=numpy --softmax 2x3", "--peer needs a mode that times"),
        ("--peer=mkl --mode=P --softmax 2x3", "'mkl' is not one of all"),
        ("--perf-template=%speed% --softmax 2x3", "%speed% is not a field"),
        ("--draw=sofmax:3", "'sofmax' is not one of all"),
        ("--draw=softmax:1001", "at most 1000"),
        ("--results=out.txt --softmax 2x3", "must end in one of .csv, .json"),
        ("--results=absent/out.csv --softmax 2x3", "absent is not a folder"),
    ],
)
def test_a_bad_command_gets_one_line(benchdnn, given, cause):
    run = benchdnn(given)
    assert (run.code, run.out, run.err.count("\n")) == (2, "", 1)
    assert cause in run.err


def test_an_option_after_the_last_problem_is_pointed_out(benchdnn):
    run = benchdnn("--softmax 2x3 --mode=P")
    assert (run.code, run.statuses) == (0, ["PASSED"])
    assert "--mode=P has no effect" in run.err


LIST = "# shapes\n--softmax --sdt=f16, \\\n    bf16 # two types\n\n--axis=0 2x3\n"


@pytest.mark.parametrize(
    "saved",
    [
        LIST,
        LIST.rstrip(),
        "\ufeff" + LIST,
        LIST.replace("\n", "\r\n"),
        LIST.replace("\n", "\r"),
        LIST.replace("\n", " \n\n"),
        LIST.replace(" ", "\t"),
        LIST.replace(" \\", "\\"),
        LIST.replace("0 2x3", "0 \\\n 2x3"),
        LIST.upper(),
    ],
)
def test_a_batch_file_reads_the_same_however_it_was_saved(benchdnn, saved):
    Path("list").write_bytes(saved.encode())
    listed = [repro.lower() for repro in benchdnn("--mode=L --batch=list").repros]
    assert listed == [f"--softmax --sdt={dtype} --axis=0 2x3" for dtype in ("f16", "bf16")]


def test_a_hash_in_a_quoted_name_starts_no_comment(benchdnn):
    Path("list").write_text('2x3_n"layer#1" 4x5 # "6x7"\n8x9#10x11')
    listed = benchdnn("--mode=L --softmax --batch=list").repros
    assert [repro.split()[-1] for repro in listed] == ['2x3_n"layer#1"', "4x5", "8x9"]


def test_a_nested_file_is_found_beside_its_includer_and_shares_its_state(benchdnn):
    Path("sets").mkdir()
    Path("sets/outer").write_text("--axis=0 --batch=shapes --batch=shapes")
    Path("sets/shapes").write_text("2x3 --mb=5")
    Path("shapes").write_text("9x9")
    assert benchdnn("--mode=L --softmax --batch=sets/outer").repros == [
        "--softmax --axis=0 2x3",
        "--softmax --axis=0 --mb=5 2x3",
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": b"2x3\n\n--axis=x"}, "a:3: --axis=x: 'x' is not an integer"),
        ({"a": b"--batch=b", "b": b"# note\n2y3"}, "b:2: 2y3: "),
        ({"a": b"\n--batch=a"}, "a:2: --batch=a: a includes itself"),
        ({"a": b"--batch=b", "b": b"--batch=./a"}, "b:1: --batch=./a: a includes itself"),
        ({"a": "2x3".encode("utf-16")}, "command line: --batch=a: a is not UTF-8 text"),
        ({"a": b"2x\x003"}, r"a:1: '2x\x003': "),
        (
            {"a" * depth: b"--batch=a" + b"a" * depth for depth in range(1, 70)},
            f"{'a' * 64}:1: --batch={'a' * 65}: batch files nest more than 64 deep",
        ),
        ({"a": b"# nothing"}, "there is no problem to run"),
    ],
)
def test_a_bad_batch_file_is_named_with_its_line(benchdnn, files, message):
    for name, content in files.items():
        Path(name).write_bytes(content)
    run = benchdnn("--softmax --batch=a")
    assert (run.code, run.out, run.err.count("\n")) == (2, "", 1)
    assert run.err.startswith(f"benchdnn-py: {message}")


def test_files_that_multiply_each_other_are_refused(benchdnn, monkeypatch):
    monkeypatch.setattr(command, "_MAX_WORDS", 500)
    for level in range(20):
        Path(str(level)).write_text(f"--batch={level + 1} --batch={level + 1}")
    Path("20").write_text("2x3")
    assert "more than 500 words" in benchdnn("--softmax --batch=0").err


@pytest.mark.parametrize("name", sorted(path.name for path in INPUTS.iterdir()))
def test_a_built_in_list_is_found_by_name_and_restores_its_options(benchdnn, name):
    once = benchdnn(f"--mode=L --batch={name}")
    assert once.counts["listed"] == once.counts["tests"] > 0
    assert benchdnn(f"--mode=L --batch={name} --batch={name}").repros == 2 * once.repros


@pytest.mark.parametrize("driver", driver_names())
def test_help_lists_each_driver_and_its_options(benchdnn, driver):
    assert f"--{driver} " in benchdnn("--help").out
    text = benchdnn(f"--{driver} --help").out
    assert all(f"--{option}=" in text for option in find_driver(driver).options)
    examples = re.findall(r"^  benchdnn-py (.*)", text, re.MULTILINE)
    assert {status for line in examples for status in benchdnn(line).statuses} == {"PASSED"}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_seed_draws_its_own_problems(benchdnn, family):
    first, same, other = (
        benchdnn(f"--mode=L --seed={seed} --draw={family}:3").repros for seed in (1, 1, 2)
    )
    assert first == same
    assert len({*first, *other}) == 6


@pytest.mark.parametrize("family", FAMILIES)
def test_drawn_problems_are_right(benchdnn, family, cpu_engine, monkeypatch):
    """They are larger than those of the random tests, and each instruction set has its own."""
    monkeypatch.setenv("PRIMLIB_MAX_ISA", cpu_engine.isa)
    run = benchdnn(f"--seed={len(cpu_engine.isa)} --longest-ms=1 --draw={family}:6")
    assert (run.code, run.counts["tests"], run.counts["skipped"]) == (0, 6, 0), run.out


def test_drawing_leaves_the_options_as_they_were(benchdnn):
    run = benchdnn("--mode=L --softmax --axis=0 --draw=softmax,mse:1 2x3")
    assert run.repros[2:] == ["--softmax --axis=0 2x3"]


WELL_FORMED = [
    "--softmax --dir=FWD_I --sdt=s8 --stag=aBx8b --axis=1 --attr-scales=src:common:2 2x3x4_n'a'",
    "--matmul --dt=f32:bf16:f32 --bia-dt=f32 --bia_mask=2 --runtime_dims_masks=1:0 2x3:3x4",
    "--matmul --strides=8x1::4x1 --attr-post-ops=sum:2+add:f32:per_oc:ab+select:f32.1:2 2x3:3x4",
    "--reorder --dtag=axb --attr-zero-points=dst:per_dim_1:s8 --oflag=zp_comp:1 2x3x4",
    "--eltwise --alg=clip --alpha=-1 --beta=2 --inplace=true --mb=2 --attr-post-ops=prelu:2 3x4",
    "--ip --dir=BWD_WB --attr-dropout=0:1 --attr-fpmath=tf32:true mb2ic3ih2oc4",
    '--replay Reorder(MemoryDesc((2,3),"f32").with_strides((4,1),2)),Attr(scales={Arg.SRC:1})',
]


@pytest.mark.parametrize("line", WELL_FORMED)
def test_a_mangled_command_is_refused_or_understood(line):
    rng = random.Random(line)
    pieces = [*"0123:,+=-x_n.()'\"\\ aB²\0", "", "", "any", "inf", "per_tensor", "9" * 19]
    for _ in range(300):
        mangled = line
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(mangled))
            mangled = mangled[:at] + rng.choice(pieces) + mangled[at + rng.randrange(3) :]
        try:
            groups = command.parse(["--mode=I", *mangled.split(" ")])
        except command.UsageError as error:
            assert str(error).isprintable(), mangled  # noqa: PT017
            continue
        for case in command.cases(groups):
            result = run_case(case)
            assert result.status is not Status.FAILED, (mangled, result.detail)
