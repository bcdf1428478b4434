"""The speed-up on many cores: python -m benchmarks.cores [--measure] [SHARE OF THE ROWS]

By default it is a projection, which any machine can make. A call is cut as for 16 or 64 threads,
and its parallel regions then run on one. Time outside those regions is serial. So is the time to
wake each thread of each region. Time inside a region, but outside our kernels, is taken to hold
Python's lock, although NumPy's longer operations do not. Memory bandwidth is left out, and will
also limit the gain.

With --measure it times the real calls on 1, 2, 4 and more threads, up to all of this machine's.
"""

import argparse
import contextlib
import math
import statistics
import sys
import threading
import time
from typing import NamedTuple
from unittest import mock

import numpy as np

import fastscale as fs
from benchmarks.test_heavy import mixed_signs, scattered
from fastscale._kernels import sharing, threads
from fastscale._kernels.dense.loops import merge_kernel


class Region(NamedTuple):
    seconds: float
    in_kernels: float
    blocks: int
    threads: int

    def projected(self, waking):
        """Return its time on its threads, if its blocks are alike."""
        turns = math.ceil(self.blocks / self.threads)
        shared = max(self.seconds * turns / self.blocks, self.seconds - self.in_kernels)
        return shared + (self.threads - 1) * waking


def holders_of(wanted):
    """Yield each of our modules that has some object, with its name and the object."""
    for key, module in list(sys.modules.items()):
        for name, item in vars(module).items() if key.startswith("fastscale.") else ():
            if wanted(name, item):
                yield module, name, item


def gives_kernels(name, item):
    return name.endswith("_kernel") and not name.startswith("_") and hasattr(item, "cache_info")


class Trace:
    """One call, cut as for some cores and run on one."""

    def __init__(self, call, cores):
        self.regions, self._cores, self._in_kernels = [], cores, 0.0
        self._real_share = sharing.share
        with contextlib.ExitStack() as patches:
            for module, name, source in holders_of(gives_kernels):
                patches.enter_context(mock.patch.object(module, name, self._timed(source)))
            for module, name, _ in holders_of(lambda _, item: item is self._real_share):
                patches.enter_context(mock.patch.object(module, name, self._share))
            patches.enter_context(
                mock.patch.multiple(threads, run=self._run, get_num_threads=lambda: cores)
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

    @contextlib.contextmanager
    def _region(self, blocks, most_threads):
        if (count := min(blocks, most_threads, threads.available())) < 2:
            yield
            return
        start, before = time.perf_counter(), self._in_kernels
        with threads.single_threaded():
            yield
        seconds = time.perf_counter() - start
        self.regions.append(Region(seconds, self._in_kernels - before, blocks, count))

    def _run(self, work, items, collect=lambda item, result: None, most_threads=sys.maxsize):
        with self._region(len(items), most_threads):
            for item in items:
                collect(item, work(item))

    def _share(self, kernel, arguments, blocks, most_threads, report=None):
        for _ in range(min(blocks, most_threads) - 1) if callable(arguments) else ():
            arguments()  # Each thread would make its own room, under the lock.
        with self._region(blocks, most_threads):
            return self._real_share(kernel, arguments, blocks, 1, report)

    def speed_up(self, waking):
        return self.seconds / (self.serial + sum(each.projected(waking) for each in self.regions))


def time_to_wake(count=16, rounds=101):
    """Return the seconds for each thread that is woken, from a region in which all take part."""

    tiny = np.zeros((1, 1, 1, 1)), np.zeros((1, 1, 1))

    def once():
        started, all_started = [], threading.Event()

        def work(number):
            merge_kernel(("add",))(*tiny)  # A kernel gives up Python's lock, and takes it again.
            started.append(number)
            if len(started) == count:
                all_started.set()
            elif not number:
                all_started.wait()

        time.sleep(0.001)
        start = time.perf_counter()
        threads.together(work, count, lambda: None)
        return (time.perf_counter() - start) / (count - 1)

    return statistics.median(once() for _ in range(rounds))


def families(share):
    X = mixed_signs(int(2_000_000 * share), 32, "float64")
    S = scattered(int(200_000 * share), 2000, int(17_000_000 * share))
    rng, medium = np.random.default_rng(0), X[: len(X) // 20]
    by = rng.integers(1000, size=len(X))
    times, minutes = rng.integers(4, size=len(X)).cumsum().astype("M8[s]"), np.timedelta64(6, "m")
    columns = {str(k): column.copy() for k, column in enumerate(X.T)}
    images = rng.integers(0, 256, (math.ceil(400 * share), 224, 224, 3), np.uint8)
    return {
        "`scale`": lambda: fs.scale(X),
        "`robust_scale`": lambda: fs.robust_scale(X),
        "`power_transform`": lambda: fs.power_transform(X),
        "`quantile_transform`": lambda: fs.quantile_transform(X),
        "`scale` in 1,000 groups": lambda: fs.scale(X, by=by),
        "`rolling.standard`": lambda: fs.rolling.standard(X, 250),
        "`rolling.standard` over time": lambda: fs.rolling.standard(X, minutes, times=times),
        "`rolling.robust` of 8 series": lambda: fs.rolling.robust(X[:, :8], 250),
        "`robust_scale` of separate columns": lambda: fs.robust_scale(columns),
        "sparse `scale`": lambda: fs.scale(S, with_mean=False),
        "`fit.robust` of 20 batches": lambda: fs.fit.robust(iter(np.split(X, 20))),
        f"`scale` of {len(medium):,} rows": lambda: fs.scale(medium),
        f"`robust_scale` of {len(medium):,} rows": lambda: fs.robust_scale(medium),
        f"`scale` of {len(images)} uint8 images": lambda: fs.scale(
            images, axis=(0, 1, 2), dtype="f4"
        ),
    }


def markdown(header, rows):
    lines = header, ["---", *["--:"] * (len(header) - 1)], *rows
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def projection(share):
    rows, waking = [], time_to_wake()
    for name, call in families(share).items():
        call()
        traces = [[Trace(call, cores) for _ in range(3)] for cores in (16, 64)]
        gains = [statistics.median(each.speed_up(waking) for each in some) for some in traces]
        trace = min(traces[1], key=lambda trace: trace.seconds)
        shares = (f"{part / trace.seconds:.1%}" for part in (trace.serial, trace.locked))
        blocks = max(trace.regions, default=Region(0, 0, 1, 1)).blocks
        rows.append([name, *shares, f"{blocks:,}", *(f"{gain:.1f} x" for gain in gains)])
    header = ["Call", "Serial", "Holding the lock", "Blocks", "On 16 cores", "On 64"]
    return f"{markdown(header, rows)}\n\nWaking a thread takes {waking * 1e6:.0f} microseconds."


def median_seconds(call, count):
    fs.set_num_threads(count)
    times = []
    for _ in range(6):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        del result
    return statistics.median(times[1:])


def measurement(share):
    most = fs.get_num_threads()
    counts, rows = sorted({most, *(1 << k for k in range(most.bit_length()))}), []
    for name, call in families(share).items():
        alone, *others = (median_seconds(call, count) for count in counts)
        rows.append([name, f"{alone * 1e3:.3g} ms", *(f"{alone / each:.1f} x" for each in others)])
    return markdown(["Call", "1 thread", *(f"{count} threads" for count in counts[1:])], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.cores", description=__doc__)
    parser.add_argument("share", type=float, nargs="?", default=1, help="of the usual rows")
    parser.add_argument("--measure", action="store_true", help="time the real calls")
    options = parser.parse_args()
    print((measurement if options.measure else projection)(options.share))
