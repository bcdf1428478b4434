"""One lazy pool of threads, and the ordered merge of what they produce.

Numba's `parallel=True` either aborts under concurrent callers or kills forked children, and
`concurrent.futures` cannot be imported or used while the interpreter exits.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import math
import operator
import os
import queue
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from fastscale._errors import check_count
from fastscale._host import cpu_quota, task_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

#: The first that is set decides. Batch systems and joblib set the second to limit a process.
_VARIABLES = "FASTSCALE_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"
_chosen: int | None = None
_limit = sys.maxsize
_quota = functools.cache(cpu_quota)
_alone = contextvars.ContextVar("fastscale_alone", default=False)


def set_num_threads(n: int | None) -> None:
    """Set the number of threads for all later calls. It never changes a result.

    Parameters
    ----------
    n : int or None
        The number of threads, the caller's included. None restores the default.

    Examples
    --------
    >>> fs.set_num_threads(1)
    >>> fs.set_num_threads(None)
    """
    global _chosen, _limit
    _chosen, _limit = None if n is None else check_count("n", n), sys.maxsize


def limit_threads(n: int) -> None:
    """Use at most n threads. threadpoolctl lifts a limit by passing the number from before it."""
    global _limit
    _limit = n if 0 < n < _wanted_threads() else sys.maxsize


def get_num_threads() -> int:
    """Return the number of threads that a large call uses.

    Returns
    -------
    int
        The value given to `set_num_threads`; else the first positive one of
        FASTSCALE_NUM_THREADS, OMP_NUM_THREADS and NUMBA_NUM_THREADS; else the number of
        CPUs that the process may use, within a container's quota. `threadpoolctl` can lower it.

    Examples
    --------
    >>> fs.set_num_threads(3)
    >>> fs.get_num_threads()
    3
    >>> fs.set_num_threads(None)
    """
    return min(_wanted_threads(), _limit, task_threads.get())


def _wanted_threads() -> int:
    if _chosen:
        return _chosen
    for variable in _VARIABLES:
        outermost = os.environ.get(variable, "").partition(",")[0].strip()
        if outermost.isdecimal() and int(outermost):
            return int(outermost)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cpus or 1, _quota()))


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Keep work on the calling thread, where that thread is itself one of many workers."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def lock_of(owner: object) -> threading.RLock:
    """Return the lock of an object that learns. It keeps none itself, so that it pickles."""
    with _pool.guard:
        return _pool.locks.setdefault(id(owner), threading.RLock())


def run(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    collect: Callable[[Item, Result], object] = lambda item, result: None,
    most_threads: int = sys.maxsize,
) -> None:
    """Call `work` on each item on any thread, and `collect` on each result in item order.

    The fixed order is what makes sums independent of the number of threads. Of several
    errors, the earliest item's is raised.
    """
    if min(len(items), most_threads) < 2 or _alone.get() or (threads := get_num_threads()) < 2:
        for item in items:
            collect(item, work(item))
    else:
        with single_threaded():
            _Job(work, items, collect).run(min(threads, most_threads, len(items)) - 1)


def slices(length: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, length, size)]


def union(statuses: Iterable[int]) -> int:
    return functools.reduce(operator.or_, statuses, 0)


def union_of(work: Callable[[Item], int], items: Sequence[Item]) -> int:
    """Call `work` on each item, and return all the bits that any call set."""
    statuses: set[int] = set()
    run(work, items, lambda _, status: statuses.add(status))
    return union(statuses)


class _Job(Generic[Item, Result]):
    def __init__(
        self,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        collect: Callable[[Item, Result], object],
    ) -> None:
        self._steps: tuple[Callable[[Item], Result], Callable[[Item, Result], object]] | None
        self._steps = work, collect
        self._items = items
        self._unclaimed = iter(range(len(items)))
        self._finished: dict[int, Result] = {}
        self._collected = 0
        self._errors: dict[int, Exception] = {}
        self._lock = threading.Lock()

    def run(self, helpers: int) -> None:
        # A helper holds its lock while it works, so the caller waits for none that is
        # still queued behind another caller's job.
        busy = [threading.Lock() for _ in range(helpers)]
        try:
            for lock in busy[: _pool.grow(helpers)]:
                _pool.tasks.put((contextvars.copy_context(), self._drain, lock))
            self._drain()
            self._stop(busy)
        except BaseException:
            # Ctrl-C, even during the wait: nothing may write to arrays that the caller has back.
            self._stop(busy)
            raise
        if self._errors:
            raise self._errors[min(self._errors)]

    def _stop(self, busy: list[threading.Lock]) -> None:
        self._steps = None
        for lock in busy:
            with lock:
                pass

    def _drain(self) -> None:
        while (steps := self._steps) and not self._errors:
            with self._lock:
                position = next(self._unclaimed, None)
            if position is None:
                return
            work, collect = steps
            try:
                result = work(self._items[position])
                with self._lock:
                    self._finished[position] = result
                    while self._collected in self._finished:
                        collect(self._items[self._collected], self._finished.pop(self._collected))
                        self._collected += 1
            except Exception as error:
                self._errors[position] = error


class _Pool:
    def __init__(self) -> None:
        self.tasks: queue.SimpleQueue[
            tuple[contextvars.Context, Callable[[], None], threading.Lock]
        ] = queue.SimpleQueue()
        self._size = 0
        self.guard = threading.Lock()
        self.locks: weakref.WeakValueDictionary[int, threading.RLock] = (
            weakref.WeakValueDictionary()
        )

    def grow(self, size: int) -> int:
        """Start threads up to `size`, and return how many there are. None start at exit."""
        with self.guard, contextlib.suppress(RuntimeError):
            while self._size < size:
                threading.Thread(target=self._serve, name="fastscale", daemon=True).start()
                self._size += 1
        return self._size

    def _serve(self) -> None:
        while True:
            context, task, busy = self.tasks.get()
            with busy:
                context.run(task)


def _reset_pool() -> None:
    global _pool
    _pool = _Pool()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_pool)
