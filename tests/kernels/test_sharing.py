"""The loop over blocks runs in the kernels: Python's work is constant, and the promises hold."""

import signal
import sys
import threading
import time
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import fastscale as fs
from fastscale._kernels import sharing, threads
from fastscale._kernels.dense.loops import merge_kernel
from tests.support import extra_memory

MINUTE = np.timedelta64(60, "s")


def times_of(X):
    return np.random.default_rng(0).integers(4, size=len(X)).cumsum().astype("M8[s]")


def as_matrix(X):
    return scipy.sparse.csr_array(X * (X > 1.5))


def in_groups(X):
    return fs.scale(X, by=np.arange(len(X)) * 7 % 50)


CALLS = {
    "scale": (np.asarray, fs.scale),
    "scale, Fortran": (np.asfortranarray, fs.scale),
    "scale, a frame": (pl.DataFrame, fs.scale),
    "images": (
        lambda X: (X * 20).astype("u1").reshape(-1, 50, 40, 3),
        lambda X: fs.scale(X, axis=(0, 1, 2)),
    ),
    "normalize": (np.asarray, fs.normalize),
    "robust": (np.asarray, fs.robust_scale),
    "power": (np.asarray, fs.power_transform),
    "robust, a frame": (pl.DataFrame, fs.robust_scale),
    "power, a frame": (pl.DataFrame, fs.power_transform),
    "quantile, a frame": (pl.DataFrame, lambda X: fs.quantile_transform(X, random_state=0)),
    "quantile": (np.asarray, lambda X: fs.quantile_transform(X, random_state=0)),
    "groups": (np.asarray, in_groups),
    "groups, Fortran": (np.asfortranarray, in_groups),
    "rolling": (np.asarray, lambda X: fs.rolling.standard(X, 20)),
    "rolling, a frame": (pl.DataFrame, lambda X: fs.rolling.standard(X, 20)),
    "rolling robust": (np.asarray, lambda X: fs.rolling.robust(X, 20)),
    "rolling rank, a frame": (pl.DataFrame, lambda X: fs.rolling.rank(X, 20)),
    "a window of time": (np.asarray, lambda X: fs.rolling.minmax(X, MINUTE, times=times_of(X))),
    "a half-life of time": (
        np.asfortranarray,
        lambda X: fs.rolling.standard(X, halflife=MINUTE, times=times_of(X)),
    ),
    "expanding, one series": (np.ravel, lambda X: fs.rolling.standard(X, None)),
    "sparse": (as_matrix, lambda X: fs.maxabs_scale(X).data),
}


@pytest.fixture(autouse=True)
def _default_threads():
    yield
    fs.set_num_threads(None)


def table(rows):
    return np.random.default_rng(0).lognormal(size=(rows, 6))


