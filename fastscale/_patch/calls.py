"""Deciding whether a patched call runs on our kernels, or falls back to scikit-learn's code.

An *obstacle* is the reason for falling back, as the log words it.
"""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import fastscale
from fastscale._inputs.libraries import DICTS, PANDAS, as_matrix, column_library, frame_library
from fastscale._inputs.reading import read_data
from fastscale._inputs.sparse import is_sparse
from fastscale._model.output import output_of
from fastscale._patch.imputer import ImputerProxy
from fastscale._patch.log import is_wanted, log_call
from fastscale._patch.proxies import SCALER_PROXIES, in_sklearn_dtype, normalize_as_sklearn
from fastscale.estimators.conversion import is_fitted_attribute, overridden
from fastscale.estimators.versions import IMPUTER, parameters_of, unknown_parameters

#: The other methods that some call in scikit-learn.
_CALLS = {"fit": {"partial_fit"}, "fit_transform": {"fit", "partial_fit", "transform"}}
#: A subclass with one of these reads or writes attributes otherwise than through its `__dict__`.
_ATTRIBUTE_HOOKS = {"__getattribute__", "__setattr__", "__delattr__"}

_signature = functools.lru_cache(maxsize=128)(inspect.signature)


_PROXY_CLASSES: dict[str, type] = {**SCALER_PROXIES, IMPUTER: ImputerProxy}
#: The proxy of each estimator, by its id, for as long as that lives.
_proxies: dict[int, Any] = {}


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
    library = frame_library(X) or column_library(X)
    if library is None or library is DICTS or as_matrix(X) is not None:
        return f"X is a {type(X).__module__.partition('.')[0]} {type(X).__name__}"
    if library is PANDAS:
        dtypes = set(X.dtypes) if X.ndim == 2 else {X.dtype}
        is_odd = any(dtype.name.startswith("Sparse") or dtype == np.longdouble for dtype in dtypes)
        return "X has sparse or longdouble columns" if is_odd else None
    has_index = frame_library(X) and library.index_names(X)
    return "X stores a pandas index among its columns" if has_index else None


@functools.lru_cache(maxsize=64)
def _version_obstacle(name: str, definition: object) -> str | None:
    """The answer is kept for as long as the scaler has that definition."""
    unknown = unknown_parameters(name)
    return f"fastscale does not know its parameter {unknown[0]!r}" if unknown else None


@functools.cache
def _hooks(base: type, name: str) -> set[str]:
    """Return what a subclass may override, counting on scikit-learn's method to call it."""
    methods = (n for n, member in vars(base).items() if callable(member))
    private = {n for n in methods if n.startswith("_") and not n.startswith("__")}
    return private | _ATTRIBUTE_HOOKS | {"get_feature_names_out", *_CALLS.get(name, ())}


@functools.cache
def _attribute_names(base: type) -> tuple[frozenset[str], frozenset[str]]:
    """Return the parameters of one of scikit-learn's classes, and the names that only ours has."""
    parameters = frozenset(parameters_of(base))
    ours = frozenset(dir(_PROXY_CLASSES[base.__name__]))
    return parameters, ours.difference(dir(base), parameters)


@functools.lru_cache(maxsize=256)
def _computed_attributes(cls: type, base: type) -> list[str]:
    """Return the parameters and fitted attributes that a subclass defines, as by a property."""
    added = set(dir(cls)).difference(dir(base))
    parameters, _ = _attribute_names(base)
    return [n for n in added if n in parameters or n == "_scaler" or is_fitted_attribute(n)]


def _estimator_obstacle(estimator: Any, base: Any, name: str) -> str | None:
    """A proxy sees only the estimator's `__dict__`, and reads all of it by our meanings."""
    if obstacle := _version_obstacle(base.__name__, base.__init__):
        return obstacle
    (parameters, only_ours), attributes = _attribute_names(base), vars(estimator).keys()
    if not only_ours.isdisjoint(attributes):
        return f"it has an attribute {min(only_ours & attributes)} of its own"
    if not attributes >= parameters:
        return f"it does not hold its parameter {min(parameters - attributes)}"
    if type(estimator) is base:
        return None
    hooks = overridden(estimator, base) & _hooks(base, name)
    hooks.update(_computed_attributes(estimator.__class__, base))
    return f"it overrides {min(hooks)}" if hooks else None


def _attempt(title: str, obstacle: str | None, ours: Callable[[], Any]) -> Any:
    """A refusal of ours changes nothing. scikit-learn then takes the input, or words the error."""
    result = NotImplemented
    if obstacle is None:
        try:
            result = ours()
        except (ValueError, TypeError, AttributeError) as error:
            obstacle = f"fastscale refused the call. {error}"
    if is_wanted():
        log_call(title, obstacle)
    return result


def attempt_method(
    base: Any,
    name: str,
    theirs: Callable[..., Any],
    given: tuple[Any, ...],
    options: dict[str, Any],
) -> Any:
    """Run a method of one of scikit-learn's classes on our kernels, or return NotImplemented."""
    if not given:
        return NotImplemented
    estimator, *arguments = given
    X = arguments[0] if arguments else options.get("X")
    obstacle = _input_obstacle(X) or _estimator_obstacle(estimator, base, name)

    def ours() -> Any:
        if options or len(arguments) > 1:  # Our method may take more than scikit-learn's.
            _signature(theirs).bind(*given, **options)
        if name == "fit_transform" and (of_fit := options.keys() - {"X", "y"}):
            _signature(base.fit).bind(estimator, X, **dict.fromkeys(of_fit))
        if "fit" in name and not (name == "partial_fit" and hasattr(estimator, "n_samples_seen_")):
            estimator._validate_params()
        proxy = _proxy_of(estimator, base.__name__)
        result = getattr(proxy, name)(*arguments, **options)
        return estimator if result is proxy else result

    return _attempt(f"{type(estimator).__name__}.{name}", obstacle, ours)


def attempt_function(
    theirs: Callable[..., Any], given: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """Run one of scikit-learn's functions on our kernels, or return NotImplemented."""
    name, options = theirs.__name__, dict(options)
    X, *arguments = given or (options.pop("X", None),)

    def ours() -> Any:
        if name == "normalize":
            return _normalize(X, *arguments, **options)
        is_plain = type(X) is np.ndarray and X.dtype.isnative and X.dtype != np.float16
        dtype = None if is_plain or is_sparse(X) else in_sklearn_dtype(read_data(X, 0), X).dtype
        return getattr(fastscale, name)(X, *arguments, **options, dtype=dtype)

    return _attempt(name, _input_obstacle(X) or _version_obstacle(name, theirs), ours)


def _normalize(
    X: object, norm: str = "l2", *, axis: int = 1, copy: bool = True, return_norm: bool = False
) -> Any:
    """It learns nothing, so it is a transform like the classes': `TfidfTransformer` calls it."""
    data = in_sklearn_dtype(read_data(X, axis), X)
    return normalize_as_sklearn(data, norm, output_of(None, None, copy), return_norm)
