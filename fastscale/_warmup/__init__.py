"""Compiling ahead of time: into the cache, or into the wheel that is being built.

Kernels are found by making the calls that need them, which `calls.py` lists. LLVM compiles one at a
time in a process, so several processes share the calls.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable

from numpy.typing import DTypeLike

from fastscale._compile.loading import SHIPPED, loaded
from fastscale._compile.targets import SHIPPED_TARGETS
from fastscale._errors import check_choice, check_flags
from fastscale._kernels import threads
from fastscale._warmup.calls import FAMILIES, Job, jobs_of, shipped_jobs

_DONE = "done"


def warmup(
    methods: str | Iterable[str] | None = None,
    *,
    dtypes: Iterable[DTypeLike] = ("float64", "float32"),
    progress: bool = True,
) -> None:
    """Compile the kernels that the wheel does not ship, on all cores, and load them all.

    They stay in the cache on disk. Call it in a container build, or before a server takes
    requests. Rarer kernels for sparse input still compile on first use.

    Parameters
    ----------
    methods : str or iterable of str, optional
        Names from `fastscale.fit`, or "normalize", "quantile_normalize", "rank_transform",
        "expit", "softmax", "groups", "rolling", "plan" or "sparse". By default, all.
    dtypes : iterable of dtype, default=("float64", "float32")
        The dtypes of the input. Both memory orders are compiled.
    progress : bool, default=True
        Whether to count the finished steps on standard error.

    Examples
    --------
    >>> fs.warmup("expit", dtypes=["float32"], progress=False)
    """
    chosen = (
        FAMILIES if methods is None else [methods] if isinstance(methods, str) else list(methods)
    )
    for family in chosen:
        check_choice("methods", family, FAMILIES)
    check_flags(progress=progress)
    jobs = jobs_of(chosen, dtypes)
    # Whatever the other processes fail at, this one compiles, or raises for.
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        _in_processes(jobs, is_shipped=False, progress=progress)
    for job in jobs:
        job.run(is_shipped=False)


def ship() -> None:
    """Compile the common kernels into this copy of the package, for each target that it ships."""
    SHIPPED.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("NUMBA_CACHE_DIR", cache)
        _in_processes(shipped_jobs(), is_shipped=True, progress=True)


def _in_processes(jobs: list[Job], *, is_shipped: bool, progress: bool) -> None:
    waiting, finished = iter(jobs), itertools.count(1)
    # With this process's path, each finds this very package.
    start = (
        f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve({is_shipped})"
    )

    def supply(_: int) -> None:
        with subprocess.Popen(
            [sys.executable, "-B", "-c", start],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as worker:
            assert worker.stdin is not None
            assert worker.stdout is not None
            for job in waiting:
                print(*job, file=worker.stdin, flush=True)
                if worker.stdout.readline() != _DONE + "\n":
                    raise subprocess.SubprocessError(f"Compiling the kernels of {job} failed.")
                if progress:
                    end = "\n" if (count := next(finished)) == len(jobs) else "\r"
                    print(f"fastscale: step {count} of {len(jobs)}", end=end, file=sys.stderr)

    if sys.executable and not getattr(sys, "frozen", False):  # A frozen program is no Python.
        threads.run(supply, range(min(threads.get_num_threads(), len(jobs))))


def serve(is_shipped: bool) -> None:
    """Do the jobs that come on standard input."""
    threads.set_num_threads(1)
    for line in sys.stdin:
        Job(*line.split()).run(is_shipped=is_shipped)
        if is_shipped:
            for request, target in itertools.product(loaded, SHIPPED_TARGETS):
                # The process that makes the file fills it.
                path = SHIPPED / request.file_name(target)
                with contextlib.suppress(FileExistsError), path.open("xb") as file:
                    file.write(request.find_or_compile(target))
        print(_DONE, flush=True)
