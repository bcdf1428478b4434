"""A plan on a mixed frame, and the memory of files and stores."""

import functools
import sys
import tracemalloc

import numpy as np
import pytest

import fastscale as fs
from benchmarks.data import mixed_frame
from benchmarks.harness import OURS, error_of, faster, in_a_process, peer_module, record_memory
from benchmarks.methods import METHODS

SCALED = ["delay", "km", "seats", "fare"]


def with_a_plan(frame):
    return fs.fit.plan(frame, {tuple(SCALED): [fs.fit.winsor, fs.fit.standard]}).transform(frame)


def with_polars(pl, frame, within=lambda expression: expression):
    own = pl.col(SCALED).cast(pl.Float64)
    clipped = own.clip(own.quantile(0.05, "linear"), own.quantile(0.95, "linear"))
    standardized = (own - own.mean()) / own.std(ddof=0)
    return frame.with_columns(within(clipped)).with_columns(within(standardized))


def with_sklearn(frame):
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, StandardScaler

    def clipped(X):
        return np.clip(X.to_numpy(float), *np.nanquantile(X, [0.05, 0.95], axis=0))

    clip = FunctionTransformer(clipped, feature_names_out="one-to-one")
    steps = make_pipeline(clip, StandardScaler()), SCALED
    whole = make_column_transformer(steps, remainder="passthrough", verbose_feature_names_out=False)
    return whole.set_output(transform="pandas").fit_transform(frame)


