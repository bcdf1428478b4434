"""Finding a kernel's object code, and making a function of it. Only compiling imports Numba.

A kernel is one file, written atomically and guarded by a checksum. Its name is a hash of all that
the code depends on: the graphs of its steps, its target, and the source of the compiler and the
loops. So there is no index for processes to race on, and nothing stale is ever found.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib.resources
import logging
import os
import platform
import threading
from collections.abc import Callable
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from llvmlite import binding as llvm

from fastscale._compile.targets import Target, host_target
from fastscale._compile.versions import naming_tested_versions
from fastscale._errors import warn
from fastscale._host import import_lazily, uninterrupted, written_atomically

Kernel: TypeAlias = Callable[..., int]

#: The one symbol that a kernel exports.
ENTRY_POINT = "fastscale_kernel"
#: All that it may import. These are in CPython's stable ABI, so a kernel serves every version.
PYTHON_API = (
    "PyErr_BadArgument",
    "PyErr_NoMemory",
    "PyErr_Occurred",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyFloat_AsDouble",
    "PyLong_AsLongLong",
    "PyLong_FromLongLong",
    "PyMem_Free",
    "PyMem_Malloc",
    "PyTuple_GetItem",
    "PyTuple_Size",
    "PyType_IsSubtype",
)

_PACKAGE = Path(__file__).absolute().parent
#: What building the wheel compiled.
SHIPPED = _PACKAGE / "shipped"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
#: CPython's flag for a function that takes its arguments as one tuple.
_METH_VARARGS = 1
_LOGGER = logging.getLogger("fastscale")

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody frees.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Request(NamedTuple):
    """The full name of a loop's builder, and its arguments. Their reprs identify a kernel."""

    builder: str
    choices: tuple[object, ...]

    @property
    def name(self) -> str:
        return self.builder.rpartition(".")[2]

    def file_name(self, target: Target) -> str:
        machine = platform.system(), platform.machine(), object.__basicsize__, target.cpu
        digest = hashlib.sha256(repr((_source_digest(), machine, self)).encode()).hexdigest()
        return f"{self.name}-{digest[:32]}.kernel"

    def find_or_compile(self, target: Target) -> bytes:
        """Return the content of its file."""
        name = self.file_name(target)
        for folder in SHIPPED, *_cache_folders():
            if content := _read(folder / name):
                return content
        _LOGGER.info("compiling the kernel %s, which is neither shipped nor cached", self.name)
        content = self.compile(target)
        if not any(_write(folder / name, content) for folder in _cache_folders()):
            _warn_of_no_cache()
        return content

    def compile(self, target: Target) -> bytes:
        # Numba imports and registers its parts as it goes. Stopped halfway, it never works again.
        with uninterrupted():
            code = import_lazily("fastscale._compile.compiler").compile_kernel(*self, target)
        return _checksum(self.file_name(target), code) + bytes(code)


#: The kernels that this process has loaded.
loaded: dict[Request, Kernel] = {}


def kernels_of(package: str, builder: str) -> Callable[..., Kernel]:
    """Return the function from the choices of a loop's builder to its kernel.

    The builder is "module.function", within a package of loops. A kernel does not convert: callers
    pass exactly the types that the builder declares.
    """

    @functools.cache
    def kernel(*choices: object) -> Kernel:
        with _lock, naming_tested_versions():
            if (request := Request(f"{package}.{builder}", choices)) not in loaded:
                _start_llvm()
                code = request.find_or_compile(host_target())[_CHECKSUM_BYTES:]
                loaded[request] = _as_function(request.name, code)
            return loaded[request]

    return kernel


def _cache_folders() -> list[Path]:
    """Return the places where compiled kernels are kept, the preferred one first."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "fastscale")]
    of_user = os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME")
    # Within the package, they would outlast `pip uninstall`, and their folder could be imported.
    beside_package = _PACKAGE.parents[1] / "__pycache__" / "fastscale"
    folders = beside_package, Path(of_user or os.path.expanduser("~/.cache"), "fastscale")
    # Without a home, "~" stays as it is, and code must not come from the working folder.
    return [folder for folder in folders if folder.is_absolute()]


def _read(path: Path) -> bytes | None:
    """Return a file's content, unless it is missing or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return content if checksum == _checksum(path.name, code) else None


def _write(path: Path, content: bytes) -> bool:
    """Return whether the file could be written."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with written_atomically(path) as file:
            file.write(content)
    except OSError:
        return False
    return True


@functools.cache
def _warn_of_no_cache() -> None:
    warn(
        f"fastscale compiled a kernel, and cannot keep it in {_cache_folders()[-1]}, so each "
        "process will compile it again. Set NUMBA_CACHE_DIR to a folder that can be written."
    )


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


@functools.cache
def _source_digest() -> str:
    """Hash all source that a kernel can depend on. A test keeps loops from importing other."""
    # Unlike a path, this also lists a package that is imported from a zip file.
    package = importlib.resources.files("fastscale")
    loops = [family / "loops" for family in _entries(package / "_kernels") if family.is_dir()]
    digest = hashlib.sha256()
    for folder in package / "_compile", package / "_expr", *loops:
        for file in _entries(folder) if folder.is_dir() else ():
            if file.name.endswith((".py", ".pyc")):
                digest.update(file.read_bytes())
    return digest.hexdigest()


def _entries(folder: Traversable) -> list[Traversable]:
    return sorted(folder.iterdir(), key=lambda entry: entry.name)


class _MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _as_function(name: str, code: bytes) -> Kernel:
    # A linker of its own keeps a kernel's symbols from those of all others.
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
    linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    linker.add_object_file(llvm.ObjectFileRef.from_data(code))
    linker.finalize_object()
    address = linker.get_function_address(ENTRY_POINT)
    definition = _MethodDefinition(name.encode(), address, _METH_VARARGS)
    # Neither is ever freed, since a thread may still run the kernel while Python exits.
    linker.detach()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    return cast(Kernel, new_function(ctypes.addressof(definition), np.ndarray, None))


@functools.cache
def _start_llvm() -> None:
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise OSError(
            error.errno,
            "fastscale loads its kernels as machine code, and this process may not make memory "
            "executable. Lift that rule for it, such as systemd's MemoryDenyWriteExecute or "
            "SELinux's execmem, or export the fit with fastscale.export where that is allowed.",
        ) from error
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for symbol in PYTHON_API:
        llvm.add_symbol(symbol, ctypes.cast(ctypes.pythonapi[symbol], ctypes.c_void_p).value)
