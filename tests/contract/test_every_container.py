"""Every public call, in every container, along every axis and in every scope.

A cell gives the plain array's answer, or a ValueError for one of the manual's limits. It leaves its
input unchanged, marks what is missing in the container's own sense, and allows lazy selections.
"""

import functools
import itertools
import pickle
import re

import dask
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from tests.containers import (
    CONTAINERS,
    LABEL_HOLDERS,
    LABELS,
    NAMES,
    NULLABLE,
    as_numpy,
    computed,
    hold,
    is_lazy,
    nulls_of,
)
from tests.support import ESTIMATORS, FITS, set_limit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
ROWS = 24
#: What each kind of container may refuse. Any other error is a fault.
LIMITS = {
    "sparse": "dense data is required|Cannot center|sparse matrix",
    "zarr|HDF5": "by takes no zarr or HDF5",
    "Lazy|Dask": "need all the data in memory|rows are not known yet",
    "LazyFrame": "by has to name columns|take no LazyFrame",
    "Dask (frame|Parquet)": "by labels the rows",
    "Dask": "a window has to be a number of rows",
    "dict": "An estimator takes no dict",
    "batches": "need all the data in memory",
}


def _fit_and(name, method):
    def call(X, by=None, **options):
        labels = {} if by is None else {"by": by}
        return getattr(getattr(fs.fit, name)(X, **options, **labels), method)(X, **labels)

    return call


def _streamed(name):
    def call(X, by=None, **options):
        stream = fs.rolling.Stream(name, 3, **options)
        stream.update(X, by=by)
        return stream.update(X, by=by)

    return call


_SCALERS = "scale zscore minmax_scale maxabs_scale mean_normalize robust_scale winsorize log_scale"
_SCALERS += " power_transform quantile_transform rank_transform squash_scale log1p asinh"
_ROLLING = "standard", "minmax", "robust", "rank"
#: Calls that take `axis`, `columns` and `by`.
GROUPED = {name: getattr(fs, name) for name in _SCALERS.split()}
GROUPED |= {f"fit.{name}": _fit_and(name, "transform") for name in FITS if name != "quantile"}
GROUPED |= {"inverse": _fit_and("standard", "inverse_transform")}
GROUPED |= {"mad": functools.partial(fs.robust_scale, spread="mad")}
GROUPED |= {"bounds": functools.partial(fs.winsorize, bounds=(0, 0.5))}
WINDOWED = {f"rolling.{n}": functools.partial(getattr(fs.rolling, n), window=4) for n in _ROLLING}
WINDOWED |= {"rolling.expanding": fs.rolling.minmax, "Stream": _streamed("standard")}
#: Calls that take `axis` and `columns`.
UNGROUPED = {name: getattr(fs, name) for name in ("normalize", "quantile_normalize")}
UNGROUPED |= {"fit.quantile": _fit_and("quantile", "transform")}
#: Calls that take `axis`.
PLAIN = {name: getattr(fs, name) for name in ("softmax", "log_softmax")}
PLAIN |= {
    "nanquantile": lambda X, axis: fs.nanquantile(X, [0.2, 0.5], axis),
    "boxcox": lambda X, axis: fs.boxcox(X, axis=axis, nan_policy="omit")[0],
    "yeojohnson": lambda X, axis: fs.yeojohnson(X, axis=axis, nan_policy="omit")[0],
    "Extrema": lambda X, axis: fs.Extrema.of(X, axis).max,
    "Moments": lambda X, axis: fs.Moments.of(X, axis).std(),
    "QuantileSketch": lambda X, axis: fs.QuantileSketch.of(X, axis).quantile(0.3),
    "PowerProfile": lambda X, axis: fs.PowerProfile.of(X, axis).count,
}
#: Calls that take only the data.
BARE = {name: getattr(fs, name) for name in ("expit", "logit")}
BARE |= {
    "inv_boxcox": lambda X: fs.inv_boxcox(X, 0.5),
    "boxcox at lambdas": lambda X: fs.boxcox(X, [0.5, 1, 2]),
    "weights": lambda X: fs.Moments.of(X, sample_weight=np.arange(ROWS)).mean,
}
BARE |= {n: lambda X, n=n: getattr(fs, n)().fit_transform(X) for n in ESTIMATORS}
#: These refuse a missing value, or would turn all results missing.
NEED_ALL_VALUES = {"normalize", "Normalizer", "softmax", "log_softmax"}


