"""pandas, polars, Arrow and lazy frames give what the clean array gives, column by column."""

import itertools

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing

import fastscale as fs
from tests.support import FITS, KINDS, ORACLES, extra_memory
from tests.trips import STEPS, assert_same

HOLDINGS = {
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


@pytest.mark.parametrize("kind", HOLDINGS)
@pytest.mark.parametrize("rows", [40, 30_000])
def test_mixed_and_nullable_columns(rng, kind, rows):
    frame = mixed(rng, rows)
    clean, held = frame.to_numpy(float, na_value=np.nan), HOLDINGS[kind](frame)
    for name in *ORACLES, "power_transform":
        assert_allclose(getattr(fs, name)(held), getattr(fs, name)(clean), atol=1e-8)
    for axis in 1, None:
        assert_allclose(fs.scale(held, axis=axis), fs.scale(clean, axis=axis), atol=1e-12)


@pytest.mark.parametrize("kind", HOLDINGS)
def test_a_map_keeps_names_and_returns_the_same_kind(rng, kind):
    frame = mixed(rng, 40)
    held = HOLDINGS[kind](frame)
    fitted = fs.fit.standard(held)
    result = fitted.transform(held)
    assert fitted.names == tuple(frame.columns)
    assert type(result) is type(held)
    assert fs.Extrema.of(result).names == fitted.names
    assert_allclose(fs.Moments.of(fitted.inverse_transform(result)).mean, fitted.center)
    with pytest.raises(ValueError, match=r"lacks \['narrow'\]"):
        fitted.transform(HOLDINGS[kind](frame.drop(columns="narrow")))
    with pytest.raises(ValueError, match=r"order.*'boolean' stands where 'plain'"):
        fitted.transform(HOLDINGS[kind](frame.iloc[:, ::-1]))


def test_index_is_kept_and_the_frame_is_not_written(rng):
    frame = pd.DataFrame(rng.random((5, 2)), index=list("vwxyz"), columns=[3, "3"])
    before = frame.copy()
    result = fs.fit.minmax(frame).transform(frame, copy=False)
    pd.testing.assert_frame_equal(result, (before - before.min()) / (before.max() - before.min()))
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("kind", HOLDINGS)
@pytest.mark.parametrize("rows", [10, 20_000])
@pytest.mark.parametrize("bad", ["12", pd.Timestamp("2020"), np.inf])
def test_a_bad_column_is_named(kind, rows, bad):
    frame = pd.DataFrame({"good": np.arange(rows), "größe": bad})
    with pytest.raises(ValueError, match="'größe'"):
        fs.scale(HOLDINGS[kind](frame))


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


pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles")
ONE_SHOT = [*ORACLES, "zscore", "log_scale", "power_transform", "quantile_transform"]
ONE_SHOT += ["rank_transform", "normalize", "quantile_normalize"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ONE_SHOT)
def test_a_call_with_columns_replaces_them(trips, kind, name):
    call, held = getattr(fs, name), KINDS[kind](trips)
    fare, km = call(trips[["fare", "km"]].to_numpy()).T
    assert_same(call(held, columns=["fare", "km"]), held, trips.assign(fare=fare, km=km))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", FITS)
def test_a_map_finds_its_columns_in_any_order(trips, kind, name):
    rule, names = getattr(fs.fit, name), ("km", "seats", "fare")
    fitted, X = rule(KINDS[kind](trips), columns="numeric"), trips[list(names)].to_numpy()
    assert fitted.columns == fitted.names == names
    other = trips.iloc[:, ::-1].assign(extra="x")
    expected = other.assign(**dict(zip(names, rule(X).transform(X).T, strict=True)))
    assert_same(fitted.transform(held := KINDS[kind](other)), held, expected)
    assert_allclose(fitted["fare"].transform(trips["fare"]), expected["fare"], atol=1e-7)
    back = fitted["km"].inverse_transform(expected["km"].to_numpy())
    assert_allclose(back, expected["km"] if name == "winsor" else trips["km"], rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["km", "miles"], "lacks.*'miles'"),
        (["km", "km"], "'km' twice"),
        ("city", "'city'.*not numeric"),
        (["when"], "'when'.*not numeric"),
        (["numeric"], "lacks.*'numeric'"),
        ([], "empty"),
        (1.5, "columns"),
        (None, "'city'.*columns=\"numeric\""),
    ],
)
def test_bad_columns_are_refused_by_name(trips, kind, columns, message):
    for call in fs.scale, fs.fit.robust:
        with pytest.raises(ValueError, match=message):
            call(KINDS[kind](trips), columns=columns)


