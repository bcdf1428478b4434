"""We are a guest in the user's process: nothing changes there but the speed of the scalers.

The first part runs ordinary programs with and without `python -m fastscale`, and compares all that
they print and return.
"""

import inspect
import logging
import multiprocessing
import os
import py_compile
import re
import subprocess
import sys
import zipapp

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing
from sklearn.utils.parallel import Parallel

import fastscale as fs
from tests.support import ROOT, run_python

slow = pytest.mark.slow
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It asks Linux itself.")

SCALER = """
import numpy as np
from sklearn.preprocessing import MinMaxScaler, StandardScaler
X = np.arange(12.0).reshape(6, 2) ** 2
"""
WORKERS = """
import concurrent.futures, multiprocessing, sys

class Result:
    def __init__(self, value):
        self.value = value

def work(k):
    return Result((k, __name__))

if __name__ == "__main__":
    from sklearn.preprocessing import StandardScaler
    context = multiprocessing.get_context(sys.argv[1])
    with context.Pool(1) as pool:
        print([(type(r) is Result, r.value) for r in pool.map_async(work, [1, 2]).get(60)])
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        print(pool.submit(work, 3).result(60).value)
"""
SURROUNDINGS = """
import os, sys, __main__
print(sorted(globals()), __main__.__dict__ is globals(), type(__builtins__).__name__)
print(globals().get("__file__"), __spec__ and __spec__.name, __package__, type(__loader__).__name__)
print(sys.argv, sys.path[0], "numpy" in sys.modules, sorted(os.environ))
"""
PROGRAMS = {
    "exit code": "import sys; print('a'); sys.exit(7)",
    "exit with a message": "raise SystemExit('no data')",
    "traceback": "def f():\n    try: {}[1]\n    except KeyError: 1 / 0\nf()",
    "syntax error": "x = (1,",
    "interrupt": "import signal; signal.raise_signal(signal.SIGINT)",
    "own excepthook": """
import sys, traceback
sys.excepthook = lambda kind, error, tb: print([f.name for f in traceback.extract_tb(tb)])
1 / 0
""",
    "classes after the end": """
import atexit, pickle, threading, time
class Own: pass
def late(): print(type(pickle.loads(pickle.dumps(Own()))) is Own)
atexit.register(late)
threading.Thread(target=lambda: (time.sleep(0.1), late())).start()
""",
    "standard input": "import sys; print(sys.stdin.read())",
}
WITH_SKLEARN = {
    "a variable for NumPy": """
import os
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
import sklearn.linear_model, threadpoolctl
print({pool["num_threads"] for pool in threadpoolctl.threadpool_info()}, sorted(os.environ))
print(type(sklearn.__loader__).__name__, type(sklearn.__spec__.loader).__name__)
""",
    "an error of a scaler": SCALER
    + """
import traceback
from sklearn.compose import make_column_transformer
for call in StandardScaler().transform, make_column_transformer((MinMaxScaler(), [0])).fit:
    try:
        call(X * np.inf)
    except ValueError:
        traceback.print_exc()
StandardScaler().fit(X).transform(X[:, :1])
""",
    "subclasses and pickles": SCALER
    + """
import copy, pickle
class Own(StandardScaler):
    def __init__(self, ddof=1):
        super().__init__()
        self.ddof = ddof
for scaler in Own(), MinMaxScaler():
    stored = pickle.dumps(scaler.fit(X))
    print(b"fastscale" in stored, sorted(vars(scaler)), repr(copy.deepcopy(scaler)))
    print(pickle.loads(stored).transform(X).round(12))
""",
    "a search with workers": SCALER
    + """
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
class Own(Ridge): pass
print(cross_val_score(make_pipeline(StandardScaler(), Own()), X, X[:, 0], cv=2, n_jobs=2).round(9))
""",
}
NUMBA = (
    SCALER
    + """
from sklearn.preprocessing import QuantileTransformer
QuantileTransformer(n_quantiles=4).fit_transform(X)
import numba, re

@numba.njit
def double(x):
    for i in range(len(x)):
        x[i] *= 2

double(np.ones(3))
print(sorted(set(re.findall("[xyz]mm", double.inspect_asm(double.signatures[0])))))
print(double.targetctx.codegen().magic_tuple(), numba.config.CPU_NAME, numba.config.OPT)
"""
)


