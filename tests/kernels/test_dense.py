"""Very many features of a few values each, which run all their steps in the cache."""

from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from tests.support import ORACLES, ulps

RULES = {
    "scale": fs.fit.standard,
    "minmax_scale": fs.fit.minmax,
    "maxabs_scale": fs.fit.maxabs,
    "mean_normalize": fs.fit.mean_range,
}
either_order = pytest.mark.parametrize("order", "CF")


def short(rng, rows, order, dtype="f8"):
    return np.asarray(rng.normal(5, 1, (rows, 600_000 // rows + 1)), dtype, order)


@pytest.mark.parametrize("shape", [(3, 200_001), (100_001, 5), (7, 11, 9001)])
@either_order
def test_many_short_features(rng, shape, order):
    X = np.asarray(rng.normal(5, 1, shape), order=order)
    axis = int(np.argmin(shape))
    for name in "scale", "minmax_scale", "maxabs_scale", "mean_normalize":
        assert_allclose(getattr(fs, name)(X, axis=axis), ORACLES[name](X, axis), atol=1e-10)
    X[2, 4] = np.inf
    with pytest.raises(ValueError, match=r"infinity in feature \(?[24]"):
        fs.scale(X, axis=axis)


@pytest.mark.parametrize("shape", [(1, 600_001), (3, 200_001), (1001, 601), (7, 11, 9001)])
@either_order
def test_short_features_with_gaps(rng, shape, order):
    X = np.asarray(rng.normal(5, 1, shape), order=order)
    X[rng.random(shape) < 0.2] = np.nan
    axis = int(np.argmin(shape))
    for name in RULES:
        assert_allclose(getattr(fs, name)(X, axis=axis), ORACLES[name](X, axis), atol=1e-10)
    X[0, 4] = np.inf
    for name in RULES:
        with pytest.raises(ValueError, match=r"infinity in feature \(?[04]"):
            getattr(fs, name)(X, axis=axis)


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("rows", [5, 200])
@either_order
def test_hard_features_get_what_a_fitted_map_gives(rng, name, rows, order):
    X = short(rng, rows, order)
    X[:, 0], X[:, 1], X[:, 2], X[1:, 3] = 0.1, 0, np.nan, np.nan
    X[:, 4] = np.where(np.arange(rows) % 2, 0.3, 0.1 + 0.2)
    X[:, 5] *= 1e-30
    X[0, 6] = 1e9
    for place, unit in enumerate([1e-320, 1e-160, 1e160, 1e307], start=1):
        X[:, place * X.shape[1] // 5] *= unit
    assert_array_equal(getattr(fs, name)(X), RULES[name](X).transform(X))


@pytest.mark.parametrize("rows", [9, 250])
@either_order
def test_features_far_from_zero_keep_their_digits(rng, rows, order):
    steps = short(rng, rows, order).round(2)
    X = steps + 1e12
    Z = fs.scale(X)
    assert_allclose(Z, ORACLES["scale"](X - 1e12), atol=1e-13)
    assert_allclose(Z.std(axis=0), 1, 1e-14)


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("dtype", ["f4", "f2", ">i2"])
@either_order
def test_narrow_results_are_the_float64_answer(rng, name, dtype, order):
    X = (100 * short(rng, 16, order)).astype(dtype)
    result = getattr(fs, name)(X, dtype="f2" if dtype == "f2" else "f4")
    assert ulps(result, ORACLES[name](X)) <= 1


@pytest.mark.parametrize("ddof", [0, 1, 1.0, 2.5])
@either_order
def test_ddof(rng, ddof, order):
    X = short(rng, 6, order)
    expected = (X - X.mean(axis=0)) / X.std(axis=0, ddof=ddof)
    assert_allclose(fs.scale(X, ddof=ddof), expected, atol=1e-12)
    assert_allclose(fs.zscore(X, ddof=ddof), expected, atol=1e-12)
    X[1:, 7] = np.nan
    with pytest.warns(RuntimeWarning, match="feature 7 .* ddof") if ddof else nullcontext():
        assert np.isnan(fs.scale(X, ddof=ddof, copy=False)[0, 7]) == (ddof > 0)


def test_options_hold(rng):
    X = short(rng, 6, "C")
    assert_allclose(fs.scale(X, with_mean=False), X / X.std(axis=0))
    assert_allclose(fs.scale(X, with_std=False), X - X.mean(axis=0), atol=1e-14)
    ranged = fs.minmax_scale(X, (-2, 3))
    assert set(ranged.min(axis=0)) == {-2}
    assert set(ranged.max(axis=0)) == {3}
    assert set(fs.minmax_scale(X.astype("f4")).max(axis=0)) == {1}


@either_order
def test_zscore_keeps_scipy_rules(rng, order):
    X = short(rng, 6, order)
    X[2, 10], X[3, 50_000] = np.nan, np.inf
    assert list(np.flatnonzero(np.isnan(fs.zscore(X)).all(axis=0))) == [10, 50_000]
    omitted = fs.zscore(X, nan_policy="omit")
    assert np.isnan(omitted).sum() == 1 + 6
    assert_allclose(omitted[:, :99], ORACLES["scale"](X[:, :99]), atol=1e-12)
    with pytest.raises(ValueError, match="nan values in feature 10"):
        fs.zscore(X, nan_policy="raise")
    X[:, -1] = 0.1
    for policy in "propagate", "omit":
        with pytest.warns(RuntimeWarning, match="Precision loss"):
            assert np.isnan(fs.zscore(X, nan_policy=policy)[:, -1]).all()


@either_order
def test_same_bits_with_any_number_of_threads(rng, order):
    X = short(rng, 12, order)
    X[:, 999] *= 1e200
    results = []
    for threads in 1, 2, 5:
        fs.set_num_threads(threads)
        results.append(fs.scale(X))
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


@pytest.mark.parametrize("rows", [*range(1, 19), 31, 32, 33, 40, 41, 127, 129, 200, 201])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@either_order
def test_every_order_statistic(rng, rows, dtype, order):
    X = np.asarray(rng.normal(size=(rows, 5003)).round(1), dtype, order)
    q = np.linspace(0, 1, 2 * rows + 1)
    assert_array_equal(fs.nanquantile(X, q, axis=0), np.quantile(X.astype("f8"), q, axis=0))


@pytest.mark.parametrize("axis", [0, 1, 2, (0, 2), (1, 2)])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_quantiles_with_gaps_along_any_axis(rng, axis, dtype):
    shape = np.array([70, 70, 70])
    shape[np.atleast_1d(axis)] = 6 if np.isscalar(axis) else 4
    shape[np.argmax(shape)] = 70 if np.isscalar(axis) else 4900
    X = rng.normal(0, 50, shape).astype(dtype)
    if dtype != "i2":
        X[rng.random(shape) < 0.15] = np.nan
    assert_allclose(
        fs.robust_scale(X, axis=axis, dtype="f8"), ORACLES["robust_scale"](X, axis), atol=1e-10
    )


@pytest.mark.parametrize("infinity", [np.inf, -np.inf])
@pytest.mark.parametrize("neighbour", [1.0, np.nan])
@either_order
def test_sorting_finds_infinity(rng, infinity, neighbour, order):
    X = short(rng, 7, order)
    X[2:4, 12_345] = infinity, neighbour
    with pytest.raises(ValueError, match="infinity in feature 12345"):
        fs.robust_scale(X)
