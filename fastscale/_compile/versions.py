"""The versions of Numba and llvmlite that we test, and the error for a later one that has changed.

The compiler uses parts of both that they do not promise to keep. The shipped kernels need only
llvmlite's linker, so most programs still run where Numba has changed.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType

TESTED = {"numba": "0.68", "llvmlite": "0.50"}


def _lacking_package(error: ImportError | AttributeError) -> str | None:
    """Return which of the two lacks the name that an error is about, if either does."""
    owners: list[str | None]
    if isinstance(error, ImportError):
        owners = [error.name]
    elif isinstance(error.obj, ModuleType):
        owners = [error.obj.__name__]
    else:
        cls = error.obj if isinstance(error.obj, type) else type(error.obj)
        owners = [parent.__module__ for parent in cls.__mro__]
    packages = (str(owner).partition(".")[0] for owner in owners)
    return next((package for package in packages if package in TESTED), None)


@contextlib.contextmanager
def naming_tested_versions() -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError) as error:
        if (package := _lacking_package(error)) not in sys.modules:
            raise
        tested = " and ".join(f"{name} {version}" for name, version in TESTED.items())
        pins = " ".join(f'"{name}=={version}.*"' for name, version in TESTED.items())
        raise ImportError(
            f"{package} {sys.modules[str(package)].__version__} lacks a private name that "
            f"fastscale uses: {error}. This release is tested with {tested}. Upgrade fastscale, "
            f"or run: pip install {pins}"
        ) from error
