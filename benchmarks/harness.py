"""Checking an answer, then timing it beside the floors, and recording it for the report."""

import importlib
import json
import math
import statistics
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import fastscale as fs
from benchmarks.methods import PEER_MODULES

OURS = "fastscale"
_THREADS = fs.get_num_threads()
_pool = ThreadPoolExecutor(_THREADS)


def at_most(limit, of):
    """Our time over a floor ("R", "C", "R + C"), a baseline or a peer; or "input", for memory."""
    return {"of": of, "limit": limit, "faster": False}


def faster(times, than):
    return {"of": than, "limit": times, "faster": True}


def peer_module(name):
    try:
        return importlib.import_module(PEER_MODULES[name])
    except ImportError:
        pytest.skip(f"{name} is not installed")


def floors(X, result_dtype=None):
    """Return the read floor, a threaded `max`, and the copy floor, a copy into a fresh array."""
    X = X.T if X.flags.f_contiguous else X
    X = X.reshape(-1) if X.flags.c_contiguous else X
    pieces = [piece for piece in np.array_split(X, _THREADS) if piece.size]

    def copy():
        out = np.empty(X.shape, result_dtype or X.dtype)
        list(_pool.map(np.copyto, np.array_split(out, _THREADS), pieces))
        return out

    # NumPy's float16 `max` works a value at a time, so that floor reads the bytes as integers.
    read = [piece.view(np.uint16) if X.dtype == np.float16 else piece for piece in pieces]
    return {"R": lambda: list(_pool.map(np.max, read)), "C": copy}


def error_of(result, expected):
    """Return the worst error, over the largest expected magnitude. NaNs have to agree."""
    result, expected = np.asarray(result, np.float64), np.asarray(expected, np.float64)
    assert np.array_equal(np.isnan(result), np.isnan(expected))
    return float(np.nanmax(np.abs(result - expected)) / np.nanmax(np.abs(expected)))


def error_of_features(result, X, reference, axis=0):
    """Return the worst error of all features, checked some at a time to spare memory."""
    axes = np.atleast_1d(axis).tolist()
    length = math.prod(X.shape[a] for a in axes)
    result, X = (np.moveaxis(A, axes, range(len(axes))).reshape(length, -1) for A in (result, X))
    step = max(4_000_000 // length, 1)
    return max(
        error_of(result[:, j : j + step], reference(X[:, j : j + step].astype(np.float64)))
        for j in range(0, X.shape[1], step)
    )


def timed(call):
    """Return the result and the time of a peer that is too slow for several rounds."""
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def _seconds(call, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        result = call()
    elapsed = time.perf_counter() - start
    del result
    return elapsed / repeats


@dataclass
class Harness:
    benchmark: object
    #: Seconds to spend on the rounds of one benchmark.
    budget: float

    def __call__(
        self,
        group,
        who,
        call,
        error,
        tolerance,
        *,
        baselines=None,
        timed_before=(),
        targets=(),
        nbytes=0,
        **notes,
    ):
        """Time `call`, if `error(call())` is within the tolerance.

        Baselines are timed between its rounds, so that both meet the same machine.
        """
        if "R" in (baselines or {}):
            assert fs.get_num_threads() == _THREADS, "The floors use another number of threads."
        start = time.perf_counter()
        result = call()
        first = time.perf_counter() - start
        info = {"who": who, "error": error(result), "targets": list(targets), "input": nbytes}
        del result
        assert info["error"] <= tolerance
        self.benchmark.group = group
        if self.benchmark.disabled:
            for baseline in (baselines or {}).values():
                baseline()
            self.benchmark(call)
            return
        is_slow_peer = first > 2 and who != OURS
        # Only what Python and NumPy allocate can be traced.
        if nbytes and not is_slow_peer and who not in ("polars", "PyTorch", "DataSketches"):
            tracemalloc.start()
            call()
            info["peak"] = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        once = first if is_slow_peer else _seconds(call)
        repeats, times = max(int(0.002 / once), 1), {name: [] for name in baselines or {}}

        def rounds():
            for _ in range(repeats):
                result = call()
            kept.append(result)  # Freeing a result is no part of any time.

        def between():
            kept.clear()
            for name, baseline in (baselines or {}).items():
                times[name].append(_seconds(baseline, repeats))

        kept = []
        count = int(min(max(self.budget / (once * repeats), 1 if is_slow_peer else 3), 21))
        self.benchmark.pedantic(rounds, setup=between, rounds=count)
        kept.clear()
        info["seconds"] = self.benchmark.stats.stats.median / repeats
        info["baselines"] = {name: statistics.median(each) for name, each in times.items()}
        info["baselines"].update(timed_before)
        self.benchmark.extra_info.update(info, calls_per_round=repeats, notes=notes)


_PEAK = """
import resource, sys
def peak():
    if sys.platform == "linux":  # There, getrusage starts from the parent's peak.
        return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
"""


def in_a_process(source, *arguments):
    """Return the JSON that a script prints. It can call `peak()` for its memory."""
    command = [sys.executable, "-c", _PEAK + source, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def record_memory(benchmark, group, call, limits, tolerance=1e-9):
    """Time one call, which returns its peak and its error. A limit is a ratio, and of how much."""
    benchmark.group = group
    peak, error = benchmark.pedantic(call)
    assert error < tolerance
    if not benchmark.disabled:
        benchmark.extra_info.update(
            who=OURS,
            error=error,
            peak=peak,
            seconds=benchmark.stats.stats.median,
            sizes={name: size for name, (_, size) in limits.items()},
            targets=[at_most(ratio, name) for name, (ratio, _) in limits.items()],
        )
