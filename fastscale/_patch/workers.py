"""Taking the patch along into the processes that scikit-learn's `Parallel` gives its tasks to.

A worker is patched for the length of a task. So it does not matter when it started, and nothing is
left to undo there.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import joblib

from fastscale._host import at_most_threads, drop_own_frame
from fastscale._patch import log

#: Tells processes apart, even those of one number on different machines.
_TOKEN = os.urandom(8)


def _this_process() -> tuple[bytes, int]:
    return _TOKEN, os.getpid()


class _Order(NamedTuple):
    """What a parent asks of its workers."""

    parent: tuple[bytes, int]
    patched: Callable[[], AbstractContextManager[None]]
    wants_log: bool
    #: A worker's share of the CPUs, for the backends of joblib's that set no limit.
    threads: int


def with_workers_patched(
    call: Callable[..., Any], patched: Callable[[], AbstractContextManager[None]]
) -> Callable[..., Any]:
    """Return a stand-in for `Parallel.__call__`. Its tasks run in a context that patches."""

    @functools.wraps(call)
    def patched_call(parallel: Any, iterable: Iterable[Any]) -> Any:
        share = _cpus() // max(parallel._effective_n_jobs(), 1)
        order = _Order(_this_process(), patched, log.is_wanted(), max(share, 1))
        try:
            return call(parallel, ((_ordered(f, order), *arguments) for f, *arguments in iterable))
        except BaseException as error:
            drop_own_frame(error)
            raise

    return patched_call


_cpus: Callable[[], int] = functools.cache(joblib.cpu_count)


def _ordered(delayed: Any, order: _Order) -> Any:
    """scikit-learn's wrapper stays outermost, since `Parallel` still has to configure it."""
    if not hasattr(delayed, "function"):
        return functools.partial(_run, order, delayed)
    delayed = copy.copy(delayed)
    delayed.function = functools.partial(_run, order, delayed.function)
    return delayed


def _run(
    order: _Order, function: Callable[..., Any], /, *arguments: object, **options: object
) -> Any:
    is_in_worker = order.parent != _this_process()
    with contextlib.ExitStack() as contexts:
        if is_in_worker:
            limit = os.environ.get("OMP_NUM_THREADS", "")  # That is how joblib passes its own.
            contexts.enter_context(_working.on(order))
            contexts.enter_context(
                at_most_threads(int(limit) if limit.isdecimal() else order.threads)
            )
        try:
            result = function(*arguments, **options)
        except BaseException as error:
            drop_own_frame(error)
            raise
        lines = _working.take_lines() if is_in_worker else []
    return _WithLog(result, lines) if lines else result


class _Working:
    """The tasks under way in this process. A worker of Dask's runs several at once."""

    def __init__(self) -> None:
        self._lock, self._tasks, self._patch = threading.Lock(), 0, contextlib.ExitStack()

    @contextlib.contextmanager
    def on(self, order: _Order) -> Iterator[None]:
        with self._lock:
            if not self._tasks:
                self._patch.enter_context(order.patched())
                log.outbox = collections.deque() if order.wants_log else None
            self._tasks += 1
        try:
            yield
        finally:
            with self._lock:
                self._tasks -= 1
                if not self._tasks:
                    log.outbox = None
                    self._patch.close()

    def take_lines(self) -> list[str]:
        with self._lock:
            lines = log.outbox or collections.deque()
            return [lines.popleft() for _ in range(len(lines))]


_working = _Working()


class _WithLog(NamedTuple):
    """It arrives in the parent as the bare result, and logs its lines there."""

    result: Any
    lines: list[str]

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _arrived, (self.result, self.lines)


def _arrived(result: object, lines: list[str]) -> object:
    for line in lines:
        log.log(line)
    return result
