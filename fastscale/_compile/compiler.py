"""Compiling a loop to object code, which Python calls as it does a function of a C extension.

`entry.py` gives the loop its entry point. That uses only CPython's stable ABI and NumPy's layout of
an array. So the code needs no Numba to run, and outlives the version that compiled it.
"""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator

from llvmlite import binding as llvm
from numba.core import config
from numba.core.base import BaseContext
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from fastscale._compile.entry import emit_entry_point
from fastscale._compile.loading import ENTRY_POINT, PYTHON_API
from fastscale._compile.targets import Target, compiling_for


class _Library(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        """Leave that to the passes over the whole module, which spares a quarter of the time."""
        module.data_layout = str(self.codegen.target_data)

    def imports(self) -> set[str]:
        """Return the functions that it calls and lacks. Numba's helpers load only with Numba."""
        declared = (part.name for part in self._final_module.functions if part.is_declaration)
        return {name for name in declared if not name.startswith("llvm.")}


def compile_kernel(builder: str, choices: tuple[object, ...], target: Target) -> bytes:
    """Return the object code of a loop, given its builder's full name and that one's arguments."""
    module, _, name = builder.rpartition(".")
    builder_of_loop = getattr(importlib.import_module(module), name)
    with global_compiler_lock, _context_for(target) as context:
        library = _Library(JITCPUCodegen("fastscale"), name)
        library.enable_object_caching()
        with context.push_code_library(library):
            entry = library.create_ir_module(name)
            emit_entry_point(context, entry, builder_of_loop(*choices))
        library.add_ir_module(entry)
        for part in library.get_defined_functions():  # Once it is inlined, it can then be dropped.
            part.linkage = "external" if part.name == ENTRY_POINT else "internal"
        _, _, (code, _) = library.serialize_using_object_code()
    if foreign := library.imports() - set(PYTHON_API):
        raise RuntimeError(f"The loop {name} calls {sorted(foreign)}, which no kernel can link to.")
    return bytes(code)


@contextlib.contextmanager
def _context_for(target: Target) -> Iterator[BaseContext]:
    """Numba's settings are for the user's own code. Ours is the same whatever they say."""
    config.reload_config()
    # Numba makes its shared context on first use, and that keeps the settings of the moment.
    context = cpu_target.target_context.subtarget(enable_nrt=False, cached_internal_func={})
    cpu_target.typing_context.refresh()
    context.refresh()
    settings = {
        "CPU_NAME": target.cpu,
        "CPU_FEATURES": "",
        "OPT": type(config.OPT)(3),
        "BOUNDSCHECK": 0,
        "DISABLE_JIT": 0,
    }
    before, token = {name: getattr(config, name) for name in settings}, compiling_for.set(target)
    vars(config).update(settings)
    try:
        yield context
    finally:
        vars(config).update(before)
        compiling_for.reset(token)
