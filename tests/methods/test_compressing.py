"""Squashing, log1p, asinh, fixed limits and targets; and the single-cell recipe that they form."""

import functools

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastscale as fs
from tests.compile.test_vecmath import arguments
from tests.support import extra_memory, ulps


def awkward_table(rng, rows):
    X = rng.standard_t(2, (rows, 5))
    X[:, 1], X[:, 2] = np.where(rng.random(rows) < 0.9, 0, X[:, 1]), 7
    X[rng.random(X.shape) < 0.05] = np.nan
    X[:3, 2:4] = [[np.inf], [-np.inf], [np.inf]]
    return X


@pytest.mark.parametrize("rows", [40, 50_000])
@pytest.mark.parametrize("options", [{}, {"max_absolute_value": 0.5, "quantile_range": (10, 60)}])
def test_squashing_agrees_with_skrub(rng, rows, options):
    import skrub

    X, later = awkward_table(rng, rows), awkward_table(rng, 30) * 3
    theirs = skrub.SquashingScaler(**options).fit(X)
    assert_allclose(fs.squash_scale(X, **options), theirs.transform(X), atol=1e-12)
    assert_allclose(fs.SquashingScaler(**options).fit(X).transform(later), theirs.transform(later))


@pytest.mark.platforms
def test_squashing_s_right_values():
    assert_allclose(fs.squash_scale([0] * 7 + [800]), [0] * 7 + [1.6641006])
    fitted = fs.fit.squash([1e-300, 2e-300, 3e-300])
    assert_array_equal(fitted.transform([-np.inf, -1e300, 1e300, np.inf]), [-3, -3, 3, 3])
    assert_array_equal(fitted.inverse_transform([-3, 0, 3]), [-np.inf, 2e-300, np.inf])
    with pytest.warns(UserWarning, match="beyond max_absolute_value"):
        assert np.isnan(fitted.inverse_transform([3.5, 0])[0])
    assert_allclose(
        fs.squash_scale([-1.7e308, 0, 0, 0, 1.7e308])[[0, -1]], np.array([-3, 3]) / 10**0.5
    )


def test_squashing_ignores_infinity_wherever_the_data_is(rng):
    import dask.array as da

    X, labels = awkward_table(rng, 200), np.arange(200) % 2
    expected = fs.fit.squash(np.where(np.isinf(X), np.nan, X)).transform(X)
    for held in X, iter(np.split(X, 4)), da.from_array(X, 50):
        assert_allclose(fs.fit.squash(held).transform(X), expected)
    assert_array_equal(fs.squash_scale(X, by=labels)[::2], fs.squash_scale(X[::2]))
    assert_array_equal(
        fs.fit.squash(X, by=labels).transform(X, by=labels), fs.squash_scale(X, by=labels)
    )
    assert_allclose(fs.fit.squash(X).inverse_transform(expected)[3:], X[3:], rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("cofactor", [1, 5, 1e-30])
def test_asinh_and_its_inverse_over_all_floats(dtype, cofactor):
    x = arguments(dtype, 1 << 18)
    fitted = fs.fit.asinh(x, cofactor=cofactor)
    with np.errstate(all="ignore"):
        wide = x.astype(np.longdouble)
        assert ulps(fitted.transform(x), np.arcsinh(wide / cofactor)) <= 4
        x, wide = x[abs(x) < 700], wide[abs(x) < 700]
        assert ulps(fitted.inverse_transform(x), np.sinh(wide) * cofactor) <= 4


@pytest.mark.platforms
def test_right_values():
    assert_allclose(fs.asinh([1e-200, 1e300]), [1e-200, float(mpmath.asinh(1e300))], rtol=1e-15)
    assert_array_equal(fs.log1p([-1, 1e-200, np.inf, np.nan]), [-np.inf, 1e-200, np.inf, np.nan])
    assert_allclose(fs.scale([0] + [5] * 9, ddof=1, clip=2), [-2] + [0.3162278] * 9, rtol=2e-7)
    counts = np.array([[0, 0]] * 3 + [[1, 3], [9, 3]])
    for held in counts, sparse.csr_array(counts), sparse.csc_array(counts):
        result = sparse.csr_array(fs.normalize(held, "l1", target="median")).toarray()
        assert_array_equal(result, [[0, 0]] * 3 + [[2, 6], [6, 2]])
    assert_array_equal(fs.normalize([[0, 0]], target="median"), [[0, 0]])
    assert_array_equal(
        fs.winsorize([-np.inf, 7, 900, np.nan], bounds=(0, 500)), [0, 7, 500, np.nan]
    )


def test_a_scalar_and_nothing():
    assert fs.log1p(0) == fs.asinh(np.float32(0)) == fs.winsorize(-1, bounds=(0, np.inf)) == 0
    assert type(fs.asinh(np.float32(2))) is np.float32
    assert fs.log1p(np.empty((0, 3))).shape == (0, 3)
    assert fs.asinh([]).shape == (0,)


def test_log1p_names_what_becomes_nan():
    frame = pd.DataFrame({"a": [np.nan, np.inf], "b": [1, -2]})
    with pytest.warns(RuntimeWarning, match="column 'b' are below -1"):
        assert np.isnan(fs.log1p(frame)[1, 1])
    with pytest.warns(RuntimeWarning, match="Some values are below -1"):
        fs.log1p(np.array([[np.nan, -2]]), copy=False)
    with pytest.warns(RuntimeWarning, match="below -1"):
        assert np.isnan(fs.log1p(sparse.csr_array([[0, -2]])).data).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda: fs.scale([1, 2], clip=True),
        lambda: fs.scale([1, 2], clip=-1),
        lambda: fs.asinh([1], cofactor=0),
        lambda: fs.normalize([[1]], target="mean"),
        lambda: fs.winsorize([1], bounds=(2, 1)),
        lambda: fs.winsorize([1], (0.1, 0.9), bounds=(0, 1)),
        lambda: fs.squash_scale([1], max_absolute_value=np.inf),
        lambda: fs.squash_scale([1], quantile_range=(50, 50)),
    ],
)
def test_bad_parameters(call):
    with pytest.raises(TypeError, match=r"clip|cofactor|target|bounds|max_abs|quantile_range"):
        call()


