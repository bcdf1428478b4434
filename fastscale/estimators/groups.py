"""The estimator that scales within groups."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastscale._errors import ColumnError, ParameterError, bad_parameter
from fastscale._inputs.arrays import unwrapped
from fastscale._inputs.fitted import labels_for
from fastscale._inputs.frames import listed
from fastscale._inputs.libraries import frame_library
from fastscale._inputs.reading import dimensions_of, features_frame, frame_of, read_data
from fastscale._model.features import positions_of
from fastscale._model.inputs import Data
from fastscale._records.base import public
from fastscale._records.map import Map
from fastscale._types import Scalable, Unseen
from fastscale.estimators.base import MapEstimator
from fastscale.estimators.conversion import refuse_own_transform


@public
class GroupScaler(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fit a scaler on each group of rows apart. The key columns are left out of the result.

    Parameters
    ----------
    estimator : fastscale estimator
        Any that has a map, except `QuantileTransformer`. Only its parameters are used.
    by : str, int or list of those
        The key columns of X, by name or by position.
    unseen : {"raise", "pooled", "nan"}, default="raise"
        As for `fit.standard`.

    Attributes
    ----------
    groups_ : tuple
        The labels, sorted.
    map_ : map
        Its arrays are shaped (groups, features).
    """

    def __init__(self, estimator: Any, *, by: object, unseen: Unseen = "raise") -> None:
        self.estimator = estimator
        self.by = by
        self.unseen = unseen

    def fit(self, X: Any, y: object = None, sample_weight: object = None) -> Self:
        """Learn each group's transform. A refused fit leaves the estimator as it was.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features)
            With the key columns.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            If the inner estimator takes it.

        Returns
        -------
        self
        """
        inner = self.estimator
        if not (isinstance(inner, MapEstimator) and (method := inner._method()).keeps_groups):
            expected = "one of fastscale's that has a map, and not QuantileTransformer"
            raise bad_parameter("estimator", expected, inner)
        refuse_own_transform(inner, kind := inner._public_class())
        if sample_weight is not None and not method.takes_weights:
            raise ParameterError(f"{kind.__name__} takes no sample_weight.")
        keys = self._key_positions(X := _as_table(X))
        fitted = method.fit(_read(X, keys), unseen=self.unseen, weights=sample_weight)
        validate_data(self, features_frame(X), skip_check_array=True)
        self.map_, self.groups_, self._keys = fitted, fitted.groups, keys
        return self

    def _key_positions(self, X: object) -> list[int]:
        library, count = frame_library(frame := features_frame(X)), frame.shape[1]
        keys, names = listed(self.by, "by"), library.names(frame) if library else ()
        if bad := [k for k in keys if not (names if isinstance(k, str) else -count <= k < count)]:
            raise ColumnError(f"X has {count} columns, and no key column {bad[0]!r}.")
        return [positions_of((k,), names)[0] if isinstance(k, str) else k % count for k in keys]

    def transform(self, X: Scalable) -> Scalable:
        """Scale X, which has the key columns, and return its other columns."""
        return self._apply(X, inverse=False)  # type: ignore[no-any-return]

    def inverse_transform(self, X: Scalable, by: object = None) -> Scalable:
        """Undo `transform`. X has the key columns again, or else `by` has the rows' labels."""
        check_is_fitted(self)
        if by is not None:
            data = read_data(X, 0, None, labels_for(X, by, self.map_))
            return self._write(data, inverse=True)  # type: ignore[no-any-return]
        if np.shape(X)[1:] == self.map_.shape[1:]:
            raise ParameterError("X has no key columns, so its groups are unknown. Pass by=labels.")
        return self._apply(X, inverse=True)  # type: ignore[no-any-return]

    def _apply(self, X: object, *, inverse: bool) -> Any:
        check_is_fitted(self)
        validate_data(self, features_frame(X := _as_table(X)), reset=False, skip_check_array=True)
        return self._write(_read(X, self._keys), inverse=inverse)

    def _write(self, data: Data, *, inverse: bool) -> Any:
        self.map_._check_features(data)
        return self.map_._write(data, inverse=inverse)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return the names of the columns that are no keys."""
        check_is_fitted(self)
        return np.delete(
            OneToOneFeatureMixin.get_feature_names_out(self, input_features), self._keys
        )

    def to_map(self) -> Map:
        """Return the fitted transform as an immutable map, which needs no scikit-learn."""
        check_is_fitted(self)
        return self.map_  # type: ignore[no-any-return]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _as_table(X: Any) -> Any:
    if frame_of(X) is not None:
        return X
    if hasattr(X, "tocsr"):
        raise ParameterError("Sparse data was passed, but GroupScaler needs dense data.")
    if (ndim := dimensions_of(X)) != 2:
        raise ValueError(f"Expected 2D array, got {ndim}D array instead. Reshape your data.")
    # Beside a key of text, NumPy would make text of a list's numbers.
    array = unwrapped(X)[0]
    return np.array(X, object) if isinstance(X, list) and array.dtype.kind == "U" else array


def _read(X: Any, keys: list[int]) -> Data:
    if library := frame_library(frame := features_frame(X)):
        names = library.names(frame)
        return read_data(X, 0, None, [names[k] for k in keys]).with_options(keeps_kind=False)
    return read_data(np.delete(X, keys, axis=1), 0, None, X[:, keys])