def assert_runs_alike(folder, *arguments, given="some input", **variables):
    def run(*runner):
        done = subprocess.run(
            [sys.executable, *runner, *map(str, arguments)],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(ROOT)} | variables,
            input=given,
            capture_output=True,
            text=True,
            timeout=300,
        )
        return done.returncode, done.stdout, re.sub("0x[0-9a-f]+", "", done.stderr)

    plain = run()
    assert run("-m", "fastscale") == plain
    return plain


@pytest.mark.parametrize("name", [*PROGRAMS, *(pytest.param(n, marks=slow) for n in WITH_SKLEARN)])
def test_a_script(name, tmp_path):
    (tmp_path / "job.py").write_text((PROGRAMS | WITH_SKLEARN)[name])
    code, printed, errors = assert_runs_alike(tmp_path, "job.py")
    assert code or printed
    assert "ImportError" not in errors


@pytest.mark.parametrize("ending", ["", "1 / 0"])
@pytest.mark.parametrize("kind", ["script", "-m", "package", "-c", "-", "folder", "zip", "pyc"])
def test_each_kind_of_program(kind, ending, tmp_path):
    source = SURROUNDINGS + ending
    (folder := tmp_path / "app").mkdir()
    for name in "__main__.py", "job.py":
        (folder / name).write_text(source)
    zipapp.create_archive(folder, tmp_path / "app.pyz")
    py_compile.compile(folder / "job.py", tmp_path / "job.pyc")
    program = {
        "script": ["app/job.py"],
        "-m": ["-m", "app.job"],
        "package": ["-m", "app"],
        "-c": ["-c", source],
        "-": ["-"],
        "folder": ["app"],
        "zip": ["app.pyz"],
        "pyc": ["job.pyc"],
    }[kind]
    code, printed, _ = assert_runs_alike(tmp_path, *program, "-v", "--", "-m", given=source)
    assert (code, len(printed.splitlines())) == (bool(ending), 3)


@slow
@pytest.mark.parametrize("program", [["job.py"], ["-m", "job"]])
@pytest.mark.parametrize("start", multiprocessing.get_all_start_methods())
def test_each_start_method(start, program, tmp_path):
    (tmp_path / "job.py").write_text(WORKERS)
    code, printed, _ = assert_runs_alike(tmp_path, *program, start, PYTHONWARNINGS="ignore")
    assert (code, printed.count("True")) == (0, 2)


@slow
def test_the_user_s_numba_code_after_ours_has_compiled(tmp_path):
    (tmp_path / "job.py").write_text(NUMBA)
    assert assert_runs_alike(tmp_path, "job.py", NUMBA_CACHE_DIR=str(tmp_path))[0] == 0
    assert list(tmp_path.rglob("*.kernel"))


# The patch, and what it does not know

X = np.random.default_rng(0).lognormal(size=(40, 2))


@pytest.fixture(autouse=True)
def _unpatched():
    yield
    fs.unpatch_sklearn()


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("StandardScaler", {"ddof": 5}),
        ("StandardScaler", {"_method": "mine"}),
        ("MinMaxScaler", {"quantile_range": (20, 80)}),
        ("RobustScaler", {"spread": "mad"}),
        ("QuantileTransformer", {"rank_error": 0.2}),
    ],
)
@pytest.mark.filterwarnings("ignore:n_quantiles", "ignore:On float32")
def test_a_subclass_s_attribute_keeps_its_own_meaning(name, attributes):
    scaler = type("Own", (getattr(preprocessing, name),), {})()
    vars(scaler).update(attributes)
    expected = scaler.fit_transform(X)
    assert_allclose(fs.from_sklearn(scaler).fit_transform(X), expected, atol=1e-12)
    fs.patch_sklearn()
    assert_array_equal(scaler.fit_transform(X), expected)


def test_a_subclass_s_properties_are_read():
    class Fixed(preprocessing.StandardScaler):
        mean_ = property(lambda self: np.zeros(2), lambda self, value: None)

    fitted = Fixed().fit(X)
    fs.patch_sklearn()
    assert_allclose(fitted.transform(X), X / X.std(axis=0))


def test_an_argument_that_only_fastscale_takes_is_refused():
    fs.patch_sklearn()
    for method in "fit", "fit_transform":
        with pytest.raises(TypeError, match="sample_weight"):
            getattr(preprocessing.RobustScaler(), method)(X, sample_weight=np.ones(len(X)))