@pytest.fixture
def counts(rng):
    return sparse.csr_array(rng.poisson(0.1, (3000, 400)).astype(np.float32))


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_what_keeps_zero_keeps_a_matrix_sparse(counts, form):
    calls = [fs.log1p, fs.asinh, functools.partial(fs.winsorize, bounds=(0, 1))]
    calls += [
        functools.partial(fs.scale, with_mean=False, clip=4),
        fs.fit.log1p(counts).inverse_transform,
    ]
    for call in calls:
        result = call(counts.asformat(form))
        assert result.nnz == counts.nnz
        assert_allclose(result.toarray(), call(counts.toarray()), rtol=1e-6)
    with pytest.raises(ValueError, match="would fill it"):
        fs.winsorize(counts, bounds=(1, 2))


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("order", "CF")
def test_centring_needs_a_dense_out(counts, form, order):
    X, out = counts.asformat(form), np.full(counts.shape, np.nan, np.float32, order)
    for call, fit in (
        (fs.scale, fs.fit.standard),
        (fs.robust_scale, fs.fit.robust),
        (fs.squash_scale, fs.fit.squash),
    ):
        assert call(X, out=out) is out
        assert_allclose(out, call(X.toarray()), atol=1e-5)
        assert_array_equal(fit(X).transform(X, out=np.empty_like(out)), out)
    for call in fs.scale, fs.fit.standard(X).transform:
        with pytest.raises(ValueError, match="a dense out"):
            call(X)
    for call in fs.log1p, fs.normalize:
        assert_allclose(call(X, out=out), call(X).toarray(), rtol=1e-6)


def test_the_single_cell_recipe(counts):
    dense = counts.toarray().astype(float)
    logs = np.log1p(dense / dense.sum(axis=1, keepdims=True) * 1e4)
    expected = ((logs - logs.mean(axis=0)) / logs.std(axis=0, ddof=1)).clip(-3, 3)
    ours, out = fs.log1p(fs.normalize(counts, "l1", target=1e4)), np.empty(counts.shape, np.float32)
    assert_allclose(fs.scale(ours, ddof=1, clip=3, out=out), expected, atol=1e-5)
    assert extra_memory(lambda: fs.scale(ours, clip=3, out=out)) < out.nbytes / 4


@pytest.mark.parametrize(
    "step", [np.log1p, fs.log1p, abs, lambda x: x, functools.partial(fs.asinh, cofactor=5)]
)
def test_a_plain_function_is_no_step(step):
    with pytest.raises(ValueError, match=r"plain function.*fit\.log1p"):
        fs.fit.plan(pd.DataFrame({"x": [1, 2]}), {"x": step})
