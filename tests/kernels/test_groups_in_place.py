"""Large tables whose groups are scaled where their rows lie, against pandas."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from fastscale._kernels.groups.loops import segments_kernel
from tests.support import extra_memory

ROWS = 30_000


def segments(rng, rows=ROWS):
    """Return labels in no order, each of one segment of rows. Some have a single row."""
    ranks = np.cumsum(rng.random(rows) < 1 / 12)
    return rng.permutation(ranks[-1] + 1)[ranks]


def table(rng, width=5, rows=ROWS):
    X = rng.normal(size=(rows, width)) * 10.0 ** rng.integers(-3, 4, width)
    X[rng.random(X.shape) < 0.02] = np.nan
    return X


def by_pandas(X, labels):
    groups = (frame := pd.DataFrame(np.asarray(X, float))).groupby(labels)
    spread = groups.transform("std", ddof=0)
    return ((frame - groups.transform("mean")) / spread.where(spread > 0, 1)).to_numpy()


HOLDINGS = {
    "C": lambda X: X,
    "F": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "strided F": lambda X: np.asfortranarray(X.repeat(2, axis=0))[::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "big-endian": lambda X: X.astype(">f8"),
    "masked": np.ma.masked_invalid,
    "polars": lambda X: pl.DataFrame(X, orient="row", nan_to_null=True),
}


@pytest.mark.parametrize("holding", HOLDINGS)
def test_segments_however_they_are_held(holding):
    rng = np.random.default_rng(0)
    X, labels = table(rng), segments(rng)
    segments_kernel.cache_clear()
    result = fs.scale(held := HOLDINGS[holding](X), by=labels)
    assert segments_kernel.cache_info().currsize
    assert_allclose(result, by_pandas(X, labels), atol=1e-9)
    fitted = fs.fit.standard(held, by=labels)
    assert_allclose(fitted.center, pd.DataFrame(X).groupby(labels).mean(), atol=1e-11)
    assert_array_equal(np.asarray(fitted.transform(held, by=labels)), np.asarray(result))


@pytest.mark.parametrize("shape", [(140_000, 1), (ROWS, 19), (500, 300), (70, 2100)])
@pytest.mark.parametrize("pattern", ["C", "F", "shuffled"])
def test_any_shape_with_any_number_of_threads(shape, pattern):
    rng = np.random.default_rng(1)
    X, labels = table(rng, shape[1], shape[0]), segments(rng, shape[0])
    X = np.asfortranarray(X) if pattern == "F" else X
    X = X[:, 0] if shape[1] == 1 else X
    labels = rng.permutation(labels) if pattern == "shuffled" else labels
    fs.set_num_threads(1)
    assert_allclose(result := fs.scale(X, by=labels), by_pandas(X, labels).squeeze(), atol=1e-9)
    fs.set_num_threads(5)
    assert_array_equal(fs.scale(X, by=labels), result)


@pytest.mark.parametrize("order", "CF")
def test_any_out(order):
    rng = np.random.default_rng(2)
    X, labels = table(rng).copy(order), segments(rng)
    expected = fs.scale(X, by=labels)
    for out in np.empty(X.shape), np.empty(X.shape, ">f8", "F"), np.empty((ROWS, 10))[:, ::2], X:
        assert_array_equal(fs.scale(X, by=labels, out=out), expected)


@pytest.mark.parametrize("order", "CF")
def test_hard_groups_beside_easy_ones(order):
    X, labels = table(np.random.default_rng(3)).copy(order), np.arange(ROWS) // 100
    expected = fs.scale(X, by=labels)
    X[100:200] *= 2.0**900
    X[200:300] *= 2.0**-900
    X[300:400], expected[300:400] = 1e9 + 0.1, 0
    X[400:500] = expected[400:500] = np.nan
    assert_allclose(fs.scale(X, by=labels), expected, atol=1e-13)
    X[777, 3] = np.inf
    before = X.copy()
    with pytest.raises(ValueError, match=r"infinity.* 3.*group 7"):
        fs.scale(X, by=labels, copy=False)
    assert_array_equal(X, before)


def test_sorted_columns_are_not_copied():
    fs.set_num_threads(2)
    X, labels = np.asfortranarray(table(np.random.default_rng(4), 8, 500_000)), np.arange(500_000)
    labels //= 200
    assert extra_memory(lambda: fs.scale(X, by=labels, out=X)) < X.nbytes / 8


@pytest.mark.parametrize("kind", [int, str, object])
def test_sorted_labels_that_two_threads_share(kind):
    fs.set_num_threads(3)
    numbers = np.arange(400_000) // 50_001
    extrema = fs.Extrema.of(numbers.astype(float), by=numbers.astype(kind))
    assert_array_equal(extrema.groups, np.arange(8).astype(kind))
    assert_array_equal(extrema.count, np.bincount(numbers))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("count", [3, 9000, 10**9])
def test_threads_code_labels_as_numpy_does(threads, count):
    fs.set_num_threads(threads)
    labels = np.random.default_rng(5).integers(-count, count, 400_000)
    labels[-1] = -2 * count
    distinct, sizes = np.unique(labels, return_counts=True)
    extrema = fs.Extrema.of(labels.astype(float), by=labels)
    for found, expected in (
        (extrema.groups, distinct),
        (extrema.min, distinct),
        (extrema.count, sizes),
    ):
        assert_array_equal(found, expected)
