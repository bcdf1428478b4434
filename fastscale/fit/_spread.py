"""The one rule for when a feature counts as constant."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._arrays.numbers import Array
from fastscale._kernels.statistics import ROUNDINGS


def is_zero(spread: Any, magnitude: Any) -> Array:
    """Tell where a deviation or a range is a few roundings of the values that it came from."""
    return np.asarray(spread <= ROUNDINGS * np.abs(magnitude))


@np.errstate(all="ignore")
def divisor(spread: Array, unit: Any, magnitude: Array) -> dict[str, Any]:
    """Return a linear map's fields for the scale `spread * unit`: at least 1, if negligible."""
    is_constant = is_zero(spread, magnitude / unit)
    if np.any(unit != 1):
        scale = spread * unit
        fits = is_constant | ((scale > 1e-290) & (scale < np.inf))
        spread, unit = np.where(fits, scale, spread), np.where(fits, 1.0, unit)
    spread = np.where(is_constant, np.maximum(spread, 1.0), spread)
    return {"spread": spread, "unit": unit * np.ones(np.shape(spread))}


@np.errstate(over="ignore")
def range_divisor(low: Array, high: Array, factor: float = 1.0) -> dict[str, Any]:
    """Return the same for the scale `(high - low) * factor`, or `factor` for a zero range."""
    spread, unit = high - low, np.array(1.0)
    if (overflows := spread * factor == np.inf).any():
        unit = np.where(overflows, 2.0**64, 1.0)
        spread = high / unit - low / unit
    fields = divisor(spread, unit, np.maximum(-low, high))
    return fields if factor == 1 else {**fields, "spread": fields["spread"] * factor}
