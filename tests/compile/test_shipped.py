"""The kernels that building a wheel compiles, in a copy of the package that was built so."""

import os
import shutil
import subprocess
import sys

import pytest

from fastscale._compile.targets import SHIPPED_TARGETS, TARGETS, host_target
from tests.support import ROOT, run_python

pytestmark = [
    pytest.mark.recompiles,
    pytest.mark.skipif(host_target() not in SHIPPED_TARGETS, reason="None is for this CPU."),
]

START = """
import functools, logging, os, sys, threading, warnings
import numpy as np, fastscale as fs
compiled = []
logger = logging.getLogger("fastscale")
logger.setLevel(logging.INFO)
logger.addFilter(lambda line: "compiling" in line.msg and compiled.append(line.getMessage()))
rng = np.random.default_rng(1)
"""
COMMON_CALLS = """
import itertools, pandas as pd, polars as pl, sklearn.preprocessing as theirs
warnings.simplefilter("ignore")
METHODS = [
    ("scale", "standard", "StandardScaler", {}),
    ("scale", "standard", "StandardScaler", {"with_mean": False}),
    ("minmax_scale", "minmax", "MinMaxScaler", {}),
    ("minmax_scale", "minmax", "MinMaxScaler", {"feature_range": (2, 3), "clip": True}),
    ("maxabs_scale", "maxabs", "MaxAbsScaler", {}),
    ("mean_normalize", "mean_range", "MeanNormalizer", {}),
    ("robust_scale", "robust", "RobustScaler", {}),
    ("squash_scale", "squash", "SquashingScaler", {}),
    ("winsorize", "winsor", "Winsorizer", {}),
    ("quantile_transform", "quantile", "QuantileTransformer", {}),
    ("quantile_transform", "quantile", "QuantileTransformer", {"output_distribution": "normal"}),
    ("quantile_transform", "quantile", "QuantileTransformer", {"random_state": 0}),
    ("power_transform", "power", "PowerTransformer", {}),
    ("power_transform", "power", "PowerTransformer", {"method": "box-cox"}),
]

def inputs():
    yield from ([[1, 10], [3, 30], [4, 5]], pd.DataFrame({"a": range(1, 200_000), "b": 1.5}))
    for shape in (3, 2), (10, 12), (500, 20), (300_000, 5), (70_000, 40), (12, 3000), (700, 900):
        for dtype in "f8", "f4":
            X = rng.lognormal(size=shape).astype(dtype)
            X[:, 0] = X[:, 0].round() + 1
            yield from (X, X.copy("F"), X[:, 1:].copy())
            if shape[1] < 100:
                yield from (pd.DataFrame(X).add_prefix("c"), pl.from_numpy(X.copy("F")))

def there_and_back(fitted, X):
    fitted.inverse_transform(fitted.transform(X))

fs.patch_sklearn()
for X in inputs():
    before, rows = len(compiled), np.arange(len(X))
    for function, fit, estimator, options in METHODS:
        getattr(fs, function)(X, **options)
        there_and_back(getattr(fs.fit, fit)(X, **options), X)
        for cls in filter(None, (getattr(module, estimator, None) for module in (fs, theirs))):
            there_and_back(cls(**options).fit(X), X)
    for norm in "l1", "l2", "max":
        fs.normalize(X, norm), theirs.Normalizer(norm).fit(X).transform(X)
    for labels in rows % 2, rng.integers(len(X) // 30 + 1, size=len(X)), (rows // 7).astype(str):
        fs.scale(X, by=labels), fs.robust_scale(X, by=labels)
    fs.rolling.standard(X, 3), fs.rolling.standard(X), fs.rolling.standard(X, halflife=5)
    if hasattr(X, "columns"):
        there_and_back(fs.fit.plan(X, {"numeric": [fs.fit.winsor, fs.fit.standard]}), X)
    if compiled[before:]:
        print(type(X), np.shape(X), np.asarray(X).dtype, np.asarray(X).strides, compiled[before:])

import scipy.sparse
from sklearn.impute import SimpleImputer

def check(name, *results):
    if compiled:
        print(name, compiled)
    compiled.clear()

IMAGES = (40, 64, 64, 3), (100, 64, 64, 3), (8, 9, 9, 4)
for shape, dtype in itertools.product(IMAGES, ["u1", "u2"]):
    last = rng.integers(0, 256, shape, dtype)
    for X, axis in (last, (0, 1, 2)), (last.transpose(0, 3, 1, 2).copy(), (0, 2, 3)):
        for function, fit in (fs.scale, fs.fit.standard), (fs.minmax_scale, fs.fit.minmax):
            scaled = function(X, axis=axis, dtype="f4")
            check((X.shape, dtype), fit(X, axis=axis).transform(X[0], dtype="f4"))
for shape, dtype, order in itertools.product([(300_000, 5), (3000, 20)], ["i8", "i4"], "CF"):
    X = rng.integers(0, 1000, shape).astype(dtype, order)
    for cls in fs.StandardScaler, fs.MinMaxScaler, fs.RobustScaler:
        check((cls, shape, dtype, order), cls().fit_transform(X), fs.scale(X), fs.robust_scale(X))
for shape, dtype in itertools.product([(30, 384), (9000, 384)], ["f8", "f4", "f2"]):
    X = rng.random(shape).astype(dtype)
    check((shape, dtype), fs.normalize(X), fs.normalize(X.copy(), copy=False))
    if dtype != "f2":
        check((shape, dtype), fs.softmax(X, axis=1), fs.softmax(X, axis=0), fs.expit(X))
        for strategy, table in itertools.product(["mean", "median"], [X, X.copy("F")]):
            check((shape, dtype, strategy), SimpleImputer(strategy=strategy).fit_transform(table))
        S = scipy.sparse.csr_array(X * (X > 0.7))
        logs = fs.log1p(fs.normalize(S, "l1", target=1e4))
        check((shape, dtype), fs.normalize(S), fs.maxabs_scale(S), fs.scale(logs, with_mean=False))
print("numba" in sys.modules)
"""
SMALL_CALL = "assert fs.scale([1.0, 3]).tolist() == [-1, 1]\nprint(len(compiled))"