@pytest.mark.parametrize("parameter", ["ddof", "winsorize"])
def test_a_parameter_of_a_later_sklearn(parameter, monkeypatch, caplog):
    cls = preprocessing.StandardScaler
    original, signature = cls.__init__, inspect.signature(cls.__init__)

    def later(self, **options):
        setattr(self, parameter, options.pop(parameter, 0))
        original(self, **options)

    added = inspect.Parameter(parameter, inspect.Parameter.KEYWORD_ONLY, default=0)
    later.__signature__ = signature.replace(parameters=[*signature.parameters.values(), added])
    monkeypatch.setattr(cls, "__init__", later)
    fs.patch_sklearn()
    with caplog.at_level(logging.INFO, "fastscale"):
        fitted = cls().fit(X)
    assert f"fastscale does not know its parameter {parameter!r}" in caplog.messages[0]
    for convert in lambda: fs.from_sklearn(fitted), fs.StandardScaler().fit(X).to_sklearn:
        with pytest.raises(ValueError, match=parameter):
            convert()
    with pytest.warns(UserWarning, match=parameter):
        fs.patch_sklearn(keep_types=False)
    assert preprocessing.StandardScaler is cls


@pytest.mark.parametrize(
    ("holder", "name"),
    [(Parallel.__mro__[1], "_effective_n_jobs"), (preprocessing.scale, "__wrapped__")],
)
def test_a_private_name_that_is_gone(holder, name, monkeypatch):
    before = vars(preprocessing.StandardScaler).copy(), Parallel.__call__
    monkeypatch.delattr(holder, name)
    with pytest.warns(UserWarning, match=name):
        fs.patch_sklearn()
    assert (vars(preprocessing.StandardScaler), Parallel.__call__) == before


def test_a_norm_that_sklearn_does_not_divide_by():
    for dtype, sizes in ("f4", [1e-7, 3e19]), ("f8", [1e-16, 3e200]):
        for size in sizes:
            rows = np.array([[3, 4], [size, size]], dtype)
            fs.unpatch_sklearn()
            with np.errstate(over="ignore"):
                expected = preprocessing.normalize(rows)
                fs.patch_sklearn()
                assert_array_equal(preprocessing.normalize(rows), expected)
                assert_array_equal(preprocessing.Normalizer(copy=False).transform(rows), expected)


# The host


def test_importing_sets_no_variable():
    source = """
import os
before = dict(os.environ)
import fastscale
fastscale.scale([1, 3])
print(before == os.environ)
"""
    assert run_python(source, KMP_DUPLICATE_LIB_OK=None) == "True"


@slow
@pytest.mark.parametrize("module", ["numba.core.typing.context", "numba.np.arraymath"])
def test_ctrl_c_while_numba_is_imported(module, tmp_path):
    source = f"""
import signal, sys, fastscale as fs

class Interrupter:
    def find_spec(self, name, *where):
        if name == {module!r}:
            sys.meta_path.remove(self)
            signal.raise_signal(signal.SIGINT)

sys.meta_path.insert(0, Interrupter())
try:
    fs.expit([0.0])
except KeyboardInterrupt:
    print("interrupted")
print(fs.rank_transform([1.0, 2]), signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""
    printed = run_python(source, NUMBA_CACHE_DIR=tmp_path)
    assert printed.splitlines() == ["interrupted", "[0.25 0.75] True"]


@on_linux
def test_a_process_that_may_not_make_memory_executable():
    source = """
import ctypes, fastscale as fs
PR_SET_MDWE = 65
if ctypes.CDLL(None).prctl(PR_SET_MDWE, 1, 0, 0, 0):
    raise SystemExit(print("unsupported"))
try:
    fs.scale([1, 3])
except OSError as error:
    print(error)
"""
    if (printed := run_python(source)) == "unsupported":
        pytest.skip("Linux has this rule from 6.3.")
    assert "may not make memory executable" in printed


def test_threads_with_small_stacks():
    source = """
import threading, numpy as np, fastscale as fs
X = np.random.default_rng(0).lognormal(size=(70_000, 8))
def work():
    rolled = fs.rolling.standard(np.asfortranarray(X), 20)
    print(fs.power_transform(X).std().round(6), np.isfinite(rolled[19:]).all())
work()
threading.stack_size(128 << 10)
fs.set_num_threads(4)
(thread := threading.Thread(target=work)).start()
thread.join()
"""
    assert run_python(source).splitlines() == ["1.0 True"] * 2
