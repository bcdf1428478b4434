"""Rows, batches, columns of lists, other numbers of axes, and weights, as libraries pass them."""

import collections
import types
from functools import partial

import dask.array as da
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from tests.containers import CONTAINERS, as_numpy, hold
from tests.support import FITS, ORACLES

RNG = np.random.default_rng(0)
X = RNG.lognormal(size=(60, 3)) + 1.5
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(city=["Lima", "Oslo"] * 30)
BY_CITY = {"a": [partial(fs.fit.standard, by="city"), fs.fit.minmax], "c": fs.fit.robust}
FITTED = {
    "a map": lambda: fs.fit.standard(FRAME[["a", "c"]]),
    "chosen columns": lambda: fs.fit.power(FRAME, columns=["c", "a"]),
    "a plan": lambda: fs.fit.plan(FRAME, BY_CITY),
}
pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles")


def scaled_frame(fitted):
    return fitted.transform(FRAME if fitted.columns else FRAME[["a", "c"]])


@pytest.mark.parametrize("name", FITTED)
def test_any_mapping_or_a_series_is_one_row(name):
    fitted, row = FITTED[name](), FRAME.iloc[3]
    expected = row.to_dict() | scaled_frame(fitted).iloc[3].to_dict()
    for kind in collections.UserDict, types.MappingProxyType, collections.ChainMap:
        result = fitted.transform(kind(row.to_dict()))
        assert (type(result), result) == (dict, expected)
    pd.testing.assert_series_equal(fitted.transform(row[::-1]), pd.Series(expected, name=3)[::-1])
    assert np.isnan(fitted.transform(row.replace({row["a"]: np.nan}))["a"])


def test_any_other_series_is_no_row():
    for fitted in fs.fit.standard(FRAME[["a", "c"]]), fs.fit.standard(pd.DataFrame(X[:, :2])):
        with pytest.raises(ValueError, match="to_numpy"):
            fitted.transform(pd.Series([1.0, 2.0]))


@pytest.mark.parametrize("name", FITTED)
@pytest.mark.parametrize("column", [list, tuple, np.asarray, pd.Series, pa.array])
def test_a_mapping_of_columns_is_a_frame(name, column):
    fitted, others = FITTED[name](), {"tokens": [[1], [2, 3]] * 30, "epoch": 3, "ids": [1, 2]}
    batch = others | {key: column(list(FRAME[key])) for key in FRAME}
    result = fitted.transform(collections.UserDict(batch))
    assert (type(result), list(result)) == (dict, list(batch))
    for key, before in batch.items():
        if key in "ac":
            assert_array_equal(result[key], scaled_frame(fitted)[key].to_numpy(), strict=True)
        else:
            assert result[key] is before


def test_fits_take_mappings_of_columns():
    batch = FRAME.to_dict("list") | {"flag": [True] * 60, "image": np.zeros((60, 2, 2))}
    batch["a"][0] = None
    fitted = fs.fit.standard(iter([batch, batch]), columns="numeric", by="city")
    assert fitted.columns == ("a", "b", "c")
    assert_allclose(
        fitted.center, pd.DataFrame(batch | {"image": 0}).groupby("city").mean()[list("abc")]
    )
    assert np.isnan(fitted.transform(batch)["a"][0])
    assert fs.fit.plan(batch, BY_CITY, remainder=fs.fit.log).columns == ("a", "c", "b")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"a": 1.0, "c": [1.0]}, "one number for a row, or an array for a batch"),
        ({"a": [1.0], "c": 1.0}, "'c' holds one value"),
        ({"a": [1.0], "c": [1.0, 2.0]}, "need one length"),
        ({"a": [1.0], "c": ["1"]}, "'c'.* holds text"),
        ({"a": [1.0], "c": [[1.0, 2.0]]}, "array in each row"),
        ({"a": [1.0]}, r"lacks the columns \['c'\]"),
    ],
)
def test_a_bad_mapping_is_named(given, cause):
    with pytest.raises(ValueError, match=cause):
        FITTED["a map"]().transform(given)


def test_a_query_is_batches():
    query = duckdb.connect().from_df(FRAME)
    plan = fs.fit.plan(query, {}, remainder=fs.fit.standard)
    result = pa.Table.from_batches(plan.transform(query)).to_pandas()
    assert_allclose(result[["a", "b", "c"]], ORACLES["scale"](X))
    for call in fs.scale, partial(fs.scale, columns="a"), fs.StandardScaler().fit, fs.expit:
        with pytest.raises(ValueError, match=r"fit\.standard\(X\)\.transform\(X\)"):
            call(query)