def build(folder, **variables):
    """Return the package as a wheel would hold it, and what the build said."""
    shutil.copytree(
        ROOT / "fastscale", folder / "source/fastscale", ignore=lambda *_: ["__pycache__"]
    )
    for name in "setup.py", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, folder / "source")
    command = [sys.executable, "setup.py", "-q", "build_py", "--build-lib", folder / "built"]
    options = {"cwd": folder / "source", "env": os.environ | variables, "text": True}
    return folder / "built", subprocess.run(
        command, check=True, capture_output=True, **options
    ).stderr


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("build"))[0]


@pytest.fixture
def run(built, tmp_path):
    def in_new_process(source, package=built, **variables):
        variables = {
            "NUMBA_CACHE_DIR": tmp_path / "cache",
            "PYTHONDONTWRITEBYTECODE": 1,
        } | variables
        return run_python(START + source, package, **variables)

    return in_new_process


def test_no_common_call_compiles(run):
    assert run(COMMON_CALLS) == "False"


def test_each_target_has_all_kernels_and_no_other_is_loaded(run, built):
    source = """
from fastscale._compile.loading import SHIPPED, loaded
from fastscale._compile.targets import SHIPPED_TARGETS
fs.robust_scale(rng.normal(size=(200_000, 3)))
print(all((SHIPPED / one.file_name(t)).stat().st_size for one in loaded for t in SHIPPED_TARGETS))
"""
    assert run(source) == "True"
    for target in TARGETS[TARGETS.index(host_target()) :]:
        assert run(SMALL_CALL, NUMBA_CPU_NAME=target.cpu) == str(int(target not in SHIPPED_TARGETS))
    # Naming a better CPU than this one loads nothing that it cannot run.
    assert run(SMALL_CALL, NUMBA_CPU_NAME=TARGETS[0].cpu) == "0"


def test_shipped_and_fresh_kernels_give_the_same_bits(run):
    source = """
import hashlib
X = rng.lognormal(size=(150_000, 8))
results = fs.scale(X), fs.power_transform(X), fs.quantile_transform(X, random_state=0)
print(hashlib.sha256(np.array(results).tobytes()).hexdigest(), bool(compiled))
"""
    (shipped, was_compiled), (fresh, is_compiled) = run(source).split(), run(source, ROOT).split()
    assert (shipped, was_compiled, is_compiled) == (fresh, "False", "True")


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"code"), os.remove])
def test_a_damaged_or_missing_kernel_compiles(run, built, tmp_path, damage):
    for path in shutil.copytree(built, tmp_path / "copy").rglob("*.kernel"):
        damage(path)
    assert [run(SMALL_CALL, tmp_path / "copy") for _ in range(2)] == ["1", "0"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork.")
def test_threads_and_forks_with_nowhere_to_write(run, built):
    source = """
warnings.simplefilter("error", UserWarning)
X = rng.lognormal(size=(50_000, 4))
calls = [fs.scale, fs.robust_scale, fs.power_transform, fs.minmax_scale] * 2
workers = [threading.Thread(target=call, args=(X,)) for call in calls]
for worker in workers:
    worker.start()
    if (child := os.fork()) == 0:
        os._exit(0 if np.allclose(fs.maxabs_scale(X).max(axis=0), 1) else 1)
    assert os.waitpid(child, 0)[1] == 0
for worker in workers:
    worker.join()
print(len(compiled))
"""
    assert run(source, NUMBA_CACHE_DIR=built / "fastscale/py.typed") == "0"


def test_a_build_that_cannot_compile_still_succeeds(run, tmp_path):
    (tmp_path / "numba.py").write_text("raise ImportError('broken')")
    variables = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "empty")}
    package, said = build(tmp_path, **variables)
    assert "could not be compiled" in said
    assert run(SMALL_CALL, package) == "1"
