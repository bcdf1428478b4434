"""Changing `sklearn.preprocessing`, and changing it back."""

from __future__ import annotations

import functools
from typing import Any

import sklearn.preprocessing

import fastscale
from fastscale._checks import check_flags
from fastscale.estimators.conversion import CLASSES, original
from fastscale.estimators.in_place import METHODS, fast_function, fast_method

FUNCTIONS = (
    "maxabs_scale",
    "minmax_scale",
    "normalize",
    "power_transform",
    "quantile_transform",
    "robust_scale",
    "scale",
)
#: These do no more than call their class, which follows the installed version.
_THROUGH_THEIR_CLASS = "power_transform", "quantile_transform"

#: What was changed, and its value before, or None where that was inherited.
_changes: list[tuple[Any, str, Any]] = []


def patch_sklearn(*, keep_types: bool = False) -> None:
    """Speed up the seven scalers of `sklearn.preprocessing`, and their seven functions.

    A later call replaces an earlier one.

    Parameters
    ----------
    keep_types : bool, default=False
        True leaves scikit-learn's classes and functions in place, and speeds up their insides.
        Names imported earlier gain too, and fitted estimators hold nothing of fastscale's.
        False puts fastscale's own names into the module. Then a name that was bound before, by
        ``from sklearn.preprocessing import StandardScaler``, stays scikit-learn's.
    """
    check_flags(keep_types=keep_types)
    unpatch_sklearn()
    if not keep_types:
        for name in CLASSES + FUNCTIONS:
            module = sklearn.preprocessing
            _change(module, name, getattr(module, name), getattr(fastscale, name))
        return
    for cls in map(original, CLASSES):
        for name in filter(functools.partial(hasattr, cls), METHODS):
            _change(cls, name, vars(cls).get(name), fast_method(cls, name))
    for function in (original(name) for name in FUNCTIONS if name not in _THROUGH_THEIR_CLASS):
        # Each is a wrapper that checks parameters. It stays, and calls another function.
        for cell in function.__closure__ or ():
            if (inner := cell.cell_contents) is function.__wrapped__:
                _change(cell, "cell_contents", inner, fast_function(inner))


def _change(holder: Any, name: str, before: Any, after: Any) -> None:
    _changes.append((holder, name, before))
    setattr(holder, name, after)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`, in either mode. Without a patch, it does nothing."""
    while _changes:
        holder, name, before = _changes.pop()
        if before is None:
            delattr(holder, name)
        else:
            setattr(holder, name, before)
