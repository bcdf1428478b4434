"""Box-Cox and Yeo-Johnson, against SciPy and mpmath."""

import functools

import dask.array as da
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn import preprocessing

import fastscale as fs
from tests.support import ulps

METHODS = ["box-cox", "yeo-johnson"]
SAMPLES = {
    "lognormal": lambda rng, n: rng.lognormal(1, 1.5, n),
    "gamma": lambda rng, n: rng.gamma(0.3, 2, n),
    "left-skewed": lambda rng, n: rng.beta(8, 1.5, n),
    "tied": lambda rng, n: rng.poisson(2, n) + 1.0,
    "tiny outlier": lambda rng, n: np.append(rng.normal(1000, 100, n), 1e-300),
    "huge outlier": lambda rng, n: np.append(rng.normal(10, 1, n), 1e30),
    "every magnitude": lambda rng, n: 10 ** rng.uniform(-200, 20, n),
    "two-signed": lambda rng, n: rng.gamma(2, 3, n) - 4,
    "negative": lambda rng, n: -rng.lognormal(2, 1, n),
    "mostly zero": lambda rng, n: rng.normal(1, 2, n) * (np.arange(n) % 3 == 0),
}


def exact_power(x, lmbda, method):
    x, lmbda = mpmath.mpf(float(x)), mpmath.mpf(lmbda)
    t = mpmath.log(x) if method == "box-cox" else mpmath.sign(x) * mpmath.log1p(abs(x))
    rate = lmbda - 2 if x < 0 else lmbda
    return t, mpmath.expm1(rate * t) / rate if rate else t


@mpmath.workdps(400)
def exact_standardized(x, lmbda, method):
    """Return the log-likelihood, and the standardised values."""
    t, y = zip(*(exact_power(value, lmbda, method) for value in x), strict=True)
    if x.min() > 100 or x.max() < -100:  # Leave out the constant, which swamps any precision.
        rate = mpmath.mpf(lmbda) - 2 * bool(x[0] < 0)
        y = [mpmath.exp(rate * value) / rate for value in t]
    mean = mpmath.fsum(y) / len(y)
    variance = mpmath.fsum((value - mean) ** 2 for value in y) / len(y)
    likelihood = (lmbda - mpmath.mpf(1)) * mpmath.fsum(t) - len(y) * mpmath.log(variance) / 2
    return likelihood, [float((value - mean) / mpmath.sqrt(variance)) for value in y]


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("n", [12, 40_000])
@pytest.mark.filterwarnings("ignore::RuntimeWarning:scipy")
def test_lambda_is_scipy_s(rng, name, n):
    x = SAMPLES[name](rng, n)
    pieces = [fs.PowerProfile.of(piece) for piece in np.array_split(x, 9)]
    for method in METHODS[int(x.min() <= 0) :]:
        expected = stats.boxcox(x)[1] if method == "box-cox" else stats.yeojohnson(x)[1]
        for source in x, functools.reduce(fs.PowerProfile.merge, pieces):
            assert_allclose(
                fs.fit.power(source, method=method, standardize=False).lambdas, expected, 0, 1e-5
            )
        z = fs.power_transform(x, method)
        assert_allclose([z.mean(), z.std()], [0, 1], atol=1e-7)


