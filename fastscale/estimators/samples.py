"""The estimators that scale each sample on its own."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastscale._errors import check_choice, check_flags
from fastscale._functions.norms import NORMS, normalize_data, refuse_nonfinite
from fastscale._functions.order import Distribution, check_target, distribution_of, normalize_to
from fastscale._kernels.threads import lock_of
from fastscale._model.inputs import Data, InMemory
from fastscale._model.output import output_of
from fastscale._records.base import public
from fastscale._types import Norm, Scalable
from fastscale.estimators.conversion import overridden
from fastscale.estimators.shell import Shell


@public
class Normalizer(Shell):
    """Scale each sample to unit norm: ``x / ||x||``. It learns nothing, and needs no fit.

    Parameters
    ----------
    norm : {"l2", "l1", "max"}, default="l2"
    copy : bool, default=True
        False scales a writable float array in place.
    """

    def __init__(self, norm: Norm = "l2", *, copy: bool = True) -> None:
        self.norm = norm
        self.copy = copy

    def fit(self, X: Any, y: object = None) -> Self:
        """Check X and the parameters, and record the features."""
        check_choice("norm", self.norm, NORMS)
        check_flags(copy=self.copy)
        data = self._read(X, axis=1)
        if isinstance(data, InMemory):
            refuse_nonfinite(data)
        self._check_features(X, data, reset=True)
        return self

    def transform(self, X: Scalable, copy: bool | None = None) -> Scalable:
        """Normalise each row of X. `copy` overrides the estimator's own."""
        data = self._read(X, axis=1)
        self._check_features(X, data, reset=False)
        return self._normalized(data, self.copy if copy is None else copy)  # type: ignore[no-any-return]

    def fit_transform(self, X: Scalable, y: object = None) -> Scalable:
        """Normalise each row of X, and record the features. X is read once."""
        if overridden(self, Normalizer) & {"fit", "transform"}:
            return self.fit(X, y).transform(X)
        data = self._read(X, axis=1)
        result = self._normalized(data, self.copy)
        self._check_features(X, data, reset=True)
        return result  # type: ignore[no-any-return]

    def _normalized(self, data: Data, copy: bool) -> Any:
        return normalize_data(data, self.norm, output_of(None, None, copy))

    def _keeps_zeros(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        tags.requires_fit = False
        return tags


@public
class QuantileNormalizer(Shell):
    """Give every sample, which is a row, one distribution: rank r becomes ``target_[r]``.

    Parameters
    ----------
    target : array-like of shape (n_features,), optional
        A fixed distribution. By default it is learned: the mean of the sorted samples.
    copy : bool, default=True
        False scales a writable float array in place.

    Attributes
    ----------
    target_ : ndarray of shape (n_features,)
    n_samples_seen_ : int
        The samples that held any value.
    """

    target_: Any
    n_samples_seen_: int

    def __init__(self, *, target: ArrayLike | None = None, copy: bool = True) -> None:
        self.target = target
        self.copy = copy

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the distribution. A refused fit leaves the estimator as it was."""
        return self._fit(X, resume=False)

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Learn from one more batch. A refused batch leaves the estimator as it was."""
        with lock_of(vars(self)):  # Batches from several threads all count.
            return self._fit(X, resume=hasattr(self, "target_"))

    def _fit(self, X: object, *, resume: bool) -> Self:
        check_flags(copy=self.copy)
        data = self._read(X, axis=1)
        if resume:
            self._check_features(X, data, reset=False)
        learned = distribution_of(data)
        if resume:
            learned = Distribution(np.asarray(self.target_), self.n_samples_seen_).merge(learned)
        target = learned.values if self.target is None else check_target(self.target, data.shape[1])
        if not resume:
            self._check_features(X, data, reset=True)
        self.target_, self.n_samples_seen_ = target, learned.samples
        return self

    def transform(self, X: Scalable) -> Scalable:
        """Give each row of X the distribution. Tied values get the mean of their targets."""
        check_is_fitted(self)
        data = self._read(X, axis=1)
        self._check_features(X, data, reset=False)
        output = output_of(None, None, self.copy)
        return normalize_to(data, check_target(self.target_, data.shape[1]), output)  # type: ignore[no-any-return]
