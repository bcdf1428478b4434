"""Whatever stands for a NumPy array, with the mask and the unit that its library gives it."""

from __future__ import annotations

import contextlib
import itertools
import numbers
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastscale._engine.data import Axis
from fastscale._engine.dense.array import Dense
from fastscale._engine.dense.stores import Stored, is_store
from fastscale._engine.numbers import check_numeric
from fastscale._errors import ParameterError

#: The classes that `np.asarray` would strip of a mask or a unit.
_MASKED, _CCD = ("astropy.utils.masked", "Masked"), ("astropy.nddata", "NDData")
_PINT, _QUANTITY = ("pint", "Quantity"), ("astropy.units", "Quantity")
_WRAPPERS = _MASKED, _CCD, _PINT, _QUANTITY, ("numpy.ma", "MaskedArray")
_PROTOCOLS = "__array__", "__array_interface__", "__array_struct__"
_NUMPY_FLOATS = ".float16", ".float32", ".float64"
_HINTS = {
    "ParquetFile": "its iter_batches() to a fit or a map, or its read()",
    "AnnData": "its X, or one of its layers",
    "Dataset": "one of its variables, or an array",
    "dict": "a DataFrame made of it",
}


def _class(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, ())


def read_array(X: Any, axis: Axis) -> Dense:
    if is_store(X):
        check_numeric(X.dtype)
        cells = Stored(X)
        return Dense(cells, axis).in_chunks(cells.chunks)
    values, units = unwrapped(X)
    check_numeric(values.dtype)
    data = Dense(values, axis)
    data.mask, data.units = getattr(values, "mask", None), units
    return data


def masked_as(result: Any, X: Any) -> Any:
    """Give the result for one of NumPy's masked arrays its mask, and mask what became NaN."""
    if not isinstance(X, np.ma.MaskedArray):
        return result
    is_lost = np.isnan(result) & (X.data == X.data)
    return np.ma.MaskedArray(result, X.mask | is_lost if is_lost.any() else X.mask.copy())


def unwrapped(X: Any) -> tuple[Any, str | None]:
    """Return an array, which is masked only if it has a mask, and the name of any unit."""
    if isinstance(X, list | tuple):
        return _stacked(X) if _holds_wrappers(X) else (np.asarray(X), None)
    if not isinstance(X, tuple(_class(*where) for where in _WRAPPERS)):
        X = as_array(X)  # Some readers of files give a masked array.
    if isinstance(X, _class(*_PINT)):
        return unwrapped(X.magnitude)[0], f"{X.units:D}"
    values: Any
    if isinstance(X, _class(*_MASKED)):
        values = np.ma.MaskedArray(np.asarray(X.unmasked), X.mask)
    elif isinstance(X, _class(*_CCD)):
        values = np.ma.MaskedArray(unwrapped(X.data)[0], False if X.mask is None else X.mask)
    elif isinstance(X, np.ma.MaskedArray) and X.mask is not np.ma.nomask:
        values = np.ma.MaskedArray(np.asarray(X.data), X.mask)
    else:
        values = np.asarray(X)
    unit = getattr(X, "unit", None)
    return values, str(unit) if isinstance(unit, _class("astropy.units", "UnitBase")) else None


def _holds_wrappers(items: Any) -> bool:
    while (kinds := set(map(type, items))) & {list, tuple} and kinds <= {list, tuple}:
        items = list(itertools.chain.from_iterable(items))
    wrappers = tuple(_class(*where) for where in _WRAPPERS)
    for kind in kinds:
        if hasattr(kind, "__getitem__") and not (
            issubclass(kind, wrappers) or _is_array_like(kind)
        ):
            raise _no_array(kind)
    return any(issubclass(kind, (*wrappers, _class("torch", "Tensor"))) for kind in kinds)


def _stacked(items: Any) -> tuple[Any, str | None]:
    arrays, units = zip(*map(unwrapped, items), strict=True)
    if len(known := sorted(set(units) - {None})) > 1:
        raise ValueError(f"The items of the list have different units: {known}. Convert them.")
    return np.ma.stack(arrays), known[0] if known else None


def _is_array_like(kind: type) -> bool:
    if issubclass(kind, Mapping):
        return False
    return issubclass(kind, Sequence) or any(hasattr(kind, name) for name in _PROTOCOLS)


def _no_array(kind: type) -> ParameterError:
    hint = _HINTS.get(kind.__name__, "an array, a frame or an iterator of batches")
    return ParameterError(f"The type {kind.__name__} is no input of fastscale's. Pass {hint}.")


def as_array(X: Any) -> Any:
    """Convert an array-like. NumPy would walk any other object that has items, one by one."""
    if isinstance(X, Iterator):
        raise ParameterError(
            "An iterator can be read only once. Fit on it with fastscale.fit, then pass another "
            "to the map's transform."
        )
    if X is None:
        raise ValueError("Expected an array, got None.")
    if isinstance(X, _class("torch", "Tensor")):
        is_foreign = X.is_floating_point() and not str(X.dtype).endswith(_NUMPY_FLOATS)
        return (X.double() if is_foreign else X).numpy(force=True)
    if hasattr(X, "__dlpack__") and not hasattr(X, "__array__"):
        return np.from_dlpack(X)
    has_own_protocol = "__array_interface__" in getattr(X, "__dict__", ())
    if not (has_own_protocol or _is_array_like(type(X)) or _is_number_or_buffer(X)):
        raise _no_array(type(X))
    return np.asanyarray(X)


def _is_number_or_buffer(X: Any) -> bool:
    with contextlib.suppress(TypeError):
        return isinstance(X, numbers.Number) or memoryview(X) is not None
    return False
