"""One lazy pool of threads, and Python's loop over work that needs Python for each item.

Work that a kernel does alone goes through `sharing.py` instead.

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
    if min(len(items), most_threads) < 2 or (threads := available()) < 2:
        for item in items:
            collect(item, work(item))
    else:
        with single_threaded():
            _Job(work, items, collect).run(min(threads, most_threads, len(items)))


def slices(length: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, length, size)]


def union(statuses: Iterable[int]) -> int:
    return functools.reduce(operator.or_, statuses, 0)


def union_of(work: Callable[[Item], int], items: Sequence[Item]) -> int:
    """Call `work` on each item, and return all the bits that any call set."""
    statuses: set[int] = set()
    run(work, items, lambda _, status: statuses.add(status))
    return union(statuses)


def available() -> int:
    """Return the threads that the running code may use."""
    return 1 if _alone.get() else get_num_threads()


def together(work: Callable[[int], None], count: int, stop: Callable[[], None]) -> None:
    """Call `work(0)` on this thread, and offer `work(1)` and so on to helpers, `count` in all.

    The first call has to leave no work undone, since a helper may be busy with another caller's.
    `stop` makes those that have begun end soon. Once this returns, even by Ctrl-C, none still runs.
    """
    # A helper that has not begun finds this empty later, and so keeps no arrays alive.
    offered, errors = [(work, stop)], list[Exception]()

    def help_out(number: int) -> None:
        for offered_work, stop_others in offered[:]:
            try:
                offered_work(number)
            except Exception as error:
                errors.append(error)
                stop_others()

    def wait() -> None:
        # A helper holds its lock while it works, so this waits for none that has not begun.
        offered.clear()
        for lock in busy:
            with lock:
                pass

    busy = [threading.Lock() for _ in range(count - 1)]
    try:
        for number, lock in enumerate(busy[: _pool.grow(count - 1)], 1):
            _pool.tasks.put((contextvars.copy_context(), help_out, number, lock))
        work(0)
        wait()
    except BaseException:
        stop()
        wait()
        raise
    if errors:
        raise errors[0]


class _Job(Generic[Item, Result]):
    def __init__(
        self,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        collect: Callable[[Item, Result], object],
    ) -> None:
        self._work, self._items, self._collect = work, items, collect
        self._unclaimed = iter(range(len(items)))
        self._finished: dict[int, Result] = {}
        self._collected = 0
        self._errors: dict[int, Exception] = {}
        self._lock = threading.Lock()

    def run(self, threads: int) -> None:
        together(self._drain, threads, self._stop)
        if self._errors:
            raise self._errors[min(self._errors)]

    def _stop(self) -> None:
        self._unclaimed = iter(())

    def _drain(self, _: int) -> None:
        while not self._errors:
            with self._lock:
                position = next(self._unclaimed, None)
            if position is None:
                return
            try:
                result = self._work(self._items[position])
                with self._lock:
                    self._finished[position] = result
                    while (due := self._collected) in self._finished:
                        self._collect(self._items[due], self._finished.pop(due))
                        self._collected += 1
            except Exception as error:
                self._errors[position] = error


class _Pool:
    def __init__(self) -> None:
        self.tasks: queue.SimpleQueue[
            tuple[contextvars.Context, Callable[[int], None], int, threading.Lock]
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
            context, task, number, busy = self.tasks.get()
            with busy:
                context.run(task, number)


def _reset_pool() -> None:
    global _pool
    _pool = _Pool()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_pool)
