"""Weighted quantiles and moments, against repeated rows and exact fractions."""

import functools
import itertools
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastscale as fs
from fastscale._kernels.order import weighted as selection
from tests.support import awkward_array

Q = [0.5, 0, 0.05, 0.25, 0.75, 1]


def repeated(x, weights, q=Q):
    values = np.repeat(x, weights)
    values = values[~np.isnan(values)]
    return (
        np.quantile(values, q, method="averaged_inverted_cdf")
        if len(values)
        else np.nan * np.array(q)
    )


def by_fractions(x, weights, q):
    pairs = sorted((v, Fraction(w)) for v, w in zip(x, weights, strict=True) if w > 0 and v == v)
    reached = list(itertools.accumulate(w for _, w in pairs))
    return [pairs[np.searchsorted(reached, Fraction(p) * reached[-1])][0] for p in q]


@pytest.mark.platforms
@pytest.mark.parametrize("factor", [1, 0.1, 1e-320, 8e307])
def test_right_values(factor):
    weights = np.array([0, 1, 2, 1, 0]) * factor
    found = fs.nanquantile([1, 10, 20, 40, 99], [0, 0.25, 0.5, 1], weights=weights)
    assert_array_equal(found, [10, 15, 20, 40])


@pytest.mark.parametrize("ignored", [10, np.nan, 1e300])
def test_the_weight_of_a_missing_value_is_ignored(ignored):
    x, weights = [2, np.nan, 8], [3, ignored, 1]
    assert fs.nanquantile(x, 0.5, weights=weights) == 2
    assert fs.Moments.of(x, sample_weight=weights).mean == 3.5


@pytest.mark.platforms
@pytest.mark.parametrize("rows", [1, 2, 37, 3000, 120_000])
@pytest.mark.parametrize(("order", "dtype"), [("C", "f8"), ("F", "f4")])
def test_whole_weights_are_repeats_whatever_their_unit(rng, rows, order, dtype):
    X = rng.normal(size=(rows, 6))
    X[:, 1], X[:, 2], X[:, 3] = X[:, 1].round(), np.sort(X[:, 2]), np.arange(rows) % 2
    X[1:, 4][rng.random(rows - 1) < 0.6] = np.nan
    X = X.astype(dtype, order)
    for weights in np.ones(rows, int), rng.integers(4, size=rows) + (np.arange(rows) == 0):
        expected = np.transpose([repeated(x.astype(float), weights) for x in X.T])
        for factor in 1, 0.1, 1 / rows:
            assert_array_equal(fs.nanquantile(X, Q, 0, weights=weights * factor), expected)
    assert_array_equal(
        fs.nanquantile(X, Q, 0, method="averaged_inverted_cdf"),
        fs.nanquantile(X, Q, 0, weights=np.ones(rows)),
    )


def test_long_features_need_no_copies(rng, monkeypatch):
    X, weights = rng.lognormal(size=(60_000, 2)), rng.lognormal(0, 3, 60_000)
    X[:, 1] = weights
    X[::9, 0], X[:3, 0] = np.nan, [np.inf, -np.inf, np.inf]
    monkeypatch.setattr(selection, "_from_copies", None)
    expected = np.transpose([by_fractions(x, weights, Q) for x in X.T])
    assert_array_equal(fs.nanquantile(X, Q, 0, weights=weights), expected)


def test_long_features_that_brackets_miss(rng, monkeypatch):
    X, weights = rng.normal(size=(60_000, 2)), rng.random(60_000)
    X[5, 1], weights[5] = np.nan, 1e200
    expected = np.transpose([by_fractions(x, weights, Q) for x in X.T])
    assert_array_equal(fs.nanquantile(X, Q, 0, weights=weights), expected)
    weights[5] = 0
    monkeypatch.setattr(selection, "edges_from", lambda *_: np.full((2, 1, 2), [1.0, 2.0]))
    expected = np.transpose([by_fractions(x, weights, Q) for x in X.T])
    assert_array_equal(fs.nanquantile(X, Q, 0, weights=weights), expected)


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("seed", range(24))
def test_any_array_with_a_weight_for_each_sample_or_value(seed):
    X, axis = awkward_array(seed)
    axis, rng = tuple(sorted(axis)), np.random.default_rng(seed)
    weights = rng.integers(1, 4, X.shape if seed % 2 else X.shape[axis[0]])
    each = weights if seed % 2 else np.expand_dims(weights, tuple(set(range(X.ndim)) - {axis[0]}))
    values, each = (
        np.moveaxis(a, axis, range(len(axis))).reshape(np.prod([X.shape[a] for a in axis]), -1).T
        for a in (
            np.ma.filled(np.ma.asarray(X).astype(float), np.nan),
            np.broadcast_to(each, X.shape),
        )
    )
    found = fs.nanquantile(X, Q, axis, weights=weights, dtype=float).reshape(len(Q), -1)
    assert_allclose(found.T[:50], list(map(repeated, values[:50], each)), rtol=1e-15)
    means = np.nansum(values * each, axis=1) / np.where(np.isnan(values), 0, each).sum(axis=1)
    assert_allclose(fs.Moments.of(X, axis, sample_weight=weights).mean.ravel(), means, rtol=1e-12)


def expected_of(name, x, weights):
    low, first, median, third, high = repeated(x, weights, [0.05, 0.25, 0.5, 0.75, 0.95])
    values = np.repeat(x, weights)
    return {
        "robust_scale": (x - median) / (third - first or 1),
        "mad": (x - median) / (repeated(abs(x - median), weights, [0.5])[0] or 1),
        "winsorize": x.clip(low, high),
        "scale": (x - np.nanmean(values)) / (np.nanstd(values) if np.nanstd(values) > 1e-12 else 1),
    }[name]


