"""A plan is its steps in order, and those on the same columns run in one pass."""

import functools
import pickle
import threading

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from fastscale._inputs.pieces import RepeatableBatches
from tests.support import KINDS, ORACLES, as_pandas, extra_memory, set_limit
from tests.trips import STEPS, assert_same, by_hand

pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles")


@pytest.mark.parametrize("kind", KINDS)
def test_a_plan_is_its_steps_in_order(trips, tmp_path, kind):
    held, expected = KINDS[kind](trips), by_hand(trips)
    plan = fs.fit.plan(held, STEPS)
    fs.save(plan, tmp_path / "plan.json")
    for each in plan, fs.load(tmp_path / "plan.json"), pickle.loads(pickle.dumps(plan)):
        assert_same(each.transform(held), held, expected)
    back = as_pandas(plan.inverse_transform(plan.transform(held)))
    assert_allclose(back["seats"], trips["seats"])
    assert_allclose(back["km"], ORACLES["winsorize"](trips["km"].to_numpy()))
    assert_allclose(plan["km"].inverse_transform(expected["km"]), back["km"])
    assert_allclose(plan["fare"].transform(trips["fare"].to_numpy()), expected["fare"])
    with pytest.raises(KeyError, match="'city'"):
        plan["city"]


def test_a_later_step_names_what_it_refuses(trips):
    plan = fs.fit.plan(
        trips, {("km", "fare"): [fs.fit.maxabs, functools.partial(fs.fit.log, shift=1)]}
    )
    with pytest.raises(ValueError, match="no meaning for feature 'fare'"):
        plan.transform(trips.assign(fare=-1e9))


