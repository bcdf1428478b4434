"""Running our estimators' code on scikit-learn's own objects, whose types and state stay its own.

A *proxy* is an estimator of ours that shares the `__dict__` of one of scikit-learn's. It keeps
nothing there but scikit-learn's attributes, and makes its map from those alone. So a pickle
transforms alike with and without fastscale.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import fastscale
from fastscale._inputs.libraries import PANDAS, column_library, frame_library
from fastscale._inputs.sparse import is_sparse
from fastscale._patch.log import is_wanted, log_call
from fastscale._types import Array
from fastscale.estimators.conversion import overridden, standard_scaler
from fastscale.estimators.versions import CLASSES

#: The other methods that some call in scikit-learn.
_CALLS = {"fit": {"partial_fit"}, "fit_transform": {"fit", "partial_fit", "transform"}}

_proxies: dict[int, Any] = {}


class _Proxy:
    __slots__ = ()

    def _keep(self, learned: object) -> None:
        """Keep nothing."""

    def _as_seen(self: Any) -> Any:
        return self._estimator()

    def _fresh_map(self: Any) -> Any:
        return self._current_map()


class _PowerProxy(_Proxy):
    """scikit-learn standardises with an inner scaler, and by its own formula."""

    __slots__ = ()
    _is_portable = True

    def _set_standardising(self, mean: Array, scale: Array, count: float | None) -> None:
        vars(self)["_scaler"] = standard_scaler(mean, scale, count)

    _power_mean = property(lambda self: self._scaler.mean_)
    _power_scale = property(lambda self: self._scaler.scale_)

    def _values(self, names: tuple[str, ...]) -> list[Any]:
        inner = [getattr(vars(self).get("_scaler"), name, None) for name in ("mean_", "scale_")]
        return [*map(vars(self).get, names), *inner]


def _proxy_class(name: str) -> type:
    bases = _PowerProxy if name == "PowerTransformer" else _Proxy, getattr(fastscale, name)
    return type(name, bases, {"__slots__": ("_map", "_map_key", "_estimator")})


_PROXY_CLASSES = {name: _proxy_class(name) for name in CLASSES}


def _proxy_of(estimator: object, name: str) -> Any:
    key = id(estimator)
    proxy: Any = _proxies.get(key)
    if proxy is None or vars(proxy) is not vars(estimator):
        proxy = object.__new__(_PROXY_CLASSES[name])
        proxy.__dict__, proxy._map_key = vars(estimator), None
        proxy._estimator = weakref.ref(estimator, lambda _, forget=_proxies.pop: forget(key, None))  # type: ignore[misc]
        _proxies[key] = proxy
    return proxy


def _input_obstacle(X: Any) -> str | None:
    """Return any reason why we would not give the kind of result that scikit-learn gives."""
    if type(X) in (np.ndarray, np.memmap) or is_sparse(X):
        if X.ndim > 2:
            return f"X has {X.ndim} dimensions"
        return "X is of longdouble" if X.dtype.char == "g" else None
    if type(X) in (list, tuple):
        return None
    if (library := frame_library(X) or column_library(X)) is None:
        return f"X is a {type(X).__module__.partition('.')[0]} {type(X).__name__}"
    if library is PANDAS:
        dtypes = set(X.dtypes) if X.ndim == 2 else {X.dtype}
        is_odd = any(dtype.name.startswith("Sparse") or dtype == np.longdouble for dtype in dtypes)
        return "X has sparse or longdouble columns" if is_odd else None
    has_index = frame_library(X) and library.index_names(X)
    return "X stores a pandas index among its columns" if has_index else None


@functools.cache
def _hooks(base: type, name: str) -> set[str]:
    """Return what a subclass may override, counting on scikit-learn's method to call it."""
    private = {n for n, member in vars(base).items() if n[0] == "_" != n[1] and callable(member)}
    return private | {"get_feature_names_out", *_CALLS.get(name, ())}


def _either(
    call: str, obstacle: str | None, ours: Callable[[], Any], theirs: Callable[[], Any]
) -> Any:
    """A refusal of ours changes nothing. scikit-learn then takes the input, or words the error."""
    if obstacle is None:
        try:
            result = ours()
        except (ValueError, TypeError) as error:
            obstacle = f"fastscale refused the call. {error}"
    if is_wanted():
        log_call(call, obstacle)
    return result if obstacle is None else theirs()


def call_method(
    estimator: Any,
    base: type,
    name: str,
    theirs: Callable[..., Any],
    X: object,
    arguments: tuple[Any, ...],
    options: dict[str, Any],
) -> Any:
    """Run a method of one of scikit-learn's classes, `base`, on our kernels if that can be done."""
    obstacle = _input_obstacle(X)
    if type(estimator) is not base and (hooks := overridden(estimator, base) & _hooks(base, name)):
        obstacle = f"it overrides {min(hooks)}"

    def ours() -> Any:
        if "fit" in name and not (name == "partial_fit" and hasattr(estimator, "n_samples_seen_")):
            estimator._validate_params()
        proxy = _proxy_of(estimator, base.__name__)
        result = getattr(proxy, name)(X, *arguments, **options)
        return estimator if result is proxy else result

    call = f"{type(estimator).__name__}.{name}"
    return _either(call, obstacle, ours, lambda: theirs(estimator, X, *arguments, **options))


def call_function(
    theirs: Callable[..., Any], X: object, arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """Run one of scikit-learn's functions on our kernels, if that can be done."""
    ours = getattr(fastscale, theirs.__name__)
    return _either(
        theirs.__name__,
        _input_obstacle(X),
        lambda: ours(X, *arguments, **options),
        lambda: theirs(X, *arguments, **options),
    )
