"""The sketch's bound, for awkward orders of data and of merges."""

import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastscale as fs
from tests.methods.test_quantiles import patterns
from tests.support import rank_error

Q = np.linspace(0, 1, 201)


def assert_within_bound(sketch, X):
    assert_array_equal(sketch.count, (~np.isnan(X)).sum(axis=0))
    assert_array_equal(sketch.quantile([0, 1]), [np.nanmin(X, axis=0), np.nanmax(X, axis=0)])
    for column, values in zip(X.T, sketch.quantile(Q).T, strict=True):
        assert rank_error(column, values, Q) <= sketch.rank_error


@pytest.mark.parametrize("error", [0.05, 0.01, 0.001])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("columns", [10, 12])
def test_bound_holds_in_one_pass(rng, error, order, columns):
    X = np.asarray(patterns(rng, 400_000)[:, :columns], order=order)
    sketch = fs.QuantileSketch.of(X, rank_error=error)
    assert_within_bound(sketch, X)
    assert sketch.points.shape[1] <= 70 / error
    assert pickle.dumps(sketch) == pickle.dumps(fs.QuantileSketch.of(X, rank_error=error))


@pytest.mark.parametrize("seed", range(4))
def test_bound_holds_after_any_merges(seed):
    rng = np.random.default_rng(seed)
    X = patterns(rng, 200_000)
    pieces = np.split(X, np.unique((rng.random(400) ** 3 * len(X)).astype(int) + 1)[:-1])
    sketches = [fs.QuantileSketch.of(piece, rank_error=0.02) for piece in pieces]
    assert_within_bound(functools.reduce(fs.QuantileSketch.merge, sketches), X)
    assert_within_bound(fs.QuantileSketch.of(iter(pieces[::-1]), rank_error=0.02), X)
    while len(sketches) > 1:
        rng.shuffle(sketches)
        sketches.append(sketches.pop().merge(sketches.pop()))
    assert_within_bound(sketches[0], X)
    assert sketches[0].points.shape[1] <= 70 / 0.02


@pytest.mark.parametrize("dtype", ["float64", "float32", "int32"])
@pytest.mark.parametrize("order", "CF")
def test_errors_are_unbiased_and_vary_no_more_than_the_bound_assumes(rng, dtype, order):
    """The stream is long enough to be sampled with sorted strata, and then without."""
    X = rng.permuted(np.arange(300_000).repeat(19).reshape(-1, 19), axis=0).astype(
        dtype, order=order
    )
    if dtype != "int32":
        X[X[:, 3] >= 280_000, 3] = X[:, 4] = np.nan
    sketch = fs.QuantileSketch.of(iter(np.array_split(X, 59)), rank_error=0.01)
    assert_array_equal(sketch.count, (~np.isnan(X)).sum(axis=0))
    errors = (sketch.quantile(Q) / (sketch.count - 1) - Q[:, None])[:, sketch.count > 0] / 0.01
    assert_array_equal(errors[[0, -1]], 0)
    assert np.sqrt(np.mean(errors**2)) <= np.sqrt(0.1342 / 4)
    assert abs(errors.mean()) <= 0.05


def test_size_stays_bounded_over_a_trillion_values(rng):
    X = rng.normal(size=(1000, 1))
    sketch = fs.QuantileSketch.of(X, rank_error=0.01)
    for _ in range(30):
        sketch = sketch.merge(sketch)
    assert sketch.count == 1000 * 2**30
    assert sketch.points.size <= 7000
    assert rank_error(X[:, 0], sketch.quantile(Q)[:, 0], Q) <= 0.01


def test_small_data_is_exact(rng):
    X = rng.normal(size=(20_000, 2, 3)).transpose(0, 2, 1)
    sketch = fs.QuantileSketch.of(X[:7]).merge(fs.QuantileSketch.of(X[7:]))
    assert_array_equal(sketch.quantile(Q), np.quantile(X, Q, axis=0))
    assert sketch.quantile(0.5).shape == (3, 2)


def test_many_features_and_unobserved_ones(rng):
    X = rng.normal(size=(900, 5000))
    X[:, 7] = np.nan
    median = fs.QuantileSketch.of(X, rank_error=0.1).quantile(0.5)
    assert_array_equal(np.isnan(median), np.arange(5000) == 7)
    assert np.abs(np.delete((median > X).mean(axis=0), 7) - 0.5).max() <= 0.1


def test_merge_keeps_the_larger_error():
    fine, rough = (fs.QuantileSketch.of([1, 2], rank_error=error) for error in (0.001, 0.1))
    assert fine.merge(rough).rank_error == 0.1


@pytest.mark.parametrize("error", [0, 1, -0.1, np.nan, "small", None])
def test_impossible_rank_error(error):
    with pytest.raises(ValueError, match="rank_error"):
        fs.QuantileSketch.of([1, 2], rank_error=error)
