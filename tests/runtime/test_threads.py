"""The thread pool: its size, and how it gets on with forks, other callers and the exit."""

import importlib.util
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import primlib as pl
from primlib.cpu.threads import MAX_THREADS, default_num_threads

V1, V2 = "3:cpu,cpuacct:/pod/job\n2:memory:/other\n", "0::/pod/job\n"
PERIOD = {f"cpu/{group}/cpu.cfs_period_us": "100000\n" for group in (".", "pod/job")}

# `transpose()` is large enough for every thread, and says whether its result is right.
PRELUDE = """
import os, resource, signal, threading
import numpy as np
import primlib as pl

pl.set_num_threads(4)
engine = pl.Engine("cpu")
x = np.arange(2**19, dtype=np.float32).reshape(512, -1).T
primitive = pl.Primitive(pl.PrimitiveDesc(pl.Reorder(x, pl.MemoryDesc(x.shape, "f32")), engine))

def transpose():
    y = np.zeros(x.shape, np.float32)
    primitive.execute(pl.Stream(engine), {pl.Arg.SRC: x, pl.Arg.DST: y})
    return np.array_equal(x, y)

def keep_busy():
    while True:
        transpose()

def thread_count():
    return len(os.listdir("/proc/self/task"))
"""

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run(script, **variables):
    """The words that a script prints. It must end by itself, and without a fault."""
    environ = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    return subprocess.check_output(command, env=environ | variables, text=True, timeout=120).split()


def run_with_pool(script):
    return run(PRELUDE + textwrap.dedent(script))


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("", {}, 64),
        (V2, {"pod/job/cpu.max": "max 100000\n"}, 64),
        (V2, {"pod/job/cpu.max": "200000 100000\n"}, 2),
        (V2, {"pod/job/cpu.max": "50000 100000\n"}, 1),
        (V2, {"pod/job/cpu.max": "250000 100000\n"}, 2),
        (V2, {"pod/job/cpu.max": "9000000 100000\n"}, 64),
        (V2, {"pod/job/cpu.max": "800000 100000\n", "pod/cpu.max": "30000 10000\n"}, 3),
        (V2, {"cpu.max": "200000 100000\n"}, 2),
        (V2, {"other/cpu.max": "200000 100000\n"}, 64),
        (V2, {"pod/job/cpu.max": "200000 0\n"}, 64),
        (V1, {**PERIOD, "cpu/pod/job/cpu.cfs_quota_us": "-1\n"}, 64),
        (V1, {**PERIOD, "cpu/pod/job/cpu.cfs_quota_us": "200000\n"}, 2),
        (V1, {**PERIOD, "cpu/cpu.cfs_quota_us": "50000\n"}, 1),
    ],
)
def test_the_default_respects_the_quota(groups, files, expected, tmp_path):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **contents}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert default_num_threads({}, 64, str(tmp_path)) == expected


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({"PRIMLIB_NUM_THREADS": "3", "OMP_NUM_THREADS": "5"}, 3),
        ({"PRIMLIB_NUM_THREADS": "", "OMP_NUM_THREADS": "5"}, 5),
        ({"PRIMLIB_NUM_THREADS": " 100 "}, 100),
        ({"OMP_NUM_THREADS": "4,2"}, 4),
        ({"OMP_NUM_THREADS": "99999"}, MAX_THREADS),
        ({"OMP_NUM_THREADS": "many"}, 64),
        ({"OMP_NUM_THREADS": "0"}, 64),
    ],
)
def test_the_environment_comes_first(environ, expected, tmp_path):
    assert default_num_threads(environ, 64, str(tmp_path)) == expected


@pytest.mark.parametrize(
    "text", ["0", "-1", "2.5", "many", "1025", "9" * 5000], ids=lambda t: t[:5]
)
def test_a_bad_variable_is_named(text):
    with pytest.raises(pl.InvalidArgumentsError, match="PRIMLIB_NUM_THREADS"):
        default_num_threads({"PRIMLIB_NUM_THREADS": text}, 64)


