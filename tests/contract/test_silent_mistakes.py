"""Natural calls that used to go wrong in silence. Each is now right, refused, or warned of."""

import decimal
import functools
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing

import fastscale as fs
from tests.engines import each_of, selected
from tests.support import KINDS, as_pandas

pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles")
partial = functools.partial
FRAME = pd.DataFrame({"x": [1.0, 2, 4, 9], "w": [1.0, 2, 1, 3]})

# Ties


@each_of("polars", "duckdb", "sqlite")
def test_ties_behind_a_step_in_float32(engine):
    fitted_on = pd.DataFrame({"x": np.repeat(np.float32([1, 2, 3, 4]), [10, 60, 20, 10])})
    plan = fs.fit.plan(fitted_on, {"x": [fs.fit.standard, fs.fit.quantile]})
    served = pl.DataFrame({"x": [1.0, 2, 3, 4]})
    as_dicts = [plan.transform(row)["x"] for row in served.to_dicts()]
    for found in as_dicts, plan.transform(served)["x"], selected(engine, plan, served)["x"]:
        assert_allclose(found, [0, 39.5 / 99, 79.5 / 99, 1])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize(
    "fit",
    [
        fs.fit.quantile,
        lambda X: fs.fit.quantile(iter([X])),
        lambda X: fs.QuantileTransformer().fit(X),
        lambda X: (
            fs.QuantileTransformer(output_distribution="normal")
            .fit(X)
            .set_params(output_distribution="uniform")
        ),
    ],
)
def test_a_price_is_its_tie_in_each_precision(fit, dtype):
    fitted = fit(np.repeat([0.19, 0.57, 0.99], [200, 600, 200])[:, None].astype(dtype))
    for price in 0.57, np.float32(0.57), float(np.float32(0.57)):
        assert_allclose(fitted.transform(np.array([[price]])), 0.5, atol=1e-3)


def test_values_that_only_float64_tells_apart_stay_apart(rng):
    stamps = 1.7e9 + rng.integers(60, size=(2000, 1))
    shares = np.append(np.ones(500), 1 - rng.random(1500) ** 4)[:, None]
    for X, served in (stamps, stamps + 0.25), (shares, np.array([[1 - 1e-9], [1]])):
        fitted = fs.QuantileTransformer().fit(X)
        theirs = preprocessing.QuantileTransformer().fit(X)
        theirs.quantiles_ = fitted.quantiles_
        assert_allclose(fitted.transform(served), theirs.transform(served), atol=1e-12)


def test_a_constant_feature_ranks_a_greater_value_last():
    assert_array_equal(fs.fit.quantile([3, 3, 3]).transform([2, 3, 4]), [0, 0, 1])


def test_a_lazy_frame_scales_mixed_columns_as_an_eager_one(rng):
    a = rng.integers(1, 6, 500).astype("f4")
    frame = pl.DataFrame({"a": a, "b": rng.normal(size=500), "k": rng.integers(2, size=500)})
    for first in fs.fit.standard, partial(fs.fit.standard, by="k"):
        plan = fs.fit.plan(frame, {("a", "b"): [first, fs.fit.quantile]})
        assert plan.transform(frame.lazy()).collect().equals(plan.transform(frame))
    log = fs.fit.asinh(frame, columns=["a", "b"])
    assert log.transform(frame.lazy()).collect().equals(log.transform(frame))


def test_decimals_are_read_as_the_nearest_float():
    exact = [decimal.Decimal(k).scaleb(-2) for k in range(-300, 300)]
    for kind in pa.decimal128(6, 2), pa.decimal128(38, 18), pa.decimal256(50, 30):
        column = pa.array(exact, kind)
        for given in column, pd.Series(pd.arrays.ArrowExtensionArray(column)):
            assert fs.winsorize(given, bounds=(None, None)).tolist() == list(map(float, exact))


def test_float32_that_cannot_tell_values_apart_is_refused():
    import jax

    frame = pd.DataFrame({"km": [1.0, 5, 2, 7, 3], "time": 1.7e9 + np.arange(5) * 10.0})
    plan = fs.fit.plan(frame, {"numeric": [fs.fit.winsor, fs.fit.robust]})
    fits = fs.fit.standard, fs.fit.minmax, fs.fit.quantile, fs.fit.squash, fs.fit.power
    for fitted in plan, *(fit(frame) for fit in fits):
        with pytest.raises(ValueError, match=r"feature 'time'.*jax_enable_x64"):
            jax.jit(fs.export.function(fitted))(frame.to_numpy())


