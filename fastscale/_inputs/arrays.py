"""Whatever stands for a NumPy array: a store on disk, or an array with a mask or a unit."""

from __future__ import annotations

import contextlib
import itertools
import numbers
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastscale._errors import ParameterError
from fastscale._inputs.libraries import DICTS, as_matrix, column_library, frame_library
from fastscale._inputs.stores import StoreCells, common_chunks, is_store
from fastscale._inputs.tensors import as_numpy
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.memory import check_form, is_same_view
from fastscale._model.dtypes import check_numeric
from fastscale._model.inputs import InMemory, Writer
from fastscale._model.output import NEW, Output
from fastscale._types import Array, Axis, Writable

#: The classes that `np.asarray` would strip of a mask or a unit.
_MASKED, _CCD = ("astropy.utils.masked", "Masked"), ("astropy.nddata", "NDData")
_PINT, _QUANTITY = ("pint", "Quantity"), ("astropy.units", "Quantity")
_WRAPPERS = _MASKED, _CCD, _PINT, _QUANTITY, ("numpy.ma", "MaskedArray")
_PROTOCOLS = "__array__", "__array_interface__", "__array_struct__"
_HINTS = {
    "ParquetFile": "its iter_batches() to a fit or a map, or its read()",
    "AnnData": "its X, or one of its layers",
    "Dataset": (
        "one of its variables, or an array. For Hugging Face's, fit on its iter(batch_size=10_000)"
        ", and call its map(fitted.transform, batched=True)"
    ),
    "dict": "a DataFrame, such as pandas.DataFrame(rows)",
    "DataLoader": "its batches, as in (images for images, targets in loader)",
}
_SPARK_HINT = (
    "its toArrow() or its toPandas(). To leave the data in Spark, call mapInArrow(fitted.transform,"
    " schema) or use fastscale.export.sql. The manual's recipes show how to fit there"
)


def _class(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, ())


class ArrayInput(Dense):
    """A dense input of the user's, which may be a store, and whose result may go to one."""

    def write(self, writer: Writer, output: Output = NEW, axes: Sequence[int] | None = None) -> Any:
        if output.out is None or not is_store(output.out):
            return InMemory.write(self, writer, output)
        check_form(output.out, self.shape, output.dtype)
        target = StoreCells(output.out)
        chunks = target.shards
        if isinstance(self.values, StoreCells):
            chunks = common_chunks(self.values.chunks, chunks, self.shape)
            if self.values.is_at(target):
                target.share_lock_with(self.values)
        self.in_chunks(chunks).write_and_check(writer, target, output)
        return output.out

    def is_overwritten_by(self, out: Writable | None) -> bool:
        if isinstance(out, StoreCells):
            return isinstance(self.values, StoreCells) and self.values.is_at(out)
        return is_same_view(self.values, out)


def read_array(X: Any, axis: Axis) -> ArrayInput:
    if is_store(X):
        check_numeric(X.dtype)
        cells = StoreCells(X)
        return ArrayInput(cells, axis).in_chunks(cells.chunks)
    values, units = unwrapped(X)
    check_numeric(values.dtype)
    data = ArrayInput(values, axis)
    data.mask, data.units = getattr(values, "mask", None), units
    return data


def masked_as(result: Array, X: object) -> Any:
    """Give the result for one of NumPy's masked arrays its mask, and mask what became NaN."""
    if not isinstance(X, np.ma.MaskedArray):
        return result
    is_lost = np.isnan(result) & (X.data == X.data)
    return np.ma.MaskedArray(result, X.mask | is_lost if is_lost.any() else X.mask.copy())


def unwrapped(X: Any) -> tuple[Any, str | None]:
    """Return an array, which is masked only if it has a mask, and the name of any unit."""
    if isinstance(X, list | tuple):
        return _from_items(X) if _holds_wrappers(X) else (np.asarray(X), None)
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


