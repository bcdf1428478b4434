"""The fields that each version of the format stores for each kind.

A released version's entry never changes. A class may, as long as it takes and shows the newest.
"""

from __future__ import annotations

VERSION = 3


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

#: The arrays that a version adds to some kinds. From an earlier one, they are zeros.
_ADDED: dict[int, dict[str, tuple[str, ...]]] = {
    2: {
        "LinearMap": ("center_residual", "is_flat"),
        "LogMap": ("is_flat",),
        "PowerMap": ("is_flat",),
    },
    3: {"PowerMap": ("is_saturated",)},
}
_NAMING = {"columns": "names", "dims": "names", "units": "text", "by": "names", "groups": "labels"}
_UNSEEN = {"unseen": "text", "pooled": "map"}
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
    | dict.fromkeys(_ADDED[2].get(kind, ()), "floats")
    | _NAMING
    | (_UNSEEN if kind.endswith("Map") else {})
    for kind, fields in _VERSION_1.items()
} | {"Plan": {"maps": "maps"}, "Stream": _STREAM}

_LABELLING = {"coords": "coords", "keys": "names"}
_OTHERS_ADDED = {"QuantileMap": {"maps_zeros": "true"}, "Stream": {"axis": "axes", "dims": "names"}}
_VERSION_3 = {
    kind: fields
    | dict.fromkeys(_ADDED[3].get(kind, ()), "floats")
    | _OTHERS_ADDED.get(kind, {})
    | (_LABELLING if kind != "Plan" else {})
    for kind, fields in _VERSION_2.items()
}

#: The fields that are left out where they are None. So is a stream's `axis`.
OPTIONAL = {*_NAMING, *_UNSEEN, *_LABELLING, "times", "maps_zeros", "is_saturated"}
#: For each version and kind, the type of each field.
SCHEMAS = {1: _VERSION_1, 2: _VERSION_2, 3: _VERSION_3}
