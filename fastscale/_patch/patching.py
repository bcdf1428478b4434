"""Changing `sklearn.preprocessing`, and changing it back."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import sklearn.preprocessing
from sklearn.utils.parallel import Parallel

import fastscale
from fastscale._errors import check_flags
from fastscale._host import import_lazily
from fastscale._patch.workers import with_workers_patched
from fastscale.estimators.versions import CLASSES, original

FUNCTIONS = (
    "maxabs_scale",
    "minmax_scale",
    "normalize",
    "power_transform",
    "quantile_transform",
    "robust_scale",
    "scale",
)
METHODS = "fit", "partial_fit", "transform", "inverse_transform", "fit_transform"
#: These do no more than call their class, which follows the installed version.
_THROUGH_THEIR_CLASS = "power_transform", "quantile_transform"


class _Change(NamedTuple):
    holder: Any
    name: str
    #: None where it was inherited.
    before: Any


_changes: list[_Change] = []
_lock = threading.RLock()


def patch_sklearn(*, keep_types: bool = True) -> None:
    """Speed up the seven scalers of `sklearn.preprocessing`, and their seven functions.

    The patch follows scikit-learn's work into its worker processes. Each call logs, at INFO to the
    logger "fastscale", that it ran on fastscale's kernels or why it did not. A later patch replaces
    an earlier one.

    Parameters
    ----------
    keep_types : bool, default=True
        True leaves scikit-learn's classes and functions in place, and speeds up their insides.
        Names imported earlier gain too, and fitted estimators hold nothing of fastscale's.
        False puts fastscale's own names into the module, which never fall back and log nothing.
        Then a name that was bound before, by ``from sklearn.preprocessing import StandardScaler``,
        stays scikit-learn's.

    Examples
    --------
    >>> from sklearn.preprocessing import StandardScaler
    >>> fs.patch_sklearn()
    >>> StandardScaler().fit_transform([[1], [3]]).ravel()
    array([-1.,  1.])
    >>> fs.unpatch_sklearn()
    """
    check_flags(keep_types=keep_types)
    _proxies()  # A worker waits with this until a task calls a scaler, as most never do.
    _patch(keep_types)


def _patch(keep_types: bool) -> None:
    with _lock:
        unpatch_sklearn()
        if keep_types:
            _patch_insides()
        else:
            for name in CLASSES + FUNCTIONS:
                _change(sklearn.preprocessing, name, getattr(fastscale, name))
        in_workers = functools.partial(_patched, keep_types)
        _change(Parallel, "__call__", with_workers_patched(Parallel.__call__, in_workers))


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`, in either mode and in workers. Without a patch, it does nothing.

    Examples
    --------
    >>> fs.patch_sklearn()
    >>> fs.unpatch_sklearn()
    """
    with _lock:
        while _changes:
            holder, name, before = _changes.pop()
            if before is None:
                delattr(holder, name)
            else:
                setattr(holder, name, before)


@contextlib.contextmanager
def _patched(keep_types: bool) -> Iterator[None]:
    """Patch for a while, unless this process has a patch of its own."""
    if _changes:
        yield
        return
    _patch(keep_types)
    try:
        yield
    finally:
        unpatch_sklearn()


def _patch_insides() -> None:
    for cls in map(original, CLASSES):
        for name in filter(functools.partial(hasattr, cls), METHODS):
            _change(cls, name, _method_of(cls, name))
    for function in (original(name) for name in FUNCTIONS if name not in _THROUGH_THEIR_CLASS):
        # Each is a wrapper that checks parameters. It stays, and calls another function.
        for cell in function.__closure__ or ():
            if cell.cell_contents is function.__wrapped__:
                _changes.append(_Change(cell, "cell_contents", function.__wrapped__))
                cell.cell_contents = _function_for(function.__wrapped__)


def _change(holder: object, name: str, after: object) -> None:
    _changes.append(_Change(holder, name, vars(holder).get(name)))
    setattr(holder, name, after)


@functools.cache
def _proxies() -> Any:
    return import_lazily("fastscale._patch.proxies")


def _method_of(base: type, name: str) -> Callable[..., Any]:
    theirs = getattr(base, name)

    @functools.wraps(theirs)
    def method(self: object, X: object, *arguments: object, **options: object) -> Any:
        return _proxies().call_method(self, base, name, theirs, X, arguments, options)

    return method


def _function_for(theirs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def function(X: object, *arguments: object, **options: object) -> Any:
        return _proxies().call_function(theirs, X, arguments, options)

    return function
