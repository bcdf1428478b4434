"""Refusing an export in float32 where that cannot tell a feature's values apart.

JAX without x64, and Apple's GPUs, round their input to float32 before an export sees it. Time
stamps near 1.7e9 then fall on a grid of 128 seconds, and all of them may get one result.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastscale._model.features import name_feature
from fastscale._records.map import Map
from fastscale._records.plan import Plan, joined_maps
from fastscale._types import Array

#: How far rounding its input may move a result, or this share of a result that is above 1.
_TOLERANCE = 1e-3
#: Results that every map can give. An odd step keeps their inputs off round numbers.
_TYPICAL_RESULTS = np.arange(1, 17) * 0.618034 % 1


def float32_refusal(fitted: Map | Plan) -> str | None:
    """Return why a fit cannot take input that was rounded to float32, if it cannot.

    It undoes some typical results, rounds what gave them, and scales that again.
    """
    maps = fitted.maps if isinstance(fitted, Plan) else (fitted,)
    if all(each.fitted_on_float32 for each in maps):
        return None
    columns = fitted.columns if isinstance(fitted, Plan) else ()
    shape = (len(columns),) if columns else maps[0].shape
    places = {name: position for position, name in enumerate(columns)}
    steps = [
        (each, [places[name] for name in each.columns or ()] if columns else slice(None))
        for each in (joined_maps(maps, {}) if columns else maps)
    ]
    typical = np.multiply.outer(_TYPICAL_RESULTS, np.ones(shape))
    inputs = _through(steps[::-1], typical, inverse=True)
    with np.errstate(all="ignore"):
        exact, rounded = (_through(steps, x) for x in (inputs, inputs.astype(np.float32)))
        is_close = np.abs(rounded - exact) <= _TOLERANCE * np.fmax(np.abs(exact), 1)
    is_lost = np.asarray((~is_close & np.isfinite(exact)).any(axis=0))
    for each, where in steps if columns else ():
        is_lost[where] &= not each.fitted_on_float32
    if not is_lost.any():
        return None
    feature = (
        f"feature {columns[is_lost.argmax()]!r}" if columns else name_feature(is_lost, maps[0])
    )
    return (
        f"This device computes in float32, which cannot tell the values of {feature} apart. In "
        'JAX, call jax.config.update("jax_enable_x64", True). Or subtract an offset from the '
        "feature, before the fit and before the export."
    )


def _through(
    steps: Sequence[tuple[Map, list[int] | slice]], values: Array, *, inverse: bool = False
) -> Array:
    """Apply maps, each to its own positions along the second axis."""
    values = values.astype(float)
    for fitted, where in steps:
        index = np.s_[:, where] if values.ndim > 1 else np.s_[:]
        given = values[index].reshape(-1, *fitted.shape)
        values[index] = fitted._unchecked(given, inverse=inverse).reshape(values[index].shape)
    return values
