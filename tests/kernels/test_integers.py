"""Sums of 8-bit and 16-bit integers are exact, on any axes."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from tests.support import ORACLES, ulps

LAYOUTS = {
    "NHWC": ((9, 251, 255, 3), (0, 1, 2)),
    "NCHW": ((9, 3, 251, 255), (0, 2, 3)),
    "small NCHW": ((9000, 7, 5, 5), (0, 2, 3)),
    "each image": ((70, 33, 35), (1, 2)),
    "each pixel": ((300, 61, 67), 0),
    "a long, wide table": ((40_000, 259), 0),
    "a short table": ((70_000, 5), 0),
    "all": ((3, 700_001), None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "dtype", ["u1", "i2", *(pytest.param(name, marks=pytest.mark.slow) for name in ("i1", "u2"))]
)
@pytest.mark.parametrize("values", ["spread", "extreme"])
def test_moments_are_those_of_exact_sums(layout, dtype, values):
    (shape, axis), limits, rng = LAYOUTS[layout], np.iinfo(dtype), np.random.default_rng(0)
    X = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    if values == "extreme":  # The largest squares, and a variance that is tiny beside them.
        X = np.where(X % 64 == 1, *np.array([1, 0], dtype)) ^ X.dtype.type(limits.min or limits.max)
    wide = X.astype(np.int64)
    total, squares = (np.ravel(each.sum(axis)).tolist() for each in (wide, wide * wide))
    n = X.size // len(total)
    variance = [float(Fraction(n * s - t * t, n * n)) for t, s in zip(total, squares, strict=True)]

    moments, extrema = fs.Moments.of(X, axis), fs.Extrema.of(X, axis)
    assert_allclose(moments.mean.ravel(), np.divide(total, n), rtol=2e-16, atol=limits.max * 2e-16)
    assert_allclose(moments.var().ravel(), variance, rtol=1e-13)
    for summary in moments, extrema:
        assert_array_equal(summary.count, n)
        assert_array_equal([summary.min, summary.max], [X.min(axis), X.max(axis)])


@pytest.mark.platforms
@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "each image"])
def test_images_scale_to_float32(layout):
    shape, axis = LAYOUTS[layout]
    X = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    result = fs.scale(X, axis=axis, dtype="float32")
    assert ulps(result, ORACLES["scale"](X, axis)) <= 2
    assert_array_equal(result, fs.fit.standard(X, axis=axis).transform(X, dtype="float32"))


def test_a_guess_that_is_far_off():
    X = np.full(600_000, 60_000, np.uint16)
    X[100_000::200_000] = 0  # These are the values that the guess is made from.
    assert_allclose(fs.Moments.of(X).var(), 60_000**2 * 3 * (len(X) - 3) / len(X) ** 2, rtol=1e-14)
