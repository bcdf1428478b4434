"""scikit-learn's `SimpleImputer` on our kernels, for means and medians of dense numbers.

In a usual pipeline it takes longer than the scaler behind it. Its proxy finds the statistics and
fills the gaps. The indicator of missing values, and the warning about empty features, come from
scikit-learn's own code. As with any proxy, a ValueError leaves the call to scikit-learn.
"""

from __future__ import annotations

import functools
import inspect
import math
from typing import Any, Self

import numpy as np

from fastscale._kernels.dense.array import Dense
from fastscale._kernels.order.ranks import Probabilities
from fastscale._methods.fill import FillMap
from fastscale._model.dtypes import FLOAT64, readable
from fastscale._model.output import output_of
from fastscale._patch.proxies import first_row, in_sklearn_dtype
from fastscale._records.moments import Moments
from fastscale._records.quantiles import quantiles_of
from fastscale.estimators.shell import Shell
from fastscale.estimators.versions import IMPUTER, original

_MEDIAN = Probabilities.of(0.5)


@functools.cache
def _keeps_fill_dtype() -> bool:
    """Tell whether this version of scikit-learn rounds its statistics to the dtype of the fit."""
    return "_fill_dtype" in inspect.unwrap(original(IMPUTER).fit).__code__.co_names


class ImputerProxy(Shell):
    __slots__ = ("_estimator", "_map_key")

    def _checked_input(self, X: object) -> Dense:
        if self.strategy not in ("mean", "median"):
            raise ValueError(f"Its strategy is {self.strategy!r}.")
        if not (isinstance(self.missing_values, float) and math.isnan(self.missing_values)):
            raise ValueError(f"Its missing value is {self.missing_values!r}, and not NaN.")
        data = in_sklearn_dtype(self._read(X), X)
        if not isinstance(data, Dense) or data.is_held_sparse:
            raise ValueError("X is sparse.")
        return data

    def fit(self, X: object, y: object = None) -> Self:
        data = self._checked_input(X)
        if self.strategy == "mean":
            moments = Moments._of(data)
            statistics, counts = np.array(moments.mean), moments.count
        else:
            statistics = quantiles_of(data, _MEDIAN)[0].astype(data.dtype)
            counts = data.extrema()[0] if self.add_indicator else np.full(data.n_features, 0)
        if self.keep_empty_features:
            statistics[np.isnan(statistics)] = 0

        self._check_features(X, data, reset=True)
        # The indicator learns only which features have a gap, and one row can tell it that.
        self._estimator()._fit_indicator((counts < data.length)[None])
        self.statistics_, self._fit_dtype = statistics, data.dtype
        if _keeps_fill_dtype():
            self._fill_dtype = data.dtype
        return self

    def transform(self, X: object) -> Any:
        data, imputer = self._checked_input(X), self._estimator()
        if self.statistics_.dtype.kind != "f" or self._fit_dtype.kind != "f":
            raise ValueError("It was not fitted on floats.")
        filling = self.statistics_.astype(self._fill_dtype if _keeps_fill_dtype() else FLOAT64)
        fitted = FillMap(axis=(0,), filling=filling)
        fitted._check_features(data)

        is_kept = ~np.isnan(filling) | self.keep_empty_features
        # It has to be found first, since the gaps may be filled in place.
        is_missing = np.isnan(readable(data.values[:, :])) if self.add_indicator else None
        if is_kept.all():
            self._check_features(X, data, reset=False)
            filled = fitted._write(data, output_of(None, None, self.copy))
        else:
            filled = fitted._write(data)[:, is_kept]
            # For one row, scikit-learn checks the names and warns of the features that it drops.
            transform = original(IMPUTER).transform
            getattr(transform, "unpatched", transform)(imputer, first_row(X))
        return imputer._concatenate_indicator(filled, imputer._transform_indicator(is_missing))

    def get_feature_names_out(self, input_features: object = None) -> Any:
        return self._estimator().get_feature_names_out(input_features)