@pytest.mark.parametrize("library", [pa.chunked_array, pl.Series])
def test_a_column_of_embeddings(library):
    rows = [[9, 9], [3, 4], None, [None, 1], [5, 12]]
    lists = pa.array(rows, pa.list_(pa.float32(), 2))
    column = library([lists[:3], lists[3:]] if library is pa.chunked_array else lists)[1:]
    expected = np.float32([[3, 4], [np.nan, np.nan], [np.nan, 1], [5, 12]])
    assert_array_equal(
        fs.fit.maxabs(column).transform(column), expected / expected[-1], strict=True
    )
    assert_allclose(fs.normalize(column[:1]), [[0.6, 0.8]])

    table = pa.table({"embedding": lists, "x": range(5)})
    assert fs.scale(table, columns="numeric")["embedding"] == table["embedding"]
    with pytest.raises(ValueError, match="Pass that column alone"):
        fs.scale(table)


@pytest.mark.parametrize("name", FITS)
def test_axes_are_matched_from_the_right(name):
    images = RNG.integers(2, 256, (6, 3, 5, 4), np.uint8)
    for data, axis, parts in [
        (X, 0, [np.s_[7], np.arange(60).reshape(5, 12), np.arange(60).reshape(2, 3, 10)]),
        (images, (0, 2, 3), [np.s_[2], np.arange(6).reshape(2, 3)]),
        (images, (0, 1, 2), [np.s_[2], np.s_[2, 1], np.s_[2, 1, 0]]),
    ]:
        fitted = getattr(fs.fit, name)(data, axis=axis)
        whole, function = fitted.transform(data), fs.export.function(fitted)
        for part in parts:
            assert_array_equal(fitted.transform(data[part]), whole[part], strict=True)
            assert_array_equal(fitted.transform(data[part].tolist()), whole[part])
            assert_array_equal(fitted.transform(da.from_array(data[part], 2)), whole[part])
            assert_allclose(function(data[part]), whole[part], atol=1e-10, strict=True)


def test_an_exported_plan_takes_more_axes_and_fewer():
    plan = fs.fit.plan(FRAME, {"c": fs.fit.quantile, "a": fs.fit.log1p, "b": fs.fit.standard})
    given, expected = (
        each[list(plan.columns)].to_numpy() for each in (FRAME, plan.transform(FRAME))
    )
    for part in 3, np.arange(60).reshape(5, 12):
        assert_allclose(
            fs.export.function(plan)(given[part]), expected[part], atol=1e-10, strict=True
        )


def test_what_does_not_broadcast():
    table, images = fs.fit.standard(X), fs.fit.standard(np.ones((2, 3, 4, 4)), axis=(0, 2, 3))
    for fitted, shape in (table, (5, 1)), (table, (5, 3, 1)), (table, ()), (images, (4, 4)):
        for call in fitted.transform, fs.export.function(fitted):
            with pytest.raises(ValueError, match=r"fitted on|the fit needs"):
                call(np.ones(shape))
    with pytest.raises(ValueError, match="fitted on 1"):
        fs.fit.standard(X[:, :1]).transform(np.ones(5))
    with pytest.raises(ValueError, match="do not broadcast"):
        fs.fit.standard(X, by=FRAME["city"]).transform(X[None], by=["Lima"])
    with pytest.raises(ValueError, match="do not broadcast"):
        fs.fit.maxabs(X.reshape(6, 10, 3), axis=(0, 1)).transform(scipy.sparse.csr_array(X))
    with pytest.raises(ValueError, match="2D array"):
        fs.StandardScaler().fit(X).transform(X[0])


@pytest.mark.parametrize("name", FITS)
def test_the_map_of_some_features(name, tmp_path):
    fit = getattr(fs.fit, name)
    by_position, by_label = fit(X), fit(pd.DataFrame(X, columns=[2, 0, ("a", 1)]))
    Z = by_position.transform(X)
    for fitted, given, expected in [
        (by_position[-1], X[:, 2].reshape(5, 12), Z[:, 2].reshape(5, 12)),
        (by_position[[2, 0]], X[:, [2, 0]], Z[:, [2, 0]]),
        (by_label[2], X[:, 0], Z[:, 0]),
        (by_label["a", 1], X[:, 2], Z[:, 2]),
        (by_label[[0, 2]], X[:, [1, 0]], Z[:, [1, 0]]),
        (fit(X.T, axis=1)[1], X[:, 1], Z[:, 1]),
    ]:
        fs.save(fitted, tmp_path / "map")
        assert_allclose(fs.load(tmp_path / "map").transform(given), expected, atol=1e-6)
    for key in 3, "a", True, [], [0, 0]:
        with pytest.raises(KeyError):
            by_position[key]


