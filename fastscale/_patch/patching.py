"""Changing `sklearn.preprocessing`, and changing it back."""

from __future__ import annotations

import contextlib
import functools
import inspect
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import sklearn.preprocessing
from sklearn.base import TransformerMixin
from sklearn.utils.parallel import Parallel

import fastscale
from fastscale._errors import check_flags, warn
from fastscale._host import drop_own_frame, import_lazily
from fastscale._patch.workers import with_workers_patched
from fastscale.estimators import versions
from fastscale.estimators.versions import CLASSES, FUNCTIONS, IMPUTER, original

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

    It also speeds up `SimpleImputer` for the means and medians of dense data, in either mode.

    The patch follows scikit-learn's work into its worker processes. Each call logs, at INFO to the
    logger "fastscale", that it ran on fastscale's kernels or why it did not. A later patch replaces
    an earlier one.

    A fitted estimator transforms as it does without the patch, so a model may be trained on one
    side of it and served on the other. If a later scikit-learn lacks a private name that the patch
    needs, it warns and changes nothing.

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
    if _patch(keep_types):
        _calls()  # A worker waits with this until a task calls a scaler, as most never do.


def _patch(keep_types: bool) -> bool:
    """Return whether it could."""
    with _lock:
        unpatch_sklearn()
        if missing := _missing_name():
            warn(
                f"scikit-learn {sklearn.__version__} has no {missing}, which fastscale's patch "
                "needs. It stays as it is, at its own speed. Upgrade fastscale."
            )
            return False
        if keep_types:
            _patch_insides()
        else:
            _replace_names()
        _patch_imputer()
        in_workers = functools.partial(_patched, keep_types)
        _change(Parallel, "__call__", with_workers_patched(Parallel.__call__, in_workers))
        return True


def _missing_name() -> str | None:
    """Return a name that the patch counts on, and that the installed scikit-learn lacks."""
    public = [f"sklearn.preprocessing:{name}" for name in CLASSES + FUNCTIONS]
    for name in *public, *versions.PRIVATE_NAMES:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            return name.replace(":", ".")
    for name in FUNCTIONS:
        if _cell_of_body(original(name)) is None:
            return f"sklearn.preprocessing.{name}.__wrapped__"
    # Only a fitted estimator has that attribute, so the code that reads it has to tell.
    if "_scaler" not in inspect.unwrap(original("PowerTransformer").transform).__code__.co_names:
        return "PowerTransformer._scaler"
    return None


def _cell_of_body(function: Any) -> Any:
    """A function is a wrapper that checks parameters. Return where it keeps what it then calls."""
    body = getattr(function, "__wrapped__", None)
    cells = getattr(function, "__closure__", None) or ()
    return next((cell for cell in cells if body and cell.cell_contents is body), None)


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
        versions.replaced.clear()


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
            _change(cls, name, _stand_in(getattr(cls, name), cls, name))
    for name in FUNCTIONS:
        if name not in _THROUGH_THEIR_CLASS:
            cell = _cell_of_body(original(name))
            _changes.append(_Change(cell, "cell_contents", body := cell.cell_contents))
            cell.cell_contents = _stand_in(body, None, name)


def _patch_imputer() -> None:
    """Importing the imputer takes a tenth of a second, so this waits until the program does."""

    def patch_class(imputer: Any) -> None:
        for name in "fit", "transform":
            _change(imputer, name, _stand_in(getattr(imputer, name), imputer, name))

    def watch_for_class(cls: type[Any], /, **options: object) -> None:
        super(TransformerMixin, cls).__init_subclass__(**options)
        if cls.__name__ == IMPUTER and cls.__module__.startswith("sklearn.impute."):
            with _lock:
                patch_class(cls)

    if imputer := getattr(sys.modules.get("sklearn.impute"), IMPUTER, None):
        patch_class(imputer)
    else:
        _change(TransformerMixin, "__init_subclass__", classmethod(watch_for_class))


def _replace_names() -> None:
    for name in CLASSES + FUNCTIONS:
        if unknown := versions.unknown_parameters(name):
            warn(f"{name} stays scikit-learn's: fastscale does not know its {unknown[0]!r}.")
        else:
            versions.replaced[name] = original(name)
            _change(sklearn.preprocessing, name, getattr(fastscale, name))


def _change(holder: object, name: str, after: object) -> None:
    _changes.append(_Change(holder, name, vars(holder).get(name)))
    setattr(holder, name, after)


@functools.cache
def _calls() -> Any:
    return import_lazily("fastscale._patch.calls")


def _stand_in(theirs: Callable[..., Any], base: type | None, name: str) -> Callable[..., Any]:
    """Return what takes the place of a method of the class `base`, or else of a function."""

    @functools.wraps(theirs)
    def patched(*arguments: object, **options: object) -> Any:
        if base is None:
            result = _calls().attempt_function(theirs, arguments, options)
        else:
            result = _calls().attempt_method(base, name, theirs, arguments, options)
        if result is not NotImplemented:
            return result
        try:
            return theirs(*arguments, **options)
        except BaseException as error:
            drop_own_frame(error)
            raise

    vars(patched)["unpatched"] = theirs
    return patched
