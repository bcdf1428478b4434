"""Each export, run on its real engine: a function from (fitted, inverse, array) to an array."""

import contextlib
import os
import sqlite3

import numpy as np
import polars as pl
import pytest

import fastscale as fs

is_polars_too_old = tuple(map(int, pl.__version__.split(".")[:2])) < (1, 41)
needs_polars = pytest.mark.skipif(is_polars_too_old, reason="Its export needs polars 1.41.")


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


def selected(engine, fitted, frame, inverse=False, table="rows"):
    """Return the scaled columns of a polars frame, as polars or a database gives them."""
    if engine == "polars":
        expressions = fs.export.polars(fitted, inverse)
        return frame.lazy().select(expressions).collect().to_dict(as_series=False)
    query = fs.export.sql(fitted, table, dialect=engine, keep=["row"], inverse=inverse)
    with database(engine, frame.with_row_index("row"), table) as connection:
        cursor = connection.execute(query)
        names, rows = [column[0] for column in cursor.description], sorted(cursor.fetchall())
    return {name: [row[k] for row in rows] for k, name in enumerate(names) if k}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


_POSTGRES_TYPES = {
    pl.String: "text",
    pl.Binary: "bytea",
    pl.Boolean: "boolean",
    pl.Float32: "real",
    pl.Float64: "double precision",
    pl.Date: "date",
    pl.Datetime("us"): "timestamp",
    pl.Datetime("us", "Asia/Tokyo"): "timestamptz",
}


@contextlib.contextmanager
def database(engine, frame, table):
    if engine == "duckdb":
        import duckdb

        with duckdb.connect() as connection:
            connection.register("given", frame.to_arrow())
            connection.execute(f"CREATE TABLE {quoted(table)} AS SELECT * FROM given")
            yield connection
        return
    rows = frame.rows()
    if engine == "sqlite":
        connection, marks, types = sqlite3.connect(":memory:"), "?", {}
        rows = [[str(v) if hasattr(v, "year") else v for v in row] for row in rows]
    else:
        import psycopg

        connection = psycopg.connect(
            os.environ["FASTSCALE_TEST_POSTGRES"], cursor_factory=psycopg.RawCursor
        )
        connection.execute("SET timezone = 'America/Lima'")
        marks, types = "$", {dtype: _POSTGRES_TYPES.get(dtype, "bigint") for dtype in frame.dtypes}
    with contextlib.closing(connection):
        columns = (f"{quoted(name)} {types.get(dtype, '')}" for name, dtype in frame.schema.items())
        connection.execute(f"CREATE TEMPORARY TABLE {quoted(table)} ({', '.join(columns)})")
        places = ", ".join(f"{marks}{k + 1}" for k in range(frame.width))
        connection.cursor().executemany(f"INSERT INTO {quoted(table)} VALUES ({places})", rows)
        yield connection


def through(engine):
    def run(fitted, inverse, X):
        columns = selected(engine, fitted, frame_for(fitted, X), inverse)
        dtype = X.dtype if engine == "polars" else float
        return np.array([columns[name] for name in fitted.columns or fitted.names], dtype).T

    return run


_MARKS = {
    "jax": pytest.mark.slow,
    "torch": pytest.mark.engines,
    "postgres": pytest.mark.engines,
    "polars": needs_polars,
}
RUNNERS = {
    "numpy": with_numpy,
    "strict": with_strict,
    "jax": with_jax,
    "torch": with_torch,
    "onnx": with_onnx,
    **{name: through(name) for name in ("polars", "duckdb", "sqlite", "postgres")},
}


def each_of(*names):
    return pytest.mark.parametrize(
        "engine", [pytest.param(name, marks=_MARKS.get(name, ())) for name in names]
    )


every_engine = each_of(*RUNNERS)
of_arrays = each_of("numpy", "strict", "jax", "torch", "onnx")
of_columns = each_of("polars", "duckdb", "sqlite", "postgres")
