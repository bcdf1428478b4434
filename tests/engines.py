"""Each export, run on its real engine: a function from (fitted, inverse, array) to an array."""

import numpy as np
import polars as pl
import pytest

import fastscale as fs
from fastscale.estimators.versions import VERSION
from tests.databases import DATABASES

is_polars_too_old = tuple(map(int, pl.__version__.split(".")[:2])) < (1, 41)
needs_polars = pytest.mark.skipif(is_polars_too_old, reason="Its export needs polars 1.41.")
needs_skl2onnx = pytest.mark.skipif(
    VERSION >= (1, 10), reason="skl2onnx does not import under scikit-learn 1.10."
)


def frame_for(fitted, X):
    return pl.DataFrame(dict(zip(fitted.columns or fitted.names, X.T, strict=True)))


def with_numpy(fitted, inverse, X):
    with np.errstate(all="ignore"):
        return fs.export.function(fitted, inverse)(X)


def with_strict(fitted, inverse, X):
    import array_api_strict as xp

    on_device = xp.asarray(X, device=xp.Device("device1"))
    with np.errstate(all="ignore"):
        result = fs.export.function(fitted, inverse)(on_device)
    assert result.device == on_device.device
    return np.from_dlpack(result.to_device(xp.Device("CPU_DEVICE")))


def with_jax(fitted, inverse, X):
    import jax

    with jax.enable_x64():
        return np.asarray(jax.jit(fs.export.function(fitted, inverse))(X))


def with_torch(fitted, inverse, X):
    import torch

    return fs.export.torch(fitted, inverse)(torch.tensor(X)).numpy()


def with_onnx(fitted, inverse, X):
    import onnx
    from onnxruntime import InferenceSession

    model = fs.export.onnx(fitted, inverse, X.dtype)
    onnx.checker.check_model(model, full_check=True)
    return InferenceSession(model.SerializeToString()).run(["Z"], {"X": X})[0]


def selected(engine, fitted, frame, inverse=False, table="rows", types=None):
    """Return the scaled columns of a polars frame, as polars or a database gives them."""
    if engine == "polars":
        expressions = fs.export.polars(fitted, inverse)
        return frame.lazy().select(expressions).collect().to_dict(as_series=False)
    query = fs.export.sql(fitted, table, dialect=engine, keep=["row"], inverse=inverse)
    names, rows = DATABASES[engine](frame.with_row_index("row"), table, query, types or {})
    rows = sorted(rows, key=lambda row: row[0])
    assert [row[0] for row in rows] == list(range(len(frame))), "A query keeps each row, once."
    return {name: [row[k] for row in rows] for k, name in enumerate(names) if k}


def through(engine):
    def run(fitted, inverse, X):
        columns = selected(engine, fitted, frame_for(fitted, X), inverse)
        dtype = X.dtype if engine == "polars" else float
        return np.array([columns[name] for name in fitted.columns or fitted.names], dtype).T

    return run


_MARKS = {
    "jax": pytest.mark.slow,
    **dict.fromkeys(("torch", "postgres", "mysql", "clickhouse", "spark"), pytest.mark.engines),
    "polars": needs_polars,
}
RUNNERS = {
    "numpy": with_numpy,
    "strict": with_strict,
    "jax": with_jax,
    "torch": with_torch,
    "onnx": with_onnx,
    **{name: through(name) for name in ("polars", *DATABASES)},
}


def each_of(*names):
    return pytest.mark.parametrize(
        "engine", [pytest.param(name, marks=_MARKS.get(name, ())) for name in names]
    )


every_engine = each_of(*RUNNERS)
of_arrays = each_of("numpy", "strict", "jax", "torch", "onnx")
of_columns = each_of("polars", *DATABASES)
of_databases = each_of(*DATABASES)
