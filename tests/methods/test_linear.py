"""The linear scalers against plain oracles, and the contract's properties."""

import dataclasses
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import preprocessing

import fastscale as fs
from tests.support import ORACLES, awkward_array, extra_memory, set_limit, ulps

FITS = ["standard", "minmax", "maxabs", "mean_range", "robust"]


@pytest.mark.parametrize("seed", range(70))
def test_any_array_matches_the_oracle(seed):
    X, axis = awkward_array(seed)
    before = X.copy()
    for name, oracle in ORACLES.items():
        result = getattr(fs, name)(X, axis=axis)
        keeps_dtype = X.dtype.kind == "f" and X.itemsize <= 8
        assert result.dtype == (X.dtype.newbyteorder("=") if keeps_dtype else np.float64)
        assert type(result) is np.ndarray
        assert_allclose(
            result,
            oracle(X, axis),
            2 * np.finfo(result.dtype).eps,
            1e-7 if X.itemsize == 2 else 1e-12,
        )
    assert_array_equal(X, before)


@pytest.mark.parametrize("shape", [(300, 20, 7, 7), (40, 3, 64, 64), (2, 3, 400, 400)])
def test_image_channels(rng, shape):
    images = rng.integers(0, 256, shape, np.uint8)
    for X, axis in (images, (0, 2, 3)), (images.transpose(0, 2, 3, 1).copy(), (0, 1, 2)):
        result = fs.scale(X, axis=axis, dtype=np.float32)
        assert result.dtype == np.float32
        assert ulps(result, ORACLES["scale"](X, axis)) <= 2


@pytest.mark.parametrize("name", ORACLES)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_narrow_results_are_the_float64_answer(rng, name, dtype):
    X = rng.normal(1000, 3, (5000, 9)).astype(dtype)
    assert ulps(getattr(fs, name)(X), getattr(fs, name)(X.astype(float))) <= 1


@pytest.mark.parametrize("name", ORACLES)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [10, 100_000])
def test_memory_order_is_kept(rng, name, order, rows):
    assert getattr(fs, name)(np.asarray(rng.random((rows, 3)), order=order)).flags[order]


@pytest.mark.parametrize("name", [*ORACLES][:5])
@pytest.mark.parametrize("exponent", [-1000, -600, -60, 60, 600, 1021])
def test_no_threshold_depends_on_the_unit(rng, name, exponent):
    X = rng.uniform(-7, 7, (500, 4))
    assert_allclose(getattr(fs, name)(np.ldexp(X, exponent)), ORACLES[name](X), atol=1e-14)


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("magnitude", [1e-300, 1.0, 1.7e308])
def test_inverse_undoes_transform(rng, name, magnitude):
    X = rng.uniform(-1, 1, (300, 5)) * magnitude
    fitted = getattr(fs.fit, name)(X)
    assert_allclose(fitted.inverse_transform(fitted.transform(X)), X, 1e-13, 1e-15 * magnitude)


@pytest.mark.parametrize("shape", [(300_000, 3), (40_000, 37), (50, 20_000)])
@pytest.mark.parametrize("order", "CF")
def test_same_bits_with_any_number_of_threads(rng, shape, order):
    X = np.asarray(rng.lognormal(3, 0.5, shape), order=order)
    calls = [getattr(fs, name) for name in (*ORACLES, "normalize", "softmax", "quantile_normalize")]
    calls += [lambda X: fs.robust_scale(X, rank_error=0.02), fs.power_transform]
    for call in calls:
        results = set()
        for threads in 1, 2, 5:
            fs.set_num_threads(threads)
            results.add(call(X).tobytes())
        assert len(results) == 1


@pytest.mark.parametrize("seed", range(12))
def test_merged_equals_whole(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(rng.choice([0, 1e12]), 1, (2000, 6)) * 2.0 ** rng.choice([0, 700, -700])
    X[rng.random(X.shape) < 0.2] = np.nan
    X[:700, 1] = X[:, 2] = np.nan
    pieces = np.split(X, np.unique(rng.integers(1, len(X), 9)))
    for kind in fs.Moments, fs.Extrema:
        summaries, whole = [kind.of(piece) for piece in pieces], kind.of(X)
        while len(summaries) > 1:
            taken = summaries.pop(rng.integers(len(summaries)))
            summaries[0] = summaries[0].merge(taken)
        for name in "count", "min", "max":
            assert_array_equal(getattr(summaries[0], name), getattr(whole, name))
        if kind is fs.Moments:
            assert_allclose(summaries[0].mean, whole.mean, rtol=1e-11)
            assert_allclose(summaries[0].std(ddof=1), whole.std(ddof=1), rtol=1e-13)


def test_variance_survives_a_misleading_guess_at_the_mean(rng):
    X = rng.normal(1e9, 1, (60_000, 3))
    X[[10_000, 30_000, 50_000], 0] = np.nan
    X[[10_000, 30_000, 50_000], 1] = 1e9 + 1e7
    assert_allclose(fs.Moments.of(X).var(), np.nanvar(X - 1e9, axis=0), rtol=1e-13)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(50, 3), (70_000, 5), (900, 4, 60)])