@pytest.fixture(autouse=True)
def _in_small_pieces(monkeypatch):
    set_limit(monkeypatch, "BATCH", 21)
    set_limit(monkeypatch, "FEWEST_IN_BATCH", 1)
    with dask.config.set(scheduler="synchronous"):
        yield


@functools.cache
def table(is_complete):
    rng = np.random.default_rng(0)
    X = rng.permuted(np.arange(3.0 * ROWS).reshape(ROWS, 3) ** 1.5, axis=None).round() / 64 + 2
    X[5, 0] = X[20, 0]
    if not is_complete:
        X[[2, 9], 1] = np.nan
    return X


def is_frame(container):
    return bool(re.match("pandas|polars$|Arrow$|dict|LazyFrame|Dask (frame|Parquet)", container))


def check_cell(container, held, call, expected):
    """Return the result, or None if it was refused."""
    try:
        result = call(held)
        values = as_numpy(result)
    except ValueError as error:
        stated = [limit for kind, limit in LIMITS.items() if re.search(kind, container)]
        if not any(re.search(limit, str(error)) for limit in stated):
            raise
        return None
    assert_allclose(values, expected, rtol=1e-5, atol=1e-6)
    if (container in NULLABLE or container == "masked") and (nulls := nulls_of(result)) is not None:
        assert_array_equal(nulls, np.isnan(expected))
    if is_lazy(result):
        check_selections(result, expected)
    return result


def check_selections(result, expected):
    if isinstance(result, pl.LazyFrame):
        chosen = result.with_row_index().filter(pl.col("index") > 9).select("c")
        assert_allclose(as_numpy(chosen), expected[10:, 2:], rtol=1e-5, atol=1e-6)
        is_low = expected[:, 0] < np.nanmedian(expected[:, 0]) - 1e-3
        chosen = result.filter(pl.col("a") < np.nanmedian(expected[:, 0]) - 1e-3).select("c")
        assert_allclose(as_numpy(chosen), expected[is_low, 2:], rtol=1e-5, atol=1e-6)
        assert_allclose(as_numpy(result.slice(8, 5)), expected[8:13], rtol=1e-5, atol=1e-6)
    elif hasattr(type(result), "tail") and hasattr(result, "npartitions"):
        assert_allclose(as_numpy(result["c"]), expected[:, 2], rtol=1e-5, atol=1e-6)
        assert_allclose(as_numpy(result.tail(3)), expected[-3:], rtol=1e-5, atol=1e-6)
    else:
        assert_allclose(as_numpy(result[8:, 1:]), expected[8:, 1:], rtol=1e-5, atol=1e-6)


def cells(container):
    """Yield each call's name, the call, and options that the plain array does not take."""
    named = {"columns": NAMES[::-1]} if is_frame(container) else {}
    for name, call in BARE.items():
        yield name, call, {}
    for axis in 0, 1, None:
        labels = np.arange((ROWS, 3)[axis or 0]) % 2
        calls = GROUPED | UNGROUPED | (WINDOWED if axis is not None else {})
        for name, call in (calls | PLAIN).items():
            if not (name == "Stream" and re.match("Dask|Lazy", container)):
                is_named = name in calls and (axis, name) != (None, "quantile_normalize")
                options = named if is_named and (axis == 0 or name not in WINDOWED) else {}
                yield name, functools.partial(call, axis=axis), options
        for name, call in calls.items():
            if name not in UNGROUPED and not (
                name == "Stream" and re.match("Dask|Lazy", container)
            ):
                yield name, functools.partial(call, axis=axis, by=labels), {}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_call_gives_the_array_s_answer(container, tmp_path):
    held = {complete: hold(container, table(complete), tmp_path) for complete in (False, True)}
    answered = 0
    for name, call, options in cells(container):
        is_complete = name in NEED_ALL_VALUES or (name, container) == ("zscore", "masked")
        expected = call(table(is_complete).copy())
        try:
            result = check_cell(
                container, held[is_complete], functools.partial(call, **options), expected
            )
        except Exception as error:
            error.add_note(f"In {name}: {call}, {options}")
            raise
        answered += result is not None
    assert answered > 20
    for is_complete, own in held.items():
        assert_array_equal(as_numpy(own), table(is_complete))


