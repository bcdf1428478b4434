"""Several readers of one iterator, with one batch in memory."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_END = object()


def share(batches: Iterator[Any], readers: Sequence[Callable[[Iterator[Any]], Any]]) -> list[Any]:
    """Return what each reader makes of all batches.

    A reader pulls its batches, so each runs on a thread of its own. The caller's thread alone
    advances the iterator, and only when all are done with a batch, whose buffer it may reuse.
    """
    barrier = threading.Barrier(len(readers) + 1)
    current: Any = None
    results: dict[int, Any] = {}
    errors: dict[int, Exception] = {}

    def own() -> Iterator[Any]:
        while barrier.wait() >= 0 and current is not _END:
            yield current
            barrier.wait()

    def run(position: int) -> None:
        try:
            results[position] = readers[position](stream := own())
            collections.deque(stream, maxlen=0)
        except threading.BrokenBarrierError:
            pass
        except Exception as error:
            errors[position] = error
            barrier.abort()

    workers = [threading.Thread(target=run, args=(k,), daemon=True) for k in range(len(readers))]
    try:
        for worker in workers:
            worker.start()
        with contextlib.suppress(threading.BrokenBarrierError):
            for current in batches:  # noqa: B007
                barrier.wait()
                barrier.wait()
            current = _END
            barrier.wait()
    except BaseException:
        barrier.abort()
        raise
    for worker in workers:
        worker.join()
    if errors:
        raise errors[min(errors)]
    return [results[position] for position in range(len(readers))]
