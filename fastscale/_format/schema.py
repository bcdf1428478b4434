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

#: What version 2 adds to some kinds. From version 1, these arrays are zeros.
_ADDED = {
    "LinearMap": ("center_residual", "is_flat"),
    "LogMap": ("is_flat",),
    "PowerMap": ("is_flat",),
}
#: Fields of version 2 that are left out where they are None.
_NAMING = {"columns": "names", "dims": "names", "units": "text", "by": "names", "groups": "labels"}
_UNSEEN = {"unseen": "text", "pooled": "map"}
OPTIONAL = {*_NAMING, *_UNSEEN, "times"}
_STREAM = {
    "method": "text",
    "options": "options",
    "shape": "axes",
    "names": "names",
    "columns": "names",
    "units": "text",
    "groups": "labels",
    "lengths": "numbers",
    "values": "floats",
    "times": "times",
    "tallies": "floats",
}
_VERSION_2 = {
    kind: fields
    | dict.fromkeys(_ADDED.get(kind, ()), "floats")
    | _NAMING
    | (_UNSEEN if kind.endswith("Map") else {})
    for kind, fields in _VERSION_1.items()
} | {"Plan": {"maps": "maps"}, "Stream": _STREAM}

#: For each version and kind, the type of each field.
SCHEMAS = {1: _VERSION_1, 2: _VERSION_2}


def upgraded(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that an earlier version lacks, in a file or a pickle."""
    missing = [name for name in _ADDED.get(kind, ()) if fields.get(name) is None]
    model = missing and next(fields[n] for n, form in _VERSION_1[kind].items() if form == "floats")
    return {name: np.zeros(np.shape(model)) for name in missing}
