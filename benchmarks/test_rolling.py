"""Rolling windows, beside polars and numbagg."""

import functools

import numpy as np
import pytest

import fastscale as fs
from benchmarks.data import table
from benchmarks.harness import OURS, at_most, error_of, faster, floors, peer_module, timed

EXPRESSIONS = {
    "standard": lambda c, w: (c - c.rolling_mean(w)) / c.rolling_std(w, ddof=0),
    "minmax": lambda c, w: (c - c.rolling_min(w)) / (c.rolling_max(w) - c.rolling_min(w)),
    "robust": lambda c, w: (
        (c - c.rolling_median(w))
        / (
            c.rolling_quantile(0.75, "linear", window_size=w)
            - c.rolling_quantile(0.25, "linear", window_size=w)
        )
    ),
    "rank": lambda c, w: (c.rolling_rank(w) - 0.5) / w,
}
TARGETS = {
    "standard": [at_most(6, "C"), faster(2, "numbagg")],
    "minmax": [at_most(4, "C")],
    "robust": [faster(5, "polars")],
    "rank": [faster(15, "polars")],
}
ORDERS = pytest.mark.parametrize("order", "CF")


def with_polars(X, expression, **keys):
    """Return the result of an expression of all series, and its time."""
    pl = peer_module("polars")
    frame = pl.DataFrame(X, orient="row").with_columns(**keys)
    result, seconds = timed(lambda: frame.select(expression(pl.exclude(list(keys)))))
    return result.to_numpy(), seconds


@functools.lru_cache(maxsize=1)
def of_rows(name, window, rows):
    return with_polars(table(rows, 32, "float64 F"), lambda c: EXPRESSIONS[name](c, window))


def with_numbagg(X, window):
    """It has only the sample's deviation."""
    numbagg = peer_module("numbagg")
    mean, std = (f(X, window=window, axis=0) for f in (numbagg.move_mean, numbagg.move_std))
    return (X - mean) / std


@ORDERS
@pytest.mark.parametrize(
    ("name", "window"),
    [
        pytest.param(name, window, marks=[pytest.mark.quick] * ((name, window) == ("minmax", 250)))
        for name in EXPRESSIONS
        for window in ((10, 250, 20_000) if name in ("standard", "minmax") else (250,))
    ],
)
def test_windows_of_rows(measure, share, name, window, order):
    X = table(int(1_000_000 * share), 32, f"float64 {order}")
    expected, seconds = of_rows(name, length := min(window, len(X) // 4), len(X))
    peers = {"numbagg": lambda: with_numbagg(X, length)} if name == "standard" else {}
    measure(
        f"Rolling: {name}, window {window:,}, {order}",
        OURS,
        lambda: getattr(fs.rolling, name)(X, length),
        lambda result: error_of(result, expected),
        1e-6,  # polars' running sums are the less accurate.
        baselines=floors(X) | peers,
        timed_before={"polars": seconds},
        targets=TARGETS[name],
        size=f"{len(X):,} x 32",
    )


def test_growth_with_the_window(measure, share):
    X = table(int(1_000_000 * share), 4)
    expected, _ = with_polars(X, lambda c: EXPRESSIONS["robust"](c, 6250))
    measure(
        "Rolling: robust, window 6,250, 4 series",
        OURS,
        lambda: fs.rolling.robust(X, 6250),
        lambda result: error_of(result, expected),
        1e-12,
        baselines={"a window of 250": lambda: fs.rolling.robust(X, 250)},
        targets=[at_most(5, "a window of 250")],
    )


@ORDERS
@pytest.mark.parametrize("halflife", [None, 50])
def test_windows_without_end(measure, share, halflife, order):
    import pandas as pd

    X = table(int(1_000_000 * share), 32, f"float64 {order}")
    frame = pd.DataFrame(X)

    def with_pandas():
        past = frame.ewm(halflife=halflife) if halflife else frame.expanding()
        return (frame - past.mean()) / (past.std(bias=True) if halflife else past.std(ddof=0))

    expected, seconds = timed(with_pandas)
    measure(
        f"Rolling: standard, {'half-life 50' if halflife else 'expanding'}, {order}",
        OURS,
        lambda: fs.rolling.standard(X, halflife=halflife, min_periods=2),
        lambda result: error_of(result, expected),
        1e-9,
        baselines=floors(X),
        timed_before={"pandas": seconds},
        targets=[at_most(4, "C")],
    )


@pytest.mark.parametrize("name", ["standard", "minmax"])
def test_one_long_series(measure, share, name):
    x = table(int(32_000_000 * share), 1)
    expected, seconds = with_polars(x, lambda c: EXPRESSIONS[name](c, 250))
    measure(
        f"Rolling: {name}, window 250, one series",
        OURS,
        lambda: getattr(fs.rolling, name)(x, 250),
        lambda result: error_of(result, expected),
        1e-6,
        baselines=floors(x),
        timed_before={"polars": seconds},
        targets=[at_most(6 if name == "standard" else 5, "C")],
    )


@ORDERS
@pytest.mark.parametrize("kind", ["of time", "within groups"])
def test_times_and_groups(measure, share, kind, order):
    X, rng = table(int(1_000_000 * share), 32, f"float64 {order}"), np.random.default_rng(3)
    if kind == "of time":
        key = rng.integers(1, 2000, len(X)).cumsum().astype("M8[ms]")
        options = {"window": np.timedelta64(250, "s"), "times": key, "min_periods": 2}

        def expression(c):
            mean = c.rolling_mean_by("key", "250s", min_samples=2)
            return (c - mean) / c.rolling_std_by("key", "250s", ddof=0)
    else:
        key = rng.integers(0, len(X) // 10_000, len(X))
        options = {"window": 250, "by": key}

        def expression(c):
            return EXPRESSIONS["standard"](c, 250).over("key")

    expected, seconds = with_polars(X, expression, key=key)
    measure(
        f"Rolling: standard, windows {kind}, {order}",
        OURS,
        lambda: fs.rolling.standard(X, **options),
        lambda result: error_of(result, expected),
        1e-6,
        baselines=floors(X),
        timed_before={"polars": seconds},
        targets=[faster(3, "polars")],
    )


def test_one_row_of_a_stream(measure):
    X, stream = table(250, 32), fs.rolling.Stream("standard", 250)
    stream.update(X[:-1])

    def with_numpy():
        return (X[-1:] - X.mean(0)) / X.std(0)

    measure(
        "Rolling: Stream.update of one row of 32",
        OURS,
        lambda: stream.update(X[-1:]),
        lambda result: error_of(result, with_numpy()),
        1e-12,
        baselines={"NumPy": with_numpy},
        targets=[at_most(1, "NumPy")],
    )
