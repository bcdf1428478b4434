"""Converting fitted estimators from and to scikit-learn's, unless a subclass has changed them."""

from __future__ import annotations

import copy
import functools
import inspect
import re
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

import fastscale
from fastscale._errors import ConversionError
from fastscale._types import Array
from fastscale.estimators.versions import CLASSES, original

#: The error, in standard deviations, beyond which scikit-learn's formula is not ours.
_TOLERANCE = 1e-6


def _rebuilt(source: object, cls: type) -> Any:
    """Return a `cls` with the parameters that it shares with `source`, and its attributes."""
    shared = [name for name in inspect.signature(cls).parameters if hasattr(source, name)]
    estimator = cls(**{name: copy.deepcopy(getattr(source, name)) for name in shared})
    for name, value in vars(source).items():
        is_fitted = name.endswith("_") and not name.startswith("_")
        if is_fitted or name in ("_sklearn_output_config", "_metadata_request"):
            setattr(estimator, name, copy.deepcopy(value))
    return estimator


def from_sklearn(fitted: Any) -> Any:
    """Convert a fitted scaler of scikit-learn's to fastscale's class of the same name.

    Parameters
    ----------
    fitted : estimator
        One of the seven classes that `patch_sklearn` covers. A subclass that transforms in its
        own way raises ValueError.

    Returns
    -------
    estimator
        With copies of the parameters and fitted attributes.

    Examples
    --------
    >>> from sklearn.preprocessing import MinMaxScaler
    >>> fs.from_sklearn(MinMaxScaler().fit([[2], [6]])).transform([[3]])
    array([[0.25]])
    """
    name = next((name for name in CLASSES if isinstance(fitted, original(name))), None)
    if name is None:
        kind = f"{type(fitted).__module__}.{type(fitted).__name__}"
        raise ConversionError(
            f"Cannot convert {kind}: expected scikit-learn's {', '.join(CLASSES)}."
        )
    refuse_own_transform(fitted, original(name))
    check_is_fitted(fitted)
    estimator = _rebuilt(fitted, getattr(fastscale, name))
    if name == "PowerTransformer" and fitted.standardize:
        inner = fitted._scaler
        estimator._set_standardising(inner.mean_.copy(), inner.scale_.copy(), None)
    return estimator


def to_sklearn(estimator: Any) -> Any:
    check_is_fitted(estimator)
    kind = type(estimator).__name__
    if isinstance(estimator, fastscale.MeanNormalizer):
        _check_finite(estimator.scale_, kind)
        return _with_moments(
            _rebuilt(estimator, original("StandardScaler")), estimator.mean_, estimator.scale_
        )
    name = next((name for name in CLASSES if isinstance(estimator, getattr(fastscale, name))), None)
    if name is None:
        raise ConversionError(f"scikit-learn has no class that can represent a {kind}.")
    result = _rebuilt(estimator, original(name))
    if getattr(estimator, "clip", False) and not hasattr(result, "clip"):
        raise ConversionError(f"This version of scikit-learn's {name} cannot represent clipping.")
    for attribute in "scale_", "min_":
        _check_finite(getattr(estimator, attribute, None), kind)
    if name == "PowerTransformer" and estimator.standardize:
        mean, scale = estimator._attribute("_power_mean"), estimator._attribute("_power_scale")
        is_lost = ~(np.abs(mean) * np.finfo(np.float64).eps < _TOLERANCE * scale) | np.isinf(scale)
        if (is_lost & ~np.isnan(estimator.lambdas_)).any():
            raise ConversionError(
                "scikit-learn's PowerTransformer cannot represent this map: at the lambda of "
                f"feature {np.argmax(is_lost)}, its formula overflows or collapses to a constant."
            )
        result._scaler = standard_scaler(mean, scale, None)
    return result


def _check_finite(values: Array | None, kind: str) -> None:
    if values is not None and np.isinf(values).any():
        raise ConversionError(
            f"scikit-learn cannot represent this {kind}: its attributes overflow."
        )


def standard_scaler(mean: Array, scale: Array, count: float | None) -> Any:
    """Return what scikit-learn's `PowerTransformer` keeps in its private `_scaler`."""
    scaler = original("StandardScaler")(copy=False).set_output(transform="default")
    if count is not None:
        scaler.n_samples_seen_ = count
    return _with_moments(scaler, mean, scale)


def _with_moments(scaler: Any, mean: Array, scale: Array) -> Any:
    with np.errstate(over="ignore"):
        scaler.mean_, scaler.scale_, scaler.var_ = np.array(mean), np.array(scale), np.square(scale)
    scaler.n_features_in_ = len(mean)
    return scaler


def overridden(estimator: Any, base: type) -> set[str]:
    """Return the names of `base` that a subclass, a mixin or the estimator itself has replaced."""
    set_on_it = [n for n, value in vars(estimator).items() if callable(value) and hasattr(base, n)]
    return {*set_on_it, *_overridden_by(estimator.__class__, base)}


@functools.lru_cache(maxsize=256)
def _overridden_by(cls: type, base: type) -> list[str]:
    owners = {name: parent for parent in reversed(cls.__mro__) for name in vars(parent)}
    return [name for name in dir(base) if owners[name] not in base.__mro__]


def refuse_own_transform(estimator: object, base: type) -> None:
    # Besides these, scikit-learn has private helpers such as `_transform_col`.
    names = [n for n in overridden(estimator, base) if re.match("(inverse_|_.*)?transform", n)]
    if names:
        raise ConversionError(
            f"Cannot convert this {type(estimator).__name__}: it overrides {min(names)}, which the "
            "result would lose."
        )
