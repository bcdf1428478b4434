"""Compiles kernels on first use, and keeps their machine code on disk.

Each kernel is one file, written atomically and guarded by a checksum. Its name is a hash
of all that the code depends on: the graphs of its steps, and the compiler's own source. So there
is no index for processes to race on, and nothing stale is ever found.

Numba's `cache=True` has an unlocked index, misses edits to other
files, and raises on a truncated file or where no folder is writable.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.resources
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, TypeAlias

import llvmlite
import numba
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.misc.appdirs import user_cache_dir

from fastscale._files import written_atomically

Kernel: TypeAlias = Callable[..., Any]
Recipe: TypeAlias = Callable[..., tuple[Kernel, tuple[Any, ...]]]

_SOURCES = Path(__file__).parent
#: Numba's options that change the machine code, besides the CPU's name and features.
_CODE_OPTIONS = "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "BOUNDSCHECK", "DEBUGINFO_DEFAULT"
_CHECKSUM_BYTES = hashlib.sha256().digest_size

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody frees.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(recipe: Recipe) -> Callable[..., Kernel]:
    """Turn a recipe, which returns a loop and its argument types, into a source of kernels.

    The recipe's arguments select a kernel, and their reprs must identify it. A kernel is
    called without Numba's dispatch: callers must pass exactly the declared types.
    """

    @functools.cache
    def load_or_compile(*choices: object) -> CompileResult:
        name = _name(recipe, choices)
        compiled = _load(name)
        if compiled is None:
            with _jit_enabled():
                compiled = _compile(name, *recipe(*choices))
            _store(name, compiled)
        return compiled

    @functools.cache
    @functools.wraps(recipe)
    def entry_point(*choices: object) -> Any:
        with global_compiler_lock:
            return load_or_compile(*choices).entry_point

    return entry_point


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging one's own code. Our loops have no Python form."""
    was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = was_disabled


def subroutine(source: Callable[..., Kernel], *choices: object) -> Any:
    """Return a kernel in the form that another kernel's loop can call."""
    recipe = inspect.unwrap(source)
    loop, argument_types = recipe(*choices)
    dispatcher = _dispatcher(f"{_name(recipe, choices)}_part", loop, no_cpython_wrapper=True)
    dispatcher.compile(argument_types)
    dispatcher.disable_compile()
    return dispatcher


def _name(recipe: Recipe, choices: tuple[object, ...]) -> str:
    identity = repr((_environment(), recipe.__module__, recipe.__name__, choices))
    return f"{recipe.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"


@functools.cache
def target_has(feature: str) -> bool:
    """Tell whether kernels are compiled for a CPU with a feature, as LLVM names it."""
    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def _sources(folder: Traversable) -> Iterator[bytes]:
    # Unlike a path, this also lists a package that is imported from a zip file.
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry.read_bytes()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry)


@functools.cache
def _environment() -> tuple[object, ...]:
    folders = map(importlib.resources.files, ("fastscale._compile", "fastscale._expr"))
    sources = hashlib.sha256(b"".join(part for folder in folders for part in _sources(folder)))
    cpu = cpu_target.target_context.codegen().magic_tuple()
    options = [getattr(numba.config, name, None) for name in _CODE_OPTIONS]
    return sources.hexdigest(), cpu, options, numba.__version__, llvmlite.__version__, sys.version


def _paths(name: str) -> Iterator[Path]:
    """Yield the places where a kernel may be kept, the preferred one first."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR") or numba.config.CACHE_DIR:
        yield Path(chosen, "fastscale", f"{name}.kernel")
    else:
        yield Path(_SOURCES, "__pycache__", f"{name}.kernel")
        yield Path(user_cache_dir("fastscale", appauthor=False), f"{name}.kernel")


def _dispatcher(name: str, loop: Kernel, **options: bool) -> Any:
    # Symbols are named after the function, and all kernels of a process share one linker.
    loop.__qualname__ = name
    # No loop allocates, so none needs Numba's runtime and its atomic reference counts.
    options |= {"nopython": True, "nogil": True, "_nrt": False, "no_cfunc_wrapper": True}
    return CPUDispatcher(loop, targetoptions={"error_model": "numpy", **options})


def _compile(name: str, loop: Kernel, argument_types: tuple[Any, ...]) -> CompileResult:
    dispatcher = _dispatcher(name, loop)
    dispatcher.compile(argument_types)
    return dispatcher.overloads[argument_types]


# These two use Numba's private methods. Whatever goes wrong there costs only a compilation.
def _load(name: str) -> CompileResult | None:
    for path in _paths(name):
        with contextlib.suppress(Exception):
            content = path.read_bytes()
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == _checksum(name, payload):
                return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(payload))
    return None


def _store(name: str, compiled: CompileResult) -> None:
    for path in _paths(name):
        with contextlib.suppress(Exception):
            payload = numba.core.serialize.dumps(compiled._reduce())
            path.parent.mkdir(parents=True, exist_ok=True)
            with written_atomically(path) as file:
                file.write(_checksum(name, payload) + payload)
            return


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()