EXTREMES = {
    "bunched": lambda rng: 1e12 + rng.gamma(2, 1, 30),
    "bunched and negative": lambda rng: -3000 - rng.gamma(2, 5, 30),
    "tiny": lambda rng: rng.gamma(2, 1, 30) * 1e-200,
    "huge": lambda rng: rng.gamma(2, 1, 30) * 1e300,
    "huge of both signs": lambda rng: rng.normal(size=30) * 1e200,
    "one of the other sign": lambda rng: np.append(rng.normal(1000, 1, 60), -1),
    "ordinary": lambda rng: rng.gamma(2, 1, 30),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_lambda_is_the_true_maximum(rng, name):
    x = EXTREMES[name](rng)
    for method in METHODS[int(x.min() <= 0) :]:
        fitted = fs.fit.power(x, method=method)
        lmbda = float(fitted.lambdas)
        best, expected = exact_standardized(x, lmbda, method)
        for nudge in -1e-6, 1e-6:
            assert exact_standardized(x, lmbda * (1 + nudge), method)[0] < best
        assert_allclose(fitted.transform(x), expected, atol=1e-10)
        assert_allclose(fitted.inverse_transform(fitted.transform(x))[:30], x[:30], rtol=1e-9)


@pytest.mark.parametrize("lmbda", [0, 1e-300, 1e-9, -1e-9, 0.5, 1, 2, 2 - 1e-12, -3.7])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_fixed_lambda_is_accurate(rng, lmbda, dtype):
    x = np.concatenate([rng.lognormal(0, 1, 50), 1 + rng.normal(0, 1e-6, 20)]).astype(dtype)
    limit = 1 if dtype == np.float32 else 16
    for method, call, values in ("box-cox", fs.boxcox, x), ("yeo-johnson", fs.yeojohnson, x - 1):
        with mpmath.workdps(40):
            expected = np.array([float(exact_power(value, lmbda, method)[1]) for value in values])
        assert call(values, lmbda).dtype == dtype
        assert ulps(call(values, lmbda), expected) <= limit
    assert_allclose(fs.inv_boxcox(fs.boxcox(x, lmbda, dtype=float), lmbda), x, rtol=1e-11)


@pytest.mark.filterwarnings("ignore:Some values lie outside")
def test_special_values_and_broadcasting_are_scipy_s():
    x = np.array([0, -1, np.inf, -np.inf, np.nan, 1, 2, 1e-320, 1e308, 271.0, -0.5, -2])[:, None]
    lambdas = np.array([0, 0.5, -0.5, 2, 127, np.nan])
    assert_allclose(fs.boxcox(x, lambdas), special.boxcox(x, lambdas), rtol=1e-12)
    assert_allclose(fs.inv_boxcox(x, lambdas), special.inv_boxcox(x, lambdas), rtol=1e-12)
    assert isinstance(fs.boxcox(2, 0.5), np.float64)


def test_lambda_for_each_feature(rng):
    X = rng.lognormal(size=(300, 2, 3))
    for ours, theirs in (fs.boxcox, stats.boxcox), (fs.yeojohnson, stats.yeojohnson):
        result, lambdas = ours(X)
        expected, lmbda = theirs(X[:, 1, 2])
        assert_allclose(lambdas[1, 2], lmbda, atol=1e-6)
        assert_allclose(result[:, 1, 2], expected, rtol=1e-6)
        assert_array_equal(ours(X, lambdas), result)


def test_alpha_and_optimizer(rng):
    x = rng.gamma(3, 1, 200)
    assert_allclose(fs.boxcox(x, alpha=0.05)[2], stats.boxcox(x, alpha=0.05)[2], atol=1e-7)

    def bounded(function):
        assert_allclose(function(0.7), -stats.boxcox_llf(0.7, x), rtol=1e-12)
        return optimize.minimize_scalar(function, bounds=(2, 3), method="bounded")

    assert_allclose(fs.boxcox(x, optimizer=bounded)[1], stats.boxcox(x, optimizer=bounded)[1])
    for optimizer, cause in (1, "callable"), (lambda function: 1, "attribute `x`"):
        with pytest.raises(ValueError, match=cause):
            fs.boxcox(x, optimizer=optimizer)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("sign", [1, -1])
def test_lambda_is_limited_as_scipy_limits_it(dtype, sign):
    years = np.array(
        [1961, 1988, 2004, 2011, 2014, 2016, 2017, 2019, 2020, 2021, 2022, 2023], dtype
    )
    x = years**sign
    with pytest.warns(UserWarning, match="optimal lambda"):
        expected = stats.boxcox(x)[1]
    with pytest.warns(UserWarning, match="optimal lambda"):
        result = fs.power_transform(x, "box-cox", standardize=False)
    with pytest.warns(UserWarning, match="optimal lambda"):
        assert_allclose(fs.boxcox(x)[1], expected, rtol=1e-6)
    assert np.isfinite(result).all()
    # SciPy 1.14 stops short of its limit in float32, so the float64 one is rescaled.
    own, double = (np.log(float(f.max) * float(f.eps)) for f in map(np.finfo, (dtype, float)))
    limit = stats.yeojohnson(years.astype(float))[1] * own / double
    assert_allclose(fs.yeojohnson(sign * years)[1], 1 + sign * (limit - 1), rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "x", "cause"),
    [
        (fs.boxcox, [1, 0, 2], "must be positive"),
        (fs.boxcox, [2, 2], "must not be constant"),
        (fs.boxcox, [1, np.nan, 2], "finite"),
        (fs.yeojohnson, [1, np.inf], "must be finite"),
        (fs.yeojohnson, [1j], "Complex"),
    ],
)
def test_scipy_s_errors(call, x, cause):
    with pytest.raises(ValueError, match=cause):
        call(x)


def test_box_cox_points_to_yeo_johnson():
    X = np.array([[1.0, 2], [3, 0]])
    for call in (
        lambda: fs.fit.power(X, method="box-cox"),
        lambda: fs.fit.power(X + 1, method="box-cox").transform(X),
    ):
        with pytest.raises(ValueError, match=r"feature 1.*Yeo-Johnson"):
            call()


def test_inverse_outside_the_image_warns(rng):
    fitted = fs.fit.power(rng.pareto(2, (500, 2)) + 1, method="box-cox")
    with pytest.warns(UserWarning, match="column 1 lie outside"):
        assert_array_equal(np.isnan(fitted.inverse_transform([[0, 1e6]])), [[False, True]])
    with pytest.warns(RuntimeWarning, match="outside the image"):
        assert np.isnan(fs.inv_boxcox(-3, 0.5))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(300_000, 2), (40, 300)])
