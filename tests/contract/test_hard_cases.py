"""Inputs on which scikit-learn, SciPy or qnorm go wrong, through functions and estimators."""

import dask.array as da
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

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


@pytest.mark.filterwarnings("ignore:n_quantiles")
def test_sample_that_misses_the_data(call):
    X = column([1, 2, 3, 4, 5] + [np.nan] * 99_995)
    result = call("quantile_transform", X, subsample=10_000, random_state=0)[:5, 0]
    assert_allclose(result, call("quantile_transform", X[:5])[:, 0], atol=1e-12)
    assert_allclose(result[::2], [0, 0.5, 1], atol=1e-12)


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


@pytest.mark.parametrize("rows", [1, 70_000])
def test_a_negligible_spread_keeps_fitted_data_in_range(rows):
    steps = np.array([[0.0], [512], [1024]]).repeat(rows, axis=1)
    X = 1.7e18 + steps
    assert_array_equal(fs.minmax_scale(X), steps / 1024)
    assert_array_equal(fs.mean_normalize(X), steps / 1024 - 0.5)
    assert_array_equal(fs.robust_scale(X), steps / 512 - 1)
    assert_allclose(fs.scale(X).std(axis=0), 1)
    assert_allclose(fs.power_transform(X[:, :2]).std(axis=0), 1)
    assert_array_equal(fs.minmax_scale(X / 2.0**20), steps / 2.0**20)


def test_quantiles_and_winsorising_take_infinity():
    x = np.array([-np.inf, *range(19), np.inf])
    assert_array_equal(fs.winsorize(x, (0.1, 0.9)), x.clip(1, 17))
    assert_array_equal(fs.winsorize(x.copy(), (0.1, None), copy=False), x.clip(1, None))
    assert_array_equal(fs.fit.winsor(x, quantiles=(0.1, 0.9)).transform(x), x.clip(1, 17))
    q = [0, 0.01, 0.05, 0.5, 0.95, 0.99, 1]
    assert_array_equal(fs.nanquantile(x, q), [-np.inf, -np.inf, 0, 9, 18, np.inf, np.inf])
    with pytest.raises(ValueError, match="infinity"):
        fs.winsorize(x, sigmas=2)
    with pytest.raises(ValueError, match="infinity"):
        fs.QuantileSketch.of(x)


@pytest.mark.parametrize("shape", [(21, 300), (20_001, 130), (300_001, 2)])
@pytest.mark.parametrize("share", [0.01, 0.2])
def test_infinity_is_an_extreme_value_on_every_way_to_a_quantile(rng, shape, share):
    finite = rng.normal(size=shape)
    finite[rng.random(shape) < share], finite[rng.random(shape) < share] = 1e300, -1e300
    X = np.where(np.abs(finite) < 1e300, finite, finite * np.inf)
    q = [0, 0.1, 0.5, 0.9, 1]
    expected = np.quantile(finite, q, axis=0, method="nearest")
    expected = np.where(np.abs(expected) < 1e300, expected, expected * np.inf)
    for holder in X, da.from_array(X, chunks=(shape[0] // 3, -1)):
        assert_allclose(fs.nanquantile(holder, q, axis=0), expected, atol=1e-12)
    streamed = fs.Winsorizer((0.1, 0.5), rank_error=0.001).partial_fit(X[:9]).partial_fit(X[9:])
    for fitted in streamed.to_map(), fs.fit.winsor(iter([X[:9], X[9:]]), quantiles=(0.1, 0.5)):
        assert_allclose([fitted.lower, fitted.upper], expected[1:3], atol=0.02)


@pytest.mark.parametrize("factor", [1e305, 2e307, 1e-308, 1e-312])
def test_box_cox_ignores_the_unit_to_the_ends_of_the_range(factor):
    x = np.array([3.2, 7.2, 3.1])
    fitted = fs.fit.power(x * factor, method="box-cox")
    assert_allclose(fitted.transform(x * factor), fs.power_transform(x, "box-cox"), atol=1e-6)
    assert fitted.transform(x * factor)[0].round(4) == -0.6076
    assert_allclose(fitted.inverse_transform(fitted.transform(x * factor)), x * factor, 1e-9)


@pytest.mark.parametrize("factor", [1e-300, 1e-304, 1e-307, 1e-309, -1e-309, 1e-315])
@pytest.mark.parametrize("values", [[1, 2, 7], [-1, 2, 7]])
def test_yeo_johnson_of_tiny_values(factor, values):
    x = factor * np.array(values)
    z = (fitted := fs.fit.power(x)).transform(x)
    assert_allclose([z.mean(), z.std()], [0, 1], atol=1e-7)
    assert_allclose(fitted.inverse_transform(z), x, 1e-7)
    assert np.isfinite(fs.power_transform(x, standardize=False)).all()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_quantile_normalize_of_nothing_observed(dtype):
    assert np.isnan(fs.quantile_normalize(np.full((4, 3), np.nan, dtype))).all()


@pytest.mark.parametrize("tiny", [1e-9, 1e-17, 1e-200])
@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_array])
def test_a_light_zero_of_a_sparse_matrix_counts(container, tiny):
    X, weights = np.array([[1.0, 3], [0, 4], [1, 0]]), [0.7, tiny, 0.3]
    ours = fs.Moments.of(container(X), sample_weight=weights)
    assert_allclose(ours.std(), [np.sqrt(tiny), np.sqrt(0.21) * 3], 1e-8)


