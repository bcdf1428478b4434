"""Sparse matrices give what their dense form gives, and are never made dense."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing

import fastscale as fs
from fastscale._kernels import limits
from tests.support import extra_memory, rank_error

CALLS = {
    "scale": {"with_mean": False},
    "maxabs_scale": {},
    "robust_scale": {"with_centering": False, "quantile_range": (3, 95)},
    "normalize": {"norm": "l2"},
}
CONTAINERS = [sparse.csr_array, sparse.csc_matrix, sparse.coo_array]


def mostly_zeros(rng, shape):
    X = rng.normal(size=shape) * (rng.random(shape) < 0.3)
    X[:, 0], X[:, 1] = 0, 1e9 + rng.normal(size=len(X))
    return X


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("shape", [(40, 7), (30_000, 40)])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
def test_sparse_equals_dense(rng, name, container, shape, dtype):
    X = (mostly_zeros(rng, shape) * 5).astype(dtype)
    if dtype != "i8" and name != "normalize":
        X[3, 4] = np.nan
    for axis in (0,) if name == "scale" else (0, 1):
        matrix = container(X)
        result = getattr(fs, name)(matrix, axis=axis, **CALLS[name])
        assert isinstance(result, sparse.sparray) == isinstance(matrix, sparse.sparray)
        expected = getattr(fs, name)(X, axis=axis, **CALLS[name])
        assert_allclose(result.toarray(), expected, 2e-7 if dtype == "f4" else 1e-12, strict=True)
        assert_array_equal(matrix.toarray(), X)


@pytest.mark.parametrize("container", CONTAINERS)
def test_weights(rng, container):
    X, weights = mostly_zeros(rng, (300, 6)), rng.integers(0, 3, 300) * 0.1
    ours, dense = (fs.Moments.of(A, sample_weight=weights) for A in (container(X), X))
    for name in "count", "mean", "min", "max", "mean_square":
        assert_allclose(getattr(ours, name), getattr(dense, name), rtol=1e-12)


@pytest.mark.parametrize("ignore", [False, True])
@pytest.mark.parametrize("container", CONTAINERS)
def test_quantile_transform(rng, ignore, container):
    matrix = container(np.abs(mostly_zeros(rng, (500, 6))[:, [0, 2, 3, 4]]))
    options = {"n_quantiles": 20, "ignore_implicit_zeros": ignore}
    expected = preprocessing.quantile_transform(matrix, **options).toarray()
    result = fs.QuantileTransformer(**options).fit_transform(matrix)
    assert_allclose(result.toarray(), expected, atol=1e-12)
    dense = matrix.toarray()
    dense = fs.quantile_transform(np.where(dense, dense, np.nan if ignore else 0), n_quantiles=20)
    result = fs.quantile_transform(matrix, **options)
    assert_allclose(result.toarray(), np.nan_to_num(dense), atol=1e-12)
    streamed = fs.QuantileTransformer(rank_error=0.01, **options)
    streamed.partial_fit(matrix.tocsr()[:200]).partial_fit(matrix.tocsr()[200:])
    assert_allclose(streamed.transform(matrix).toarray(), expected, atol=1e-12)


def test_sketch(rng):
    X, q = mostly_zeros(rng, (50_000, 4)), np.linspace(0, 1, 51)
    sketch = fs.QuantileSketch.of(sparse.csr_array(X), rank_error=0.01)
    assert sketch.points.shape[1] <= 4000
    assert (
        max(rank_error(x, found, q) for x, found in zip(X.T, sketch.quantile(q).T, strict=True))
        <= 0.01
    )


def test_duplicate_entries_are_summed():
    matrix = sparse.csr_array(([1.0, 2, 4], [0, 0, 1], [0, 3]), shape=(1, 2))
    assert_allclose(fs.normalize(matrix).toarray(), [[0.6, 0.8]])
    assert matrix.nnz == 3


def test_in_place_and_refusals(rng):
    matrix = sparse.csr_array(mostly_zeros(rng, (20, 4)))
    assert fs.maxabs_scale(matrix, copy=False) is matrix
    assert abs(matrix).max() == 1
    for call in fs.scale, fs.robust_scale, fs.fit.standard(matrix.toarray()).transform:
        with pytest.raises(ValueError, match="Cannot center"):
            call(matrix)
    for call in fs.minmax_scale, fs.power_transform, fs.softmax, fs.winsorize, fs.zscore:
        with pytest.raises(TypeError, match="dense data is required"):
            call(matrix)
    matrix.data[-1] = np.inf
    for name, options in CALLS.items():
        with pytest.raises(ValueError, match="infinity"):
            getattr(fs, name)(matrix, **options)


@pytest.mark.parametrize("name", CALLS)
def test_never_densified(rng, name):
    matrix = sparse.coo_array((rng.random(9000), rng.integers(0, 20_000, (2, 9000)))).tocsr()
    assert extra_memory(lambda: getattr(fs, name)(matrix, **CALLS[name])) < 20e6


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_a_change_of_format_is_scipy_s(rng, container, index):
    fs.set_num_threads(3)
    matrix = container(mostly_zeros(rng, (30_000, 40)))
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    scaled = fs.fit.standard(matrix, with_mean=False).transform(matrix)
    results = (
        fs.scale(matrix, with_mean=False),
        fs.StandardScaler(with_mean=False).fit_transform(matrix),
    )
    for result, expected in zip(results, [scaled.tocsc(), scaled.tocsr()], strict=True):
        assert type(result) is type(expected)
        for part in "data", "indices", "indptr":
            assert_array_equal(getattr(result, part), getattr(expected, part))


@pytest.mark.parametrize("peaks", [[4.0], [4.0] * 9, [4.0] * 8 + [2.0], [2.0] + [4.0] * 8])
@pytest.mark.parametrize("repeats", [1, limits.LEAST_BLOCK // 2])
def test_features_that_share_a_scale_and_one_that_does_not(peaks, repeats):
    X = np.tile([[1.0], [0.0], [-0.5], [0.25]], (repeats, 1)) * peaks
    S = sparse.csr_array(X)
    assert_array_equal(fs.fit.maxabs(S).transform(S).toarray(), X / peaks)


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_long_columns_change_format_as_in_scipy(rng, index, is_sorted):
    X = rng.normal(size=(100_001, 7)) * (rng.random((100_001, 7)) < [0, 1, 0.5, 0.001, 0, 0.1, 0])
    X[5000:30_000, 2] = 0
    matrix = sparse.csc_array(X if is_sorted else X[::-1])
    indices = matrix.indices if is_sorted else len(X) - 1 - matrix.indices
    matrix = sparse.csc_array((matrix.data, indices, matrix.indptr), X.shape)
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    fs.set_num_threads(3)
    result = fs.StandardScaler(with_mean=False, with_std=False).fit(X).transform(matrix)
    expected = sparse.csr_array(X)
    for name in "data", "indices", "indptr":
        assert np.array_equal(getattr(result, name), getattr(expected, name))
