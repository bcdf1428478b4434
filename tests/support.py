"""Plain oracles, a generator of awkward arrays, and measures of error."""

import importlib
import os
import shlex
import subprocess
import sys
import textwrap
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import fastscale as fs

ROOT = Path(__file__).parent.parent
#: Under qemu, each new process has to be started through it.
EMULATOR = shlex.split(os.environ.get("FASTSCALE_TEST_EMULATOR", ""))
FITS = [name for name in fs.fit.__all__ if name != "plan"]
ESTIMATORS = [
    "LogScaler",
    "MaxAbsScaler",
    "MeanNormalizer",
    "MinMaxScaler",
    "Normalizer",
    "PowerTransformer",
    "QuantileNormalizer",
    "QuantileTransformer",
    "RobustScaler",
    "SquashingScaler",
    "StandardScaler",
    "Winsorizer",
]


def _plain(formula):
    def oracle(X, axis=0):
        X = np.ma.filled(np.ma.asarray(X).astype(np.float64), np.nan).astype(np.longdouble)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return formula(X, lambda f, *args: f(X, *args, axis=axis, keepdims=True)).astype(float)

    return oracle


def _or_one(spread):
    return np.where(spread == 0, 1, spread)


def _range(of):
    return _or_one(of(np.nanmax) - of(np.nanmin))


def _quartiles(of):
    return _or_one(of(np.nanquantile, 0.75) - of(np.nanquantile, 0.25))


ORACLES = {
    "scale": _plain(lambda X, of: (X - of(np.nanmean)) / _or_one(of(np.nanstd))),
    "minmax_scale": _plain(lambda X, of: (X - of(np.nanmin)) / _range(of)),
    "maxabs_scale": _plain(lambda X, of: X / _or_one(np.fmax(of(np.nanmax), -of(np.nanmin)))),
    "mean_normalize": _plain(lambda X, of: (X - of(np.nanmean)) / _range(of)),
    "robust_scale": _plain(lambda X, of: (X - of(np.nanmedian)) / _quartiles(of)),
    "winsorize": _plain(lambda X, of: X.clip(of(np.nanquantile, 0.05), of(np.nanquantile, 0.95))),
}

_DTYPES = ["f8", "f8", "f4", "f2", ">f8", ">f4", "i8", ">i4", "i2", "u1", "?", "g"]


def awkward_array(seed):
    """Return an array of random shape, dtype, order and strides, and axes to summarise."""
    rng = np.random.default_rng(seed)
    ndim, size = int(rng.integers(1, 5)), rng.choice([30, 3000, 40_000, 400_000])
    shape = np.maximum(size ** rng.dirichlet(np.full(ndim, 0.7)), 1).astype(int)
    steps = rng.choice([1, 1, 1, 1, -1, 2], ndim)
    dtype = np.dtype(rng.choice(_DTYPES))
    values = rng.normal(40, 12, shape * np.abs(steps)).clip(0, 120)
    if dtype.kind == "f" and rng.random() < 0.5:
        values[rng.random(values.shape) < 0.1] = np.nan
    X = (values > 40 if dtype.kind == "b" else values).astype(dtype)
    X = X[tuple(slice(None, None, step) for step in steps)].transpose(rng.permutation(ndim))
    if rng.random() < 0.15:
        X = np.ma.MaskedArray(X, rng.random(X.shape) < 0.2)
    # The longest axis is always summarised, since NumPy's oracles loop over features.
    axes = {int(np.argmax(X.shape)), *(a for a in range(ndim) if rng.random() < 0.3)}
    return X, tuple(axes)


def ulps(actual, exact, remainder=0):
    """Return the worst error in units of the last place. Special values must match.

    The exact value may have a `remainder`, which its dtype could not hold.
    """
    exact = np.asarray(exact)
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        is_finite = np.isfinite(rounded)
        np.testing.assert_array_equal(actual[~is_finite], rounded[~is_finite])
        unit = np.spacing(np.minimum(np.abs(rounded), np.finfo(actual.dtype).max * 0.75))
        errors = np.abs(actual.astype(exact.dtype) - exact - remainder) / unit
    return float(errors[is_finite].max(initial=0))


def rank_error(column, values, q):
    """Return how far, as a share of the count, the ranks of values are from those of q."""
    ordered = np.sort(column[~np.isnan(column)])
    wanted = np.asarray(q) * (len(ordered) - 1)
    first, last = np.searchsorted(ordered, values), np.searchsorted(ordered, values, "right")
    return np.maximum(first - 1 - wanted, wanted - last).clip(0).max() / len(ordered)


def extra_memory(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def through_onnx(estimator, X):
    from fastscale.estimators.versions import VERSION

    if VERSION >= (1, 10):
        pytest.skip("skl2onnx does not import under scikit-learn 1.10.")
    import onnxruntime
    import skl2onnx

    model = skl2onnx.to_onnx(estimator, X[:1]).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, {"X": X})[0]


def start_python(source, cwd=ROOT, **variables):
    env = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    return subprocess.Popen(
        [*EMULATOR, sys.executable, "-c", textwrap.dedent(source)],
        cwd=cwd,
        env={k: str(v) for k, v in (env | variables).items() if v is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        output, errors = process.communicate(timeout=900)
    finally:
        process.kill()
    assert process.returncode == 0, output[-4000:] + errors[-4000:]
    return output.strip()


def run_python(source, cwd=ROOT, **variables):
    return finish(start_python(source, cwd, **variables))


def _dask_frame(frame):
    import dask.dataframe

    return dask.dataframe.from_pandas(frame, 3)


#: Each kind of frame, from pandas'.
KINDS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "Arrow": pa.Table.from_pandas,
    "LazyFrame": lambda frame: pl.from_pandas(frame).lazy(),
    "Dask": _dask_frame,
}


def as_pandas(frame):
    for method in "collect", "to_pandas", "compute":
        frame = getattr(frame, method)() if hasattr(type(frame), method) else frame
    return frame


def set_limit(monkeypatch, name, value):
    """Change one of the engine's thresholds, in each module that has imported it."""
    importlib.import_module("fastscale.rolling")  # It imports nearly all the others.
    modules = [m for key, m in sys.modules.items() if key.startswith("fastscale.")]
    holders = [module for module in modules if name in vars(module)]
    assert holders, name
    for module in holders:
        monkeypatch.setattr(module, name, value)
