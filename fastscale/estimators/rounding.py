"""How scikit-learn's scalers round, and for which features that moves their results.

The patch has to give what scikit-learn's code gives, and a conversion has to say where it cannot.
Two results agree if they differ by at most a tolerance, times the result or the deviation of its
column, whichever is larger.

The linear scalers and `QuantileTransformer` round in ways that a map can repeat. `PowerTransformer`
does not, since its last bits are those of the platform's `log` and `exp`. For it, the error is
bounded instead. Every function here takes an estimator of ours that has scikit-learn's attributes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._methods.linear.map import LinearMap
from fastscale._methods.power.map import PowerMap
from fastscale._methods.quantile.map import QuantileMap
from fastscale._methods.quantile.ties import Ties, is_round
from fastscale._methods.rounded import RoundedLinearMap, RoundedQuantileMap
from fastscale._model.dtypes import FLOAT32, FLOAT64
from fastscale._records.map import Map
from fastscale._types import Array, DType
from fastscale.estimators import versions

TOLERANCES = {FLOAT32: 1e-3, FLOAT64: 1e-6}
#: Typical results of a scaler, as shares of their range. An odd step keeps them off round numbers.
_SHARES = (np.arange(1, 33) * 0.618034 % 1)[:, None]


def as_sklearn_rounds(estimator: Any, exact: Map) -> Map:
    """Return the map that rounds as scikit-learn would, given the exact one of the attributes."""
    fields = {name: getattr(exact, name) for name in exact._stored}
    if isinstance(exact, QuantileMap):
        fields |= {"follows_sklearn": True, "margins": None, "maps_zeros": None}
        return RoundedQuantileMap(**fields)
    if not isinstance(exact, LinearMap):
        return exact
    if (name := estimator._public_class().__name__) == "MinMaxScaler":
        fields |= {
            "center": -estimator._attribute("min_"),
            "spread": estimator._attribute("scale_"),
        }
    casts = name in ("StandardScaler", "MeanNormalizer") and versions.CASTS_MOMENTS
    return RoundedLinearMap(**fields, multiplies=name == "MinMaxScaler", casts=casts)


def differing_features(estimator: Any, fitted: Map, dtype: DType) -> Array:
    """Tell for which features scikit-learn's results for a dtype would not agree with a map's."""
    if isinstance(fitted, PowerMap):
        if not estimator.standardize:  # The fit has kept nothing that tells what is typical.
            return np.zeros(fitted.shape, bool)
        return noisy_features(estimator._map_from_attributes(), dtype)
    theirs = as_sklearn_rounds(estimator, estimator._map_from_attributes())
    if isinstance(fitted, QuantileMap):
        typical = fitted.quantiles
    else:
        low, high = getattr(estimator, "feature_range", (-1, 1))
        results = np.broadcast_to(low + (high - low) * _SHARES, (len(_SHARES), *fitted.shape))
        typical = fitted._unchecked(results, inverse=True)
    with np.errstate(all="ignore"):
        expected, found = (each._unchecked(typical, dtype=dtype) for each in (theirs, fitted))
        allowed = TOLERANCES[dtype] * np.fmax(np.abs(found), found.std(axis=0))
        return np.asarray((np.abs(found - expected) > allowed).any(axis=0))


def missed_decimals(fitted: Map) -> Array:
    """Tell which features have a float32 tie, such as 0.57, whose decimal only our map matches."""
    misses = np.zeros(fitted.shape, bool)
    if isinstance(fitted, QuantileMap) and fitted.margins is not None:
        ties = Ties.of(fitted.quantiles)
        with np.errstate(over="ignore"):
            is_missed = (ties.values.astype(FLOAT32) == ties.values) & ~is_round(ties.values)
        misses[ties.features[is_missed & (ties.taken_from(fitted.margins) > 0)]] = True
    return misses


@np.errstate(all="ignore")
def noisy_features(plain: PowerMap, dtype: DType, results: Array | None = None) -> Array:
    """Tell for which features scikit-learn's power transform may be off by over the tolerance.

    The map is that of its attributes. `results` has a typical one for each feature, and then their
    deviation. By default they are standardised.
    """
    typical, deviation = (0.0, 1.0) if results is None else results
    y = typical * plain.std + plain.mean
    rate, power, log_base = _parts_of_curve(plain, y)
    # The log's rounding is magnified by the slope. Then come exp, a division, the store, and the
    # rounding of the mean that is subtracted.
    error = np.abs(power * log_base) + 3 * np.abs(y)
    if versions.SUBTRACTS_ONE and plain.method == "yeo-johnson":
        error += power * _cancellation(rate)
    error *= np.finfo(dtype).eps / 2
    overflows = np.abs(y) + 10 * deviation * plain.std > np.finfo(dtype).max
    is_broken = ~np.isfinite(error) & ~np.isnan(plain.mean + plain.lambdas)
    is_noisy = error > TOLERANCES[dtype] * deviation * plain.std
    return np.asarray(is_noisy | overflows | is_broken)


@np.errstate(all="ignore")
def noisy_inverses(plain: PowerMap, dtype: DType, ends: Array, results: Array) -> Array:
    """Do the same for the inverse of scaled values, given their least and greatest ones too."""
    mean, deviation = results
    zero = np.clip(-plain.mean / plain.std, *ends)  # The error is largest beside a result of 0.
    z = np.array([*ends, zero, mean - deviation / 2, mean + deviation / 2])
    y = z * plain.std + plain.mean
    rate, power, log_base = _parts_of_curve(plain, y)
    base, is_box_cox = np.exp(log_base), plain.method == "box-cox"
    x = base if is_box_cox else np.copysign(np.expm1(log_base), y)
    of_y = 2 * np.abs(z * plain.std) + np.abs(plain.mean) + 2 * np.abs(y)
    error = of_y / power + np.abs(log_base) + (1 if is_box_cox else _cancellation(rate))
    error *= base * np.finfo(dtype).eps / 2
    allowed = TOLERANCES[dtype] * np.fmax(np.abs(x), np.nan_to_num(np.abs(x[-1] - x[-2])))
    is_sound = (error <= allowed) & (np.abs([x, y]) < np.finfo(dtype).max).all(axis=0)
    return np.asarray(~is_sound[:3].all(axis=0) & np.isfinite(ends + plain.lambdas).all(axis=0))


def _parts_of_curve(plain: PowerMap, y: Array) -> tuple[Array, Array, Array]:
    """Return r, b**r and log(b) where `y = ±(b**r - 1) / r`. The base b is x, or 1 + |x|."""
    is_negative = (y < 0) & (plain.method == "yeo-johnson")
    rate = np.where(is_negative, 2 - plain.lambdas, plain.lambdas)
    size = np.where(is_negative, -y, y)
    return rate, 1 + rate * size, np.where(rate == 0, size, np.log1p(rate * size) / rate)


def _cancellation(rate: Array) -> Array:
    """Return the roundings by which `b**r - 1` is off, in units of `r b**r`."""
    return 2 + np.where(rate == 0, 0, 1 / np.abs(rate))
