"""What all maps share: checking an input, and running a formula over it."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastscale._checks import check_flags
from fastscale._engine.data import Data, InMemory, Values
from fastscale._engine.launches import relaunch
from fastscale._inputs import read_data
from fastscale._inputs.frames import check_names, like_frame
from fastscale._kernels.language.steps import Program
from fastscale._records import Record


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Map(Record, ABC):
    def transform(self, X: Any, *, out: Any = None, dtype: Any = None, copy: bool = True) -> Any:
        """Apply the map. NaN stays NaN, and infinity raises ValueError except in a `ClipMap`.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or Dask collection
            With the fitted features, and any length along the summarised axes.
        out : ndarray, optional
            A float array of X's shape to write to. It may be X itself.
        dtype : {float16, float32, float64}, optional
            Of the result. By default a float keeps its dtype, and the rest give float64.
        copy : bool, default=True
            False scales a writable float array in place.

        Returns
        -------
        ndarray, sparse matrix, frame or Dask collection
            Of X's kind, unless `out` is given. A Dask result is lazy.
        """
        return self._map(X, False, out, dtype, copy)

    def inverse_transform(
        self, X: Any, *, out: Any = None, dtype: Any = None, copy: bool = True
    ) -> Any:
        """Undo the map. What was clipped stays clipped.

        Parameters
        ----------
        X, out, dtype, copy
            As for `transform`.

        Returns
        -------
        ndarray, sparse matrix, frame or Dask collection
        """
        return self._map(X, True, out, dtype, copy)

    def _map(self, X: Any, inverse: bool, out: Any, dtype: Any, copy: bool) -> Any:
        is_usual = out is None and dtype is None and copy is True
        if is_usual and (result := self._relaunch(X, inverse)) is not None:
            return result
        check_flags(copy=copy)
        data = read_data(X, self._axis_for(X) if self.shape else None, allow_empty=True)
        self._check_features(data)
        result = self._write(data, inverse, out, dtype, copy)
        return result if out is not None else like_frame(result, X)

    def _relaunch(self, X: Any, inverse: bool) -> Any:
        steps, values = self._inverse if inverse else self._forward
        return relaunch(steps, values, X, self.axis if self.shape else None, self.shape)

    def _write(self, data: Data, inverse: bool, out: Any, dtype: Any, copy: bool) -> Any:
        return data.write(functools.partial(self._fill, inverse), out, dtype, copy)

    def _fill(self, inverse: bool, data: InMemory, out: Any) -> None:
        if in_place := data.is_overwritten_by(out):
            self._check_values(data, inverse=inverse)
        if self._run(data, out, inverse):
            if not in_place:
                self._check_values(data, inverse=inverse)
            self._warn_of_results(data, out)

    def _axis_for(self, X: Any) -> tuple[int, ...]:
        expected = len(self.axis) + len(self.shape)
        if (ndim := len(X.shape) if hasattr(X, "shape") else np.ndim(X)) != expected:
            raise ValueError(
                f"The map was fitted on {expected} dimensions, and the input has {ndim}. "
                "Reshape your data: a single sample keeps an axis of length 1."
            )
        return self.axis

    def _check_features(self, data: Data) -> None:
        check_names(self.names, data.names)
        if data.feature_shape != self.shape:
            given, fitted = (s[0] if len(s) == 1 else s for s in (data.feature_shape, self.shape))
            raise ValueError(f"The input has {given} features, but the map was fitted on {fitted}.")

    def _run(self, data: InMemory, out: Any, inverse: bool = False) -> int:
        """Write the results, and return whether the formula refused any value."""
        if data.is_sparse:
            self._check_sparse(data)
        steps, values = self._inverse if inverse else self._forward
        if not data.has_ordered_features:
            rows = np.reshape([values[name] for name in steps.rows], (-1, *self.shape))
            values = {
                **values,
                **dict(zip(steps.rows, np.ascontiguousarray(data.flatten(rows)), strict=True)),
            }
        return data.run(steps, values, out)[0]

    def _check_values(self, data: InMemory, *, inverse: bool) -> None:
        """Raise for any value outside the map's domain."""
        data.extrema()

    def _warn_of_results(self, data: InMemory, out: Any) -> None:
        """Explain reported values that `_check_values` lets pass."""

    def _check_sparse(self, data: InMemory) -> None:
        data.refuse_sparse(f"this {type(self).__name__} would fill it")

    @functools.cached_property
    def _forward(self) -> tuple[Program, Values]:
        return self._program(inverse=False)

    @functools.cached_property
    def _inverse(self) -> tuple[Program, Values]:
        return self._program(inverse=True)

    @abstractmethod
    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        """Return the steps, and what they need, with the features in C order."""
