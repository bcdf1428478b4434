"""The fields that each version of the format stores for each kind, and the way between versions.

A released version's entry never changes. A class may, as long as it takes and shows the newest.
"""

from __future__ import annotations

from typing import Any

import numpy as np

VERSION = 2


def _kind(floats: str, **others: str) -> dict[str, str]:
    return {"axis": "axes", "names": "names", **dict.fromkeys(floats.split(), "floats"), **others}


_VERSION_1 = {
    "ClipMap": _kind("lower upper"),
    "LinearMap": _kind("center spread unit", feature_range="pair", clip="pair or null"),
    "LogMap": _kind("max shift"),
    "PowerMap": _kind("lambdas anchor mean std", method="text"),
    "QuantileMap": _kind("quantiles references", output_distribution="text"),
    "Extrema": _kind("min max", count="numbers"),
    "Moments": _kind("min max mean mean_residual mean_square unit", count="numbers"),
    "PowerProfile": _kind("min max points weights", count="numbers"),
    "QuantileSketch": _kind(
        "min max points", count="numbers", levels="numbers", rank_error="number"
    ),
}
_VERSION_2 = _VERSION_1 | {"LinearMap": _VERSION_1["LinearMap"] | {"center_residual": "floats"}}

#: For each version and kind, the type of each field.
SCHEMAS = {1: _VERSION_1, 2: _VERSION_2}


def upgraded(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of any version, from a file or a pickle, as those of the newest."""
    if kind == "LinearMap" and fields.get("center_residual") is None:
        return fields | {"center_residual": np.zeros(np.shape(fields["center"]))}
    return fields
