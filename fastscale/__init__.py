"""Feature scaling for large NumPy arrays at the speed of memory.

>>> import fastscale as fs
>>> fs.scale([[1, 10], [3, 30]])
array([[-1., -1.],
       [ 1.,  1.]])

Names load on first use, so that importing the package imports neither Numba nor scikit-learn.
"""

from __future__ import annotations

import pkgutil
import re
from typing import Any

from fastscale import _host

__version__ = "0.3.0"

#: The module of each public name. The stub for type checkers is the one list of them.
_STUB = (pkgutil.get_data(__name__, "__init__.pyi") or b"").decode()
_HOMES = {name: home for home, name in re.findall(r"from (\S+) import (\w+)", _STUB)}

# `import *` has to work without the extras, so it leaves out what needs scikit-learn.
__all__ = [name for name, home in _HOMES.items() if not re.search("estimators|_patch", home)]

_host.register_with_threadpoolctl(__version__)


def load_ipython_extension(ipython: object) -> None:
    """Let ``%load_ext fastscale`` call `patch_sklearn`."""
    __getattr__("patch_sklearn")()


def unload_ipython_extension(ipython: object) -> None:
    __getattr__("unpatch_sklearn")()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastscale' has no attribute {name!r}")
    if _HOMES[name] == __name__:
        return _host.import_lazily(f"{__name__}.{name}")
    globals()[name] = found = getattr(_host.import_lazily(_HOMES[name]), name)
    found.__module__ = __name__  # Pickles name it so, and private modules are free to move.
    return found


def __dir__() -> list[str]:
    return sorted({"__version__", *_HOMES})
