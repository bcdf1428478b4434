"""Rolling windows take data and times as people hold them, or say why not."""

import datetime
import functools
import itertools

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from tests.support import KINDS, as_pandas, awkward_array

SECOND = np.timedelta64(1, "s")
pytestmark = pytest.mark.usefixtures("_short_sections")


@pytest.mark.parametrize(
    "seed", [seed for seed in range(40) if awkward_array(seed)[0].size < 50_000]
)
def test_any_array_along_any_axis(seed):
    X, (axis, *_) = awkward_array(seed)
    moved = np.moveaxis(np.ma.filled(X.astype(float), np.nan), axis, 0)
    clean, labels = moved.reshape(len(moved), -1).copy(), np.arange(len(moved)) % 2
    for name, by in ("minmax", None), ("robust", labels), ("minmax", labels):
        call = functools.partial(getattr(fs.rolling, name), window=4, min_periods=1, by=by)
        expected = np.moveaxis(call(clean).reshape(moved.shape), 0, axis)
        result = call(X, axis=axis)
        assert_allclose(result, expected, rtol=np.finfo(result.dtype).eps, atol=1e-7)
        streamed = fs.rolling.Stream(name, 4, min_periods=1, axis=axis).update(X, by=by)
        assert_allclose(streamed, result, rtol=np.finfo(result.dtype).eps)


def test_memory_maps_and_in_place(rng, tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "f8", (500, 3))
    X[:] = rng.normal(size=X.shape)
    expected = fs.rolling.standard(X, 5)
    X[400, 1], kept = np.inf, X[400, 1]
    with pytest.raises(ValueError, match="infinity in feature 1"):
        fs.rolling.standard(X, 5, out=X)
    X[400, 1] = kept
    assert fs.rolling.standard(X, 5, out=X) is X
    assert_array_equal(X, expected)


@pytest.mark.parametrize("kind", ["pandas", "polars", "Arrow"])
@pytest.mark.parametrize("rows", [50, 20_000])
def test_key_columns_pass_through(rng, kind, rows):
    when = pd.date_range("2020-03-29", periods=rows, freq="17min", tz="Europe/Oslo")
    frame = pd.DataFrame(
        {"shop": rng.choice(["a", "b"], rows), "x": rng.random(rows), "when": when}
    )
    frame["n"] = pd.array(rng.integers(0, 9, rows), "Int8")
    frame.loc[3, "n"], window = pd.NA, datetime.timedelta(hours=3)
    held, clean = KINDS[kind](frame), frame[["x", "n"]].to_numpy(float, na_value=np.nan)
    results = fs.rolling.standard(held, window, by="shop", times="when", return_stats=True)
    labels = {"by": frame["shop"].to_numpy(), "times": when}
    for result, own in zip(
        results, fs.rolling.standard(clean, window, return_stats=True, **labels), strict=True
    ):
        assert type(result) is type(held)
        assert as_pandas(result)["when"].equals(as_pandas(held)["when"])
        assert_array_equal(as_pandas(result)[["x", "n"]].to_numpy(float, na_value=np.nan), own)
    stream = fs.rolling.Stream("standard", window, by="shop", times="when", columns="numeric")
    parts = [as_pandas(stream.update(KINDS[kind](part))) for part in (frame[:9], frame[9:])]
    assert_allclose(pd.concat(parts)["x"], as_pandas(results[0])["x"], atol=1e-9)
    assert_array_equal(
        fs.rolling.minmax(KINDS[kind](frame[["x", "n"]]), 3), fs.rolling.minmax(clean, 3)
    )


