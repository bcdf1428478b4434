"""A plan's steps on the same columns run in one pass, with the bits of the steps one by one."""

import functools

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import fastscale as fs
from tests.support import extra_memory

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
