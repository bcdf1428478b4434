"""Swapping our names into `sklearn.preprocessing`, and back."""

from __future__ import annotations

from typing import Any

import sklearn.preprocessing

import fastscale

CLASSES = (
    "MaxAbsScaler",
    "MinMaxScaler",
    "Normalizer",
    "PowerTransformer",
    "QuantileTransformer",
    "RobustScaler",
    "StandardScaler",
)
FUNCTIONS = (
    "maxabs_scale",
    "minmax_scale",
    "normalize",
    "power_transform",
    "quantile_transform",
    "robust_scale",
    "scale",
)

_originals: dict[str, Any] = {}


def patch_sklearn() -> None:
    """Put fastscale's seven classes and seven functions into `sklearn.preprocessing`.

    It is safe to call twice. A name that was bound before, by ``from sklearn.preprocessing
    import StandardScaler``, stays scikit-learn's. A lookup through the module, as in
    ``preprocessing.StandardScaler``, sees the patch whenever the module was imported.
    """
    for name in CLASSES + FUNCTIONS:
        _originals.setdefault(name, getattr(sklearn.preprocessing, name))
        setattr(sklearn.preprocessing, name, getattr(fastscale, name))


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Without a patch, it does nothing."""
    while _originals:
        setattr(sklearn.preprocessing, *_originals.popitem())


def original(name: str) -> Any:
    """Return scikit-learn's own object, patched or not."""
    return _originals.get(name) or getattr(sklearn.preprocessing, name)
