"""What the estimators share: reading X, committing a fit, and following edits by hand."""

from __future__ import annotations

import dataclasses
import functools
import re
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted, validate_data

from fastscale._arrays import Chunked, Resident, read_shaped
from fastscale._arrays.numbers import Array, as_floats
from fastscale._arrays.sparse import in_format
from fastscale._errors import ConversionError, check_flags
from fastscale.maps.base import Map
from fastscale.maps.linear import LinearMap


def overridden(estimator: Any, base: type) -> set[str]:
    """Return the names of `base` that a subclass, a mixin or the estimator itself has replaced."""
    own = (n for n, value in vars(estimator).items() if callable(value) and hasattr(base, n))
    return {*own, *_overridden_by(estimator.__class__, base)}


@functools.lru_cache(maxsize=256)
def _overridden_by(cls: type, base: type) -> list[str]:
    owners = {name: parent for parent in reversed(cls.__mro__) for name in vars(parent)}
    return [name for name in dir(base) if owners[name] not in base.__mro__]


def refuse_own_transform(estimator: Any, base: type) -> None:
    # Besides these, scikit-learn has private helpers such as `_transform_col`.
    own = sorted(n for n in overridden(estimator, base) if re.match("(inverse_|_.*)?transform", n))
    if own:
        raise ConversionError(
            f"Cannot convert this {type(estimator).__name__}: it overrides {own[0]}, which the "
            "result would lose."
        )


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
        if isinstance(data, Chunked) and hasattr(X, "columns"):
            X = data.prototype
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

        refuse_own_transform(self, self._public_class())
        return to_sklearn(self)

    @classmethod
    def _public_class(cls) -> type:
        return next(parent for parent in cls.__mro__ if parent.__module__ == "fastscale")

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

    #: Whether scikit-learn's `fit` is a reset and a call of `partial_fit`.
    _fit_calls_partial_fit: ClassVar[bool] = False

    _map: Map
    _summary: Any = None
    _map_key: list[Any] | None = None
    _summary_key: list[Any] | None = None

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
        if self._fit_calls_partial_fit:
            return self._fit_afresh(X, y)
        return self._fit(X, resume=False)

    def _fit_afresh(self, *arguments: Any) -> Self:
        before = vars(self).copy()
        try:
            self._reset()
            return self.partial_fit(*arguments)  # type: ignore[no-any-return]
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _reset(self) -> None:
        """Forget the fit. Subclasses of scikit-learn's scalers, such as dask-ml's, call this."""
        for name in (*self._defining, *self._summarising, "n_samples_seen_"):
            if name.endswith("_"):
                self.__dict__.pop(name, None)

    def _fit(self, X: Any, *, resume: bool, **options: Any) -> Self:
        check_flags(copy=self.copy)
        data, before = self._read(X), None
        if resume := resume and self.__sklearn_is_fitted__():
            self._check_features(X, data, reset=False)
            is_unedited = self._summary_key == self._key(self._summarising)
            before = (
                self._summary
                if is_unedited and self._summary is not None
                else self._summary_from_attributes()
            )
        learned = self._learn(data, before, **options)
        if not resume:
            self._check_features(X, data, reset=True)
        self._commit(learned)
        return self

    def _commit(self, learned: Learned) -> None:
        for name, value in learned.attributes.items():
            setattr(self, name, value.copy() if isinstance(value, np.ndarray) else value)
        self._keep(learned)

    def _keep(self, learned: Learned) -> None:
        # The record of feature names is scikit-learn's, with its own messages and warnings.
        self._map = _without_names(learned.fitted)
        self._summary = _without_names(learned.summary)
        self._map_key, self._summary_key = self._key(self._defining), self._key(self._summarising)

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
        if (key := self._key(self._defining)) != self._map_key:
            check_is_fitted(self)
            with np.errstate(all="ignore"):
                self._map, self._map_key = self._map_from_attributes(), key
        return self._map

    def _attribute(self, name: str, default: float | None = None) -> Array:
        """Return a copy of an attribute as a float for each feature. `default` replaces None."""
        if not hasattr(self, name) or (getattr(self, name) is None and default is None):
            raise NotFittedError(f"This {type(self).__name__} needs {name}, and has none. Fit it.")
        value = getattr(self, name)
        return self._filled(as_floats(default if value is None else value, name))

    def _filled(self, value: Any) -> Array:
        given = (getattr(self, name, None) for name in self._defining if name.endswith("_"))
        return np.full(getattr(self, "n_features_in_", None) or max(map(np.size, given)), value)  # type: ignore[arg-type]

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
        if not inverse:
            self._check_features(X, data, reset=False)
        if isinstance(fitted, LinearMap) and fitted.shape == (1,):
            fitted = fitted._repeated(data.shape[1])  # scikit-learn's arithmetic broadcasts.
        else:
            self._check_feature_count(data)
        self._check_input(data, inverse=inverse)
        result = fitted._map(data, inverse=inverse, copy=bool(copy))
        return in_format(result, self._sparse_format) if self._sparse_format else result

    def _check_input(self, data: Resident | Chunked, *, inverse: bool) -> None:
        """Refuse what this estimator does not transform, although its map would."""

    def to_map(self) -> Map:
        """Return the fitted transform as an immutable map, which needs no scikit-learn."""
        refuse_own_transform(self, self._public_class())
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
