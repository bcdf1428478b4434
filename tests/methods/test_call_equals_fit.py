"""A one-shot call gives the bits of its fit and transform, whatever schedule each of them takes."""

import functools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from fastscale._kernels.dense.layout import SHORT_COLUMN, SHORT_RUN
from fastscale._kernels.dense.loops import LONGEST_TRANSPOSED
from tests.support import ORACLES, awkward_array

LINEAR = [
    (fs.scale, fs.fit.standard, {}),
    (fs.scale, fs.fit.standard, {"ddof": 0.5, "with_mean": False}),
    (fs.scale, fs.fit.standard, {"with_std": False}),
    (fs.minmax_scale, fs.fit.minmax, {}),
    (fs.minmax_scale, fs.fit.minmax, {"feature_range": (-1, 3)}),
    (fs.maxabs_scale, fs.fit.maxabs, {}),
    (fs.mean_normalize, fs.fit.mean_range, {}),
    (fs.robust_scale, fs.fit.robust, {"unit_variance": True}),
    (fs.winsorize, fs.fit.winsor, {"sigmas": 1}),
    (fs.scale, fs.fit.standard, {"clip": 1.5}),
    (fs.squash_scale, fs.fit.squash, {}),
    (fs.asinh, fs.fit.asinh, {"cofactor": 5}),
]
#: The lengths on both sides of each change of schedule.
LENGTHS = [1, 2, 3, 8, 13, 1000]
LENGTHS += [n + k for n in (LONGEST_TRANSPOSED, SHORT_COLUMN, SHORT_RUN) for k in (0, 1)]


def hard_table(seed):
    """Return a table whose features have gaps, offsets, outliers, no spread and extreme units."""
    rng = np.random.default_rng(seed)
    rows = LENGTHS[seed % len(LENGTHS)]
    X = rng.normal(size=(rows, max(rng.choice([100, 9000, 1_100_000]) // rows, 2)))
    kinds = rng.integers(40, size=X.shape[1])
    X[:, kinds == 0], X[:, kinds == 1] = 0.1, np.nan
    X[:, kinds == 2] += 1e13
    X[np.ix_(rows * np.array([1, 3, 5]) // 6, kinds == 3)] = 1e7
    X[rng.random(X.shape) < rng.choice([0, 0.1])] = np.nan
    if seed % 5 == 4:
        return X.astype("f4", rng.choice(["C", "F"]))
    X[:, kinds == 4] *= 1e300
    X[:, kinds == 5] *= 1e-300
    return np.asarray(X, order=rng.choice(["C", "F"]))


@pytest.mark.parametrize("seed", range(4 * len(LENGTHS)))
def test_same_bits_at_every_length(seed):
    X = hard_table(seed)
    for function, fit, options in LINEAR:
        expected = fit(X, **options).transform(X)
        assert_array_equal(function(X, **options), expected, strict=True)
        assert_array_equal(function(X.copy("K"), copy=False, **options), expected)
    assert_array_equal(fs.StandardScaler().fit_transform(X), fs.scale(X))
    with warnings.catch_warnings(action="ignore"):
        scores = fs.zscore(X, nan_policy="omit")
    assert_array_equal(scores[~np.isnan(scores)], fs.scale(X)[~np.isnan(scores)])


@pytest.mark.parametrize("seed", range(100, 118))
def test_same_bits_for_any_array_and_axes(seed):
    X, axis = awkward_array(seed)
    axis = axis if seed % 2 else int(np.argmin(X.shape))
    function, fit, options = LINEAR[seed % len(LINEAR)]
    expected = fit(X, axis=axis, **options).transform(X)
    assert_array_equal(function(X, axis=axis, **options), expected, strict=True)


@pytest.mark.parametrize("shape", [(4, 9000), (300, 20), (30_000, 3)])
def test_same_bits_for_the_other_methods(rng, shape):
    X = rng.uniform(2, 50, shape)
    pairs = [(fs.log_scale, fs.fit.log), (fs.power_transform, fs.fit.power)]
    pairs += [
        [functools.partial(f, n_quantiles=4) for f in (fs.quantile_transform, fs.fit.quantile)]
    ]
    for function, fit in pairs:
        assert_array_equal(function(X), fit(X).transform(X))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [5, 200, 3000])
def test_a_feature_s_bits_do_not_depend_on_its_neighbours(rng, order, rows):
    X = np.asarray(rng.normal(5, 1, (rows, 300)), order=order)
    expected = fs.scale(X)
    X[:, 1::2] *= 1e200
    result = fs.scale(X)
    assert_array_equal(result[:, ::2], expected[:, ::2])
    assert_allclose(result, expected, atol=1e-13)


@pytest.mark.parametrize("shape", [(3, 999, 5), (2, 7, 2), (5, 9, 6)])
def test_turned_runs_that_span_two_axes(rng, shape):
    X = rng.normal(size=shape)
    assert_allclose(fs.scale(X, axis=(0, 2)), ORACLES["scale"](X, (0, 2)), atol=1e-12)
    assert_allclose(fs.softmax(X, axis=(0, 2)).sum(axis=(0, 2)), 1)
