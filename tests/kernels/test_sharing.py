"""The loop over blocks runs in the kernels: Python's work is constant, and the promises hold."""

import cProfile
import pstats
import signal
import threading
import time

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import fastscale as fs
from fastscale._kernels import sharing, threads
from fastscale._kernels.dense.loops import merge_kernel
from tests.support import extra_memory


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
    "quantile": (np.asarray, lambda X: fs.quantile_transform(X, random_state=0)),
    "groups": (np.asarray, in_groups),
    "groups, Fortran": (np.asfortranarray, in_groups),
    "rolling": (np.asarray, lambda X: fs.rolling.standard(X, 20)),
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
def test_python_s_work_does_not_grow_with_the_rows(name):
    (hold, call), counts = CALLS[name], []
    fs.set_num_threads(1)  # The profiler sees only this thread.
    for rows in 600_000, 3_600_000:
        call(X := hold(table(rows)))
        (profile := cProfile.Profile()).runcall(call, X)
        counts.append(pstats.Stats(profile).total_calls)
    assert counts[1] <= 1.5 * counts[0]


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
