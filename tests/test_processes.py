"""Threads, forks, signals, imports and the compile cache, each in a process of its own."""

import os
import platform
import shutil
import sys

import pytest

from tests.support import ROOT, finish, run_python, start_python

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")

PRELUDE = """
import os, sys, threading, time, numpy as np, fastscale as fs
fs.set_num_threads(3)
X = np.random.default_rng(0).normal(size=(200_000, 8))
def is_right():
    return np.allclose(fs.scale(X), (X - X.mean(0)) / X.std(0))
"""
COUNT_COMPILES = """
import fastscale as fs
from fastscale._kernels import cache
compiled, compile = [], cache._compile
cache._compile = lambda *recipe: compiled.append(recipe) or compile(*recipe)
"""
SMALL_JOB = COUNT_COMPILES + "assert fs.scale([1.0, 3]).tolist() == [-1, 1]\nprint(len(compiled))"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="concerns glibc's allocator")
def test_a_new_process_reuses_the_memory_of_temporaries():
    source = """
import resource, numpy as np, fastscale as fs
fs.set_num_threads(1)
X = np.random.default_rng(0).normal(size=(10, 600_000))
out = fs.scale(X)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
fs.scale(X, out=out)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    assert int(run_python(source)) < 4000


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


@pytest.mark.parametrize("cpu", ["generic", "haswell"])
def test_other_instruction_sets(cpu):
    from fastscale._kernels.cache import target_has

    if cpu == "haswell" and not target_has("avx2"):
        pytest.skip("This CPU cannot run AVX2.")
    features = "+avx,+avx2,+fma,+bmi2,+popcnt" if cpu == "haswell" else None
    chosen = "stated or nanquantile_equals or true_maximum or special_values or hard_cases"
    source = f"import sys, pytest; sys.exit(pytest.main(['-q', 'tests', '-k', {chosen!r}]))"
    assert "passed" in run_python(source, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features)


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


def test_cache_survives_races_truncation_and_another_cpu(tmp_path):
    for process in [start_python(SMALL_JOB, NUMBA_CACHE_DIR=tmp_path) for _ in range(4)]:
        finish(process)
    assert run_python(SMALL_JOB, NUMBA_CACHE_DIR=tmp_path) == "0"
    first, second = tmp_path.rglob("*.kernel")
    second.write_bytes(first.read_bytes())
    first.write_bytes(first.read_bytes()[:500])
    assert run_python(SMALL_JOB, NUMBA_CACHE_DIR=tmp_path) == "2"
    assert run_python(SMALL_JOB, NUMBA_CACHE_DIR=tmp_path, NUMBA_CPU_NAME="generic") == "2"
    assert run_python(SMALL_JOB, NUMBA_CACHE_DIR=tmp_path) == "0"


@pytest.fixture
def install(tmp_path):
    shutil.copytree(
        ROOT / "fastscale", tmp_path / "fastscale", ignore=shutil.ignore_patterns("__pycache__")
    )
    return tmp_path


def test_cache_notices_an_edited_kernel(install):
    source = "import fastscale as fs; print(fs.scale([1.0, 3])[1])"
    assert run_python(source, install, NUMBA_CACHE_DIR=None) == "1.0"
    formulas = install / "fastscale/_kernels/linear.py"
    formulas.write_text(
        formulas.read_text().replace("(x - center) / scale", "(x + center) / scale")
    )
    assert run_python(source, install, NUMBA_CACHE_DIR=None, PYTHONDONTWRITEBYTECODE=1) == "5.0"


@posix_only
def test_install_that_cannot_be_written(install):
    # A file where the folder belongs refuses even root.
    blocker = install / "fastscale/_kernels/__pycache__"
    blocker.touch()
    for home, second_run in (install / "home", "0"), (blocker, "2"):
        variables = {"NUMBA_CACHE_DIR": None, "HOME": home, "XDG_CACHE_HOME": home}
        assert run_python(SMALL_JOB, install, **variables) == "2"
        assert run_python(SMALL_JOB, install, **variables) == second_run


def test_warmup_leaves_nothing_to_compile(tmp_path):
    run_python(
        "import fastscale as fs; fs.warmup(['standard', 'robust'], dtypes=['f8'])",
        NUMBA_CACHE_DIR=tmp_path,
    )
    source = """
for A in X, np.asfortranarray(X), X[:9], X.round():
    fs.scale(A), fs.robust_scale(A)
for A in np.ones((9, 70_000)), np.ones((9, 70_000), order="F"):
    fs.scale(A), fs.robust_scale(A)
print(len(compiled))
"""
    assert run_python(COUNT_COMPILES + PRELUDE + source, NUMBA_CACHE_DIR=tmp_path) == "0"


def test_warmup_of_everything_covers_each_method():
    import fastscale as fs
    from fastscale._warmup import _calls

    fs.warmup(dtypes=["f8"])
    assert set(fs.fit.__all__) <= set(_calls())
    with pytest.raises(ValueError, match="methods"):
        fs.warmup("standardise")