def test_times_in_any_form():
    days, x = [datetime.date(1600, 1, day) for day in (1, 2, 4, 5)], [1.0, 2, 4, 3]
    forms = [days, np.array(days, "M8[h]"), pl.Series(days), pa.array(days), pd.Series(days)]
    forms += [
        pd.Series(pa.array(days), dtype="date32[pyarrow]"),
        pd.to_timedelta([0, 1, 3, 4], "D"),
    ]
    for times, window in itertools.product(forms, [pd.Timedelta(hours=25), np.timedelta64(2, "D")]):
        assert fs.rolling.rank(x, window, times=times).tolist() == [0.5, 0.75, 0.5, 0.25]
    cube = xr.DataArray(
        [x], {"site": ["a"], "day": np.array([1, 2, 4, 5], "M8[D]").astype("M8[ns]")}
    )
    ranks = fs.rolling.rank(cube, np.timedelta64(2, "D"), axis="day", times="day")
    xr.testing.assert_equal(ranks, cube.copy(data=[[0.5, 0.75, 0.5, 0.25]]))


@pytest.mark.parametrize("name", ["standard", "minmax", "robust", "rank"])
def test_dask_overlaps_its_chunks(rng, name):
    X, options = (
        rng.normal(size=(200, 3)),
        {"min_periods": 2} | ({} if name == "rank" else {"lag": 2}),
    )
    call, lazy = functools.partial(getattr(fs.rolling, name), **options), da.from_array(X, (30, 2))
    for window in 7, 50, 500:
        assert_allclose(call(lazy, window).compute(), call(X, window), atol=1e-13)
    assert_allclose(call(lazy.T, 7, axis=1).T, call(X, 7), atol=1e-13)
    frame = pd.DataFrame(X, columns=list("abc")).assign(note="x")
    result = call(dd.from_pandas(frame, 4), 7, columns="numeric").compute()
    assert_allclose(result[list("abc")], call(X, 7), atol=1e-13)
    assert_allclose(call(dd.from_pandas(frame["a"], 4), 7).compute(), call(X[:, 0], 7), atol=1e-13)
    if name != "rank":
        assert_allclose(
            da.compute(*call(lazy, 7, return_stats=True)), call(X, 7, return_stats=True), atol=1e-13
        )
    with pytest.raises(ValueError, match=r"Dask.*number of rows"):
        call(lazy, 7, by=np.arange(200) % 2)


TIMES = np.array([1, 2, 3], "M8[s]")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("standard", {"window": SECOND, "times": TIMES[[0, 2, 1]]}, "fall at row 2"),
        ("standard", {"times": TIMES[::-1], "by": [5, 1, 5]}, "fall at row 2"),
        ("minmax", {"window": SECOND, "times": np.array([1, "NaT", 3], "M8[s]")}, "null at row 1"),
        ("minmax", {"window": SECOND, "times": [TIMES[0], None, TIMES[2]]}, "null at row 1"),
        ("minmax", {"window": SECOND, "times": [1, 2, 3]}, "needs a date"),
        ("minmax", {"window": SECOND, "times": TIMES[:2]}, "length of 2"),
        ("rank", {"window": SECOND}, "needs the rows' times"),
        ("standard", {"halflife": SECOND}, "needs the rows' times"),
        ("standard", {"window": 2, "times": TIMES}, "a duration, since"),
        ("standard", {"window": "5s", "times": TIMES}, "'window'"),
        ("standard", {"window": 0}, "at least 1"),
        ("standard", {"window": 0 * SECOND, "times": TIMES}, "positive duration"),
        ("standard", {"window": 2, "halflife": 2}, "not both"),
        ("standard", {"halflife": 2, "ddof": 1}, "no ddof"),
        ("standard", {"lag": -1}, "'lag'"),
        ("standard", {"window": 2, "min_periods": 3}, "'min_periods'"),
        ("standard", {"axis": ()}, "one axis"),
        ("standard", {"out": [0.0] * 3}, "NumPy array or a memory map"),
        ("robust", {}, "needs a window"),
        ("rank", {}, "needs a window"),
    ],
)
def test_refusals_name_their_cause(name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(fs.rolling, name)([1.0, 2, 3], **options)


def test_times_may_have_any_strides():
    rng = np.random.default_rng(0)
    X, times = rng.normal(size=(300, 2)), rng.integers(9, size=600).cumsum().astype("M8[s]")[::2]
    options = {"halflife": np.timedelta64(30, "s")}
    expected = fs.rolling.standard(X, times=times.copy(), **options)
    np.testing.assert_array_equal(fs.rolling.standard(X, times=times, **options), expected)