CALLS = {name: getattr(fs, name) for name in ("robust_scale", "winsorize", "scale")}
CALLS["mad"] = functools.partial(fs.robust_scale, spread="mad")


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("by_value", [False, True])
def test_scalers_whole_and_within_groups(name, order, by_value, panel, rng):
    X, labels = np.asarray(panel[0], order=order), panel[1].copy()
    labels[:3] = 100, 101, 102
    weights = rng.integers(1, 5, X.shape if by_value else len(X))
    each = np.broadcast_to(weights.T, X.T.shape).T
    for by in None, labels:
        result = CALLS[name](X, sample_weight=weights, by=by)
        for rows in [slice(None)] if by is None else [by == label for label in set(by)]:
            for j in np.flatnonzero(~np.isnan(X[rows]).all(axis=0)):
                assert_allclose(
                    result[rows, j], expected_of(name, X[rows, j], each[rows, j]), atol=1e-12
                )


def test_fits_estimators_and_unseen_groups(panel, rng):
    (X, labels), weights = panel, rng.integers(1, 5, 300)
    expected = fs.robust_scale(X, sample_weight=weights)
    assert_array_equal(
        fs.fit.robust(X, sample_weight=weights, rank_error=0.1).transform(X), expected
    )
    assert_array_equal(fs.RobustScaler().fit_transform(X, sample_weight=weights), expected)
    pooled = fs.fit.robust(X, sample_weight=weights, by=labels, unseen="pooled")
    assert_array_equal(pooled.transform(X, by=labels + 1000), expected)
    clipped = fs.Winsorizer().fit_transform(X, sample_weight=weights)
    assert_array_equal(clipped, fs.winsorize(X, sample_weight=weights))
    counts = np.nan_to_num(X).round() % 3
    options = {"with_centering": False, "sample_weight": weights}
    result = fs.robust_scale(sparse.csr_array(counts), **options)
    assert_array_equal(result.toarray(), fs.robust_scale(counts, **options))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_a_column_s_name(kind):
    frame = kind({"x": [1.0, 2, 9, None], "w": [1, 1, 3, None], "k": ["a"] * 4})
    assert fs.fit.robust(frame, sample_weight="w", by="k").center.tolist() == [[9]]
    assert fs.Moments.of(frame, sample_weight="w", columns="numeric").mean.tolist() == [6]
    scaled = fs.scale(frame, sample_weight="w", columns="numeric")
    assert scaled["w"].equals(frame["w"])
    step = functools.partial(fs.fit.robust, sample_weight="w")
    plan = fs.fit.plan(frame, {"numeric": step, "x": [fs.fit.maxabs, step]})
    assert plan.columns == ("x",)
    assert plan.transform(frame)["x"][2] == 0
    with pytest.raises(ValueError, match=r"lacks the columns \['v'\]"):
        fs.scale(frame, sample_weight="v")


@pytest.mark.parametrize("call", [*CALLS.values(), fs.fit.robust, fs.fit.winsor])
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], "Negative values in sample_weight"),
        ([1, np.inf, 1], "sample_weight contains infinity"),
        ([1, np.nan, 1], "sample_weight contains NaN for an observed value"),
        ([1, 1], r"sample_weight has shape \(2,\)"),
        ([0, 0, 0], "sample_weight is all zero"),
        ("w", "needs a frame"),
    ],
)
def test_bad_weights(call, weights, message):
    with pytest.raises(ValueError, match=message):
        call(np.arange(6.0).reshape(3, 2), sample_weight=weights)


@pytest.mark.parametrize("call", [fs.scale, fs.robust_scale, fs.fit.winsor])
def test_a_group_without_weight_is_named(call):
    with pytest.warns(RuntimeWarning, match="group 'b' have too little weight"):
        call([1, 2, 3, 4], by=list("aabb"), sample_weight=[1, 1, 0, 0])
    with pytest.raises(ValueError, match="nothing is learned"):
        fs.winsorize([1, 2], bounds=(0, 1), sample_weight=[1, 1])


def test_what_is_not_in_memory_is_refused():
    import dask.array as da

    X, weights = np.arange(8.0).reshape(4, 2), np.ones(4)
    for held in iter([X]), da.from_array(X, 2), fs.QuantileSketch.of(X):
        with pytest.raises(ValueError, match="need all the data in memory"):
            fs.fit.robust(held, sample_weight=weights)
    with pytest.raises(ValueError, match="Quantiles with weights need all the data in memory"):
        fs.nanquantile(da.from_array(X, 2), 0.5, 0, weights=weights)
    with pytest.raises(ValueError, match="infinity in feature 1"):
        fs.robust_scale([[1, 2], [3, np.inf]], sample_weight=[1, 1])


def test_routed_weights_reach_a_robust_scaler_only_on_request():
    import sklearn
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    X, weights = np.array([[1.0], [2], [9]]), np.array([1.0, 1, 3])
    with sklearn.config_context(enable_metadata_routing=True):
        asking = fs.RobustScaler().set_fit_request(sample_weight=True)
        for scaler, median in (fs.RobustScaler(), 2), (asking, 9):
            model = make_pipeline(scaler, Ridge().set_fit_request(sample_weight=True))
            assert model.fit(X, X[:, 0], sample_weight=weights)[0].center_ == median
