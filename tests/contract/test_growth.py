"""Cost grows no faster than the job. Work is counted, not timed, so that a busy machine passes."""

import collections
import functools
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing

import fastscale as fs
from fastscale._inputs.stores import StoreCells
from fastscale._kernels.dense.computed import Computed
from tests.support import KINDS, ORACLES, as_pandas, extra_memory, set_limit


def calls(function):
    """Count the calls of Python and C functions on this thread."""
    function()
    count = iter(range(10**9))
    sys.setprofile(lambda *_: next(count))
    try:
        function()
    finally:
        sys.setprofile(None)
    return next(count)


def wide(columns):
    values = 2 + np.random.default_rng(0).lognormal(size=(40, columns))
    return pd.DataFrame(values).add_prefix("x").assign(k=np.arange(40) % 2)


STEPS = {
    "alike": lambda k: [fs.fit.winsor, fs.fit.standard],
    "in groups": lambda k: [fs.fit.log, functools.partial(fs.fit.minmax, by="k", unseen="pooled")],
    "each its own": lambda k: [functools.partial(fs.fit.minmax, feature_range=(0, k + 1))],
    "of every kind": lambda k: [
        fs.fit.power,
        functools.partial(fs.fit.quantile, n_quantiles=9 + k % 2),
        functools.partial(fs.fit.log, shift=2 + k % 2),
    ][: 1 + k % 3],
}


def planned(frame, kind, steps):
    held, steps = (
        KINDS[kind](frame),
        {name: STEPS[steps](k) for k, name in enumerate(frame.columns[:-1])},
    )
    return lambda: as_pandas(fs.fit.plan(held, steps).transform(held))


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_long_plan_is_its_steps_one_by_one(kind, steps):
    frame = wide(20).astype({"x3": "f4", "x7": "i8"})
    expected = frame.copy()
    for k, name in enumerate(frame.columns[:-1]):
        for rule in STEPS[steps](k):
            expected = rule(expected, columns=name).transform(expected)
    pd.testing.assert_frame_equal(planned(frame, kind, steps)(), expected, atol=1e-6)


@pytest.mark.parametrize("steps", ["alike", "in groups", "each its own"])
@pytest.mark.parametrize("kind", ["pandas", "polars", "Arrow", "LazyFrame"])
def test_a_plan_is_linear_in_its_steps(kind, steps):
    assert calls(planned(wide(200), kind, steps)) < 11 * calls(planned(wide(20), kind, steps))


def test_a_wide_pandas_frame_goes_by_blocks():
    frame = wide(3000).assign(note="x")
    per_series = calls(lambda: frame.iloc[:, 0])
    assert calls(lambda: fs.scale(frame, columns="numeric")) < 3000 * per_series / 4
    result = fs.scale(frame, columns=frame.columns[:-2:2])
    assert_allclose(result.iloc[:, :-2:2], ORACLES["scale"](frame.iloc[:, :-2:2]), atol=1e-12)
    pd.testing.assert_frame_equal(result.iloc[:, 1::2], frame.iloc[:, 1::2])


def test_polars_pushes_a_filter_and_a_selection_past_a_plan(tmp_path):
    pl.from_pandas(frame := wide(5)).write_parquet(tmp_path / "x")
    plan = fs.fit.plan(frame, {tuple(frame.columns[:-1]): [fs.fit.winsor, fs.fit.standard]})
    query = plan.transform(pl.scan_parquet(tmp_path / "x")).filter(pl.col("k") == 1).select("x1")
    scan = query.explain().partition("SCAN")[2]
    assert "2/6 COLUMNS" in scan
    assert "SELECTION" in scan
    assert_array_equal(query.collect()["x1"], plan.transform(frame)["x1"][1::2])