def test_power_transform_matches_sklearn(rng, order, shape):
    X = np.asarray(rng.gamma(2, 2, shape) - 1, order=order)
    X[rng.random(shape) < 0.05] = np.nan
    assert_allclose(fs.power_transform(X), preprocessing.power_transform(X), atol=2e-6)
    narrow = X.astype("f4")
    fitted = fs.fit.power(narrow)
    assert ulps(fitted.transform(narrow), fitted.transform(narrow.astype(float))) <= 4


@pytest.mark.parametrize("kind", ["wide", "hidden", "sorted", "missing"])
def test_a_profile_keeps_sums_where_its_sample_misleads(rng, kind):
    x = rng.lognormal(size=409_600)
    if kind == "wide":
        x = 10 ** rng.uniform(-300, 300, len(x))
    elif kind == "sorted":
        x.sort()
    else:
        x[::51] = 1.0 if kind == "hidden" else np.nan  # All that the sample sees.
    profile = fs.PowerProfile.of(x)
    assert profile.weights.sum() == pytest.approx(profile.count)
    for power in 1, 2, 3:
        expected = np.nansum((np.log(x) + 1000) ** power)
        assert np.nansum(profile.weights * (np.log(profile.points) + 1000) ** power) == (
            pytest.approx(expected, rel=1e-8)
        )


def test_a_profile_s_tables_may_lie_in_either_order(rng):
    profile = fs.PowerProfile.of(rng.lognormal(size=(5000, 3)))
    turned = profile._replaced(points=profile.points.copy("F"), weights=profile.weights.copy("F"))
    for first, second in (turned, profile), (turned.merge(turned), profile.merge(profile)):
        assert_array_equal(fs.fit.power(first).lambdas, fs.fit.power(second).lambdas)


@pytest.mark.parametrize("dtype", ["f8", "f4", ">f8"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [1536, 1537, 50_001])
def test_a_profile_leaves_out_missing_values(rng, rows, order, dtype):
    X = rng.lognormal(size=(rows, 11)) * rng.choice([1, -1, np.nan, -np.nan], (rows, 11))
    X[:, 0], X[:-1, 1], X[-1, 1], X[::2, 2] = np.nan, np.nan, 7, -0.0
    X = X.astype(dtype, order)
    profile, wide = fs.PowerProfile.of(X), X.astype(float)
    assert_array_equal(profile.count, np.isfinite(X).sum(axis=0))
    assert_array_equal([profile.min, profile.max], [np.fmin.reduce(X), np.fmax.reduce(X)])
    for power in 0, 1, 2, 3:
        sums = np.nansum(profile.weights * np.abs(profile.points) ** power, axis=1)
        assert_allclose(sums, np.nansum(np.isfinite(X) * np.abs(wide) ** power, axis=0), 1e-10)
    X[-1, 9] = -np.inf
    with pytest.raises(ValueError, match="infinity in feature 9"):
        fs.PowerProfile.of(X)


@pytest.mark.parametrize("name", ["boxcox", "yeojohnson"])
@pytest.mark.parametrize("holder", [np.asarray, lambda X: da.from_array(X, chunks=(7, 2))])
def test_nan_policy(rng, name, holder):
    X, ours, theirs = rng.lognormal(size=(40, 2)), getattr(fs, name), getattr(stats, name)
    X[3, 0] = np.nan
    (first, its_lambda), (second, other_lambda) = theirs(np.delete(X[:, 0], 3)), theirs(X[:, 1])
    y, lambdas = ours(holder(X), nan_policy="omit")
    assert_allclose(lambdas, [its_lambda, other_lambda], atol=1e-5)
    assert_allclose(y, np.transpose([np.insert(first, 3, np.nan), second]), atol=1e-4)
    y, lambdas = ours(holder(X), nan_policy="propagate")
    assert_allclose(lambdas, [np.nan, other_lambda], atol=1e-5)
    assert_allclose(y, np.transpose([np.full(40, np.nan), second]), atol=1e-4)
    for policy in None, "omit", "propagate":
        assert np.isnan(np.asarray(ours(holder(X), 0.5, nan_policy=policy))).sum() == 1
    for options in {}, {"nan_policy": "raise"}, {"lmbda": 0.5, "nan_policy": "raise"}:
        with pytest.raises(ValueError, match="nan values"):
            np.asarray(ours(holder(X), **options))
    with pytest.raises(ValueError, match="nan_policy"):
        ours(X, nan_policy="skip")


def test_nan_policy_reaches_the_interval():
    x = [1, 2, np.nan, 7, 3]
    assert np.isnan(fs.boxcox(x, alpha=0.1, nan_policy="propagate")[2]).all()
    expected = stats.boxcox([1, 2, 7, 3], alpha=0.1)[2]
    assert_allclose(fs.boxcox(x, alpha=0.1, nan_policy="omit")[2], expected, atol=1e-5)
