"""`rank_transform`, the median absolute deviation, and min-max scaling by percentiles."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import fastscale as fs
from tests.support import awkward_array, extra_memory, rank_error


def plain(X):
    return np.ma.filled(np.ma.asarray(X).astype(float), np.nan)


def mad_of(X, axis=0):
    return np.nanmedian(np.abs(X - np.nanmedian(X, axis, keepdims=True)), axis)


def test_blom_s_scores():
    scores = fs.rank_transform([5, 0, 0, np.nan, 0, 2], output_distribution="normal", offset=3 / 8)
    low = -0.4972005707
    assert_allclose(scores, [1.1797611176, low, low, np.nan, low, -low], atol=1e-10)


@pytest.mark.parametrize("seed", range(20))
def test_ranks_of_any_array(seed):
    (X, axis), offset = awkward_array(seed), [0, 0.5, 1][seed % 3]
    flat = np.moveaxis(plain(X), axis, range(len(axis)))
    shape, flat = flat.shape, flat.reshape(np.prod(flat.shape[: len(axis)]), -1)
    count = (~np.isnan(flat)).sum(axis=0)
    expected = (stats.rankdata(flat, axis=0, nan_policy="omit") - offset) / (count - 2 * offset + 1)
    result = fs.rank_transform(X, axis=axis, offset=offset, dtype="f8")
    assert_allclose(np.moveaxis(result, axis, range(len(axis))), expected.reshape(shape), 1e-15)


LARGE = [2**53 + 1, 2**53, None, 2**53 + 2]


@pytest.mark.parametrize(
    "X",
    [
        np.ma.masked_equal([v or 0 for v in LARGE], 0),
        np.array(LARGE, object),
        pd.Series(LARGE, dtype="Int64"),
        pl.Series(LARGE),
        pd.DataFrame({"a": pd.array(LARGE, "UInt64"), "b": 0.5}),
        pl.DataFrame({"a": LARGE, "b": 0.5}),
        pa.table({"a": LARGE, "b": [0.5] * 4}),
    ],
    ids=type,
)
def test_large_integers_are_ranked_as_integers(X):
    assert_array_equal(
        fs.rank_transform(X, offset=0).reshape(4, -1)[:, 0], [0.5, 0.25, np.nan, 0.75]
    )


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("holder", [np.asarray, np.asfortranarray, pd.DataFrame, pl.DataFrame])
def test_large_integers_along_any_axis(rng, axis, holder):
    small = rng.integers(50, size=(30, 20))
    assert_array_equal(
        fs.rank_transform(holder(small - 2**62), axis=axis), fs.rank_transform(small, axis=axis)
    )


def test_ranks_in_place_on_dask_and_of_one_value(rng):
    X = rng.normal(size=(500, 3)).round(1)
    expected = fs.rank_transform(X)
    assert_array_equal(fs.rank_transform(da.from_array(X, (70, 2))), expected)
    assert_array_equal(fs.rank_transform(dd.from_pandas(pd.DataFrame(X), 4)).compute(), expected)
    assert fs.rank_transform(X, copy=False) is X
    assert_array_equal(X, expected)
    assert fs.rank_transform([7], offset=1) == 0.5


def test_what_ranks_refuse():
    with pytest.raises(TypeError, match="all the data"):
        fs.rank_transform(iter([[1.0], [2.0]]))
    with pytest.raises(TypeError, match="dense data"):
        fs.rank_transform(sparse.eye(3))
    for options in {"offset": -1}, {"offset": "1"}, {"offset": 1, "output_distribution": "normal"}:
        with pytest.raises(ValueError, match="offset"):
            fs.rank_transform([1, 2], **options)


def test_a_zero_mad_gives_the_scale_one():
    assert_array_equal(fs.robust_scale([4, 4, 4, 4, 5, 9], spread="mad"), [0, 0, 0, 0, 1, 5])


@pytest.mark.parametrize("seed", range(30, 46))
def test_mad_and_percentiles_of_any_array(seed):
    X, axis = awkward_array(seed)
    mad = mad_of(plain(X), axis)
    assert_allclose(fs.fit.robust(X, axis=axis, spread="mad").scale, np.where(mad, mad, 1), 1e-13)
    low, high = np.nanpercentile(plain(X), [1, 99.8], axis, keepdims=True)
    expected = ((plain(X) - low) / np.where(high > low, high - low, 1)).clip(0, 1)
    result = fs.minmax_scale(X, axis=axis, quantile_range=(1, 99.8), clip=True, dtype="f8")
    assert_allclose(result, expected, atol=1e-13)


@pytest.mark.parametrize("rows", [300, 90_000])
def test_mad_of_every_kind_of_input(rng, rows):
    X = rng.normal(2, 3, (rows, 3)) * (rng.random((rows, 3)) < [1, 0.8, 0.6])
    options, expected = {"spread": "mad", "with_centering": False}, mad_of(X)
    lazy = da.from_array(X, (rows // 3, 2))
    for held in sparse.csr_array(X), pl.DataFrame(X), lazy, lazy.map_blocks(sparse.csr_matrix):
        assert_allclose(fs.fit.robust(held, **options).scale, expected, 1e-14)
    streamed = fs.RobustScaler(rank_error=0.001, **options).partial_fit(X[:99]).partial_fit(X[99:])
    for found in streamed.scale_, fs.fit.robust(iter(np.split(X, 3)), **options).scale:
        assert_allclose(found, expected, 1e-14 if rows < 20_000 else 0.02)
    normal = fs.RobustScaler(unit_variance=True, **options).fit(X)
    assert_allclose(normal.scale_, expected / special.ndtri(0.75))


def test_mad_in_any_unit_and_little_memory(rng):
    x = np.array([-1.7, -1.6, 1, 1.5, 1.7])
    for unit in 1e308, 1e-310:
        scaled = fs.robust_scale(x * unit, spread="mad", unit_variance=True)
        assert_allclose(scaled, (x - 1) / 0.7 * special.ndtri(0.75), atol=1e-11)
    X = rng.normal(size=(500_000, 16))
    assert extra_memory(lambda: fs.fit.robust(X, spread="mad")) < X.nbytes / 3


def test_bad_spreads_and_percentiles():
    with pytest.raises(ValueError, match="spread"):
        fs.robust_scale([1, 2], spread="std")
    with pytest.raises(ValueError, match="takes no quantile_range"):
        fs.robust_scale([1, 2], spread="mad", quantile_range=(5, 95))
    with pytest.raises(ValueError, match="Invalid quantile range"):
        fs.minmax_scale([1, 2], quantile_range=(60, 40))
    with pytest.raises(ValueError, match="QuantileSketch"):
        fs.fit.minmax(fs.Extrema.of([1, 2]), quantile_range=(1, 99))


def test_the_estimator_with_percentiles(rng):
    X, options = rng.lognormal(size=(400, 3)), {"quantile_range": (5, 90), "clip": True}
    expected, exact = fs.minmax_scale(X, **options), fs.MinMaxScaler(**options).fit(X)
    streamed = fs.MinMaxScaler(**options).partial_fit(X[:50]).partial_fit(X[50:])
    for fitted in (
        exact,
        streamed,
        exact.to_sklearn(),
        fs.fit.minmax(iter(np.split(X, 4)), **options),
    ):
        assert_allclose(fitted.transform(X), expected, atol=1e-14)
    assert streamed.n_samples_seen_ == exact.n_samples_seen_ == 400
    with pytest.raises(ValueError, match="nothing to merge"):
        exact.partial_fit(X)


@pytest.mark.parametrize("error", [0.05, 0.01])
@pytest.mark.parametrize("missing", [0, 0.1, 0.99])
def test_a_sampled_fit_keeps_the_bound(rng, error, missing):
    n = 400_000
    X = np.column_stack([rng.lognormal(size=n), np.arange(n), np.arange(n) % 6 + rng.random(n)])
    X[rng.random(n) < missing, 0] = np.nan
    fitted = fs.fit.quantile(X, n_quantiles=101, rank_error=error)
    assert_array_equal(fitted.quantiles[[0, -1]], [np.nanmin(X, 0), np.nanmax(X, 0)])
    for column, found in zip(X.T, fitted.quantiles.T, strict=True):
        assert rank_error(column, found, fitted.references) <= error
    assert_array_equal(
        fs.fit.quantile(X, n_quantiles=101, rank_error=error).quantiles, fitted.quantiles
    )
    X[-1, 1] = np.inf
    with pytest.raises(ValueError, match="infinity in feature 1"):
        fs.fit.robust(X, rank_error=error)
