"""The estimator that learns from a `PowerProfile`."""

from __future__ import annotations

import dataclasses
from typing import Any, Self

from fastscale._checks import check_choice, check_flags
from fastscale._engine.data import Data
from fastscale._records import public
from fastscale.estimators.base import Learned, MapEstimator, Resumable
from fastscale.fit._power import power_map, refuse_unobserved, warn_of_saturation
from fastscale.maps.power import METHODS, PowerMap
from fastscale.summaries.profile import PowerProfile


@public
class PowerTransformer(Resumable, MapEstimator):
    """Make each feature more nearly normal: ``(x**lambda - 1) / lambda`` at the likeliest lambda.

    Parameters
    ----------
    method : {"yeo-johnson", "box-cox"}, default="yeo-johnson"
        Box-Cox needs positive data. `PowerMap` has both formulas.
    standardize : bool, default=True
        Whether the result has mean 0 and variance 1.
    copy : bool, default=True
        False scales a writable float array in place.

    Attributes
    ----------
    lambdas_ : ndarray
    """

    _defining = "method", "standardize", "lambdas_"
    #: Whether to fit within what scikit-learn's own formula can compute.
    _is_portable = False

    def __init__(
        self, method: str = "yeo-johnson", *, standardize: bool = True, copy: bool = True
    ) -> None:
        self.method = method
        self.standardize = standardize
        self.copy = copy

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find each feature's lambda. A refused fit leaves the estimator as it was."""
        return self._fit(X, resume=False, is_final=True)

    def _learn(self, data: Data, before: Any, **options: Any) -> Learned:
        check_choice("method", self.method, METHODS)
        check_flags(standardize=self.standardize)
        profile = PowerProfile._of(data)
        profile = profile if before is None else before.merge(profile)
        fitted = power_map(
            profile, self.method, self.standardize, data.dtype, is_portable=self._is_portable
        )
        if options.get("is_final"):
            refuse_unobserved(fitted)
        warn_of_saturation(fitted)
        return Learned(fitted, {"lambdas_": fitted.lambdas}, profile)

    def _commit(self, learned: Learned) -> None:
        # An edited lambda keeps the standardising that was fitted, as in scikit-learn.
        if self.standardize:
            assert isinstance(learned.fitted, PowerMap)
            self._set_standardising(*learned.fitted._unanchored(), learned.summary.count.max())
        super()._commit(learned)

    def _set_standardising(self, mean: Any, scale: Any, count: Any) -> None:
        self._power_mean, self._power_scale = mean, scale

    def _map_from_attributes(self) -> PowerMap:
        check_choice("method", self.method, METHODS)
        plain = PowerMap._plain(self.method, self._attribute("lambdas_"), axis=(0,))
        if not self.standardize:
            return plain
        mean, scale = self._attribute("_power_mean"), self._attribute("_power_scale")
        return dataclasses.replace(plain, mean=mean, std=scale)

    def _summary_from_attributes(self) -> PowerProfile:
        raise ValueError("Lambdas alone leave nothing to merge: partial_fit needs a fit made here.")
