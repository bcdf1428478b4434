"""The instruction sets that kernels are compiled for.

They are the levels of x86-64, and not single CPUs, so that a kernel from one machine serves on
another, and a wheel can ship two of them. A loop asks `target_has` while it is compiled, for
instance to choose the width of its vectors.
"""

from __future__ import annotations

import contextvars
import functools
import os
import platform
from typing import NamedTuple

from llvmlite import binding as llvm

from fastscale._compile.versions import naming_tested_versions


class Target(NamedTuple):
    """A CPU and the features that it implies, as LLVM names them."""

    cpu: str
    features: frozenset[str]


_V2 = frozenset({"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"})
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")

#: Those of this kind of machine, the best first.
TARGETS = (
    (
        Target("x86-64-v4", _V4),
        Target("x86-64-v3", _V3),
        Target("x86-64-v2", _V2),
        Target("x86-64", frozenset()),
    )
    if _IS_X86
    else (Target("generic", frozenset()),)
)
#: CPUs without AVX2 are too rare to be worth a third of the wheel.
SHIPPED_TARGETS = TARGETS[:2]

#: The bytes that a CPU moves to and from memory at a time. A vector is slow if it straddles two.
CACHE_LINE = 64

#: The target of the kernel that is being compiled.
compiling_for = contextvars.ContextVar[Target]("fastscale_target")


def target_has(feature: str) -> bool:
    return feature in compiling_for.get().features


@functools.cache
@naming_tested_versions()
def host_target() -> Target:
    """Return the best target that this CPU runs. Numba's settings can lower it, never raise it."""
    if not _IS_X86:
        return TARGETS[0]
    features = {name for name, is_there in llvm.get_host_cpu_features().items() if is_there}
    if named := [t for t in TARGETS if t.cpu == os.environ.get("NUMBA_CPU_NAME")]:
        features &= named[0].features
    elif (listed := os.environ.get("NUMBA_CPU_FEATURES")) is not None:
        # The list may leave out what its features imply, so the widest vectors tell the level.
        if "+avx512f" not in listed:
            features &= _V3 if "+avx2" in listed else _V2
    elif os.environ.get("NUMBA_CPU_NAME") == "generic":
        features.clear()
    if os.environ.get("NUMBA_ENABLE_AVX") == "0":
        features &= _V2
    return next(target for target in TARGETS if target.features <= features)
