"""What all maps share: checking an input, and running a formula over it."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastscale._arrays import Chunked, Resident, Shaped, Sparse, read_shaped
from fastscale._arrays.frames import check_names, like_frame
from fastscale._arrays.numbers import Array
from fastscale._arrays.quick import apply_to_rows
from fastscale._arrays.sparse import refuse_sparse
from fastscale._errors import check_flags
from fastscale._kernels.elementwise import Formula
from fastscale._records import Record


class Program(NamedTuple):
    """A formula, and its parameters shaped (count, *features)."""

    formula: Formula
    table: Array
    lookup: Array | None = None


def table_of(*parameters: Any) -> Array:
    """Stack parameters. The first has the features' shape, and the others may be numbers."""
    table = np.empty((len(parameters), *np.shape(parameters[0])))
    for k, parameter in enumerate(parameters):
        table[k] = parameter
    return table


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
        result = self._map(X, inverse=False, out=out, dtype=dtype, copy=copy)
        return result if out is not None or type(X) is np.ndarray else like_frame(result, X)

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
        result = self._map(X, inverse=True, out=out, dtype=dtype, copy=copy)
        return result if out is not None or type(X) is np.ndarray else like_frame(result, X)

    def _map(
        self, X: Any, *, inverse: bool, out: Any = None, dtype: Any = None, copy: bool = True
    ) -> Any:
        is_default = out is None and dtype is None and copy is True
        if is_default and (result := self._map_quickly(X, inverse=inverse)) is not None:
            return result
        check_flags(copy=copy)
        data = read_shaped(X, None if not self.shape else self._axis_for(X), allow_empty=True)
        self._check_features(data)
        if isinstance(data, Chunked):
            return data.map(functools.partial(self._map, inverse=inverse), out, dtype)
        return self._map_resident(data, data.output(out, dtype, copy=copy), inverse=inverse)

    def _map_quickly(self, X: Any, *, inverse: bool) -> Array | None:
        program = self._inverse if inverse else self._forward
        return apply_to_rows(X, *program) if self.axis == (0,) else None

    def _axis_for(self, X: Any) -> tuple[int, ...]:
        expected = len(self.axis) + len(self.shape)
        if (ndim := len(X.shape) if hasattr(X, "shape") else np.ndim(X)) != expected:
            raise ValueError(
                f"The map was fitted on {expected} dimensions, and the input has {ndim}. "
                "Reshape your data: a single sample keeps an axis of length 1."
            )
        return self.axis

    def _check_features(self, data: Shaped) -> None:
        check_names(self.names, data.names)
        if data.feature_shape != self.shape:
            given, fitted = (s[0] if len(s) == 1 else s for s in (data.feature_shape, self.shape))
            raise ValueError(f"The input has {given} features, but the map was fitted on {fitted}.")

    def _map_resident(self, data: Resident, out: Any, *, inverse: bool) -> Any:
        in_place = data.is_overwritten_by(out)
        if in_place:
            self._check_values(data, inverse=inverse)
        if self._run(data, out, inverse=inverse):
            if not in_place:
                self._check_values(data, inverse=inverse)
            self._warn_of_results(data, out)
        return out

    def _run(self, data: Resident, out: Any, *, inverse: bool = False) -> bool:
        """Write the results, and return whether the formula reported any value."""
        if isinstance(data, Sparse):
            self._check_sparse(data)
        formula, table, lookup = self._inverse if inverse else self._forward
        return data.apply(formula, data.flatten(table), out, lookup)

    def _check_values(self, data: Resident, *, inverse: bool) -> None:
        """Raise for any value outside the map's domain."""
        data.extrema()

    def _warn_of_results(self, data: Resident, out: Any) -> None:
        """Explain reported values that `_check_values` lets pass."""

    def _check_sparse(self, data: Sparse) -> None:
        refuse_sparse(data, f"this {type(self).__name__} would fill it")

    @functools.cached_property
    def _forward(self) -> Program:
        return self._program(inverse=False)

    @functools.cached_property
    def _inverse(self) -> Program:
        return self._program(inverse=True)

    @abstractmethod
    def _program(self, *, inverse: bool) -> Program: ...