def test_other_refusals(trips):
    doubled = trips.set_axis(["a", "km", "b", "km", "c", "d"], axis=1)
    with pytest.raises(ValueError, match="more than one column named 'km'"):
        fs.scale(doubled, columns="km")
    with pytest.raises(ValueError, match=r"needs a frame.*ndarray"):
        fs.scale(np.ones((3, 2)), columns=[0])
    with pytest.raises(ValueError, match="no numeric column"):
        fs.scale(trips[["city", "paid"]], columns="numeric")
    for fitted in fs.fit.minmax(trips, columns="km"), fs.fit.minmax([1, 2]):
        with pytest.raises(KeyError, match="'fare'"):
            fitted["fare"]
    with pytest.raises(ValueError, match=r"plan\[name\]"):
        fs.fit.plan(trips, STEPS).transform(np.ones((2, 3)))
    for steps in {}, {"km": []}, {"km": "standard"}, {"km": fs.scale}:
        with pytest.raises(ValueError, match="step"):
            fs.fit.plan(trips, steps)


def test_a_frame_is_neither_written_nor_copied(trips):
    trips = trips.set_axis(trips["city"].to_numpy())  # An index with repeats.
    before = trips.copy()
    result = fs.scale(trips, columns="km", copy=False)
    pd.testing.assert_frame_equal(trips, before)
    assert result.index.equals(trips.index)
    assert np.shares_memory(result["fare"].to_numpy(), trips["fare"].to_numpy())
    wide = pl.DataFrame({f"c{k}": np.arange(1e6) for k in range(4)})
    assert extra_memory(lambda: fs.fit.standard(wide, columns=["c0", "c2", "c3"])) < 1e6


@pytest.mark.parametrize("rows", [1, 20_000])
def test_null_stays_null_and_nan_stays_nan(rows):
    table = pa.table({"x": pa.array([1, None, 3, np.nan] * rows)})
    frame = pl.from_arrow(table)
    for held in table, table.to_batches()[0], frame, frame.lazy():
        results = fs.fit.standard(held).transform(held), fs.scale(held, columns="x")
        for result in results:
            result = result.collect() if isinstance(result, pl.LazyFrame) else result
            assert str(pl.DataFrame(result)["x"][:4].to_list()) == "[-1.0, None, 1.0, nan]"
    for dtype, scaled in ("Int8", "Float64"), ("int8[pyarrow]", "double[pyarrow]"):
        result = fs.scale(pd.DataFrame({"x": [1, None, 3] * rows}, dtype=dtype), columns="x")["x"]
        pd.testing.assert_series_equal(
            result, pd.Series([-1, None, 1] * rows, dtype=scaled, name="x")
        )


@pytest.mark.parametrize("index", [None, "id"])
def test_an_index_in_a_parquet_file_is_no_feature(rng, tmp_path, index):
    frame = pd.DataFrame({"n": pd.array(range(50), "Int64")}, index=rng.permutation(50))
    frame.rename_axis(index).to_parquet(path := tmp_path / "shuffled.parquet")
    fitted, table = fs.fit.minmax(pq.ParquetFile(path).iter_batches(7)), pq.read_table(path)
    assert fitted.names == fs.fit.minmax(table, columns="numeric").names == ("n",)
    assert fs.scale(table).shape == fs.StandardScaler().fit_transform(table).shape == (50, 1)
    assert_allclose(fitted.transform(table).to_pandas()["n"][frame.index], np.arange(50) / 49)
    with_index = fs.fit.minmax(pl.from_arrow(table))  # As version 1 of the format had it.
    assert [max(column.to_pylist()) for column in with_index.transform(table).columns] == [1, 1]


def test_a_map_of_an_iterator_is_lazy(trips):
    fitted = fs.fit.minmax(trips, columns="km")
    endless = fitted.transform(itertools.chain([trips], itertools.repeat(trips[["fare"]])))
    assert next(endless)["km"].max() == 1
    with pytest.raises(ValueError, match=r"Batch 1.*'km'"):
        next(endless)


def test_dask_reads_only_the_columns_that_it_fits(trips):
    def spoiled(part):
        return part["km"] / len(part[:0]) if part.empty else 1 / 0

    lazy = dd.from_pandas(trips, 3)
    lazy = lazy.assign(costly=lazy.map_partitions(spoiled, meta=("costly", "f8")))
    assert fs.fit.minmax(lazy, columns="km").center == trips["km"].min()
