"""Inputs on which scikit-learn, SciPy or qnorm go wrong, through functions and estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs

CLASSES = {
    "scale": "StandardScaler",
    "minmax_scale": "MinMaxScaler",
    "normalize": "Normalizer",
    "power_transform": "PowerTransformer",
    "quantile_transform": "QuantileTransformer",
}


def column(values, dtype=np.float64):
    return np.array(values, dtype)[:, None]


@pytest.fixture(params=["function", "estimator"])
def call(request):
    if request.param == "function":
        return lambda name, X, **options: getattr(fs, name)(X, **options)
    return lambda name, X, **options: getattr(fs, CLASSES[name])(**options).fit_transform(X)


def test_float32_sums(call):
    X = np.tile(column([1000.1, 1000.6, 1001.7], "f4"), (100_000, 2))
    for result in fs.zscore(X), call("scale", X):
        assert_allclose(result[:3, 1], [-1.0473773, -0.2992637, 1.3466410], atol=2e-7)


def test_statistics_are_not_rounded_before_use(call):
    X = column([9000000, 9000001, 9000001, 9000000], "f4")
    assert_array_equal(call("scale", X).ravel(), [-1, 1, 1, -1])


def test_tiny_unit(call):
    X = column([0, 1e-7, 2e-7, 3e-7, 4e-7], "f4")
    assert_allclose(call("minmax_scale", X).ravel(), [0, 0.25, 0.5, 0.75, 1], atol=1e-7)


def test_long_feature_is_not_mistaken_for_constant(call):
    X = np.tile(column([1.7e9 - 0.25, 1.7e9 + 0.25]), (500_000, 1))
    assert_array_equal(call("scale", X)[:2].ravel(), [-1, 1])


def test_no_intermediate_overflow(call):
    assert_allclose(call("normalize", np.array([[3e21, -4e21]], "f4")), [[0.6, -0.8]], rtol=1e-7)
    assert_allclose(call("scale", column([1e200, 3e200])).ravel(), [-1, 1], rtol=1e-15)


def test_mean_of_huge_batches():
    scaler = fs.StandardScaler()
    for _ in range(12):
        scaler.partial_fit(column([1e307, 3e307]))
    assert_allclose(scaler.mean_, 2e307, rtol=1e-15)
    assert_allclose(fs.fit.standard(iter([[1e307, 3e307]] * 12)).center, 2e307, rtol=1e-15)


def test_integers_do_not_wrap():
    assert_allclose(
        fs.softmax(np.array([2, 5, 6], "u1")), [0.0132129, 0.2653879, 0.7213992], atol=5e-8
    )


def test_ends_of_the_range(call, rng):
    result = call("minmax_scale", rng.uniform(3, 50, (20, 200)))
    assert_array_equal(result.min(axis=0), 0)
    assert_array_equal(result.max(axis=0), 1)


def test_batch_with_nothing_observed():
    batches, scaler = (
        [column([2, 6]), column([np.nan, np.nan]), column([4, 8])],
        fs.StandardScaler(),
    )
    for batch in batches:
        scaler.partial_fit(batch)
    for fitted in scaler, fs.fit.standard(iter(batches)):
        assert_allclose(fitted.transform([[8]]), 1.3416407864998738, rtol=1e-15)


def test_constant_feature(call):
    X = np.full((100, 2), 0.1)
    assert_array_equal(call("scale", X), 0)
    with pytest.warns(RuntimeWarning, match="Precision loss"):
        assert np.isnan(fs.zscore(X)).all()


@pytest.mark.parametrize("method", ["box-cox", "yeo-johnson"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_constant_feature_has_lambda_one(call, method, dtype):
    X = column([0.35] * 250 + [np.nan], dtype)
    assert fs.fit.power(X, method=method).lambdas == 1
    assert_array_equal(call("power_transform", X, method=method).ravel(), [0] * 250 + [np.nan])


BUNCHED = [
    ([102, 103, 105, 106, 110, 113, 117, 128, 139, 175], -4.848533, -1.288843, 1.772527),
    ([810, 812, 815, 815, 819, 824, 831, 846, 870, 925], -25.18423, -1.217143, 1.808464),
    (
        [1961, 1988, 2004, 2011, 2014, 2016, 2017, 2019, 2020, 2021, 2022, 2023],
        127.0474,
        -1.896545,
        1.295528,
    ),
]


@pytest.mark.parametrize(("values", "lmbda", "first", "last"), BUNCHED)
@pytest.mark.parametrize("method", ["box-cox", "yeo-johnson"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_power_neither_collapses_nor_overflows(call, values, lmbda, first, last, method, dtype):
    # Yeo-Johnson of x - 1 is Box-Cox of x.
    X = column(values, dtype) - (method == "yeo-johnson")
    fitted, result = fs.fit.power(X, method=method), call("power_transform", X, method=method)
    assert_allclose(fitted.lambdas, lmbda, rtol=4e-7)
    assert_allclose(result[[0, -1], 0], [first, last], atol=7e-7)
    assert_allclose(fitted.inverse_transform(result), X, rtol=1e-12 if dtype == "f8" else 1e-6)


def test_ties_get_the_middle_of_their_ranks(call):
    X = column([0, 1, 1, 1, 1, 1, 1, 2, 3, 4, 5, 6, 7])
    assert_allclose(call("quantile_transform", X, n_quantiles=13)[1:7], 7 / 24, rtol=1e-15)


def test_sample_that_misses_the_data(call):
    X = column([1, 2, 3, 4, 5] + [np.nan] * 99_995)
    result = call("quantile_transform", X, subsample=10_000, random_state=0)[:5, 0]
    assert_allclose(result, [0, 0.25, 0.5, 0.75, 1], atol=1e-12)


def test_log_softmax_does_not_cancel():
    assert_allclose(fs.log_softmax([47, 2, -1]), [-3.0050349888234874e-20, -45, -48], rtol=1e-15)


def test_missing_values_do_not_spread():
    samples, expected = np.array([[1, 2, 6], [10, np.nan, 30]]), [[5.5, 11, 18], [5.5, np.nan, 18]]
    assert_array_equal(fs.quantile_normalize(samples.T).T, expected)
    assert_array_equal(fs.QuantileNormalizer().fit_transform(samples), expected)


def test_masked_cell_is_missing():
    X = np.ma.MaskedArray(column([50, 2, 5, 11]), [True, False, False, False])
    assert fs.StandardScaler().fit(X).mean_ == fs.fit.standard(X).center == 6


def test_negative_weights_are_refused():
    for fit in fs.StandardScaler().fit, fs.fit.standard:
        with pytest.raises(ValueError, match="Negative"):
            fit(column([1, 2, 30]), sample_weight=[3, 3, -1])