def test_conversions_warn_where_float32_would_differ():
    terms = pd.DataFrame({"rate": np.linspace(0, 1, 100), "term": np.repeat([36.0, 60], 50)})
    options = {"n_quantiles": 50, "output_distribution": "normal"}
    theirs = preprocessing.QuantileTransformer(**options).fit(terms)
    ours = fs.QuantileTransformer(**options).fit(terms)
    for convert in (
        ours.to_sklearn,
        *(partial(f, theirs) for f in (fs.from_sklearn, fs.export.onnx)),
    ):
        with pytest.warns(UserWarning, match="float32.*feature 'term'"):
            convert()
    prices = np.float32([[0.19], [0.57], [0.57], [0.99]])
    with pytest.warns(UserWarning, match="decimals.*feature 0"):
        fs.QuantileTransformer(n_quantiles=4).fit(prices).to_sklearn()
    with warnings.catch_warnings(action="error"):
        fs.from_sklearn(preprocessing.StandardScaler().fit(terms)).to_sklearn()


def test_a_sparse_matrix_through_a_normal_map():
    matrix = sparse.csc_array(np.arange(5.0)[:, None])
    options = {"n_quantiles": 5, "output_distribution": "normal"}
    fitted = fs.fit.quantile(matrix, **options)
    for call in (
        fitted.transform,
        fitted.inverse_transform,
        partial(fs.quantile_transform, **options),
        fs.QuantileTransformer(**options).fit_transform,
    ):
        with pytest.raises(ValueError, match="ignore_implicit_zeros"):
            call(matrix)
    dense = fitted.transform(matrix.toarray())
    assert_array_equal(fitted.transform(matrix, out=np.empty((5, 1))), dense)
    assert fs.quantile_transform(matrix, **options, ignore_implicit_zeros=True).nnz == 4


# Calls


@pytest.mark.parametrize("steps", [["w", "x"], ["x", "w"]])
@pytest.mark.parametrize("is_own_function", [False, True])
def test_a_plan_does_not_scale_its_weights(steps, is_own_function):
    weighted = partial(fs.fit.standard, sample_weight="w")
    fits = {
        "w": fs.fit.log1p,
        "x": (lambda X, **o: weighted(X, **o)) if is_own_function else weighted,
    }
    with pytest.raises(ValueError, match="'w' holds the weights"):
        fs.fit.plan(FRAME, {name: fits[name] for name in steps})


def test_winsorising_as_one_calls_scipy_s():
    for shares, spelling in ((0.05, 0.05), r"0.05, 0.95"), ((0.01, 0.05), r"0.01, 0.95"):
        for call in (
            partial(fs.winsorize, FRAME, shares),
            partial(fs.fit.winsor, FRAME, quantiles=shares),
            partial(fs.Winsorizer(shares).fit, FRAME),
        ):
            with pytest.raises(ValueError, match=spelling):
                call()
    with pytest.raises(TypeError, match="limits"):
        fs.winsorize(FRAME, limits=(0.05, 0.05))


@pytest.mark.parametrize("kind", ["pandas", "polars", "Arrow"])
def test_a_list_of_frames(kind):
    frames = [KINDS[kind](FRAME)] * 2
    for call in fs.fit.standard, fs.scale, fs.Moments.of, fs.fit.standard(FRAME).transform:
        with pytest.raises(ValueError, match=r"iter\(frames\)"):
            call(frames)


def test_batches_as_a_data_loader_yields_them(rng):
    images, fitted = rng.random((4, 3, 2)), fs.fit.standard(rng.random((4, 3, 2)))
    for batch in (images, np.arange(4)), [images], [images, images], (images[:, 0, 0],) * 2:
        for call in fs.fit.standard, fitted.transform, partial(fs.rolling.standard, window=2):
            with pytest.raises(ValueError, match=r"batch\[0\] for batch in loader"):
                list(call(iter([batch])))
    rows = list(images[:, 0])
    assert_allclose(fs.fit.standard(iter([rows])).center, images[:, 0].mean(axis=0))


def test_numeric_columns_in_other_encodings():
    runs = pa.table({"x": pc.run_end_encode(pa.array([1, 1, None, 3, 3])), "y": [1.0, 2, 3, 4, 5]})
    for frame in runs, runs.to_pandas(types_mapper=pd.ArrowDtype):
        scaled = pa.table(fs.scale(frame, columns="numeric"))
        assert scaled["x"].to_pylist() == [-1, -1, None, 1, 1]
    coded = runs.set_column(0, "x", pa.array([1, 1, 2, 3, 3]).dictionary_encode())
    assert fs.scale(coded, columns="numeric")["x"].equals(coded["x"])


