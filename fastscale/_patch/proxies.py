"""Running our estimators' code on scikit-learn's own objects, whose types and state stay its own.

A *proxy* is an estimator of ours that shares the `__dict__` of one of scikit-learn's. It keeps
nothing there but scikit-learn's attributes, makes its map from those alone, and rounds as
scikit-learn does. So a pickle transforms alike with and without fastscale. Where a proxy cannot
promise that, it raises ValueError before it changes anything, and scikit-learn takes the call.
"""

from __future__ import annotations

import copy
from typing import Any, cast

import numpy as np
from sklearn.utils.validation import FLOAT_DTYPES, check_array

import fastscale
from fastscale._functions.norms import normalize_data
from fastscale._inputs.libraries import PANDAS, frame_library
from fastscale._inputs.sparse import is_sparse
from fastscale._kernels.dense.array import Dense
from fastscale._methods.power.map import PowerMap
from fastscale._methods.rounded import RoundedLinearMap
from fastscale._model.dtypes import FLOAT16, FLOAT32, FLOAT64
from fastscale._model.inputs import Data, InMemory
from fastscale._model.output import NEW, Output, output_of
from fastscale._patch.log import is_wanted, log
from fastscale._records.map import Map
from fastscale._records.moments import Moments
from fastscale._records.summary import Extrema
from fastscale._types import Array, DType
from fastscale.estimators.conversion import standard_scaler
from fastscale.estimators.rounding import as_sklearn_rounds, noisy_features, noisy_inverses
from fastscale.estimators.versions import CLASSES, SUBTRACTS_ONE, original

#: scikit-learn sums a float32 norm in float32. Over more values, that may be off by the tolerance.
_LONGEST_FLOAT32_SUM = 1 << 15


def first_row(X: Any) -> Any:
    return X.iloc[:1] if frame_library(X) is PANDAS else X[:1]


def in_sklearn_dtype(data: Data, X: Any, asked: object = FLOAT_DTYPES) -> Data:
    """Return an input with the dtype in which scikit-learn would scale it.

    That is float64 for some containers of float32, such as pandas' nullable columns. It depends on
    the dtype that the scaler has `asked` of `check_array`.
    """
    if data.dtype == FLOAT64:
        return data
    if not (isinstance(X, np.ndarray) and X.dtype.isnative) and not is_sparse(X):
        is_pandas = frame_library(X) is PANDAS
        if not (is_pandas and all(isinstance(dtype, np.dtype) for dtype in X.dtypes)):
            checked = check_array(
                first_row(X), dtype=asked, ensure_all_finite=False, ensure_2d=False
            )
            data.dtype = checked.dtype if checked.dtype in FLOAT_DTYPES else FLOAT64
    if data.dtype == FLOAT16:
        raise ValueError("scikit-learn rounds each step to float16.")
    return data


def normalize_as_sklearn(data: Data, norm: str, output: Output, return_norm: bool = False) -> Any:
    """scikit-learn leaves a sample with a tiny norm as it is, and its squares may overflow."""
    is_summed = norm != "max" and not data.is_sparse
    if data.dtype == FLOAT32 and is_summed and data.length > _LONGEST_FLOAT32_SUM:
        raise ValueError("scikit-learn's float32 sum of so many values drifts.")
    limits = np.finfo(data.dtype)
    within = 11 * float(limits.eps), float(limits.max) ** 0.5 / 2
    return normalize_data(data, norm, output, return_norm=return_norm, within=within)


class _Proxy:
    """What every proxy overrides. It stands before one of our estimators among the bases."""

    __slots__ = ()
    _asked_dtype: object = FLOAT_DTYPES

    def _read(self, X: object, axis: int = 0) -> Data:
        return in_sklearn_dtype(cast(Any, super())._read(X, axis), X, self._asked_dtype)

    def _keep(self, learned: object) -> None:
        """Keep nothing."""

    def _as_seen(self: Any) -> Any:
        return self._estimator()

    def _fresh_map(self: Any) -> Any:
        return self._current_map()

    def _map_from_attributes(self) -> Map:
        return as_sklearn_rounds(self, cast(Any, super())._map_from_attributes())

    def _checked(self: Any, fitted: Map, X: object, data: Data, inverse: bool) -> Map:
        fitted = cast(Map, cast(Any, super())._checked(fitted, X, data, inverse))
        if not (data.is_sparse and isinstance(fitted, RoundedLinearMap)):
            return fitted
        if inverse or getattr(self, "scale_", None) is None:
            return fitted._replaced(casts=False)
        # scikit-learn multiplies a sparse matrix by the reciprocal, in the attribute's dtype.
        reciprocal = np.broadcast_to(1 / np.asarray(self.scale_), fitted.shape).astype(FLOAT64)
        return fitted._replaced(spread=reciprocal, multiplies=True, casts=False)


class _NormalizerProxy(_Proxy):
    __slots__ = ()
    _asked_dtype = "numeric"

    def _normalized(self: Any, data: Data, copy: bool) -> Any:
        return normalize_as_sklearn(data, self.norm, output_of(None, None, copy))