def test_weights_count_as_repeats(rng, order, shape):
    X, weights = np.asarray(rng.normal(3, 2, shape), order=order), rng.integers(0, 4, shape[0])
    axis = (0, 2) if len(shape) == 3 else 0
    repeated = X.repeat(weights, axis=0)
    X[weights == 0] = 1e300
    fitted = fs.fit.standard(X, axis=axis, sample_weight=weights, ddof=1)
    assert_allclose(fitted.center, repeated.mean(axis), rtol=1e-12)
    assert_allclose(fitted.scale, repeated.std(axis, ddof=1), rtol=1e-12)
    assert_allclose(
        fs.fit.mean_range(X, axis=axis, sample_weight=weights).scale, np.ptp(repeated, axis)
    )
    for unit in 1e-300, 1e300:
        assert_allclose(
            fs.fit.standard(X, axis=axis, sample_weight=weights * unit).scale, repeated.std(axis)
        )


@pytest.mark.parametrize("ends", [(0, 1), (-1, 1), (0.1, 0.7), (-3.3, 0)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_range_is_met_exactly_and_clipped_on_request(rng, ends, dtype):
    X = rng.uniform(3, 50, (20, 200)).astype(dtype)
    fitted = fs.fit.minmax(X, feature_range=ends, clip=True)
    for result in fs.minmax_scale(X, ends), fitted.transform(np.vstack([X - 99, X + 99])):
        assert_array_equal(result.min(axis=0), dtype(ends[0]))
        assert_array_equal(result.max(axis=0), dtype(ends[1]))
    assert_allclose(fitted.inverse_transform(fitted.transform(X)), X, rtol=1e-5)


def test_a_few_roundings_count_as_constant():
    X = np.array([0.3, 0.1 + 0.2] * 10)
    for name in "standard", "minmax", "mean_range", "robust":
        assert getattr(fs.fit, name)(X).scale == 1


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("standard", "Moments"),
        ("mean_range", "Moments"),
        ("minmax", "Extrema"),
        ("maxabs", "Moments"),
        ("robust", "QuantileSketch"),
    ],
)
def test_a_summary_fits_as_its_data_does(rng, name, kind):
    X, rule = rng.normal(size=(40, 3, 5)), getattr(fs.fit, name)
    fitted = rule(getattr(fs, kind).of(X, axis=(0, 2)))
    assert fitted.center.shape == fitted.scale.shape == (3,)
    assert_array_equal(fitted.transform(X), rule(X, axis=(0, 2)).transform(X))


def test_maps_and_summaries_are_immutable(rng):
    X = rng.random((9, 2))
    with pytest.raises(dataclasses.FrozenInstanceError):
        fs.fit.standard(X).center = 0
    for array in (
        fs.fit.standard(X).scale,
        fs.Moments.of(X).mean,
        fs.fit.quantile(X, n_quantiles=3).quantiles,
    ):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


@pytest.mark.parametrize("rows", [20, 90_000])
def test_out_and_in_place(rng, rows):
    X = rng.normal(size=(rows, 4))
    expected = fs.scale(X)
    for out in np.empty_like(X, "f4", "F"), np.empty((rows, 8))[:, ::2], np.empty(X.shape, ">f8"):
        assert fs.scale(X, out=out) is out
        assert_allclose(out, expected, rtol=1e-7)
    for call in lambda A: fs.scale(A, copy=False), lambda A: fs.scale(A, out=A[:]).base:
        own = X.copy()
        assert call(own) is own
        assert_array_equal(own, expected)
    X.flags.writeable = False
    assert_array_equal(fs.scale(X, copy=False), expected)


@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
@pytest.mark.parametrize("shape", [(7, 3), (30_000, 33), (40, 20_000)])
@pytest.mark.parametrize("axis", [0, 1])
def test_normalize_matches_sklearn(rng, norm, shape, axis):
    X = rng.normal(size=shape)
    X[2] = X[:, 1] = 0
    expected, norms = preprocessing.normalize(X, norm, axis=axis, return_norm=True)
    for scaled in X, np.asfortranarray(X), X * 1e306, X * 1e-300:
        assert_allclose(fs.normalize(scaled, norm, axis=axis), expected, rtol=1e-12)
    assert_allclose(fs.normalize(X, norm, axis=axis, return_norm=True)[1], norms, rtol=1e-12)
    assert_allclose(fs.normalize(X.astype("f4"), norm, axis=axis, copy=False), expected, rtol=3e-7)