def test_batches_of_new_groups(rng):
    X = rng.random((200, 2))

    def fit(batches):
        labels = (np.arange(200) // 2 + 90 * k for k in range(batches))
        return fs.Moments.of(iter([X] * batches), by=labels)

    assert calls(lambda: fit(200)) < 13 * calls(lambda: fit(20))
    labels = np.concatenate([np.arange(200) // 2 + 90 * k for k in range(20)])
    whole = fs.Moments.of(np.tile(X, (20, 1)), by=labels)
    assert fit(20).groups == whole.groups
    assert_allclose(fit(20).std(), whole.std())


@pytest.mark.parametrize("kind", ["M8[ns]", "m8[s]", "f8", "zoned", "category"])
def test_times_as_labels_take_no_loop_of_python_s(kind):
    numbers = np.arange(20_000) // 2 * 10**9
    zoned = pd.Series(pd.to_datetime(numbers, utc=True))
    in_pandas = {"zoned": zoned, "category": zoned.astype("category")}
    labels = in_pandas[kind] if kind in in_pandas else numbers.astype(kind)
    assert calls(lambda: fs.scale(numbers, by=labels)) < 5000


def test_sparse_columns_stay_sparse(rng):
    dummies = pd.get_dummies(rng.integers(0, 300, 20_000), sparse=True).add_prefix("x")
    floats = dummies.astype(pd.SparseDtype(float, 0))
    for name, options in (
        ("MaxAbsScaler", {}),
        ("StandardScaler", {"with_mean": False}),
        ("RobustScaler", {"with_centering": False}),
        ("Normalizer", {}),
    ):
        ours, theirs = (getattr(module, name)(**options) for module in (fs, preprocessing))
        result, expected = ours.fit_transform(dummies), theirs.fit_transform(floats)
        assert sparse.issparse(result)
        assert abs(result - expected).max() < 1e-9
        assert ours.feature_names_in_.tolist() == list(dummies)
        assert extra_memory(functools.partial(ours.fit_transform, dummies)) < 5e6
    mixed = dummies.assign(note="x")
    result = fs.fit.standard(mixed, with_mean=False, columns=list(dummies)).transform(mixed)
    assert result["note"].equals(mixed["note"])
    assert result["x1"].sparse.density == dummies["x1"].sparse.density
    assert_allclose(result["x1"].sparse.to_dense().std(ddof=0), 1)
    assert (
        type(fs.MaxAbsScaler().set_output(transform="pandas").fit_transform(dummies[:9]))
        is pd.DataFrame
    )


@pytest.mark.parametrize(
    ("shape", "chunks", "shards"),
    [((900_000, 4), (50_000, 4), (450_000, 4)), ((100, 40_000), (100, 1000), (100, 20_000))],
)
def test_each_shard_is_written_once(rng, monkeypatch, shape, chunks, shards):
    X, written, write = rng.random(shape), [], StoreCells.__setitem__
    out = zarr.create_array(
        {}, shape=shape, chunks=chunks, shards=shards, dtype="f8", compressors=None
    )

    def counted(cells, where, values):
        written.append(values.shape)
        write(cells, where, values)

    monkeypatch.setattr(StoreCells, "__setitem__", counted)
    for held in X, zarr.array(X, chunks=chunks):
        written.clear()
        fs.scale(held, out=out)
        assert collections.Counter(written) == {shards: 2}
        assert_allclose(out[...], fs.scale(X), atol=1e-12)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((400_000,), 0),
        ((70_000, 2, 3), 0),
        ((3, 70_000, 2), 1),
        ((4, 100_000), 1),
        ((300, 30, 70), 0),
    ],
)
def test_rolling_reads_a_store_a_section_at_a_time(rng, monkeypatch, shape, axis):
    set_limit(monkeypatch, "SECTIONS_IN_LANES", 4)
    X, sizes, read = rng.random(shape), [], StoreCells.__getitem__

    def counted(cells, where):
        sizes.append((values := read(cells, where)).size)
        return values

    monkeypatch.setattr(StoreCells, "__getitem__", counted)
    result = fs.rolling.standard(zarr.array(X), 9, axis=axis)
    assert_allclose(result, fs.rolling.standard(X, 9, axis=axis), atol=1e-12)
    assert max(sizes) < X.size / 4


def test_elementwise_calls_take_memory_for_the_stored_values_alone(rng):
    columns = rng.choice(2**24, 2000, replace=False)
    matrix = sparse.csr_array((rng.random(2000), columns, np.arange(0, 2001, 20)), (100, 2**24))
    for call in fs.log1p, fs.asinh, functools.partial(fs.winsorize, bounds=(0, 0.5)):
        assert extra_memory(functools.partial(call, matrix)) < 1 << 20


@pytest.mark.slow
def test_narrow_rows_in_many_groups_take_no_padded_table(rng):
    X = rng.random((4_300_000, 2), np.float32)
    fs.set_num_threads(2)
    at_limit, past_limit = (
        extra_memory(functools.partial(fs.fit.standard, X, by=rng.integers(groups, size=len(X))))
        for groups in (65_536, 65_537)
    )
    assert at_limit < 1.1 * past_limit


def test_a_long_plan_computes_each_step_a_few_times(rng, monkeypatch):
    frame, stages = pd.DataFrame(rng.random((50, 2))), []
    make = Computed.__init__
    monkeypatch.setattr(
        Computed, "__init__", lambda self, *given: stages.extend(given[1]) or make(self, *given)
    )
    fs.fit.plan(frame, {(0, 1): [fs.fit.standard] * 100})
    assert 50 < len(stages) < 400