class _QuantileProxy(_Proxy):
    __slots__ = ()

    def _map_from_attributes(self: Any) -> Map:
        fitted: Any = super()._map_from_attributes()
        is_sorted = np.array_equal(fitted.quantiles, self.quantiles_, equal_nan=True)
        if not (is_sorted and fitted.references[0] == 0 and fitted.references[-1] == 1):
            raise ValueError("Its quantiles do not rise from the probability 0 to 1.")
        return cast(Map, fitted)


class _PowerProxy(_Proxy):
    """scikit-learn standardises with an inner scaler, and by its own formula.

    That formula can lose most digits of a feature. Its result is then its rounding, which nothing
    but its own code repeats. So such columns go to that code, and the others to our kernels.
    """

    __slots__ = ()
    _is_portable = True

    def _set_standardising(self, mean: Array, scale: Array, count: float | None) -> None:
        vars(self)["_scaler"] = standard_scaler(mean, scale, count)

    _power_mean = property(lambda self: self._scaler.mean_)
    _power_scale = property(lambda self: self._scaler.scale_)

    def _values(self, names: tuple[str, ...]) -> list[Any]:
        inner = [getattr(vars(self).get("_scaler"), name, None) for name in ("mean_", "scale_")]
        return [*map(vars(self).get, names), *inner]

    def _map_from_attributes(self: Any) -> Map:
        fitted = cast(PowerMap, super()._map_from_attributes())
        #: For each dtype in which it is known without the data: which features are noisy.
        self._noisy = {}
        for dtype in FLOAT32, FLOAT64:
            if self.standardize:
                self._noisy[dtype] = np.flatnonzero(noisy_features(fitted, dtype) | self._collapsed)
            elif not SUBTRACTS_ONE:
                self._noisy[dtype] = np.empty(0, int)
        return fitted

    @property
    def _collapsed(self: Any) -> Array:
        """Which features scikit-learn's fit made constant, and so left with the scale 1."""
        inner = self._scaler
        return np.asarray((inner.var_ < inner.scale_**2 / 4) & (np.asarray(self.lambdas_) != 1))

    def _apply(self: Any, fitted: PowerMap, X: Any, copy: bool, *, inverse: bool) -> Any:
        if type(X) is np.ndarray and not inverse and not len(self._noisy.get(X.dtype, [0])):
            return cast(Any, super())._apply(fitted, X, copy, inverse=False)
        data = self._read(X)
        self._checked(fitted, X, data, inverse)
        noisy = self._noisy_columns(fitted, data, inverse)
        output = NEW if copy else Output(copy=False)
        if not len(noisy):
            return fitted._write(data, output, inverse=inverse)
        if len(noisy) == data.n_features:
            raise ValueError("scikit-learn's formula rounds every feature coarsely.")
        theirs = self._through_sklearn(noisy, data, inverse)
        lambdas = fitted.lambdas.copy()
        lambdas[noisy] = np.nan  # Our kernel then neither warns of those columns, nor refuses.
        result = fitted._replaced(lambdas=lambdas)._write(data, output, inverse=inverse)
        result[:, noisy] = theirs
        if is_wanted():
            log(f"PowerTransformer left the features {noisy[:10].tolist()} to scikit-learn")
        return result

    def _noisy_columns(self: Any, fitted: PowerMap, data: InMemory, inverse: bool) -> Array:
        dtype: DType = data.dtype
        if not inverse and dtype in self._noisy:
            return cast(Array, self._noisy[dtype])
        summary = (Extrema if self.standardize else Moments)._of(data)
        results = np.repeat([[0.0], [1.0]], data.n_features, axis=1)
        if isinstance(summary, Moments):
            results = np.array([summary.mean, summary.std()])
        if inverse:
            ends = np.array([summary.min, summary.max])
            return np.flatnonzero(noisy_inverses(fitted, dtype, ends, results))
        typical, above = fitted._unchecked(results.cumsum(axis=0))
        return np.flatnonzero(noisy_features(fitted, dtype, np.array([typical, above - typical])))

    def _through_sklearn(self: Any, columns: Array, data: Dense, inverse: bool) -> Array:
        """Return what scikit-learn's own code makes of some columns."""
        cls = original("PowerTransformer")
        part = cls(self.method, standardize=self.standardize).set_output(transform="default")
        part.lambdas_, part.n_features_in_ = np.asarray(self.lambdas_)[columns], len(columns)
        if self.standardize:
            part._scaler = inner = copy.copy(self._scaler)
            inner.mean_, inner.scale_ = inner.mean_[columns], inner.scale_[columns]
            inner.n_features_in_ = len(columns)
        values = np.hstack([data.values[slice(None), slice(k, k + 1)] for k in columns])
        method = cls.inverse_transform if inverse else cls.transform
        return cast(Array, getattr(method, "unpatched", method)(part, values.astype(data.dtype)))


_MIXINS = {
    "Normalizer": _NormalizerProxy,
    "PowerTransformer": _PowerProxy,
    "QuantileTransformer": _QuantileProxy,
}
SCALER_PROXIES = {
    name: type(
        name,
        (_MIXINS.get(name, _Proxy), getattr(fastscale, name)),
        {"__slots__": ("_map", "_map_key", "_noisy", "_estimator")},
    )
    for name in CLASSES
}
