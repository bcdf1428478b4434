"""The sigmoid, softmax and log scaling."""

import re

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastscale as fs
from tests.compile.test_vecmath import arguments
from tests.support import extra_memory, ulps

FLOATS = [np.float64, np.float32]


def exactly(function, *arrays):
    """Return a function of mpmath's for each value, as the sum of two float64 arrays."""
    with mpmath.workdps(40):
        values = [function(*map(mpmath.mpf, row)) for row in np.transpose(arrays).tolist()]
        rounded = [float(value) for value in values]
        pairs = zip(values, rounded, strict=True)
        return np.array(rounded), np.array(
            [float(a - b) if np.isfinite(b) else 0 for a, b in pairs]
        )


def _logit(x):
    if 0 < x < 1:
        return mpmath.log(x / (1 - x))
    return {0: -mpmath.inf, 1: mpmath.inf}.get(x, mpmath.nan)


@pytest.mark.platforms
@pytest.mark.parametrize("dtype", FLOATS)
def test_expit_and_logit_are_accurate_everywhere(dtype):
    x = arguments(dtype, 1 << 13)
    # Beyond 800, every float has the same result, and mpmath takes long to find that.
    assert ulps(fs.expit(x), *exactly(lambda v: 1 / (1 + mpmath.exp(-v)), x.clip(-800, 800))) <= 4
    assert ulps(fs.logit(x), *exactly(_logit, x)) <= 4


def test_expit_and_logit_of_many_float32_values():
    x = arguments(np.float32, 1 << 17)
    with np.errstate(all="ignore"):
        assert ulps(fs.expit(x), special.expit(x.astype(float))) <= 4
        assert ulps(fs.logit(x), special.logit(x.astype(float))) <= 4


def accurate_sum(terms, axis):
    """Sum positive terms with one rounding: their leading bits add exactly. The rest is tiny."""
    grid = np.ldexp(1.0, np.frexp(terms.max(axis, keepdims=True))[1] + 21)
    head = (terms + grid) - grid
    return head.sum(axis, keepdims=True) + (terms - head).sum(axis, keepdims=True)


@pytest.mark.parametrize("name", ["expit", "logit"])
@pytest.mark.parametrize(
    "x", [0.25, 1, [0, 1], np.float32(0.5), np.ones(3, "f2"), np.ones(3, "u1"), np.ones((0, 2))]
)
def test_result_types_are_scipy_s(name, x):
    # SciPy 1.18's expit gives float32 for these, where earlier ones, and its logit, give float64.
    wide = x.astype(float) if isinstance(x, np.ndarray) and x.itemsize < 4 else x
    ours, theirs = getattr(fs, name)(x), getattr(special, name)(wide)
    assert type(ours) is type(theirs)
    assert_allclose(ours, theirs, rtol=1e-15, strict=True)


def test_ufunc_manners():
    x, out = pd.Series([0.0, 2], index=["a", "b"], name="x"), np.empty(2)
    pd.testing.assert_series_equal(fs.sigmoid(x), special.expit(x))
    assert fs.expit(x, out) is out
    assert_allclose(out, special.expit(x))


@pytest.mark.parametrize(
    "shape",
    [
        (5, 3),
        (20_000, 32),
        pytest.param((9001, 70), marks=pytest.mark.platforms),
        (3, 150_000),
        (40, 50, 60),
    ],
)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [*FLOATS, np.float16])
def test_softmax_is_accurate_in_its_tails(rng, shape, order, dtype):
    X = np.asarray(rng.normal(3, 12, shape), dtype, order)
    for axis in None, 0, -1, (0, len(shape) - 1):
        values, peak = X.astype(float), X.max(axis, keepdims=True).astype(float)
        wide = values - peak
        # What that subtraction rounds off, by Knuth's two-sum. exp would magnify it.
        lost = (values - (wide - (wide - values))) - (peak + (wide - values))
        terms, is_peak = np.exp(wide) + np.exp(wide) * lost, wide == 0
        ties = is_peak.sum(axis, keepdims=True) - 1
        rest = accurate_sum(terms * ~is_peak, axis) + ties
        limit = 16 if dtype == np.float64 else 4
        assert ulps(fs.softmax(X, axis), terms / (1 + rest)) <= limit
        assert ulps(fs.log_softmax(X, axis), wide - np.log1p(rest)) <= limit


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dtype", [*FLOATS, np.float16])
@pytest.mark.parametrize("order", "CF")
def test_special_values_are_scipy_s(name, dtype, order):
    inf, nan = np.inf, np.nan
    rows = [[1, -inf, 0], [1, inf, 0], [-inf] * 3, [1, nan, 2], [inf, inf, -inf], [nan] * 3]
    X = np.array(rows * 3000, dtype, order=order)
    with np.errstate(all="ignore"):
        expected = getattr(special, name)(X.astype(float), axis=1)
    assert_allclose(getattr(fs, name)(X, axis=1), expected, rtol=4 * np.finfo(dtype).eps)
    assert getattr(fs, name)(X, axis=1, out=X) is X
    assert_allclose(X, expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.platforms
@pytest.mark.parametrize("shift", [0, 1, [0.5, 1, 30]])
@pytest.mark.parametrize("dtype", FLOATS)
def test_log_scale(rng, shift, dtype):
    X = rng.lognormal(0, 9, (50_000, 3)).astype(dtype)
    X[0] = np.nan
    result = fs.log_scale(X, shift=shift)
    # Rows from all over the table, and those nearest to 1, where a log cancels.
    rows = np.append(np.arange(1, len(X), 50), np.abs(X + shift - 1).argsort(axis=0)[:50])
    arrays = np.broadcast_arrays(X[rows], np.nanmax(X, axis=0), shift)
    exact = exactly(
        lambda x, top, s: mpmath.log(x + s) / mpmath.log(top + s), *map(np.ravel, arrays)
    )
    assert ulps(result[rows].ravel(), *exact) <= 4
    assert_allclose(
        result,
        np.log(X + np.float64(shift)) / np.log(arrays[1][0] + np.float64(shift)),
        1e-6,
        1e-15,
    )
    assert_array_equal(np.nanmax(result, axis=0), 1)
    fitted = fs.fit.log(X, shift=shift)
    assert_allclose(fitted.inverse_transform(fitted.transform(X, dtype=float)), X, 1e-13, 1e-13)


@pytest.mark.parametrize(
    "bad", [[0, 5], [-3, 5], [0.2, 0.9], [1, 1], [-1e300, 1e300], [-1e30, -1e30]]
)
def test_log_scale_names_a_shift_that_would_do(bad):
    X = np.array([[2, 3], bad]).T
    with pytest.raises(ValueError, match="feature 1") as caught:
        fs.log_scale(X)
    shift = float(re.search(r"shift=(\S+) would", str(caught.value))[1])
    assert np.isfinite(fs.log_scale(X, shift=shift)).all()


def test_log_map_refuses_later_data_outside_its_domain():
    with pytest.raises(ValueError, match="feature 1"):
        fs.fit.log([[2, 3]]).transform(np.array([[1.0, 0]]))


@pytest.mark.parametrize(
    "name", ["expit", "softmax", "log_softmax", "log_scale", "power_transform"]
)
def test_no_temporary_the_size_of_the_input(rng, name):
    fs.set_num_threads(2)
    X = rng.uniform(2, 3, (500_000, 8))
    out = np.empty_like(X)
    assert extra_memory(lambda: getattr(fs, name)(X, out=out)) < 0.3 * X.nbytes
