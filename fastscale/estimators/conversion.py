"""Converting fitted estimators from and to scikit-learn's, unless a subclass has changed them."""

from __future__ import annotations

import copy
import functools
import re
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

import fastscale
from fastscale._errors import ConversionError, warn
from fastscale._model.dtypes import FLOAT32, FLOAT64
from fastscale._model.features import name_feature
from fastscale._types import Array
from fastscale.estimators.rounding import differing_features, missed_decimals
from fastscale.estimators.versions import CLASSES, original, parameters_of, unknown_parameters

#: Where scikit-learn keeps what `set_output` and the requests for metadata have set.
_SETTINGS = "_sklearn_output_config", "_metadata_request"


def is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _rebuilt(source: object, name: str, cls: type) -> Any:
    """Return a `cls` with a source's attributes, and its parameters of scikit-learn's class."""
    if unknown := unknown_parameters(name):
        raise ConversionError(
            f"Cannot convert a {name}: this version of scikit-learn gives it the parameter "
            f"{unknown[0]!r}, which fastscale does not know. Upgrade fastscale."
        )
    shared = [each for each in parameters_of(original(name)) if hasattr(source, each)]
    estimator = cls(**{each: copy.deepcopy(getattr(source, each)) for each in shared})
    for attribute, value in vars(source).items():
        if is_fitted_attribute(attribute) or attribute in _SETTINGS:
            setattr(estimator, attribute, copy.deepcopy(value))
    return estimator


def _check_agreement(ours: Any) -> None:
    """Refuse if scikit-learn's float64 results would differ from ours, and warn for float32."""
    kind = ours._public_class().__name__
    if kind == "Normalizer":
        return
    fitted = ours.to_map()
    if (differs := differing_features(ours, fitted, FLOAT64)).any():
        raise ConversionError(
            f"scikit-learn's {kind} cannot represent fastscale's map, nor the reverse: for "
            f"{name_feature(differs, fitted)}, its formula overflows, collapses or loses the "
            "digits that tell values apart. Fit the class that you mean to use."
        )
    for differs, occasion in (
        (differing_features(ours, fitted, FLOAT32), "On float32 input"),
        (missed_decimals(fitted), "On the decimals that the float32 ties were read from"),
    ):
        if differs.any():
            others = f", and {differs.sum() - 1:,} more" if differs.sum() > 1 else ""
            warn(
                f"{occasion}, scikit-learn's {kind} and fastscale's give different results for "
                f"{name_feature(differs, fitted)}{others}, because of scikit-learn's rounding. "
                "Train and serve with the same one, or keep to float64."
            )
            return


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
        With copies of the parameters and fitted attributes. It agrees with `fitted` on float64
        input, or the conversion is refused. A warning names a feature on which scikit-learn's
        float32 results would differ.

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
    estimator = _rebuilt(fitted, name, getattr(fastscale, name))
    if name == "PowerTransformer" and fitted.standardize:
        inner = fitted._scaler
        estimator._set_standardising(inner.mean_.copy(), inner.scale_.copy(), None)
    if name == "QuantileTransformer":
        estimator._follows_sklearn = True
    _check_agreement(estimator)
    return estimator


def to_sklearn(estimator: Any) -> Any:
    check_is_fitted(estimator)
    kind = estimator._public_class().__name__
    name = "StandardScaler" if kind == "MeanNormalizer" else kind
    if name not in CLASSES:
        raise ConversionError(f"scikit-learn has no class that can represent a {kind}.")
    result = _rebuilt(estimator, name, original(name))
    if getattr(estimator, "clip", False) and not hasattr(result, "clip"):
        raise ConversionError(f"This version of scikit-learn's {name} cannot represent clipping.")
    for attribute in "scale_", "min_":
        _check_finite(getattr(estimator, attribute, None), kind)
    _check_agreement(estimator)
    if kind == "MeanNormalizer":
        return _with_moments(result, estimator.mean_, estimator.scale_)
    if name == "PowerTransformer" and estimator.standardize:
        mean, scale = estimator._attribute("_power_mean"), estimator._attribute("_power_scale")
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