def test_chosen_features_keep_their_groups():
    for fitted in fs.fit.standard(FRAME, by="city", unseen="pooled"), fs.fit.plan(FRAME, BY_CITY):
        result, expected = fitted[["c", "a"]].transform(FRAME), fitted.transform(FRAME)
        pd.testing.assert_frame_equal(result, expected.assign(b=FRAME["b"]))
    fitted = fs.fit.standard(X, by=FRAME["city"])
    assert_array_equal(
        fitted[1].transform(X[:, 1], by=FRAME["city"]), fitted.transform(X, by=FRAME["city"])[:, 1]
    )


@pytest.mark.parametrize("axis", [(0, 2), (2, 0), (-1, 1), (1, 2, 0), (1, 0)])
@pytest.mark.parametrize("shape", [(4, 4, 4, 4), (30, 20, 50, 9)])
def test_weights_in_the_shape_of_the_summarised_axes(axis, shape):
    cube, weights = RNG.random(shape), RNG.integers(1, 4, [shape[a] for a in axis])
    expected = np.average(cube, axis, weights)
    for held in cube, np.asfortranarray(cube), da.from_array(cube, (10, 30, 20, 3)):
        assert_allclose(fs.Moments.of(held, axis, sample_weight=weights).mean, expected)
    rows = np.moveaxis(cube, axis, range(len(axis))).reshape(weights.size, *expected.shape)
    repeated = np.quantile(rows.repeat(weights.ravel(), 0), 0.3, 0, method="averaged_inverted_cdf")
    assert_allclose(fs.nanquantile(cube, 0.3, axis, weights=weights), repeated)


@pytest.mark.parametrize("dims", [("lat", "lon"), ("time", "lat"), "lat"])
def test_weights_by_the_names_of_their_dimensions(dims):
    latitudes = {"lat": np.linspace(-60, 60, 5)}
    cube = xr.DataArray(RNG.random((5, 5, 5)), latitudes, ["time", "lon", "lat"])
    by_latitude = np.cos(np.deg2rad(cube["lat"]))
    for weights in by_latitude, by_latitude * xr.DataArray(range(1, 6), dims="lon"):
        for held in cube, cube.chunk(2):
            found = fs.Moments.of(held, dims, sample_weight=weights).mean
            assert_allclose(found, cube.weighted(weights).mean(dims))
    with pytest.raises(ValueError, match="another index"):
        fs.scale(cube, axis=dims, sample_weight=by_latitude[::-1])


@pytest.mark.parametrize("container", CONTAINERS)
def test_bounds_and_cofactors_for_each_feature(container, tmp_path):
    values, upper = X[:24], [3, np.inf, 2.5]
    held = hold(container, values, tmp_path)
    for call, fit, options, expected in [
        (fs.winsorize, fs.fit.winsor, {"bounds": (0, upper)}, values.clip(0, upper)),
        (fs.asinh, fs.fit.asinh, {"cofactor": [5, 1, 150]}, np.arcsinh(values / [5, 1, 150])),
    ]:
        assert_allclose(as_numpy(call(held, **options)), expected)
        assert_allclose(as_numpy(fit(held, **options).transform(held)), expected)


def test_options_for_each_feature_are_checked():
    frame, labelled = FRAME[["a", "b"]], pd.Series([3.0, 4.0], ["b", "a"])
    for bad, cause in ([3.0], "shape"), (labelled, "another index"), ([3, np.nan], "each feature"):
        with pytest.raises(ValueError, match=cause):
            fs.winsorize(frame, bounds=(None, bad))
        with pytest.raises(ValueError, match=cause):
            fs.asinh(frame, cofactor=bad)
    with pytest.raises(ValueError, match="rising"):
        fs.winsorize(frame, bounds=([0, 5], 4))
    assert_array_equal(fs.fit.asinh(frame, cofactor=labelled[::-1]).cofactor, [4, 3])
    assert type(fs.fit.asinh(frame, cofactor=5).cofactor) is float


def test_many_steps_keep_their_own_options():
    wide = pd.DataFrame(RNG.random((5, 40)))
    steps = {(k, k + 1): partial(fs.fit.asinh, cofactor=[1, 2]) for k in range(0, 40, 2)}
    assert_allclose(fs.fit.plan(wide, steps).transform(wide), np.arcsinh(wide / ([1, 2] * 20)))


@pytest.mark.parametrize(
    ("summary", "fit"), [(fs.QuantileSketch, fs.fit.robust), (fs.PowerProfile, fs.fit.power)]
)
def test_every_summary_takes_columns(summary, fit):
    first, second = (summary.of(half, columns=["c", "a"]) for half in (FRAME[:30], FRAME[30:]))
    expected = fit(FRAME, columns=["c", "a"]).transform(FRAME)
    pd.testing.assert_frame_equal(fit(first.merge(second)).transform(FRAME), expected, atol=1e-5)
