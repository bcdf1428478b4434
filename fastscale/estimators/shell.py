"""Common to all estimators: reading X, and recording its features."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import validate_data

from fastscale._errors import ConversionError
from fastscale._inputs.alignment import with_coords
from fastscale._inputs.arrays import unwrapped
from fastscale._inputs.reading import dimensions_of, features_frame, read_data
from fastscale._model.inputs import Data
from fastscale._records.map import Map
from fastscale.estimators.conversion import refuse_own_transform, to_sklearn


def output_kind(estimator: object) -> str:
    """Return what `set_output` asks of `transform`: "default", or the name of a library."""
    chosen = getattr(estimator, "_sklearn_output_config", {}).get("transform")
    return str(chosen or get_config()["transform_output"])


class Shell(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """An estimator of two-dimensional input, which keeps scikit-learn's record of features."""

    copy: bool

    def _read(self, X: object, axis: int = 0) -> Data:
        if type(X) is np.ndarray and X.ndim == 2:
            return read_data(X, axis)
        if isinstance(X, list | tuple):
            X = unwrapped(X)[0]
        if X is not None and not hasattr(X, "__next__") and (ndim := dimensions_of(X)) != 2:
            raise ValueError(
                f"Expected 2D array, got {ndim}D array instead. Reshape your data to "
                "(samples, features), or use fastscale.fit, which takes any dimensions."
            )
        data = read_data(X, axis)
        # scikit-learn makes no frame of a matrix.
        if data.is_held_sparse and self._keeps_zeros() and output_kind(self) == "default":
            data = data.kept_sparse()
        return with_coords(data) if data.dims and axis == 0 else data

    def _keeps_zeros(self) -> bool:
        """Tell whether it takes a sparse matrix, and keeps a frame of sparse columns sparse."""
        return False

    def _check_features(self, X: object, data: Data, *, reset: bool) -> None:
        """Record the number and names of the features, or compare them with the record."""
        if type(X) is not np.ndarray:
            X = features_frame(X)
        if not hasattr(X, "columns") and not hasattr(self, "feature_names_in_"):
            if reset:
                self.n_features_in_ = data.shape[1]
            self._check_feature_count(data)
        else:
            validate_data(self, X, reset=reset, skip_check_array=True)

    def _check_feature_count(self, data: Data) -> None:
        if data.shape[1] != getattr(self, "n_features_in_", data.shape[1]):
            raise ValueError(
                f"X has {data.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def to_map(self) -> Map:
        """Return the fitted transform as an immutable map, which needs no scikit-learn."""
        raise ConversionError(f"{type(self).__name__} works sample by sample, and has no map.")

    def to_sklearn(self) -> Any:
        """Return a scikit-learn estimator that transforms as this one does.

        They agree on float64 input. A warning names a feature for which float32 would differ.

        Raises
        ------
        ValueError
            Where no class of scikit-learn's can represent the transform.
        """
        refuse_own_transform(self, self._public_class())
        return to_sklearn(self)

    @classmethod
    @functools.cache
    def _public_class(cls) -> type:
        return next(parent for parent in cls.__mro__ if parent.__module__ == "fastscale")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = True, self._keeps_zeros()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
