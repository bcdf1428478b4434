"""Fitting into the process that imports us. This module loads with the package, so it is light."""

from __future__ import annotations

import contextlib
import contextvars
import importlib
import math
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import IO

#: The most threads of the task at hand, where the process is one of several workers.
task_threads = contextvars.ContextVar("fastscale_task_threads", default=sys.maxsize)


@contextlib.contextmanager
def at_most_threads(n: int) -> Iterator[None]:
    token = task_threads.set(max(n, 1))
    try:
        yield
    finally:
        task_threads.reset(token)


def import_lazily(name: str) -> ModuleType:
    """Import one of our modules, even in an exit handler."""
    if threading.main_thread().is_alive():
        return importlib.import_module(name)
    # SciPy and joblib import executors, which ask for a hook at exit. By now, asking raises.
    register = vars(threading).get("_register_atexit")
    vars(threading)["_register_atexit"] = lambda *arguments, **options: None
    try:
        return importlib.import_module(name)
    finally:
        vars(threading)["_register_atexit"] = register


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block has ended. Only the main thread ever gets one."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    received = []
    signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])


def drop_own_frame(error: BaseException) -> None:
    """Take the frame that caught an error out of its traceback. A bare `raise` then leaves it out.

    A wrapper that only passes a call on thus does not show in the user's tracebacks.
    """
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def cpu_quota(root: Path = Path("/")) -> float:
    """Return the CPUs' worth of time that Linux's control groups allow, or infinity."""
    quota = math.inf
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # A parent's limit holds too, and a container sees its own group as the root.
            innermost = Path(group.lstrip("/"))
            for folder in innermost, *innermost.parents:
                quota = min(quota, _quota_of(root / "sys/fs/cgroup", folder))
    return quota


def _quota_of(mount: Path, group: Path) -> float:
    version_1 = [mount / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
    for files in [mount / group / "cpu.max"], version_1:
        with contextlib.suppress(OSError):
            allowed, period = " ".join(file.read_text() for file in files).split()
            if allowed.isdecimal():  # Without a limit, it is "max" or -1.
                return int(allowed) / int(period)
    return math.inf


def register_with_threadpoolctl(version: str) -> None:
    """Let `threadpool_limits` see our pool, if threadpoolctl is installed."""
    variables = set(os.environ)
    try:
        from threadpoolctl import LibController, register
    except ImportError:
        return
    for added in os.environ.keys() - variables:  # It sets one for OpenMP, which we do not use.
        del os.environ[added]

    class Controller(LibController):  # type: ignore[misc]
        user_api = internal_api = "fastscale"
        # It finds pools by their shared library. We have none, and C's math is always loaded.
        filename_prefixes = "libm.so", "libm-2", "ld-musl", "libsystem_m.", "ucrtbase"

        def get_num_threads(self) -> int:
            return int(import_lazily("fastscale._kernels.threads").get_num_threads())

        def set_num_threads(self, num_threads: int) -> None:
            import_lazily("fastscale._kernels.threads").limit_threads(num_threads)

        def get_version(self) -> str:
            return version

    register(Controller)


def keep_pickled_paths(package: str, modules: str, home: str) -> None:
    """Let pickles of formats 1 and 2 find a function, which they name by a module that is gone."""
    sys.modules.update({f"{package}.{module}": sys.modules[home] for module in modules.split()})


@contextlib.contextmanager
def written_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Write a file so that other processes see the old content or the new, never a part."""
    draft = path.with_name(f".fastscale-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():  # Before the first byte, since the old file may be private.
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
