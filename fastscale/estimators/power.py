"""The estimator that learns from a `PowerProfile`."""

from __future__ import annotations

from typing import cast

from fastscale._errors import check_choice
from fastscale._methods.power import Power
from fastscale._methods.power.map import POWER_METHODS, PowerMap
from fastscale._model.inputs import Data
from fastscale._records.base import public
from fastscale._records.profile import PowerProfile
from fastscale._records.summary import Summary
from fastscale._types import Array, PowerMethod
from fastscale.estimators.base import Learned, MapEstimator, Resumable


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

    _method_class = Power
    _defining = "method", "standardize", "lambdas_"
    #: Whether to fit within what scikit-learn's own formula can compute.
    _is_portable = False

    def __init__(
        self, method: PowerMethod = "yeo-johnson", *, standardize: bool = True, copy: bool = True
    ) -> None:
        self.method = method
        self.standardize = standardize
        self.copy = copy

    def _learn(
        self, data: Data, before: Summary | None, weights: object, is_partial: bool
    ) -> Learned:
        method: Power = self._method()
        method.dtypes, method.is_portable = (data.dtype,), self._is_portable
        method.refuses_unobserved = not is_partial
        fitted = method.learn(profile := method.extend(data, before))
        return Learned.of(profile, fitted, {"lambdas_": fitted.lambdas})

    def _commit(self, learned: Learned) -> None:
        # An edited lambda keeps the standardising that was fitted, as in scikit-learn.
        if self.standardize:
            fitted, profile = cast(PowerMap, learned.fitted), cast(Summary, learned.summary)
            self._set_standardising(*fitted._unanchored(), profile.count.max())
        super()._commit(learned)

    def _set_standardising(self, mean: Array, scale: Array, count: float | None) -> None:
        self._power_mean, self._power_scale = mean, scale

    def _map_from_attributes(self) -> PowerMap:
        check_choice("method", self.method, POWER_METHODS)
        plain = PowerMap._plain(self.method, self._attribute("lambdas_"), axis=(0,))
        if not self.standardize:
            return plain
        mean, scale = self._attribute("_power_mean"), self._attribute("_power_scale")
        return plain._replaced(mean=mean, std=scale)

    def _summary_from_attributes(self) -> PowerProfile:
        raise ValueError("Lambdas alone leave nothing to merge: partial_fit needs a fit made here.")
