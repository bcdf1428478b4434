"""Each kind of bad input gets an error that names its cause, and nothing is written."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastscale as fs
from tests.support import FITS, ORACLES

ONE_SHOTS = [name for name in ORACLES if name != "winsorize"]
ONE_SHOTS += ["log_scale", "power_transform", "quantile_transform", "quantile_normalize"]
ONE_SHOTS += ["rank_transform"]


@pytest.mark.parametrize("name", ONE_SHOTS)
@pytest.mark.parametrize("rows", [1500, 70_000])
@pytest.mark.parametrize("order", "CF")
def test_infinity_names_its_feature_and_nothing_is_written(rng, name, rows, order):
    X = np.asarray(rng.uniform(2, 3, (rows, 5)), order=order)
    X[-1, 3] = -np.inf
    before = X.copy()
    for options in {}, {"copy": False}, {"out": X}:
        with pytest.raises(ValueError, match="infinity in feature 3"):
            getattr(fs, name)(X, **options)
        assert_array_equal(X, before)


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("direction", ["transform", "inverse_transform"])
def test_maps_check_their_input(rng, name, direction):
    X = rng.uniform(2, 3, (1000, 4))
    apply = getattr(getattr(fs.fit, name)(X), direction)
    with pytest.raises(ValueError, match=r"3 features.*fitted on 4"):
        apply(X[:2, :3].copy())
    with pytest.raises(ValueError, match="2 dimensions"):
        apply(X[0, 0])
    assert apply(X[:0]).shape == (0, 4)
    if name in ("winsor", "squash", "log1p", "asinh"):  # They take infinity.
        return
    X[-1, 2] = np.inf
    before = X.copy()
    for copy in True, False:
        with pytest.raises(ValueError, match="infinity in feature 2"):
            apply(X, copy=copy)
    assert_array_equal(X, before)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
@pytest.mark.parametrize("rows", [9, 200_000])
def test_normalize_refuses_what_is_not_finite(rng, bad, norm, rows):
    X = rng.random((rows, 3))
    X[-1, 1] = bad
    before = X.copy()
    for copy in True, False:
        with pytest.raises(ValueError, match=f"NaN or infinity in sample {rows - 1}"):
            fs.normalize(X, norm, copy=copy)
    assert_array_equal(X, before)


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        ([["1", "2"]], "text"),
        (np.array([[1, "a"]], object), "'a'.*text"),
        (np.ones((2, 2), complex), "Complex"),
        (np.array([1, 2j], object), "Complex"),
        (np.array(["2020-01-01"], "M8[D]"), "not numeric"),
        (np.empty((0, 3)), "empty"),
        (np.empty((3, 0)), "empty"),
        ([[1, 2], [3]], "inhomogeneous"),
        ([10**400, 1], "too large"),
        (None, "None"),
    ],
)
def test_what_is_not_numbers(X, cause):
    for call in fs.scale, fs.fit.robust, fs.Extrema.of:
        with pytest.raises(ValueError, match=cause):
            call(X)


def test_none_in_a_list_is_missing():
    assert_array_equal(fs.scale([1, None, 3]), [-1, np.nan, 1])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("scale", {"axis": 2}),
        ("scale", {"axis": (0, -2)}),
        ("scale", {"axis": 0.5}),
        ("scale", {"with_mean": "yes"}),
        ("scale", {"ddof": -1}),
        ("scale", {"dtype": int}),
        ("scale", {"copy": None}),
        ("minmax_scale", {"feature_range": (1, 1)}),
        ("minmax_scale", {"feature_range": (0, np.inf)}),
        ("normalize", {"norm": "l3"}),
        ("zscore", {"nan_policy": "skip"}),
        ("robust_scale", {"rank_error": 0}),
        ("robust_scale", {"rank_error": np.nan}),
        ("winsorize", {"quantiles": (0.9, 0.1)}),
        ("winsorize", {"quantiles": (5, 95)}),
        ("winsorize", {"sigmas": -1}),
        ("winsorize", {"sigmas": 2, "quantiles": (0.1, 0.9)}),
        ("log_scale", {"shift": [1, 2]}),
        ("power_transform", {"method": "log"}),
        ("quantile_transform", {"n_quantiles": 0}),
        ("quantile_transform", {"n_quantiles": 20, "subsample": 10}),
        ("quantile_transform", {"random_state": "seed"}),
        ("quantile_normalize", {"target": [1, 2]}),
    ],
)
def test_a_bad_parameter_is_both_kinds_of_error(rng, name, options):
    with pytest.raises(ValueError, match=next(iter(options))) as caught:
        getattr(fs, name)(rng.uniform(2, 3, (5, 3)), **options)
    assert isinstance(caught.value, TypeError)


def test_bad_out(rng):
    memory = rng.random((11, 10))
    X, before = memory[:10], memory.copy()
    causes = {
        "read-only": np.broadcast_to(0.0, X.shape),
        "shape": np.empty((10, 9)),
        "dtype": np.empty(X.shape, int),
        "overlaps": memory[1:],
        "partly": X.T,
        "NumPy array": X.tolist(),
    }
    for cause, out in causes.items():
        with pytest.raises(ValueError, match=cause):
            fs.scale(X, out=out)
    assert_array_equal(memory, before)
    assert_array_equal(fs.scale(X[:, ::2], out=X[:, 1::2]), fs.scale(before[:10, ::2]))


@pytest.mark.parametrize(
    ("weights", "cause"), [([1, 2], "shape"), ([1, np.nan, 1], "NaN"), ([0, 0, 0], "all zero")]
)
def test_bad_weights(weights, cause):
    with pytest.raises(ValueError, match=cause):
        fs.fit.standard([1, 2, 3], sample_weight=weights)


@pytest.mark.parametrize("kind", ["Moments", "Extrema", "QuantileSketch", "PowerProfile"])
def test_summaries_merge_only_with_their_like(kind):
    summary = getattr(fs, kind).of(np.ones((2, 3)))
    with pytest.raises(ValueError, match="different shapes"):
        summary.merge(getattr(fs, kind).of(np.ones((2, 1))))
    with pytest.raises(TypeError, match="Cannot merge"):
        summary.merge(np.ones(3))


def test_a_fit_refuses_the_wrong_summary():
    with pytest.raises(ValueError, match="needs data or Moments, not Extrema"):
        fs.fit.standard(fs.Extrema.of([1, 2]))


def test_out_and_dtype_have_to_agree():
    with pytest.raises(ValueError, match="but dtype=float32 was given"):
        fs.scale([1.0, 2], out=np.empty(2), dtype="f4")


def test_a_warning_points_at_the_caller():
    with pytest.warns(RuntimeWarning, match="Precision loss") as caught:
        fs.zscore([0.1, 0.1])
    assert caught[0].filename == __file__
