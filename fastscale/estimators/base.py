"""What the estimators share: reading X, committing a fit, and following edits by hand."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastscale._arrays import Chunked, Resident, read_shaped
from fastscale._arrays.numbers import Array, as_floats
from fastscale._arrays.sparse import in_format
from fastscale._errors import ConversionError, check_flags
from fastscale.maps.base import Map


class Shell(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """An estimator of two-dimensional input, which keeps scikit-learn's record of features."""

    copy: bool

    def _read(self, X: Any, axis: int = 0) -> Resident | Chunked:
        if not hasattr(X, "shape") and not hasattr(X, "__next__") and X is not None:
            X = np.asarray(X)
        if len(shape := getattr(X, "shape", (0, 0))) != 2:
            raise ValueError(
                f"Expected 2D array, got {len(shape)}D array instead. Reshape your data to "
                "(samples, features), or use fastscale.fit, which takes any dimensions."
            )
        return read_shaped(X, axis)

    def _check_features(self, X: Any, data: Resident | Chunked, *, reset: bool) -> None:
        """Record the number and names of the features, or compare them with the record."""
        if not hasattr(X, "columns") and not hasattr(self, "feature_names_in_"):
            if reset:
                self.n_features_in_ = data.shape[1]
            self._check_feature_count(data)
        else:
            validate_data(self, X, reset=reset, skip_check_array=True)

    def _check_feature_count(self, data: Resident | Chunked) -> None:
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

        Raises
        ------
        ValueError
            Where no class of scikit-learn's can represent the transform.
        """
        from fastscale.estimators.conversion import to_sklearn

        return to_sklearn(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Learned(NamedTuple):
    fitted: Map
    attributes: dict[str, Any]
    #: What `partial_fit` goes on from.
    summary: Any = None


class MapEstimator(Shell):
    """An estimator that uses its exact map until something that defines the map is edited."""

    #: The parameters and attributes that scikit-learn's `transform` would read.
    _defining: ClassVar[tuple[str, ...]]
    #: The attributes that its `partial_fit` would read.
    _summarising: ClassVar[tuple[str, ...]] = ()
    _sparse_format: ClassVar[str | None] = None

    _map: Map
    _summary: Any

    def _learn(self, data: Resident | Chunked, before: Any, **options: Any) -> Learned:
        """Fit, going on from the summary `before` if there is one, and change nothing."""
        raise NotImplementedError

    def _map_from_attributes(self) -> Map:
        raise NotImplementedError

    def _summary_from_attributes(self) -> Any:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the transform. A refused fit leaves the estimator as it was.

        Parameters
        ----------
        X : array-like, sparse matrix or frame of shape (n_samples, n_features)
        y : None
            Ignored.

        Returns
        -------
        self
        """
        return self._fit(X, resume=False)

    def _fit(self, X: Any, *, resume: bool, **options: Any) -> Self:
        check_flags(copy=self.copy)
        data, before = self._read(X), None
        if resume := resume and self.__sklearn_is_fitted__():
            self._check_features(X, data, reset=False)
            is_unedited = vars(self).get("_summary_key") == self._key(self._summarising)
            before = (
                self._summary
                if is_unedited and self._summary is not None
                else self._summary_from_attributes()
            )
        learned = self._learn(data, before, **options)
        if not resume:
            self._check_features(X, data, reset=True)
        for name, value in learned.attributes.items():
            setattr(self, name, value.copy() if isinstance(value, np.ndarray) else value)
        # The record of feature names is scikit-learn's, with its own messages and warnings.
        self._map = _without_names(learned.fitted)
        self._summary = _without_names(learned.summary)
        self._map_key, self._summary_key = self._key(self._defining), self._key(self._summarising)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return any(name in vars(self) for name in self._defining if name.endswith("_"))

    def _key(self, names: tuple[str, ...]) -> list[Any]:
        """Return plain data that changes whenever one of some attributes does."""
        return [
            value.tobytes()
            if isinstance(value, np.ndarray)
            else value
            if value is None or type(value) is bool
            else _plain(value)
            for value in map(vars(self).get, names)
        ]

    def _current_map(self) -> Map:
        if (key := self._key(self._defining)) != vars(self).get("_map_key"):
            check_is_fitted(self)
            with np.errstate(all="ignore"):
                self._map, self._map_key = self._map_from_attributes(), key
        return self._map

    def _attribute(self, name: str, default: float | None = None) -> Array:
        """Return a copy of an attribute as a float for each feature."""
        value = getattr(self, name) if default is None else getattr(self, name, None)
        given = [getattr(self, n, None) for n in self._defining if n.endswith("_")]
        features = getattr(self, "n_features_in_", None) or max(np.asarray(v).size for v in given)
        return np.full(features, as_floats(default if value is None else value, name))

    def transform(self, X: Any) -> Any:
        """Scale X.

        Parameters
        ----------
        X : array-like, sparse matrix or frame of shape (n_samples, n_features)

        Returns
        -------
        ndarray or sparse matrix, or the frame that `set_output` asks for
        """
        return self._apply(X, self.copy, inverse=False)

    def inverse_transform(self, X: Any) -> Any:
        """Undo `transform`.

        Parameters
        ----------
        X : array-like, sparse matrix or frame of shape (n_samples, n_features)

        Returns
        -------
        ndarray or sparse matrix
        """
        return self._apply(X, self.copy, inverse=True)

    def _apply(self, X: Any, copy: bool, *, inverse: bool) -> Any:
        fitted = self._current_map()
        is_nameless = inverse or "feature_names_in_" not in vars(self)
        if copy and is_nameless and (result := fitted._map_quickly(X, inverse=inverse)) is not None:
            return result
        data = self._read(X)
        if inverse:
            self._check_feature_count(data)
        else:
            self._check_features(X, data, reset=False)
        self._check_input(data, inverse=inverse)
        result = fitted._map(data, inverse=inverse, copy=bool(copy))
        return in_format(result, self._sparse_format) if self._sparse_format else result

    def _check_input(self, data: Resident | Chunked, *, inverse: bool) -> None:
        """Refuse what this estimator does not transform, although its map would."""

    def to_map(self) -> Map:
        """Return the fitted transform as an immutable map, which needs no scikit-learn."""
        names = tuple(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        return dataclasses.replace(self._current_map(), names=names)


def _plain(value: Any) -> Any:
    return value if isinstance(value, str) else np.asarray(value).tolist()


def _without_names(record: Any) -> Any:
    return dataclasses.replace(record, names=None) if getattr(record, "names", None) else record


def samples_seen(estimator: Any, data: Resident | Chunked, before: Any, count: Array) -> int:
    """Count all samples so far. Where Dask does not know its rows, count those observed."""
    if np.isnan(data.shape[0]):
        return int(count.max())
    return int(data.shape[0] + (0 if before is None else estimator.n_samples_seen_))


class Resumable:
    """Adds `partial_fit`."""

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn from one more batch. A refused batch leaves the estimator as it was.

        Parameters
        ----------
        X : array-like, sparse matrix or frame of shape (n_samples, n_features)
        y : None
            Ignored.

        Returns
        -------
        self
        """
        return self._fit(X, resume=True)  # type: ignore[attr-defined,no-any-return]