def _holds_wrappers(items: Sequence[Any]) -> bool:
    while (kinds := set(map(type, items))) and kinds <= {list, tuple}:
        items = list(itertools.chain.from_iterable(items))
    wrappers = tuple(_class(*where) for where in _WRAPPERS)
    if frame_library(next(iter(items), None)) not in (None, DICTS):
        raise ParameterError(
            "A list of frames would be stacked into one array. To fit on them as batches, or to "
            "transform each, pass iter(frames). Or join them into one frame."
        )
    for kind in kinds:
        is_known = issubclass(kind, wrappers) or _is_array_like(kind)
        if hasattr(kind, "__getitem__") and not is_known:
            raise _no_array(kind)
    return any(issubclass(kind, (*wrappers, _class("torch", "Tensor"))) for kind in kinds)


def _from_items(items: Sequence[object]) -> tuple[Any, str | None]:
    arrays, units = zip(*map(unwrapped, items), strict=True)
    if len(known := sorted(set(units) - {None})) > 1:
        raise ValueError(f"The items of the list have different units: {known}. Convert them.")
    return np.ma.stack(arrays), known[0] if known else None


def _is_array_like(kind: type) -> bool:
    if issubclass(kind, Mapping):
        return False
    return issubclass(kind, Sequence) or any(hasattr(kind, name) for name in _PROTOCOLS)


def _no_array(kind: type) -> ParameterError:
    if hasattr(kind, "__arrow_c_stream__") and not kind.__module__.startswith("pyspark."):
        return ParameterError(
            f"A {kind.__name__} is read as batches, and only once. Fit on it and then transform "
            "it, as in fastscale.fit.standard(X).transform(X). Or pass pyarrow.table(X)."
        )
    hint = _HINTS.get(kind.__name__, "an array, a frame or an iterator of batches")
    if kind.__module__.startswith("pyspark."):
        return ParameterError(
            f"A Spark {kind.__name__} is no input of fastscale's. Pass {_SPARK_HINT}."
        )
    return ParameterError(f"The type {kind.__name__} is no input of fastscale's. Pass {hint}.")


def refuse_known_container(X: object) -> None:
    """Refuse one that has columns and is no frame of ours, with a message that shows the way."""
    is_named = type(X).__name__ in _HINTS or type(X).__module__.startswith("pyspark.sql")
    if is_named or is_arrow_stream(X):
        raise _no_array(type(X))


def check_batch(batch: object) -> None:
    """Refuse a tuple or a list of whole arrays, which NumPy would stack. A list of rows is fine."""
    if not isinstance(batch, list | tuple) or not batch or not getattr(batch[0], "shape", ()):
        return
    are_rows = isinstance(batch, list) and all(
        isinstance(item, np.ndarray) and item.shape == batch[0].shape[:1] for item in batch
    )
    if not are_rows:
        raise ParameterError(
            f"It is a {type(batch).__name__} of arrays, such as a DataLoader yields, and a batch "
            "has to be one array. Pick it out, as in (batch[0] for batch in loader). If they are "
            "the samples of one batch, stack them."
        )


def as_array(X: Any) -> Any:
    """Convert an array-like. NumPy would walk any other object that has items, one by one."""
    if isinstance(X, Iterator):
        raise ParameterError(
            "An iterator can be read only once. Fit on it with fastscale.fit, then pass another "
            "to the map's transform."
        )
    if X is None:
        raise ValueError("Expected an array, got None.")
    if (matrix := as_matrix(X)) is not None:
        return matrix
    has_own_protocol = "__array_interface__" in getattr(X, "__dict__", ())
    is_array_like = has_own_protocol or hasattr(X, "__dlpack__") or _is_array_like(type(X))
    if not (is_array_like or _is_number_or_buffer(X)):
        raise _no_array(type(X))
    return as_numpy(X)


def is_arrow_stream(X: object) -> bool:
    """Tell whether Arrow's protocol for batches is the only way to read it, as for a query."""
    if not hasattr(type(X), "__arrow_c_stream__"):
        return False
    return not (frame_library(X) or column_library(X) or _is_array_like(type(X)))


def _is_number_or_buffer(X: Any) -> bool:
    with contextlib.suppress(TypeError):
        return isinstance(X, numbers.Number) or memoryview(X) is not None
    return False
