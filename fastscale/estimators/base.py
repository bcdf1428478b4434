"""An estimator around a map: committing a fit, and following edits by hand."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from fastscale._errors import check_flags
from fastscale._kernels.dense.memory import copied
from fastscale._kernels.threads import lock_of
from fastscale._methods.base import Measured, Method
from fastscale._methods.linear.map import LinearMap
from fastscale._model.dtypes import as_floats
from fastscale._model.features import check_names
from fastscale._model.inputs import Data
from fastscale._model.output import NEW, Output
from fastscale._records.base import sharing_arrays
from fastscale._records.map import Map
from fastscale._records.summary import Summary
from fastscale._types import Array, Names, Scalable
from fastscale.estimators.conversion import overridden, refuse_own_transform
from fastscale.estimators.shell import Shell
from fastscale.estimators.snapshot import Snapshot

_FIT_TRANSFORM_CALLS = {"fit", "partial_fit", "transform"}


class Learned(NamedTuple):
    fitted: Map
    attributes: dict[str, Any]
    #: What `partial_fit` goes on from.
    summary: Summary | None

    @classmethod
    def of(cls, source: Measured, fitted: Map, attributes: dict[str, Any]) -> Learned:
        return cls(fitted, attributes, source if isinstance(source, Summary) else None)


@functools.cache
def _option_names(cls: type) -> list[str]:
    return [name for name in inspect.signature(cls).parameters if name != "copy"]


class MapEstimator(Shell):
    """An estimator that uses its exact map until something that defines the map is edited."""

    #: Its parameters, besides `copy`, are options of this.
    _method_class: ClassVar[Callable[..., Method[Map]]]
    #: The parameters and attributes that scikit-learn's `transform` would read.
    _defining: ClassVar[tuple[str, ...]]
    #: The attributes that its `partial_fit` would read.
    _summarising: ClassVar[tuple[str, ...]] = ()
    _sparse_format: ClassVar[str | None] = None

    #: Whether scikit-learn's `fit` is a reset and a call of `partial_fit`.
    _fit_calls_partial_fit: ClassVar[bool] = False

    _map: Map
    _summary: Summary | None = None
    #: The columns of the fit, where scikit-learn keeps no record of them, as of integers.
    _names: Names | None = None
    _map_key: Snapshot | None = None
    _summary_key: Snapshot | None = None

    def _method(self) -> Any:
        """Return its `Method`, which checks the parameters."""
        names = _option_names(self._public_class())
        return type(self)._method_class(**{name: getattr(self, name) for name in names})

    def _learn(
        self, data: Data, before: Summary | None, weights: object, is_partial: bool
    ) -> Learned:
        """Fit, going on from the summary `before` if there is one, and change nothing."""
        method = self._method()
        source = method.extend(data, before, weights)
        return Learned.of(source, *self._attributes(method, source))

    def _attributes(self, method: Any, source: Any) -> tuple[Map, dict[str, Any]]:
        """Return the map, and the fitted attributes."""
        raise NotImplementedError

    def _map_from_attributes(self) -> Map:
        raise NotImplementedError

    def _summary_from_attributes(self) -> Summary:
        raise NotImplementedError

    def fit(self, X: Any, y: object = None) -> Self:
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

    def _fit_afresh(self, *arguments: object) -> Self:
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

    def _fit(self, X: object, *, resume: bool, weights: object = None) -> Self:
        check_flags(copy=self.copy)
        if len(shape := getattr(weights, "shape", ())) > 1:
            raise ValueError(
                f"sample_weight has shape {shape}, and an estimator takes one for each sample."
            )
        data, before = self._read(X), None
        with lock_of(vars(self)):  # Batches from several threads all count.
            if resume and self.__sklearn_is_fitted__():
                self._check_features(X, data, reset=False)
                self._check_order(data)
                is_kept = self._holds(self._summary_key, self._summarising)
                before = (self._summary if is_kept else None) or self._summary_from_attributes()
            learned = self._learn(data, before, weights, resume)
            if before is None:
                self._check_features(X, data, reset=True)
            learned.fitted._note_dtype(data.dtype)
            self._commit(learned)
        return self

    def _commit(self, learned: Learned) -> None:
        for name, value in learned.attributes.items():
            setattr(self, name, _copied(value))
        self._keep(learned)

    def _keep(self, learned: Learned) -> None:
        # The record of feature names is scikit-learn's, with its own messages and warnings.
        self._map, self._summary = learned.fitted, learned.summary
        if learned.fitted.names:
            self._map = self._map._replaced(names=None)
            self._summary = self._summary and self._summary._replaced(names=None)
        self._names = None if hasattr(self, "feature_names_in_") else learned.fitted.names
        # The originals of the attributes are read-only, so they need no copy.
        originals = (self.__dict__ | learned.attributes).get
        self._map_key = Snapshot(map(originals, self._defining))
        self._summary_key = Snapshot(map(originals, self._summarising))

    def __sklearn_is_fitted__(self) -> bool:
        return any(name.endswith("_") and name in self.__dict__ for name in self._defining)

    def _values(self, names: tuple[str, ...]) -> Iterable[Any]:
        return map(self.__dict__.get, names)

    def _holds(self, key: Snapshot | None, names: tuple[str, ...]) -> bool:
        return key is not None and key.matches(self._values(names))

    def _current_map(self) -> Map:
        if not self._holds(self._map_key, self._defining):
            with lock_of(vars(self)):  # Another thread may be halfway through a fit.
                if not self._holds(self._map_key, self._defining):
                    check_is_fitted(self)
                    with np.errstate(all="ignore"):
                        self._map = self._map_from_attributes()
                    self._map_key = Snapshot(self._values(self._defining))
        return self._map

    def __getstate__(self) -> dict[str, Any]:
        """Keep each array once, and of each key only whether it holds."""
        state = dict(super().__getstate__())
        for name, names in ("_map_key", self._defining), ("_summary_key", self._summarising):
            if name in state:
                state[name] = self._holds(state[name], names)
        return sharing_arrays(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({n: _copied(v) if n.endswith("_") else v for n, v in state.items()})
        for name, names in ("_map_key", self._defining), ("_summary_key", self._summarising):
            if name in state:  # Version 1 of the format kept the values themselves.
                values = self._values(names) if state[name] is True else state[name]
                setattr(self, name, None if values is False else Snapshot(values))

    def _attribute(self, name: str, default: float | None = None) -> Array:
        """Return a copy of an attribute as a float for each feature. `default` replaces None."""
        if not hasattr(self, name) or (getattr(self, name) is None and default is None):
            raise NotFittedError(f"This {type(self).__name__} needs {name}, and has none. Fit it.")
        value = getattr(self, name)
        return self._filled(as_floats(default if value is None else value, name))

    def _filled(self, value: Array | float) -> Array:
        given = (getattr(self, name, None) for name in self._defining if name.endswith("_"))
        return np.full(getattr(self, "n_features_in_", None) or max(map(np.size, given)), value)  # type: ignore[arg-type]

    def transform(self, X: Scalable) -> Scalable:
        """Scale X.

        Parameters
        ----------
        X : array-like, sparse matrix or frame of shape (n_samples, n_features)

        Returns
        -------
        ndarray or sparse matrix, or the frame that `set_output` asks for
        """
        return self._apply(self._current_map(), X, self.copy, inverse=False)

    def fit_transform(self, X: Scalable, y: object = None, **fit_params: object) -> Scalable:
        """Learn the transform, and scale X. The parameters are those of `fit`."""
        if fit_params or overridden(self, self._public_class()) & _FIT_TRANSFORM_CALLS:
            return super().fit_transform(X, y, **fit_params)  # type: ignore[no-any-return]
        return self._apply(self.fit(X, y)._fresh_map(), X, self.copy, inverse=False)

    def _fresh_map(self) -> Map:
        """Return the map right after a fit, when there can be no edit to look for."""
        return self._map

    def inverse_transform(self, X: Scalable) -> Scalable:
        """Undo `transform`.

        Parameters
        ----------
        X : array-like, sparse matrix or frame of shape (n_samples, n_features)

        Returns
        -------
        ndarray or sparse matrix
        """
        return self._apply(self._current_map(), X, self.copy, inverse=True)

    def _apply(self, fitted: Map, X: Scalable, copy: bool, *, inverse: bool) -> Scalable:
        is_nameless = inverse or "feature_names_in_" not in self.__dict__
        result = fitted._run_directly(X, inverse=inverse) if copy and is_nameless else None
        if result is not None:
            return result
        data = self._read(X)
        fitted = self._checked(fitted, X, data, inverse)
        data = data.with_options(sparse_format=self._sparse_format) if data.is_sparse else data
        return fitted._write(data, NEW if copy else Output(copy=False), inverse=inverse)  # type: ignore[no-any-return]

    def _checked(self, fitted: Map, X: object, data: Data, inverse: bool) -> Map:
        if not inverse:
            self._check_features(X, data, reset=False)
        self._check_order(data, inverse)
        self._check_input(data, inverse=inverse)
        if isinstance(fitted, LinearMap) and fitted.shape == (1,):
            return fitted._repeated(data.shape[1])  # scikit-learn's arithmetic broadcasts.
        self._check_feature_count(data)
        fitted._check_features(data)
        return fitted

    def _check_order(self, data: Data, inverse: bool = False) -> None:
        """Refuse the fitted columns in another order, where scikit-learn would go by position."""
        if not data.names:
            return
        names = self._names or (tuple(getattr(self, "feature_names_in_", ())) if inverse else ())
        if names != data.names and set(names) == set(data.names):
            check_names(names, data.names)

    def _check_input(self, data: Data, *, inverse: bool) -> None:
        """Refuse sparse input that this estimator does not take, although its map would."""
        if data.is_sparse:
            self._method().checked(data)

    def to_map(self) -> Map:
        """Return the fitted transform as an immutable map, which needs no scikit-learn."""
        refuse_own_transform(self, self._public_class())
        names = tuple(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        return self._current_map()._replaced(names=names)


def _copied(value: object) -> object:
    return copied(value) if isinstance(value, np.ndarray) else value


class Resumable:
    """Adds `partial_fit`."""

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Learn from one more batch. A refused batch leaves the estimator as it was."""
        return self._fit(X, resume=True)  # type: ignore[attr-defined,no-any-return]


def linear_map(center: Array, scale: Array, clip: tuple[float, float] | None = None) -> LinearMap:
    return LinearMap(axis=(0,), center=center, spread=scale, unit=np.ones(len(scale)), clip=clip)
