"""Exact quantiles, and the scalers that are built on quantiles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import preprocessing

import fastscale as fs
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.order import selection
from tests.support import awkward_array, extra_memory, ulps


def patterns(rng, n):
    """Return columns that mislead a sample, or fill a buffer."""
    rising, noise = np.arange(n, dtype=float), rng.normal(size=n)
    columns = [rising, -rising, rising % 64, rising % 2, noise, 1e12 + noise, np.full(n, 0.1)]
    columns += [noise * (rng.random(n) < 0.05), np.round(noise), rng.standard_cauchy(n)]
    columns += [np.where(rng.random(n) < share, noise, np.nan) for share in (0.5, 0.001)]
    return np.stack(columns, axis=1)


@pytest.mark.parametrize("q", [0.5, [0.25, 0.5, 0.75], [1, 0, 0.001, 0.999], np.linspace(0, 1, 41)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_nanquantile_equals_numpy(rng, q, order, dtype):
    X = np.asarray(patterns(rng, 100_003), dtype, order)
    before = X.copy()
    result = fs.nanquantile(X, q, axis=0)
    assert result.dtype == np.nanquantile(X[:, :2], q, axis=0).dtype
    assert_array_equal(result, np.nanquantile(X.astype(float), q, axis=0).astype(result.dtype))
    assert_array_equal(X, before)


@pytest.mark.parametrize("seed", range(100, 125))
@pytest.mark.filterwarnings("ignore:All-NaN")
def test_nanquantile_of_any_array(seed):
    X, axis = awkward_array(seed)
    plain, q = (
        np.ma.filled(np.ma.asarray(X).astype(float), np.nan),
        np.array([[0.1, 0.37], [0.9, 1]]),
    )
    for axes in axis, None:
        expected = np.array([np.nanquantile(plain, row, axis=axes, keepdims=True) for row in q])
        assert_array_equal(fs.nanquantile(X, q, axes, keepdims=True), expected, strict=True)


def test_many_quantiles_of_one_long_feature_need_no_copy(rng):
    x, q = rng.normal(size=4_000_000), np.linspace(0, 1, 200)
    assert_array_equal(fs.nanquantile(x, q), np.quantile(x, q))
    assert extra_memory(lambda: fs.nanquantile(x, q)) < 0.25 * x.nbytes


@pytest.mark.parametrize("shape", [(60_000, 3, 5, 5), (250, 3, 80, 80)])
def test_quantiles_of_image_channels_need_no_copy(rng, shape):
    images, q, axis = rng.normal(size=shape), [0.25, 0.5, 0.75], (0, 2, 3)
    assert_array_equal(fs.nanquantile(images, q, axis), np.quantile(images, q, axis))
    assert extra_memory(lambda: fs.nanquantile(images, q, axis)) < 0.25 * images.nbytes


@pytest.mark.parametrize(
    "lie", [lambda s: s + 1, np.zeros_like, lambda s: s * 50, lambda s: s * np.nan]
)
def test_a_misleading_sample_costs_only_time(rng, monkeypatch, lie):
    take = selection.sample_of
    monkeypatch.setattr(selection, "sample_of", lambda *given: Dense(lie(take(*given).values), 1))
    X, q = rng.normal(size=(50_000, 2)), [0.25, 0.5, 0.75]
    assert_array_equal(fs.nanquantile(X, q, axis=0), np.quantile(X, q, axis=0))


def test_nanquantile_edges():
    assert fs.nanquantile([-1.7e308, 1.7e308], 0.5) == 0
    assert isinstance(fs.nanquantile([1, 2], 0.5), np.float64)
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        assert_array_equal(fs.nanquantile([[1, np.nan]], 0.5, axis=0), [1, np.nan])
    for q in -0.1, 1.1, np.nan:
        with pytest.raises(ValueError, match=r"range \[0, 1\]"):
            fs.nanquantile([1, 2], q)


@pytest.mark.parametrize(
    "name", ["robust_scale", "winsorize", "quantile_transform", "quantile_normalize"]
)
@pytest.mark.parametrize("rows", [1200, 120_000])
def test_an_unobserved_feature_stays_nan(rng, name, rows):
    X = rng.normal(size=(rows, 3))
    X[:, 1] = np.nan
    assert_array_equal(np.isnan(getattr(fs, name)(X)), np.isnan(X))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"unit_variance": True, "quantile_range": (10, 80)},
        {"with_centering": False},
        {"with_scaling": False},
    ],
)
def test_robust_scale_of_flights_matches_sklearn(flights, options):
    expected = preprocessing.robust_scale(flights, **options)
    assert_allclose(fs.robust_scale(flights, **options), expected, rtol=1e-13)


@pytest.mark.parametrize("ends", [(75, 25), (-1, 50), (0, 101)])
def test_bad_quantile_range(ends):
    with pytest.raises(ValueError, match="Invalid quantile range"):
        fs.robust_scale([1, 2], quantile_range=ends)


def test_winsorize_sides(rng):
    X = rng.standard_t(3, (2000, 3))
    mean, std = X.mean(axis=0), X.std(axis=0)
    assert_allclose(fs.winsorize(X, sigmas=2), X.clip(mean - 2 * std, mean + 2 * std))
    assert_allclose(fs.winsorize(X, sigmas=(1, None)), X.clip(mean - std, None))
    fitted = fs.fit.winsor(X, quantiles=(None, 0.9))
    assert_array_equal(fitted.transform(X * 9), (X * 9).clip(None, np.quantile(X, 0.9, axis=0)))


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
@pytest.mark.parametrize("n_quantiles", [1, 2, 33, 1000, 1500])
@pytest.mark.parametrize("order", "CF")
def test_quantile_map_matches_sklearn(rng, distribution, n_quantiles, order):
    X = np.asarray(rng.lognormal(size=(30_000, 5)), order=order)
    X[rng.random(X.shape) < 0.05] = np.nan
    options = {"n_quantiles": n_quantiles, "output_distribution": distribution}
    options |= {"subsample": 5000, "random_state": 7}
    ours, theirs = (
        fs.QuantileTransformer(**options).fit(X).to_map(),
        preprocessing.QuantileTransformer(**options).fit(X),
    )
    assert_allclose(ours.quantiles, theirs.quantiles_, rtol=1e-12)
    if n_quantiles > 1:
        assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-9)
    Z = rng.normal(0.5, 2.5, (2000, 5))
    assert_allclose(ours.inverse_transform(Z), theirs.inverse_transform(Z), rtol=1e-9)
    narrow = X.astype("f4")
    assert ulps(ours.transform(narrow), ours.transform(narrow.astype(float))) <= 1


def test_quantile_transform_of_flights_matches_sklearn(flights):
    # Rounding moves scikit-learn's quantiles in and out of a tie, by one step of 1 / 999.
    expected = preprocessing.quantile_transform(flights, random_state=0)
    ours = fs.QuantileTransformer(subsample=100_000, random_state=0).fit_transform(flights)
    assert_allclose(ours, expected, atol=1 / 999)


def test_the_fit_and_the_function_do_not_follow_the_installed_sklearn(rng):
    with pytest.warns(UserWarning, match="n_quantiles"):
        assert_allclose(fs.fit.quantile([0, 1, 10]).transform([0.5, 5]), [0.25, 13 / 18])
    X, p = rng.lognormal(size=(3000, 2)), np.linspace(0, 1, 50)
    knots = np.quantile(X[np.random.RandomState(4).permutation(3000)[:500]], p, axis=0)
    result = fs.quantile_transform(X, n_quantiles=50, subsample=500, random_state=4)
    assert_allclose(result[:, 1], np.interp(X[:, 1], knots[:, 1], p), atol=1e-12)


def test_an_unseeded_sample_is_drawn_directly_and_evenly():
    X = np.repeat(np.arange(200, dtype="u1"), 100_000)
    assert extra_memory(lambda: fs.fit.quantile(X)) < X.nbytes / 2
    assert_allclose(fs.fit.quantile(X).quantiles, np.linspace(0, 199, 1000), atol=3)


@pytest.mark.parametrize("exponent", [-900, -40, 1023])
def test_quantile_map_ignores_the_unit(rng, exponent):
    X = rng.uniform(-1.9, 1.9, (400, 2))
    for n in 2, 400:
        options = {"n_quantiles": n, "output_distribution": "normal"}
        fitted = fs.fit.quantile(np.ldexp(X, exponent), **options)
        result = fitted.transform(np.ldexp(X, exponent))
        assert_allclose(result, fs.quantile_transform(X, **options), atol=1e-12)
        assert_allclose(np.ldexp(fitted.inverse_transform(result), -exponent), X, atol=1e-12)


def test_subsample_does_not_depend_on_memory_order(rng):
    X, options = rng.normal(size=(30, 2, 50)), {"axis": (0, 2), "n_quantiles": 9, "subsample": 99}
    first, second = (
        fs.fit.quantile(A, random_state=1, **options) for A in (X, np.asfortranarray(X))
    )
    assert_array_equal(first.quantiles, second.quantiles)


@pytest.mark.parametrize("shape", [(1, 4), (40, 6), (3000, 200)])
@pytest.mark.parametrize("order", "CF")
def test_quantile_normalize(rng, shape, order):
    X = np.asarray(np.round(rng.lognormal(size=shape), 2), order=order)
    first, last = (stats.rankdata(X, method, axis=0).astype(int) for method in ("min", "max"))
    for target in None, rng.normal(size=len(X)):
        ordered = np.sort(X, axis=0).mean(axis=1) if target is None else np.sort(target)
        sums = np.append(0, np.cumsum(ordered))
        expected = (sums[last] - sums[first - 1]) / (last - first + 1)
        assert_allclose(fs.quantile_normalize(X, target=target), expected, atol=1e-10)
        assert_allclose(fs.quantile_normalize(X.T, target=target, axis=1), expected.T, atol=1e-10)


@pytest.mark.parametrize("spread", [1, 1e-6, 1e-9, 1e-13])
@pytest.mark.parametrize("center", [1, -1, 0])
def test_quantile_normalize_ranks_values_that_differ_in_their_last_bits(rng, spread, center):
    X = center + spread * rng.normal(size=(5000, 12))
    X[:40] = rng.choice([0.0, -0.0, 5e-324, -5e-324, 1.7976931348623157e308], (40, 12))
    ranks = fs.quantile_normalize(X, target=np.arange(1, 5001))
    assert_allclose(ranks, stats.rankdata(X, axis=0), rtol=1e-13)


def test_winsorize_by_unequal_sigmas(rng):
    x = rng.normal(size=500)
    assert_allclose(
        fs.winsorize(x, sigmas=(0.5, 2)), x.clip(*x.mean() + x.std() * np.array([-0.5, 2]))
    )


@pytest.mark.parametrize("n_quantiles", [2, 1000, 3000])
@pytest.mark.parametrize("order", "CF")
def test_a_map_finds_crowded_knots_in_a_wide_table(rng, n_quantiles, order):
    powers = np.linspace(1, 30, 70)  # The higher, the more knots crowd near 0.
    X, later = (np.asarray(rng.random((n, 70)) ** powers, order=order) for n in (3000, 700))
    fitted = fs.fit.quantile(X, n_quantiles=n_quantiles)
    pairs = zip(later.T, fitted.quantiles.T, strict=True)
    expected = np.transpose([np.interp(x, knots, fitted.references) for x, knots in pairs])
    assert_allclose(fitted.transform(later), expected, atol=1e-13)
    assert_allclose(fitted.transform(later, dtype="f2"), expected, atol=1e-3)
    assert_array_equal(fitted.transform(later[:3]), fitted.transform(later)[:3])
