"""Threads, forks, signals, imports and limits, each in a process of its own."""

import math
import os
import platform
import sys

import pytest

from fastscale._compile.targets import TARGETS, host_target
from fastscale._host import cpu_quota
from tests.support import run_python

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")

PRELUDE = """
import os, sys, threading, time, numpy as np, fastscale as fs
fs.set_num_threads(3)
X = np.random.default_rng(0).normal(size=(200_000, 8))
def is_right():
    return np.allclose(fs.scale(X), (X - X.mean(0)) / X.std(0))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="concerns glibc's allocator")
def test_a_new_process_faults_in_no_temporaries():
    source = """
import resource, numpy.ma, numpy as np, fastscale as fs
fs.set_num_threads(1)
X = np.random.default_rng(0).normal(size=(10, 600_000))
out = fs.scale(X)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
fs.scale(X, out=out)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    assert int(run_python(source)) < 400


def test_many_callers_at_once():
    source = """
from concurrent.futures import ThreadPoolExecutor
expected = [fs.robust_scale(X + k).tobytes() for k in range(4)]
def check(k):
    return is_right() and fs.robust_scale(X + k).tobytes() == expected[k]
with ThreadPoolExecutor(12) as pool:
    print(all(pool.map(check, [0, 1, 2, 3] * 9)))
"""
    assert run_python(PRELUDE + source) == "True"


@posix_only
@pytest.mark.recompiles
def test_children_forked_while_another_thread_works_and_compiles(tmp_path):
    source = """
assert is_right()
threading.Thread(target=lambda: [fs.minmax_scale(X.astype(t)) for t in "bhi"]).start()
for _ in range(3):
    if (child := os.fork()) == 0:
        os._exit(0 if is_right() and fs.expit(0) == 0.5 and threading.active_count() == 3 else 1)
    print(os.waitpid(child, 0)[1])
"""
    assert run_python(PRELUDE + source, NUMBA_CACHE_DIR=tmp_path).split() == ["0"] * 3


@pytest.mark.parametrize(
    "handler", ["fs.StandardScaler().fit_transform(X)", "fs.power_transform(X[:99])"]
)
@pytest.mark.recompiles
def test_first_import_and_compilation_in_an_exit_handler(tmp_path, handler):
    source = f"import atexit\natexit.register(lambda: print({handler}.std().round(9)))"
    assert run_python(PRELUDE + source, NUMBA_CACHE_DIR=tmp_path) == "1.0"


@pytest.mark.parametrize("before", ["", "is_right()"])
def test_in_an_exit_handler(before):
    assert (
        run_python(f"{PRELUDE}{before}\nimport atexit\natexit.register(lambda: print(is_right()))")
        == "True"
    )


@posix_only
def test_after_ctrl_c():
    source = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
out = np.empty_like(X)
fs.scale(X, out=out)
for delay in np.linspace(0.001, 0.02, 20):
    try:
        threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
        while True:
            fs.scale(X, out=out)
    except KeyboardInterrupt:
        out[:] = 7
    time.sleep(0.005)
    assert (out == 7).all(), "a thread was still writing"
print(is_right())
"""
    assert run_python(PRELUDE + source) == "True"


@pytest.mark.recompiles
@pytest.mark.parametrize("cpu", [t.cpu for t in TARGETS if t.cpu in ("x86-64", "x86-64-v3")])
def test_other_instruction_sets(cpu):
    if host_target() not in TARGETS[: [target.cpu for target in TARGETS].index(cpu)]:
        pytest.skip("The other tests run on this target, or this CPU cannot.")
    chosen = (
        "stated or nanquantile_equals or true_maximum or special_values or hard_cases or sorting"
    )
    source = f"import sys, pytest; sys.exit(pytest.main(['-q', 'tests', '-k', {chosen!r}]))"
    assert "passed" in run_python(source, NUMBA_CPU_NAME=cpu)


def test_imports_are_lazy():
    source = """
import sys, fastscale as fs
assert "numba" not in sys.modules
fs.scale([[1, 2], [3, 5]])
print(sorted({"sklearn", "pandas", "dask", "polars", "scipy.stats"} & set(sys.modules)))
"""
    assert run_python(source) == "[]"


def test_missing_extras_are_named():
    source = """
import sys
sys.modules["sklearn"] = sys.modules["tqdm"] = None
from fastscale import *
import fastscale as fs
for use in lambda: fs.StandardScaler, lambda: fit.standard(iter([[1]]), progress=True):
    try:
        use()
    except ImportError as error:
        print(error)
"""
    output = run_python(source)
    assert "fastscale[sklearn]" in output
    assert "fastscale[progress]" in output


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"FASTSCALE_NUM_THREADS": 5, "OMP_NUM_THREADS": 4}, 5),
        ({"FASTSCALE_NUM_THREADS": "many", "OMP_NUM_THREADS": "4,2", "NUMBA_NUM_THREADS": 3}, 4),
        ({"NUMBA_NUM_THREADS": 3}, 3),
    ],
)
def test_thread_count(variables, expected):
    source = """
import fastscale as fs
default = fs.get_num_threads()
fs.set_num_threads(9)
print(default, fs.get_num_threads())
"""
    assert run_python(source, **variables) == f"{expected} 9"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_thread_count_follows_affinity():
    source = """
import os, fastscale as fs
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(fs.get_num_threads())
"""
    assert run_python(source) == "1"


def test_small_inputs_start_no_thread():
    source = "for A in X[:5000], X: fs.scale(A), print(threading.active_count())"
    assert run_python(PRELUDE + source).split() == ["1", "3"]


def test_threadpoolctl_limits_the_threads():
    source = """
from threadpoolctl import threadpool_limits
import threading, fastscale as fs
with threadpool_limits(1):
    import numpy as np
    fs.scale(np.ones((200_000, 8)))
    print(fs.get_num_threads(), threading.active_count())
print(fs.get_num_threads())
fs.set_num_threads(7)
for limit, api in (2, None), (99, None), (1, "blas"), (3, "fastscale"):
    with threadpool_limits(limit, api):
        print(fs.get_num_threads())
print(fs.get_num_threads())
"""
    assert run_python(source, FASTSCALE_NUM_THREADS=4).split() == list("11427737")


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "50000 50000"}, 1),
        ("2:cpu,cpuacct:/host", {"cpu/cpu.cfs_quota_us": "30", "cpu/cpu.cfs_period_us": "10"}, 3),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, math.inf),
        ("2:cpuset:/a", {"a/cpu.max": "1 1"}, math.inf),
    ],
)
def test_reading_a_container_s_quota(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == expected


def test_the_quota_limits_the_default_alone():
    source = """
import os, fastscale as fs
os.sched_getaffinity, fs._host.cpu_quota = lambda _: range(64), lambda: 2.5
default = fs.get_num_threads()
fs.set_num_threads(9)
print(default, fs.get_num_threads())
"""
    assert run_python(source) == "3 9"