@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_zscore_keeps_scipy_rules(rng, nan_policy, axis):
    X = rng.normal(size=(9, 6))
    X[0, 0] = np.nan
    assert_allclose(fs.zscore(X, axis, 1, nan_policy), stats.zscore(X, axis, 1, nan_policy))
    X[1, 1] = np.inf
    assert_allclose(fs.zscore(X, axis, 1, nan_policy), stats.zscore(X, axis, 1, nan_policy))
    with pytest.raises(ValueError, match="contains nan"):
        fs.zscore(X, axis, nan_policy="raise")


def test_zscore_of_masked_and_empty_input():
    X = np.ma.MaskedArray([50.0, 2, 5, 11], [True, False, False, False])
    assert_array_equal(fs.zscore(X).mask, X.mask)
    assert_allclose(fs.zscore(X)[1:], stats.zscore([2, 5, 11]))
    assert fs.zscore(np.empty((0, 3))).shape == (0, 3)


HOLDERS = {
    "C": lambda X: X,
    "F float32": lambda X: np.asfortranarray(X, "f4"),
    "strided": lambda X: X[::2, ::2],
    "big-endian": lambda X: X.astype(">f8"),
    "float16": lambda X: X.astype("f2"),
    "uint8": lambda X: X.astype("u1"),
    "bool": lambda X: X > 50,
    "masked": lambda X: np.ma.masked_less(X, 5),
    "one column": lambda X: X.reshape(-1, 1),
}


@pytest.mark.slow
@pytest.mark.parametrize("holder", HOLDERS)
def test_fits_need_little_memory(rng, holder):
    fs.set_num_threads(2)
    X = HOLDERS[holder](rng.uniform(0, 100, (600_000, 16)))
    assert extra_memory(lambda: fs.fit.standard(X)) <= 0.1 * X.nbytes
    assert extra_memory(lambda: fs.fit.minmax(X)) <= 0.1 * X.nbytes
    assert extra_memory(lambda: fs.fit.robust(X)) <= 0.25 * X.nbytes


@pytest.mark.parametrize("where", [np.s_[:], np.s_[::-1], np.s_[3:, ::2]])
def test_every_float16_is_read_and_rounded_as_numpy_does(where):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, 4)
    X = np.where(np.isinf(halves), np.nan, halves)[where]
    identity = fs.fit.minmax([0.0, 1.0], axis=None)
    assert_array_equal(identity.transform(X, dtype=np.float32), X.astype(np.float32))
    with np.errstate(over="ignore", invalid="ignore"):
        between = X.astype(np.float32) * np.float32(1 + 2**-11)
        overflows = np.isinf(between.astype("f2")).any()
        with pytest.warns(RuntimeWarning, match="overflow float16") if overflows else nullcontext():
            rounded = identity.transform(between, dtype=np.float16)
        assert_array_equal(rounded, between.astype("f2"))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(5, 3001), (301, 37), (150_001, 9)])
def test_float16_is_the_rounded_result_of_its_values(rng, shape, order):
    X = rng.lognormal(size=shape).astype("f2", order)
    for function in fs.scale, fs.robust_scale, fs.rank_transform, fs.fit.power(X).transform:
        expected = function(X.astype("f8"))
        assert_allclose(result := function(X), expected, rtol=2**-10, atol=2**-24)
        assert result.dtype == np.float16
        assert_array_equal(function(X.copy("K"), copy=False), result)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize(("shape", "dtype"), [((140_001, 9), "f8"), ((3000, 404), "f4")])
def test_results_that_bypass_the_cache(rng, monkeypatch, shape, dtype, order, offset):
    set_limit(monkeypatch, "STREAMED_BYTES", 1)
    X = rng.normal(size=shape).astype(dtype, order)
    memory = np.zeros(X.size + 2, dtype)
    out, fitted = memory[offset:][: X.size].reshape(shape, order=order), fs.fit.standard(X)
    assert_array_equal(fitted.transform(X, out=out), fitted.transform(X))
    assert memory[-1] == 0


def test_a_map_of_known_parameters(rng):
    images, mean = rng.random((4, 3, 5, 5)), np.array([0.485, 0.456, 0.406])
    fitted = fs.LinearMap.of(mean, 0.25, axis=(0, -2, -1))
    assert_allclose(fitted.transform(images), (images - mean[:, None, None]) * 4)
    assert mean.flags.writeable
    assert fs.LinearMap.of(1, 2).transform([3, 5]).tolist() == [1, 2]
    for bad in ([1, 2], [1, 2, 3]), (np.nan, 1), (0, 0), (0, np.inf), ([1], [1], None), ("a", 1):
        with pytest.raises(ValueError, match=r"center|scale"):
            fs.LinearMap.of(*bad)
