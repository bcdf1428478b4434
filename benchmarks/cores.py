"""What would cap each family's speed-up on many cores, measured on one: python -m benchmarks.cores

A call is cut as for 64 threads, and its parallel regions then run on one, item by item. Time
outside those is serial. Time inside them, but outside our kernels, is taken to hold Python's lock,
although NumPy's longer operations do not. So that share is an upper bound.
"""

import contextlib
import math
import sys
import time
import tracemalloc
from typing import NamedTuple
from unittest import mock

import numpy as np

import fastscale as fs
from benchmarks.test_heavy import mixed_signs, scattered
from fastscale._kernels import threads


class Region(NamedTuple):
    seconds: float
    in_kernels: float
    items: int
    most_threads: int

    def on(self, cores):
        """Return its time, if its items are alike."""
        turns = math.ceil(self.items / min(cores, self.most_threads))
        return max(self.seconds * turns / self.items, self.seconds - self.in_kernels)


def kernel_sources():
    """Yield each module that has imported a function which gives kernels, its name, and itself."""
    for key, module in list(sys.modules.items()):
        for name, item in vars(module).items() if key.startswith("fastscale.") else ():
            if (
                name.endswith("_kernel")
                and not name.startswith("_")
                and hasattr(item, "cache_info")
            ):
                yield module, name, item


class Trace:
    def __init__(self, call):
        self.regions, self._in_kernels, self._is_inside = [], 0.0, False
        with contextlib.ExitStack() as patches:
            for driver, name, source in kernel_sources():
                patches.enter_context(mock.patch.object(driver, name, self._timed(source)))
            patches.enter_context(
                mock.patch.multiple(threads, run=self._run, get_num_threads=lambda: 64)
            )
            start = time.perf_counter()
            result = call()
            self.seconds = time.perf_counter() - start
            del result  # Returning its pages to the system is no part of the call.
        self.serial = self.seconds - sum(region.seconds for region in self.regions)
        self.locked = sum(region.seconds - region.in_kernels for region in self.regions)

    def _timed(self, source):
        def run(kernel, *arguments):
            start = time.perf_counter()
            result = kernel(*arguments)
            self._in_kernels += time.perf_counter() - start
            return result

        return lambda *choices: lambda *arguments: run(source(*choices), *arguments)

    def _run(self, work, items, collect=lambda item, result: None, most_threads=sys.maxsize):
        is_region = not self._is_inside and min(len(items), most_threads) > 1
        self._is_inside |= is_region
        start, before = time.perf_counter(), self._in_kernels
        for item in items:
            collect(item, work(item))
        if is_region:
            seconds, self._is_inside = time.perf_counter() - start, False
            self.regions.append(
                Region(seconds, self._in_kernels - before, len(items), most_threads)
            )

    def speed_up(self, cores):
        return self.seconds / (self.serial + sum(region.on(cores) for region in self.regions))


class ItemMemory(Trace):
    """The most that the work on one item allocates at a time."""

    def __init__(self, call):
        self.largest = 0
        tracemalloc.start()
        super().__init__(call)
        tracemalloc.stop()

    def _run(self, work, items, collect=lambda item, result: None, most_threads=sys.maxsize):
        def traced(item):
            tracemalloc.reset_peak()
            before, result = tracemalloc.get_traced_memory()[0], work(item)
            self.largest = max(self.largest, tracemalloc.get_traced_memory()[1] - before)
            return result

        super()._run(work if self._is_inside else traced, items, collect, most_threads)


def families(share):
    X = mixed_signs(int(2_000_000 * share), 32, "float64")
    S = scattered(int(200_000 * share), 2000, int(17_000_000 * share))
    by = np.random.default_rng(0).integers(1000, size=len(X))
    return {
        "`scale`": lambda: fs.scale(X),
        "`robust_scale`": lambda: fs.robust_scale(X),
        "`power_transform`": lambda: fs.power_transform(X),
        "`quantile_transform`": lambda: fs.quantile_transform(X),
        "`scale` in 1,000 groups": lambda: fs.scale(X, by=by),
        "`rolling.standard`": lambda: fs.rolling.standard(X, 250),
        "`fit.robust` of 20 batches": lambda: fs.fit.robust(iter(np.split(X, 20))),
        "sparse `scale`": lambda: fs.scale(S, with_mean=False),
    }


def table(share=1):
    lines = [
        "| Call | Serial | Holding the lock | Items | Memory for a thread | On 16 cores | On 64 |",
        "|---|--:|--:|--:|--:|--:|--:|",
    ]
    for name, call in families(share).items():
        trace = min((Trace(call) for _ in range(4)), key=lambda trace: trace.seconds)
        items = max(trace.regions, default=Region(0, 0, 1, 1)).items
        shares = (f"{part / trace.seconds:.1%}" for part in (trace.serial, trace.locked))
        gains = (f"{trace.speed_up(cores):.0f} x" for cores in (16, 64))
        memory = f"{ItemMemory(call).largest / 1e6:.1f} MB"
        lines.append(f"| {' | '.join([name, *shares, str(items), memory, *gains])} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table(*map(float, sys.argv[1:])))