@pytest.mark.quick
@pytest.mark.parametrize("missing", [0, 0.03])
@pytest.mark.parametrize(("peer", "gain"), [("polars", 1.3), ("scikit-learn", 3)])
def test_a_plan(measure, share, peer, gain, missing):
    module, frame = peer_module(peer), mixed_frame(int(2_000_000 * share), missing)
    frame = module.from_pandas(frame) if peer == "polars" else frame

    def theirs():
        return with_polars(module, frame) if peer == "polars" else with_sklearn(frame)

    kind = "polars" if peer == "polars" else "pandas"
    measure(
        f"Tables: winsorise and standardise 4 of 8 {kind} columns, {missing:.0%} null",
        OURS,
        lambda: with_a_plan(frame),
        lambda result: error_of(result[SCALED].to_numpy(), theirs()[SCALED].to_numpy()),
        1e-9,
        baselines={peer: theirs},
        targets=[faster(gain, peer)],
    )


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_a_plan_within_groups(measure, share, order):
    pl, rows = peer_module("polars"), int(2_000_000 * share)
    labels = np.random.default_rng(0).integers(rows // 200, size=rows)
    labels = np.sort(labels) if order == "sorted" else labels
    frame = pl.from_pandas(mixed_frame(rows, 0)).with_columns(key=labels)
    fits = [functools.partial(fit, by="key") for fit in (fs.fit.winsor, fs.fit.standard)]

    def theirs():
        return with_polars(pl, frame, lambda expression: expression.over("key"))

    measure(
        f"Tables: winsorise and standardise 4 polars columns in {rows // 200:,} groups, {order}",
        OURS,
        lambda: fs.fit.plan(frame, {tuple(SCALED): fits}).transform(frame),
        lambda result: error_of(result[SCALED].to_numpy(), theirs()[SCALED].to_numpy()),
        1e-9,
        baselines={"polars": theirs},
        targets=[faster(2, "polars")],
    )


#: polars would map the file into memory, which the system counts although it can drop those pages.
FILE_TO_FILE = """
import os; os.environ["POLARS_FORCE_ASYNC"] = "1"
import polars as pl, fastscale as fs
source, target, names = sys.argv[1], sys.argv[1] + ".out", ("delay", "km", "seats", "fare")
plan = fs.fit.plan(pl.scan_parquet(source), {names: [fs.fit.winsor, fs.fit.standard]})
plan.transform(pl.scan_parquet(source)).sink_parquet(target)
used = peak()
print([used, abs(pl.scan_parquet(target).select(pl.col("delay").std(0)).collect().item() - 1)])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no getrusage")
def test_memory_from_file_to_file(benchmark, share, tmp_path):
    pl, rows = peer_module("polars"), int(2_000_000 * share)
    frame = pl.from_pandas(mixed_frame(rows, 0.03)).lazy()
    for times in 1, 10:
        pl.concat([frame] * times).sink_parquet(tmp_path / f"{times}.parquet")
    short = min(
        in_a_process(FILE_TO_FILE, tmp_path / "1.parquet")[0] for _ in range(2)
    )  # One compiles.
    record_memory(
        benchmark,
        f"Tables: a plan from Parquet to Parquet, {10 * rows:,} rows",
        lambda: in_a_process(FILE_TO_FILE, tmp_path / "10.parquet"),
        {"the peak over a tenth": (1.25, short)},
    )


@pytest.mark.parametrize("name", ["scale", "robust_scale"])
def test_memory_of_a_store(benchmark, share, tmp_path, name):
    zarr, block = pytest.importorskip("zarr"), int(1_000_000 * share)
    values = np.random.default_rng(0).normal(size=(block, 32))

    def stores(times):
        options = {"shape": (block * times, 32), "dtype": "f8", "chunks": (16_384, 32)}
        X, out = (
            zarr.create_array(tmp_path / f"{n}{times}", compressors=None, **options) for n in "ab"
        )
        for k in range(times):
            X[k * block : (k + 1) * block] = values
        return X, out

    def traced(X, out):
        tracemalloc.start()
        getattr(fs, name)(X, out=out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, error_of(out[:, 5], METHODS[name].reference(X[:, 5]))

    short, long = min(traced(*pair)[0] for pair in [stores(1)] * 2), stores(10)
    record_memory(
        benchmark,
        f"Tables: {name} from zarr to zarr, {10 * values.nbytes / 1e6:,.0f} MB",
        lambda: traced(*long),
        {"a tenth of the input": (0.33, values.nbytes), "the peak over a tenth": (1.25, short)},
    )


ROW_PLANS = {
    "one scaler": {"abcdefgh": "standard"},
    "four scalers": {"ab": "standard", "cd": "robust", "ef": "minmax", "gh": "maxabs"},
}


@pytest.mark.parametrize("steps", ROW_PLANS)
@pytest.mark.parametrize(("kind", "gain"), [("dict", 100), ("pandas", 10), ("polars", 10)])
def test_one_row(measure, steps, kind, gain):
    import pandas as pd
    from sklearn import compose, preprocessing

    classes = {
        "standard": preprocessing.StandardScaler,
        "robust": preprocessing.RobustScaler,
        "minmax": preprocessing.MinMaxScaler,
        "maxabs": preprocessing.MaxAbsScaler,
    }
    values, names = np.random.default_rng(0).lognormal(size=(5000, 8)), list("abcdefgh")
    frame, chosen = pd.DataFrame(values, columns=names).assign(shop="n"), ROW_PLANS[steps].items()
    plan = fs.fit.plan(frame, {tuple(some): getattr(fs.fit, name) for some, name in chosen})
    theirs = compose.make_column_transformer(*[(classes[n](), list(some)) for some, n in chosen])
    theirs.fit(frame)
    row = frame[:1].copy()
    given = {"dict": row.to_dict("records")[0], "pandas": row}.get(kind)
    given = peer_module("polars").from_pandas(row) if given is None else given
    measure(
        f"Tables: one row of 8 columns through {steps}, {kind}",
        OURS,
        lambda: plan.transform(given),
        lambda result: error_of(np.ravel([result[n] for n in names]), theirs.transform(row)[0]),
        1e-12,
        baselines={"ColumnTransformer": lambda: theirs.transform(row)},
        targets=[faster(gain, "ColumnTransformer")],
    )