@pytest.mark.parametrize("container", [name for name in CONTAINERS if is_frame(name)])
def test_groups_by_a_key_column(container, tmp_path):
    X = table(False).copy()
    X[:, 0] = np.arange(ROWS) % 3
    held = hold(container, X, tmp_path)
    for name, call in (GROUPED | WINDOWED).items():
        if not (name == "Stream" and re.match("Dask|Lazy", container)):
            expected = np.column_stack([X[:, 0], call(X[:, 1:], by=X[:, 0])])
            check_cell(container, held, functools.partial(call, by="a"), expected)
    steps = {NAMES[1]: [functools.partial(fs.fit.standard, by="a"), fs.fit.minmax], "c": fs.fit.log}
    expected = [X[:, 0], fs.minmax_scale(fs.scale(X[:, 1], by=X[:, 0])), fs.log_scale(X[:, 2])]
    plan = fs.fit.plan(held, steps)
    assert check_cell(container, held, plan.transform, np.transpose(expected)) is not None
    assert_array_equal(as_numpy(held), X)


@pytest.mark.parametrize(
    "container", [name for name in CONTAINERS if not re.match("Dask|Lazy", name)]
)
def test_batches_of_every_container(container, tmp_path):
    X, labels = table(False), np.arange(ROWS) % 2

    def batches():
        return (hold(container, part, tmp_path) for part in np.split(X, 2))

    for name, by in itertools.product(FITS, [{}, {"by": labels}]):
        if not (by and name == "quantile"):
            fit = functools.partial(getattr(fs.fit, name), **by)

            def call(_, fit=fit, by=by):
                return np.vstack(list(map(as_numpy, fit(batches()).transform(batches(), **by))))

            check_cell(f"batches of {container}", None, call, fit(X).transform(X, **by))


@pytest.mark.parametrize("kind", LABELS)
def test_every_kind_of_label_in_every_holder(kind, tmp_path):
    X, codes = table(True), np.random.default_rng(1).permutation(ROWS) % 3
    labels = [LABELS[kind][code] for code in codes]
    forms = [make(labels) for make, lacks in LABEL_HOLDERS.values() if kind not in lacks]
    expected, rolled = (
        fs.scale(X, by=codes),
        fs.rolling.minmax(np.vstack([X, X]), 3, by=[*codes] * 2),
    )
    for form in forms:
        assert_allclose(fs.scale(X, by=form), expected, atol=1e-12)
        assert_allclose(fs.scale(X.T, axis=1, by=[np.ones(ROWS), form]).T, expected, atol=1e-12)
        fs.save(fitted := fs.fit.standard(X, by=form, unseen="pooled"), tmp_path / "map")
        stream = fs.rolling.Stream("minmax", 3)
        stream.update(X, by=form)
        fs.save(stream, tmp_path / "stream")
        assert fs.load(tmp_path / "map").groups == fitted.groups
        for other in forms:
            for stored in fs.load(tmp_path / "map"), pickle.loads(pickle.dumps(fitted)):
                assert_allclose(stored.transform(X, by=other), expected, atol=1e-12)
            assert_allclose(fs.load(tmp_path / "stream").update(X, by=other), rolled[ROWS:])
            merged = fs.Extrema.of(X, by=form).merge(fs.Extrema.of(X, by=other))
            assert merged.count.tolist() == [[2 * ROWS // 3] * 3] * 3


def test_the_matrix_has_every_public_call():
    covered = {name.split()[0] for name in GROUPED | WINDOWED | UNGROUPED | PLAIN | BARE}
    public = {name for name in dir(fs) if callable(getattr(fs, name))}
    public |= {f"fit.{name}" for name in FITS} | {f"rolling.{name}" for name in _ROLLING}
    no_data = "load save warmup from_sklearn sigmoid GroupScaler Interval Plan PlanTransformer"
    assert {name for name in public - covered if not re.search("threads|patch|Map$", name)} == set(
        no_data.split()
    )


def test_a_dask_result_lines_up_with_its_input(tmp_path):
    X = table(False)
    for container in "Dask frame", "Dask Parquet":
        held = hold(container, X, tmp_path)
        for call in fs.rank_transform, fs.scale, functools.partial(fs.rolling.standard, window=10):
            result, expected = held.assign(new=call(held["a"])), call(X[:, 0])
            assert call(held["a"]).npartitions == held.npartitions
            assert_allclose(computed(result)["new"], expected)
            assert_allclose(computed(result["new"]), expected)
            assert_allclose(result.tail(2)["new"], expected[-2:])
            assert_allclose(computed(result[result["c"] > 5]["new"]), expected[X[:, 2] > 5])
            pd.testing.assert_index_equal(computed(result).index, computed(held).index)
            if container == "Dask frame":
                assert_allclose(computed(call(held["a"]).partitions[1]), expected[8:16])
