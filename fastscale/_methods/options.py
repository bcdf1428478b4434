"""Options that are one number for all features, or an array with one for each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastscale._errors import bad_parameter
from fastscale._inputs.alignment import check_aligned, feature_axes, with_coords
from fastscale._methods.base import Measured, shape_of
from fastscale._model.features import without_groups
from fastscale._model.inputs import Data
from fastscale._types import Array


class FeatureOption:
    def __init__(self, name: str, given: Any, is_valid: Callable[[Array], Any], expected: str):
        """`expected` words what `is_valid` tells of each number."""
        self._name, self._given = name, given
        try:
            values = np.asarray(given)
        except ValueError:  # It is ragged.
            values = np.asarray(None)
        if values.dtype.kind not in "iuf" or not np.all(is_valid(values.astype(float))):
            raise bad_parameter(name, f"{expected}, or one for each feature", given)
        self.values: Array = values.astype(float)

    def for_features(self, source: Measured) -> Array:
        """Return a number for each feature. An option with labels needs those of the features."""
        shape = shape_of(source)
        if self.values.ndim:
            if self.values.shape != (of_one_group := without_groups(shape, source)):
                expected = f"a number, or of the features' shape {of_one_group}"
                raise bad_parameter(self._name, expected, self._given)
            labelled = with_coords(source) if isinstance(source, Data) else source
            check_aligned(self._given, feature_axes(labelled), self._name)
        return np.full(shape, self.values)