def test_weights_that_leave_no_degrees_of_freedom():
    X = np.arange(10.0)[:, None]
    for weights in np.full(10, 0.1), np.full(10, 0.1 + 1e-16):
        for fit in fs.fit.standard, lambda X, ddof, **w: fs.StandardScaler(ddof=ddof).fit(X, **w):
            with pytest.warns(RuntimeWarning, match="ddof=1"):
                assert np.isnan(fit(X, ddof=1, sample_weight=weights).transform(X)).all()


def test_weights_whose_sum_overflows():
    X, weights = np.array([[1.0], [3]]), np.full(2, 6e307)
    with pytest.raises(ValueError, match="sample_weight overflows"):
        fs.fit.standard(iter([X, X]), sample_weight=iter([weights, weights]))
    assert fs.fit.standard(X, ddof=1, sample_weight=2 * weights).scale == 1


def test_memory_that_overlaps_itself_is_never_written(rng):
    line = rng.random(12)
    windows, before = sliding_window_view(line, 3, writeable=True), line.copy()
    for out in windows, windows[::-1], as_strided(line, (10, 3), (8, 0)):
        with pytest.raises(ValueError, match="overlap"):
            fs.scale(rng.random((10, 3)), out=out)
    assert_allclose(fs.scale(windows, copy=False), fs.scale(windows.copy()))
    assert_array_equal(line, before)
    interlaced = as_strided(np.zeros(12), (3, 2), (16, 24))
    assert_array_equal(fs.minmax_scale(windows[:3, :2], out=interlaced).max(axis=0), 1)


@pytest.mark.parametrize("error", [0.05, 0.03, 0.01])
@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
def test_a_short_feature_beside_a_long_one_is_exact_in_a_sketch(rng, error, container):
    X, q = rng.normal(size=(50_000, 2)), np.linspace(0, 1, 37)
    X[rng.permutation(len(X))[int(20 / error) :], 0] = np.nan
    for pieces in container(X), map(container, np.split(X, 5)):
        found = fs.QuantileSketch.of(pieces, rank_error=error).quantile(q)
        assert_allclose(found[:, 0], np.nanquantile(X[:, 0], q), atol=1e-14)


@pytest.mark.parametrize("unit", [2.0**-1000, 2.0**-70, 1, 2.0**400, 2.0**970])
@pytest.mark.parametrize("repeats", [1, 100_000])
def test_a_map_keeps_what_rounding_took_from_the_mean(unit, repeats):
    X = (1.7e15 + column([0, 0, 10] * repeats)) * unit
    scores, shares = np.array([-1, -1, 2]) / 2**0.5, np.array([-1, -1, 2]) / 3
    streamed = fs.StandardScaler().partial_fit(X[:2]).partial_fit(X[2:])
    for result in (
        fs.scale(X),
        fs.zscore(X),
        streamed.transform(X),
        fs.scale(da.from_array(X, 70_001)),
    ):
        assert_allclose(np.asarray(result)[:3, 0], scores, 1e-13)
    for result in fs.mean_normalize(X), fs.MeanNormalizer().fit_transform(X):
        assert_allclose(result[:3, 0], shares, 1e-13)
    assert_array_equal(streamed.inverse_transform(streamed.transform(X)), X)
