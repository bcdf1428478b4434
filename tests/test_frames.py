"""pandas, polars and Arrow tables give what the clean array gives."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing

import fastscale as fs
from tests.support import ORACLES, extra_memory

KINDS = {
    "pandas": lambda frame: frame,
    "pandas on Arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "polars in chunks": lambda frame: pl.concat(
        [pl.from_pandas(frame[:7]), pl.from_pandas(frame[7:])], rechunk=False
    ),
    "Arrow": pa.Table.from_pandas,
    "Arrow batch": pa.RecordBatch.from_pandas,
}


def mixed(rng, rows):
    columns = {"plain": rng.normal(size=rows), "narrow": rng.random(rows, "f4")}
    columns |= {"whole": rng.integers(-9, 99, rows), 'fläg "1"': rng.random(rows) < 0.4}
    frame = pd.DataFrame(columns)
    for dtype, source in ("Int16", "whole"), ("Float64", "plain"), ("boolean", 'fläg "1"'):
        frame[dtype] = frame[source].astype(dtype).mask(rng.random(rows) < 0.1)
    return frame


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", [40, 30_000])
def test_mixed_and_nullable_columns(rng, kind, rows):
    frame = mixed(rng, rows)
    clean, held = frame.to_numpy(float, na_value=np.nan), KINDS[kind](frame)
    for name in *ORACLES, "power_transform":
        assert_allclose(getattr(fs, name)(held), getattr(fs, name)(clean), atol=1e-8)
    for axis in 1, None:
        assert_allclose(fs.scale(held, axis=axis), fs.scale(clean, axis=axis), atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_a_map_keeps_names_and_returns_the_same_kind(rng, kind):
    frame = mixed(rng, 40)
    held = KINDS[kind](frame)
    fitted = fs.fit.standard(held)
    result = fitted.transform(held)
    assert fitted.names == tuple(frame.columns)
    assert type(result) is type(held)
    assert fs.Extrema.of(result).names == fitted.names
    assert_allclose(fs.Moments.of(fitted.inverse_transform(result)).mean, fitted.center)
    with pytest.raises(ValueError, match=r"lacks \['narrow'\]"):
        fitted.transform(KINDS[kind](frame.drop(columns="narrow")))
    with pytest.raises(ValueError, match=r"order.*'boolean' stands where 'plain'"):
        fitted.transform(KINDS[kind](frame.iloc[:, ::-1]))


def test_index_is_kept_and_the_frame_is_not_written(rng):
    frame = pd.DataFrame(rng.random((5, 2)), index=list("vwxyz"), columns=[3, "3"])
    before = frame.copy()
    result = fs.fit.minmax(frame).transform(frame, copy=False)
    pd.testing.assert_frame_equal(result, (before - before.min()) / (before.max() - before.min()))
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", [10, 20_000])
@pytest.mark.parametrize("bad", ["12", pd.Timestamp("2020"), np.inf])
def test_a_bad_column_is_named(kind, rows, bad):
    frame = pd.DataFrame({"good": np.arange(rows), "größe": bad})
    with pytest.raises(ValueError, match="'größe'"):
        fs.scale(KINDS[kind](frame))


def test_columns_of_objects_categories_and_lone_series():
    expected = [-1, np.nan, 1]
    for dtype in object, "category", "Int8", "Sparse[float]":
        series = pd.Series([1, None, 3], dtype=dtype)
        assert_array_equal(fs.scale(series), expected)
        assert_array_equal(fs.scale(series.to_frame())[:, 0], expected)
    for series in pl.Series([1, None, 3]), pa.array([1, None, 3]), np.array([1, pd.NA, 3]):
        assert_array_equal(fs.scale(series), expected)


def test_float32_frames_stay_float32(rng):
    X = rng.random((30_000, 2), "f4")
    for frame in pd.DataFrame(X), pl.DataFrame(X), pd.DataFrame(X, dtype="Float32"):
        assert fs.scale(frame).dtype == np.float32


def test_a_mixed_frame_is_not_copied(rng):
    fs.set_num_threads(2)
    frame = mixed(rng, 1_000_000)
    assert extra_memory(lambda: fs.fit.standard(frame)) < 0.1 * frame.memory_usage().sum()


@pytest.mark.parametrize("name", ["StandardScaler", "MinMaxScaler", "MaxAbsScaler"])
def test_flights_match_sklearn(flights, name):
    assert flights.shape == (336_776, 14)
    expected = getattr(preprocessing, name)().fit_transform(flights)
    assert_allclose(getattr(fs, name)().fit_transform(flights), expected, atol=1e-9)