@pytest.mark.skipif(not hasattr(pl, "Extension"), reason="This polars has no extension types.")
def test_numbers_in_an_extension_type():
    frame = pl.DataFrame(
        {"x": pl.Series([1, 3]).ext.to(pl.Extension("metres", pl.Int64)), "y": [1, 2]}
    )
    table = pa.table(
        {"x": pa.opaque(pa.int64(), "a", "b").wrap_array(pa.array([1, 3])), "y": [1, 2]}
    )
    for given in frame, frame.lazy(), table:
        with pytest.raises(ValueError, match="'x' has the extension type"):
            fs.scale(given, columns="numeric")


def test_an_out_that_overlaps_a_sparse_input():
    matrix = sparse.csr_array(np.arange(1.0, 7).reshape(3, 2))
    for call in fs.scale, fs.normalize, fs.log1p, fs.fit.standard(matrix).transform:
        with pytest.raises(ValueError, match="overlaps"):
            call(matrix, out=matrix.data.reshape(3, 2))
    assert matrix.data.tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("kind", KINDS)
def test_a_plan_warns_of_values_that_its_fit_lost(kind):
    frame = KINDS[kind](FRAME.assign(w=[1, -2, 3, 4]))
    with pytest.warns(RuntimeWarning, match="feature 'w' are below -1"):
        fs.fit.plan(frame, {("x", "w"): [fs.fit.log1p, fs.fit.standard]})


@pytest.mark.parametrize(
    "options", [{}, {"quantiles": (None, 0.9)}, {"sigmas": 0}, {"bounds": (5, 1000)}]
)
def test_winsorising_that_leaves_a_feature_constant(options):
    frame = pd.DataFrame({"x": np.arange(100.0), "rare": np.arange(100) == 7, "constant": 1.0})
    feature = "'x'" if "sigmas" in options else "'rare'"
    for call in fs.winsorize, fs.fit.winsor, lambda X, **o: fs.Winsorizer(**o).fit(X):
        with pytest.warns(UserWarning, match=f"leaves feature {feature} constant"):
            call(frame, **options)
        if "sigmas" not in options:
            with warnings.catch_warnings(action="error"):
                call(frame[["x", "constant"]], **options)


def test_results_that_overflow_their_dtype():
    frame = pd.DataFrame({"x": [1.0, 2, 3, 4, 5], "far": [0, 1e-3, 2e-3, 3e-3, 6e4]})
    halves, fitted = frame.astype("f2"), fs.fit.standard(frame[:4])
    plan = fs.fit.plan(halves[:4], {"numeric": [fs.fit.standard, fs.fit.minmax]})
    for call in (
        lambda: fs.robust_scale(halves),
        lambda: fs.robust_scale(halves, by=np.zeros(5)),
        lambda: fs.scale(frame * [1, 1e300], with_std=False, dtype="f4"),
        lambda: fs.rolling.standard(halves, 3, lag=1),
        lambda: fitted.transform(halves),
        lambda: fitted.transform(frame, out=np.empty((5, 2), "f2")),
        lambda: fitted.transform(KINDS["Dask"](frame), dtype="f2").compute(),
        lambda: fs.fit.standard(frame * 9).inverse_transform(halves[:4] * [1, 1000], dtype="f2"),
        lambda: plan.maps[0].transform(halves),
    ):
        with pytest.warns(RuntimeWarning, match="feature 'far'.* overflow float"):
            call()
    with warnings.catch_warnings(action="error"):
        assert np.isinf(fs.log1p(np.float16([-1, np.inf]))).all()
        assert np.isinf(fs.winsorize([np.inf, 1], bounds=(0, None), dtype="f2")[0])


def test_objects_that_are_no_input():
    dataset = xr.Dataset({"x": ("row", np.arange(4.0))}).chunk(row=2)
    spark = type("DataFrame", (), {"__module__": "pyspark.sql.classic.dataframe"})()
    plan = fs.fit.plan(FRAME, {"x": fs.fit.standard})
    for given, cause in (dataset, "Dataset"), (spark, "Spark"):
        for call in (
            fs.scale,
            fs.fit.standard,
            partial(fs.scale, columns="x"),
            partial(fs.rolling.standard, window=2),
            fs.StandardScaler().fit,
            plan.transform,
        ):
            with pytest.raises(ValueError, match=cause):
                call(given)


def test_partitions_of_a_rolling_result_on_projected_parquet(rng, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(60, 5))).add_prefix("x")
    dd.from_pandas(frame, 6).to_parquet(tmp_path)
    rolled = fs.rolling.standard(dd.read_parquet(tmp_path)[["x0"]], 13)
    expected = fs.rolling.standard(frame[["x0"]], 13)
    for k in range(6):
        assert_allclose(rolled.partitions[k].compute(), expected[10 * k : 10 * k + 10])
    assert_allclose(rolled.partitions[2:5].compute(), expected[20:50])
    assert_allclose(rolled.tail(3), expected[-3:])
    assert_allclose(as_pandas(rolled), expected)