@needs_linux
def test_importing_applies_the_default():
    report = "import primlib; print(primlib.get_num_threads())"
    pinned = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert run(report, PRIMLIB_NUM_THREADS="7") == ["7"]
    assert run(pinned + report) == ["1"]


@pytest.mark.parametrize("count", [1, np.int64(3), MAX_THREADS])
def test_the_count_can_be_set(count, set_threads):
    set_threads(count)
    assert pl.get_num_threads() == count


@pytest.mark.parametrize("count", [0, -1, MAX_THREADS + 1, 2**70, 2.0, "2", None, True])
def test_a_bad_count_changes_nothing(count):
    before = pl.get_num_threads()
    with pytest.raises(pl.InvalidArgumentsError, match="count"):
        pl.set_num_threads(count)
    assert pl.get_num_threads() == before


@needs_linux
def test_only_large_problems_start_workers():
    script = """
        before = thread_count()
        pl.Memory(pl.MemoryDesc((4, 19, 5), "f32", "aBc8b"), engine).read()
        print(thread_count() - before, transpose(), thread_count() - before)
    """
    assert run_with_pool(script) == ["0", "True", "3"]


@needs_linux
def test_a_woken_worker_may_again_run_on_every_core():
    script = """
        import time
        for _ in range(5):
            time.sleep(0.005)
            assert transpose()
        tasks, mine = [int(each) for each in os.listdir("/proc/self/task")], os.sched_getaffinity(0)
        signal.alarm(60)
        while any(os.sched_getaffinity(task) != mine for task in tasks):
            time.sleep(0.005)
        print(len(tasks) >= 4)
    """
    assert run_with_pool(script) == ["True"]


@needs_linux
def test_a_forked_child_gets_workers_of_its_own_even_if_the_pool_was_busy():
    script = """
        assert transpose()
        threading.Thread(target=keep_busy, daemon=True).start()
        for _ in range(10):
            if os.fork() == 0:
                signal.alarm(60)
                os._exit(not (transpose() and thread_count() == 4))
            print(os.wait()[1])
        print(transpose())
    """
    assert run_with_pool(script) == ["0"] * 10 + ["True"]


def test_the_interpreter_exits_while_a_daemon_uses_the_pool():
    script = """
        for _ in range(3):
            threading.Thread(target=keep_busy, daemon=True).start()
        print(all(transpose() for _ in range(20)))
    """
    assert run_with_pool(script) == ["True"]


@needs_linux
@pytest.mark.measures_memory
def test_threads_that_the_system_refuses_are_done_without():
    script = """
        pl.set_num_threads(1)
        assert transpose()
        pl.set_num_threads(64)
        before = thread_count()
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (5 << 20), resource.RLIM_INFINITY))
        print(transpose(), thread_count() - before < 20)
    """
    assert run_with_pool(script) == ["True", "True"]


@pytest.mark.skipif(not importlib.util.find_spec("threadpoolctl"), reason="needs threadpoolctl")
@pytest.mark.parametrize(
    "imports",
    [
        "import threadpoolctl, primlib",
        "import primlib, importlib.util; importlib.util.find_spec('threadpoolctl')",
    ],
    ids=["before", "after"],
)
def test_threadpoolctl_sees_and_limits_the_pool(imports):
    script = """
        from threadpoolctl import threadpool_info, threadpool_limits
        (ours,) = [each for each in threadpool_info() if each["user_api"] == "primlib"]
        print(ours["num_threads"], ours["version"] == primlib.__version__)
        for limits in (2, {"primlib": 3}, {"blas": 1}):
            with threadpool_limits(limits):
                print(primlib.get_num_threads())
        print(primlib.get_num_threads())
    """
    words = run(imports + textwrap.dedent(script), PRIMLIB_NUM_THREADS="5")
    assert words == ["5", "True", "2", "3", "5", "5"]