@pytest.mark.parametrize("name", CALLS)
def test_the_same_bits_on_any_number_of_threads(name):
    hold, call = CALLS[name]
    X, results = hold(table(600_000)), []
    for count in 1, 3, 64:
        fs.set_num_threads(count)
        results.append(call(X))
    for result in results[1:]:
        assert_array_equal(result, results[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_python_s_work_does_not_grow_with_the_rows(name, monkeypatch):
    (hold, call), counts, events, together = CALLS[name], [], [], threads.together

    def profiled(function, *arguments):
        before = sys.getprofile()
        sys.setprofile(lambda frame, event, _: events.append(event))
        try:
            function(*arguments)
        finally:
            sys.setprofile(before)

    # A profile function sees only its own thread.
    monkeypatch.setattr(threads, "together", lambda w, n, s: together(partial(profiled, w), n, s))
    fs.set_num_threads(8)
    for rows in 600_000, 3_600_000:
        call(X := hold(table(rows)))
        events.clear()
        profiled(call, X)
        counts.append(events.count("call") + events.count("c_call"))
    assert counts[1] <= 1.5 * counts[0]


HOLDERS = {
    "Fortran": np.asfortranarray,
    "a frame": pl.DataFrame,
    "a frame with nulls": lambda X: pl.DataFrame(X, nan_to_null=True),
    "big-endian pandas": lambda X: pd.DataFrame(X.astype(">f8"), copy=False),
}
SAME_IN_ANY_CONTAINER = {
    "power": lambda X: fs.PowerProfile.of(X).points,
    "rolling": lambda X: fs.rolling.standard(X, 20, min_periods=5),
    "expanding": lambda X: fs.rolling.minmax(X, None),
    "rolling robust": lambda X: fs.rolling.robust(X, 20, min_periods=5, return_stats=True),
    "rolling rank": lambda X: fs.rolling.rank(X, MINUTE, times=times_of(X)),
}


@pytest.mark.parametrize("name", SAME_IN_ANY_CONTAINER)
def test_the_same_bits_whether_kernels_read_in_place_or_python_copies(name):
    X, call = table(370_000), SAME_IN_ANY_CONTAINER[name]
    X[::11, 1], X[:, 2] = np.nan, X[:, 2].round()
    expected = call(X)
    for hold in HOLDERS.values():
        assert_array_equal(call(hold(X)), expected)


@pytest.mark.parametrize("seconds", [60, 5000, 40_000])
def test_windows_of_time_in_many_sections_match_pandas(seconds):
    X, window = table(150_000)[:, :2].copy(), np.timedelta64(seconds, "s")
    times = times_of(X)
    rolling = pd.DataFrame(X, index=times).rolling(pd.Timedelta(window))
    low, median, high = (rolling.quantile(q).to_numpy() for q in (0.25, 0.5, 0.75))
    _, center, scale = fs.rolling.robust(X, window, times=times, return_stats=True)
    assert_allclose(center, median, rtol=1e-14)
    assert_allclose(scale[1:], (high - low)[1:], rtol=1e-13)
    _, center, _ = fs.rolling.minmax(X, window, times=times, return_stats=True)
    assert_array_equal(center, rolling.min())


@pytest.mark.platforms
def test_each_block_is_run_once():
    fs.set_num_threads(5)
    ones, totals = np.ones((1, 1000, 1, 1)), np.zeros((1000, 1, 1))
    rows = sharing.ranges(1000, 3)
    arguments = (
        sharing.Sliced(ones, sharing.table(None, rows, None, None)),
        sharing.Sliced(totals, sharing.table(rows, None, None)),
    )
    shares = []
    sharing.share(merge_kernel(("add",)), arguments, len(rows[0]), 5, shares.append)
    assert_array_equal(totals, 1)
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_no_more_threads_wake_than_the_work_pays_for(monkeypatch):
    woken, together = [], threads.together
    monkeypatch.setattr(threads, "together", lambda w, n, s: woken.append(n) or together(w, n, s))
    fs.set_num_threads(64)
    fs.scale(table(10_000))
    assert max(woken, default=1) == 1
    fs.scale(table(500_000))
    assert 4 <= max(woken) <= 16


@pytest.mark.parametrize("shape", [(1_000_000, 3), (3000, 2000), (600, 20_000), (3000, 90, 5, 5)])
def test_the_totals_of_all_blocks_are_little_of_the_input(shape):
    X, axis = np.ones(shape), (0, 2, 3) if len(shape) > 2 else 0
    assert extra_memory(lambda: fs.Moments.of(X, axis)) < 0.08 * X.nbytes


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="It sends the signal to a thread.")
@pytest.mark.parametrize("count", [1, 4])
def test_ctrl_c_ends_a_pass_early_and_nothing_writes_afterwards(count):
    fs.set_num_threads(count)
    X = np.linspace(1, 9, 60_000_000, dtype="f4")[:, None]
    fitted, out = fs.fit.quantile(X[::1000], output_distribution="normal"), np.zeros_like(X)
    fitted.transform(X[:2_000_000])

    def interrupt_once_it_writes():
        while not out[0, 0]:
            time.sleep(0.001)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt_once_it_writes).start()
    with pytest.raises(KeyboardInterrupt):
        fitted.transform(X, out=out)
    written = np.count_nonzero(out)
    time.sleep(0.1)
    assert np.count_nonzero(out) == written < 0.9 * len(out)