def test_a_plan_from_one_pass(trips):
    def batches():
        for start in range(0, 300, 70):
            assert threading.current_thread() is threading.main_thread()
            yield trips[start : start + 70]

    steps = {("km", "fare"): fs.fit.standard, "seats": fs.fit.robust}
    results = fs.fit.plan(batches(), steps).transform(batches())
    expected = fs.fit.plan(trips, steps).transform(trips)
    pd.testing.assert_frame_equal(pd.concat([next(results), *results]), expected)
    with pytest.raises(ValueError, match=r"'fare' has two steps.*only once"):
        fs.fit.plan(batches(), STEPS)
    threads = threading.active_count()
    with pytest.raises(ValueError, match=r"Batch 1.*infinity.*'km'"):
        fs.fit.plan(iter([trips, trips.assign(km=np.inf), trips]), steps)
    with pytest.raises(ZeroDivisionError):
        fs.fit.plan((trips[: 9 // n] for n in (1, 0)), steps)
    assert threading.active_count() <= threads + 2


def test_file_to_file(flights, tmp_path, monkeypatch):
    monkeypatch.setattr(
        RepeatableBatches, "most_kept", 1000
    )  # Selection has to narrow its windows, twice.
    set_limit(monkeypatch, "BATCH", 100_000)
    frame = pl.from_pandas(flights).with_columns(note=pl.lit("x"))
    frame.write_parquet(tmp_path / "in.parquet", row_group_size=50_000)
    lazy, delay = pl.scan_parquet(tmp_path / "in.parquet"), pl.col("dep_delay")
    assert_array_equal(fs.fit.robust(lazy, columns="numeric").center, flights.median())
    plan = fs.fit.plan(lazy, {("dep_delay", "air_time"): [fs.fit.winsor, fs.fit.standard]})
    plan.transform(lazy).sink_parquet(tmp_path / "out.parquet")
    result = pl.read_parquet(tmp_path / "out.parquet")
    assert result.equals(plan.transform(frame))
    assert result["dep_delay"].null_count() == frame["dep_delay"].null_count() == 8255
    assert abs(result["dep_delay"].mean()) < 1e-12
    later = plan.transform(lazy).filter(delay > 1).select("air_time").head(5).collect()
    assert later.equals(result.filter(delay > 1).select("air_time").head(5))


CHAINS = {
    "winsor, standard": [fs.fit.winsor, fs.fit.standard],
    "log, robust, minmax": [fs.fit.log, fs.fit.robust, fs.fit.minmax],
    "maxabs, power, winsor": [fs.fit.maxabs, fs.fit.power, fs.fit.winsor],
    "standard, quantile": [
        fs.fit.standard,
        functools.partial(fs.fit.quantile, n_quantiles=40, subsample=1000, random_state=0),
    ],
}
CONTAINERS = {
    "pandas": lambda frame: frame,
    "pandas, by rows": lambda frame: pd.DataFrame(frame.to_numpy().copy("C"), columns=list(frame)),
    "pandas, nullable": lambda frame: frame.convert_dtypes(),
    "polars": pl.from_pandas,
    "polars, in chunks": lambda frame: pl.concat(
        [pl.from_pandas(frame[:30]), pl.from_pandas(frame[30:])], rechunk=False
    ),
    "arrow": pa.table,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=2),
}


def skewed(rows, columns, dtype="f8", missing=0.0):
    rng = np.random.default_rng(rows)
    values = (2 + rng.lognormal(size=(rows, columns))).astype(dtype)
    values[rng.random(values.shape) < missing] = np.nan
    return pd.DataFrame({f"c{k}": column for k, column in enumerate(values.T)})


def values_of(frame):
    frame = frame.collect() if isinstance(frame, pl.LazyFrame) else frame
    frame = frame.compute() if isinstance(frame, dd.DataFrame) else frame
    frame = frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()
    return frame.to_numpy(float, na_value=np.nan)


def assert_same_bits(X, names, fits, by=None):
    plan, expected = fs.fit.plan(X, {names: fits}), X
    for fit in fits:
        expected = fit(expected, columns=list(names)).transform(expected, by=by)
    assert_array_equal(values_of(result := plan.transform(X, by=by)), values_of(expected))
    for fitted in reversed(plan.maps):
        expected = fitted.inverse_transform(expected, by=by)
    assert_array_equal(values_of(plan.inverse_transform(result, by=by)), values_of(expected))


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("shape", [(90, 3), (3000, 20), (60_000, 20), (400_000, 3)])
def test_same_bits_in_any_container(container, shape):
    frame = skewed(*shape, missing=0.01 * (shape[1] == 3))
    assert_same_bits(CONTAINERS[container](frame), tuple(frame), CHAINS["winsor, standard"])


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_same_bits_for_any_methods(chain, dtype):
    frame = pl.from_pandas(skewed(300_000, 4, dtype, missing=0.01))
    assert_same_bits(frame, ("c2", "c0", "c3"), CHAINS[chain])


@pytest.mark.filterwarnings("ignore:.*inverse is NaN")
@pytest.mark.parametrize("container", CONTAINERS)
def test_same_bits_of_long_power_fits_in_any_container(container):
    frame = skewed(280_000, 3, missing=0.01)
    # The sample misses these, so their bins overflow and the pass is made again.
    frame.iloc[1:30_000:2, 0] = np.geomspace(1e-30, 1, 15_000)
    assert_same_bits(CONTAINERS[container](frame), tuple(frame), [fs.fit.maxabs, fs.fit.power])


def test_steps_on_other_columns_see_the_earlier_ones():
    frame = skewed(200, 3)
    steps = {("c0", "c1"): fs.fit.log, ("c1", "c2"): [fs.fit.winsor, fs.fit.standard]}
    expected = fs.winsorize(fs.log_scale(frame, columns=["c0", "c1"]), columns=["c1", "c2"])
    expected = fs.scale(expected, columns=["c1", "c2"])
    assert_array_equal(fs.fit.plan(frame, steps).transform(frame), expected)


@pytest.mark.parametrize("chain", ["winsor, standard", "log, robust, minmax"])
@pytest.mark.parametrize("missing", [0, 0.01])
def test_no_intermediate_is_the_size_of_the_data(chain, missing):
    fs.set_num_threads(2)
    frame = pl.from_pandas(table := skewed(1_000_000, 4, missing=missing))
    size, steps = table.to_numpy().nbytes, {tuple(table): CHAINS[chain]}
    assert extra_memory(lambda: fs.fit.plan(frame, steps)) < size / 2
    plan = fs.fit.plan(frame, steps)
    assert extra_memory(lambda: plan.transform(frame)) < 1.4 * size


def in_groups(fit, by="key", **options):
    return functools.partial(fit, by=by, **options)


GROUPED_CHAINS = {
    "winsor, standard": [in_groups(fs.fit.winsor), in_groups(fs.fit.standard)],
    "first alone": [in_groups(fs.fit.standard), fs.fit.winsor, fs.fit.standard],
    "last alone": [fs.fit.log1p, in_groups(fs.fit.robust), in_groups(fs.fit.standard)],
    "two keys": [in_groups(fs.fit.log), in_groups(fs.fit.standard, by="other")],
    "power": [in_groups(fs.fit.standard), in_groups(fs.fit.power), in_groups(fs.fit.minmax)],
}
KEYS = {
    "few": lambda rows: rows * 7919 % 5,
    "many": lambda rows: rows * 7919 % (len(rows) // 30),
    "sorted": lambda rows: -np.sqrt(rows).astype(int),
    "many in runs": lambda rows: rows // 20 % (len(rows) // 60),
    "two halves": lambda rows: 2 * rows // len(rows),
}


def keyed(frame, keys):
    rows = np.arange(len(frame))
    return frame.assign(key=KEYS[keys](rows), other=rows % 3)


@pytest.mark.parametrize("container", list(CONTAINERS)[:6])
@pytest.mark.parametrize("keys", KEYS)
def test_same_bits_in_groups_of_any_pattern(container, keys):
    frame = skewed(24_000, 6, missing=0.01 * (container != "polars, in chunks"))
    X = CONTAINERS[container](keyed(frame, keys))
    assert_same_bits(X, tuple(frame), GROUPED_CHAINS["winsor, standard"])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("keys", KEYS)
def test_same_bits_for_one_block_with_labels_apart(order, keys):
    frame = skewed(70_000, 17)
    frame = pd.DataFrame(frame.to_numpy().copy(order), columns=list(frame), copy=False)
    by = KEYS[keys](np.arange(len(frame)))
    fits = [in_groups(fit, by) for fit in (fs.fit.standard, fs.fit.winsor, fs.fit.standard)]
    assert_same_bits(frame, tuple(frame), fits, by)


@pytest.mark.parametrize("chain", list(GROUPED_CHAINS)[1:])
@pytest.mark.parametrize(("keys", "dtype"), [("few", "f4"), ("sorted", "f8")])
def test_same_bits_for_any_methods_in_groups(chain, keys, dtype):
    frame = pl.from_pandas(keyed(skewed(50_000, 4, dtype, missing=0.01), keys))
    assert_same_bits(frame, ("c2", "c0", "c3"), GROUPED_CHAINS[chain])


@pytest.mark.parametrize("keys", ["few", "sorted"])
def test_no_intermediate_is_the_size_of_the_data_in_groups(keys):
    fs.set_num_threads(2)
    frame = pl.from_pandas(keyed(table := skewed(500_000, 8), keys))
    size, steps = table.to_numpy().nbytes, {tuple(table): GROUPED_CHAINS["winsor, standard"]}
    assert extra_memory(lambda: fs.fit.plan(frame, steps)) < size / 2
    plan = fs.fit.plan(frame, steps)
    assert extra_memory(lambda: plan.transform(frame)) < 1.4 * size


@pytest.mark.parametrize("unseen", ["nan", "pooled"])
def test_unseen_labels_in_one_pass(unseen):
    frame, names = keyed(skewed(50_000, 3), "few"), ("c0", "c1", "c2")
    fits = [in_groups(fit, unseen=unseen) for fit in (fs.fit.standard, fs.fit.winsor)]
    plan, expected = fs.fit.plan(frame[frame.key > 0], {names: fits}), frame
    for fitted in plan.maps:
        expected = fitted.transform(expected)
    assert expected.c0[frame.key == 0].isna().all() == (unseen == "nan")
    assert_array_equal(plan.transform(frame), expected)


def test_a_later_step_names_the_column_that_loses_values():
    frame = skewed(5000, 2, missing=0.01)
    plan = fs.fit.plan(frame, {("c0", "c1"): [fs.fit.minmax, fs.fit.log1p]})
    frame.loc[7, "c1"] = -1e6
    with pytest.warns(RuntimeWarning, match="column 'c1'"):
        plan.transform(frame)


def test_one_pass_in_groups_names_what_it_refuses():
    frame = keyed(skewed(50_000, 3), "few")
    fits = [in_groups(fs.fit.standard), in_groups(fs.fit.winsor)]
    plan = fs.fit.plan(frame, {("c0", "c1", "c2"): fits})
    with pytest.raises(ValueError, match=r"never saw the labels \[5\]"):
        plan.transform(frame.assign(key=frame.key + 1))
    frame.loc[40_000, "c1"] = np.inf
    with pytest.raises(ValueError, match=r"infinity.*'c1'.*group 0"):
        plan.transform(frame)


def test_sparse_columns_stay_so():
    dummies = pd.get_dummies(pd.Series(list("abca")), sparse=True, dtype=float)
    steps = {tuple(dummies): [fs.fit.maxabs, functools.partial(fs.fit.standard, with_mean=False)]}
    result = fs.fit.plan(dummies, steps).transform(dummies)
    assert result.sparse.density == 1 / 3
    assert result["a"].tolist() == [2, 0, 0, 2]
