"""Running our estimators' code on scikit-learn's own objects, whose types and state stay its own.

A *twin* is an estimator of ours that shares the `__dict__` of one of scikit-learn's. It keeps
nothing there but scikit-learn's attributes, and makes its map from those alone. So a pickle
transforms alike with and without fastscale.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import fastscale
from fastscale._engine.sparse import is_sparse
from fastscale._inputs.libraries import PANDAS, frame_library
from fastscale.estimators import versions
from fastscale.estimators.conversion import standard_scaler
from fastscale.estimators.shell import overridden

#: The methods that are sped up, and the others that each calls in scikit-learn.
METHODS = {
    "fit": {"partial_fit"},
    "partial_fit": set(),
    "transform": set(),
    "inverse_transform": set(),
    "fit_transform": {"fit", "partial_fit", "transform"},
}

_twins: dict[int, tuple[Any, weakref.ref[Any]]] = {}


class _Twin:
    __slots__ = ()

    def _keep(self, learned: Any) -> None:
        """Keep nothing."""

    def _fresh_map(self: Any) -> Any:
        return self._current_map()


class _PowerTwin(_Twin):
    """scikit-learn standardises with an inner scaler, and by its own formula."""

    __slots__ = ()
    _is_portable = True

    def _set_standardising(self, mean: Any, scale: Any, count: Any) -> None:
        vars(self)["_scaler"] = standard_scaler(mean, scale, count)

    _power_mean = property(lambda self: self._scaler.mean_)
    _power_scale = property(lambda self: self._scaler.scale_)

    def _values(self, names: tuple[str, ...]) -> list[Any]:
        inner = [getattr(vars(self).get("_scaler"), name, None) for name in ("mean_", "scale_")]
        return [*map(vars(self).get, names), *inner]


@functools.cache
def _twin_class(name: str) -> type:
    bases = _PowerTwin if name == "PowerTransformer" else _Twin, getattr(fastscale, name)
    return type(name, bases, {"__slots__": ("_map", "_map_key")})


def _twin_of(estimator: Any, name: str) -> Any:
    key = id(estimator)
    if key not in _twins or vars(_twins[key][0]) is not vars(estimator):
        twin: Any = object.__new__(_twin_class(name))
        twin.__dict__, twin._map_key = vars(estimator), None
        _twins[key] = twin, weakref.ref(estimator, lambda _, forget=_twins.pop: forget(key, None))  # type: ignore[misc]
    return _twins[key][0]


def _is_taken(X: Any) -> bool:
    """Tell whether we would give the kind of result that scikit-learn gives."""
    if type(X) in (np.ndarray, np.memmap) or is_sparse(X):
        return X.ndim <= 2 and X.dtype.char not in "gO"
    if (library := frame_library(X)) is PANDAS:
        return not any(dtype.name.startswith("Sparse") for dtype in set(X.dtypes))
    return type(X) is list or (library is not None and not library.index_names(X))


def fast_method(base: type, name: str) -> Callable[..., Any]:
    """Return a stand-in for a method of one of scikit-learn's classes."""
    original = getattr(base, name)
    # A subclass that overrides one of these counts on the original to call it.
    hooks = {n for n, member in vars(base).items() if n[0] == "_" != n[1] and callable(member)}
    hooks |= {"get_feature_names_out", *METHODS[name]}
    validates = name in ("fit", "partial_fit", "fit_transform")

    @functools.wraps(original)
    def method(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        is_plain = type(self) is base or not overridden(self, base) & hooks
        if is_plain and _is_taken(X) and not (validates and versions.has_callbacks(self)):
            if validates and not (name == "partial_fit" and hasattr(self, "n_samples_seen_")):
                self._validate_params()
            twin = _twin_of(self, base.__name__)
            # A refusal changes nothing. scikit-learn then takes the input, or words the error.
            with contextlib.suppress(ValueError, TypeError):
                result = getattr(twin, name)(X, *arguments, **options)
                return self if result is twin else result
        return original(self, X, *arguments, **options)

    return method


def fast_function(original: Callable[..., Any]) -> Callable[..., Any]:
    """Return a stand-in for one of scikit-learn's functions."""
    ours = getattr(fastscale, original.__name__)

    @functools.wraps(original)
    def function(X: Any, *arguments: Any, **options: Any) -> Any:
        if _is_taken(X):
            with contextlib.suppress(ValueError, TypeError):
                return ours(X, *arguments, **options)
        return original(X, *arguments, **options)

    return function
