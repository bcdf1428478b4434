"""Sharing out a kernel's blocks among threads, with no Python for each block.

Each thread calls the kernel once, and claims blocks in native code: see `_compile/entry.py`. The
threads start far apart, each on a range of neighbouring blocks. So they seldom fault in the same
new page, and a second pass finds some of its blocks in the same core's cache.
"""

from __future__ import annotations

import functools
import math
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fastscale._compile.loading import Kernel
from fastscale._compile.targets import CACHE_LINE
from fastscale._expr.steps import Arguments, Program
from fastscale._kernels import limits, threads
from fastscale._kernels.progress import Report
from fastscale._types import Array

#: The values of a light pass that take as long as waking one thread does.
_WAKING = 1 << 15
#: Less work than this is done before a first helper has started, and has been waited for.
_LEAST_SHARED = 1 << 20
#: The blocks that each thread gets where the cuts are free, so that all end at about one time.
_BLOCKS_EACH = 8
#: The most work in one block, which takes a few milliseconds.
_LONGEST_WORK = 1 << 23
#: The caller's thread comes back to Python about so often, in seconds, to notice Ctrl-C. Before it
#: knows the time of a block, it does so after one, as a section of a long window is slow.
_ATTENTION = 0.02


class Sliced(NamedTuple):
    """An array of which each block gets a part, by a `table`. That may have more axes."""

    array: Array
    slices: Array


def table(*axes: Iterable[Array | int] | None, offsets: Array | int = 0) -> Array:
    """Return the `slices` for each block's start and stop on each axis, or None for all of it."""
    columns = [offsets]
    for ends in axes:
        columns.extend((0, sys.maxsize) if ends is None else ends)
    blocks = next(len(column) for column in columns if isinstance(column, np.ndarray))
    slices = np.empty((len(columns), blocks), np.int64)
    for k, column in enumerate(columns):
        slices[k] = column
    return slices.T


def with_each_row(
    program: Program, inputs: Arguments, change: Callable[[Array], object]
) -> Arguments:
    """Return a kernel's inputs with each row of stats changed. The constants behind them stay."""
    rows = len(program.rows)
    return *map(change, inputs[:rows]), *inputs[rows:]


def ranges(length: int, step: int) -> tuple[Array, Array]:
    """Return the starts and the stops of consecutive blocks."""
    starts = np.arange(0, length, step)
    return starts, np.minimum(starts + step, length)


def threads_for(work: float) -> int:
    """Return the threads that pay for some work, counted in values of a light pass.

    Waking n threads takes n times `_WAKING`, and their share takes `work / n`. The sum of the two
    is least at the root.
    """
    return min(int(math.sqrt(work / _WAKING)), threads.available()) if work > _LEAST_SHARED else 1


def block_size(values: int, helpers: int) -> int:
    """Return the values of a block of a pass, where no result depends on the cuts."""
    return min(max(block_length(values, helpers), limits.FINE_BLOCK), limits.LARGEST_BLOCK)


def even_parts(length: int, least: int) -> int:
    """Return a power of two, which threads share evenly, of parts that have a least length."""
    return 1 << (max(int(length) // least, 1).bit_length() - 1)


def block_length(length: int, helpers: int) -> int:
    """Return how much of some length a block gets, where no result depends on the cuts."""
    return math.ceil(length / (_BLOCKS_EACH * helpers))


def share(
    kernel: Kernel,
    arguments: Sequence[object] | Callable[[], Sequence[object]],
    blocks: int,
    most_threads: int,
    report: Report = None,
) -> int:
    """Run a kernel on all blocks, and return all the bits that it returned for any.

    If each thread needs room of its own, a function makes the `arguments`. `report` is told the
    share of the blocks that have been claimed.
    """
    count, statuses = max(min(most_threads, blocks), 1), list[int]()
    claims = _unclaimed(blocks, count).copy()

    def work(own_range: int) -> None:
        given = arguments() if callable(arguments) else arguments
        if own_range:
            statuses.append(kernel(*given, claims, own_range, blocks))
            return
        most, left = 1, blocks
        while left:
            started = time.perf_counter()
            statuses.append(kernel(*given, claims, 0, most))
            most = math.ceil(
                most * _ATTENTION / max(time.perf_counter() - started, _ATTENTION / 64)
            )
            left = sum([end - free for free, end in claims[:, :2].tolist() if free < end])
            if report:
                report(1 - left / blocks)

    def stop() -> None:
        claims[:, 0] = blocks

    threads.together(work, count, stop)
    return threads.union(statuses)


def only(block: int) -> tuple[Array, int, int]:
    """Return the last arguments of a call that runs one block, whose input Python has made."""
    return np.array([[block, block + 1]]), 0, 1


def share_rows(
    kernel: Kernel, rows: int, work: float, arguments: Callable[..., Sequence[object]]
) -> int:
    """Run a kernel that treats some rows each on its own, on as many threads as its `work` pays.

    `arguments` gets a function that marks an array as having an item for each row, on some axis.
    """
    if rows < 2 or (count := threads_for(work)) < 2:
        return kernel(*arguments(lambda array, axis=0: array))
    most = max(int(rows * _LONGEST_WORK / work), 1)
    on_axis = _tables_of_rows(rows, min(block_length(rows, count), most))
    sliced = arguments(lambda array, axis=0: Sliced(array, on_axis[axis]))
    return share(kernel, sliced, len(on_axis[0]), count)


@functools.lru_cache(maxsize=64)
def _tables_of_rows(rows: int, step: int) -> tuple[Array, Array]:
    parts = ranges(rows, step)
    return table(parts, None, None), table(None, parts, None)


@functools.lru_cache(maxsize=64)
def _unclaimed(blocks: int, count: int) -> Array:
    """Each range has a cache line of its own, for its next block and its end."""
    claims, edges = (
        np.zeros((count, CACHE_LINE // 8), np.int64),
        np.arange(count + 1) * blocks // count,
    )
    claims[:, 0], claims[:, 1] = edges[:-1], edges[1:]
    return claims
