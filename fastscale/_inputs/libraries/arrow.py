"""The adapter of Arrow's tables and arrays, which also serves pandas' columns of Arrow's types."""

from __future__ import annotations

import importlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastscale._inputs.libraries.base import NO_NUMBERS, Library, holds_nan, with_null_rows
from fastscale._kernels.dense.columns import ConvertedColumn
from fastscale._model.dtypes import FLOAT64, exact_float
from fastscale._model.labels import Interval
from fastscale._types import Array, DType, Names


class Arrow(Library):
    name, frames, series = "pyarrow", ("RecordBatch", "Table"), ("Array", "ChunkedArray")

    def names(self, frame: Any) -> Names:
        return tuple(frame.schema.names)

    def index_names(self, frame: Any) -> Names:
        index = (frame.schema.pandas_metadata or {}).get("index_columns", ())
        return tuple(name for name in index if isinstance(name, str))

    def columns(self, frame: Any, positions: Sequence[int] | None = None) -> list[Any]:
        return list(frame.columns if positions is None else map(frame.column, positions))

    def selected(self, frame: Any, positions: list[int]) -> Any:
        return frame.select(positions).replace_schema_metadata()

    def _is_plain(self, kind: Any) -> bool:
        types = self.module.types
        return bool(types.is_floating(kind) or types.is_integer(kind))

    def _decoded(self, kind: Any) -> Any:
        """Return the type of a column's values, even if it stores them as runs."""
        return kind.value_type if self.module.types.is_run_end_encoded(kind) else kind

    def is_numeric(self, kind: Any) -> bool:
        kind = self._decoded(kind)
        return self._is_plain(kind) or bool(self.module.types.is_decimal(kind))

    def wraps_numbers(self, dtype: Any) -> bool:
        if not isinstance(dtype, self.module.BaseExtensionType):
            return False
        return dtype.extension_name not in NO_NUMBERS and self.is_numeric(dtype.storage_type)

    def numeric(self, frame: Any) -> list[bool]:
        return [self.is_numeric(kind) or self.wraps_numbers(kind) for kind in frame.schema.types]

    def numpy_dtype(self, kind: Any) -> DType:
        kind = self._decoded(kind)
        has_one = self._is_plain(kind) or self.module.types.is_boolean(kind)
        return np.dtype(kind.to_pandas_dtype()) if has_one else FLOAT64

    def _unpacked(self, column: Any) -> Any:
        if not self.module.types.is_run_end_encoded(column.type):
            return column
        return importlib.import_module("pyarrow.compute").run_end_decode(column)

    def dtypes(self, frame: Any) -> list[DType]:
        return list(map(self.numpy_dtype, frame.schema.types))

    def numbers(self, column: Any) -> Array | ConvertedColumn | None:
        column = self._unpacked(column)
        arrow, kind = self.module, column.type
        if not (self.is_numeric(kind) or kind in (arrow.bool_(), arrow.null())):
            return None
        is_whole = getattr(column, "num_chunks", 1) == 1 and not column.null_count
        if is_whole and self._is_plain(kind):
            return np.asarray(column)
        into = exact_float(dtype := self.numpy_dtype(kind)).name

        def convert(rows: slice | Array) -> Array:
            part = column[rows] if isinstance(rows, slice) else column.take(rows)
            if arrow.types.is_decimal(kind):  # The direct cast makes 0.5700000000000001 of 0.57.
                part = part.cast("string")
            return np.asarray(part.cast(into, safe=False))

        return ConvertedColumn(dtype, convert)

    def matrix(self, column: Any) -> Array | None:
        if not self.module.types.is_fixed_size_list(column.type):
            return None
        whole = column.combine_chunks() if hasattr(column, "chunks") else column
        width = column.type.list_size
        cells = whole.values.slice(whole.offset * width, len(whole) * width)
        if (numbers := self.numbers(cells)) is None:
            return None
        return with_null_rows(numbers[:].reshape(len(whole), width), np.asarray(whole.is_null()))

    def null_count(self, column: Any) -> int:
        return int(column.null_count)

    def integers(self, column: Any) -> list[int] | None:
        column = self._unpacked(column)
        is_integer = self.module.types.is_integer(column.type)
        return column.fill_null(0).to_pylist() if is_integer else None

    def keys(self, column: Any) -> tuple[Array, Any]:
        column = self._unpacked(column)
        types, kind = self.module.types, column.type
        is_time = types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind)
        if is_time or (self._is_plain(kind) and not column.null_count):
            return np.asarray(column), None
        if isinstance(kind, self.module.BaseExtensionType) or types.is_nested(kind):
            return _labels(column), None
        # Each chunk may have a dictionary of its own. Equal labels are merged once they are coded.
        encoded = column if types.is_dictionary(kind) else column.dictionary_encode()
        codes, labels, last, first = [np.empty(0, np.int64)], [np.array([None])], None, 1
        for chunk in getattr(encoded, "chunks", [encoded]):
            if last is None or not chunk.dictionary.equals(last):
                last, first = chunk.dictionary, sum(map(len, labels))
                labels.append(_labels(last))
            codes.append(np.asarray(chunk.indices.cast("int64").fill_null(-first)) + first)
        all_codes, all_labels = np.concatenate(codes), np.concatenate(labels)
        return all_codes, lambda rows: all_labels[all_codes[rows]]

    def column_like(self, before: Any, numbers: Array, keeps_nans: bool) -> Any:
        if not holds_nan(numbers):
            return self.module.array(numbers)
        is_null, before = np.isnan(numbers), self._unpacked(before)
        if keeps_nans and self.module.types.is_floating(before.type):
            is_null &= np.asarray(before.is_null()) | ~np.isnan(np.asarray(before))
        return self.module.array(numbers, mask=is_null)

    def with_columns(self, frame: Any, columns: dict[int, Any]) -> Any:
        fields, dtypes = list(frame.schema), {}
        for position, column in columns.items():
            field = fields[position].with_type(column.type)
            fields[position] = field.with_nullable(True) if column.null_count else field
            dtypes[field.name] = self.numpy_dtype(column.type).name
        every = [columns.get(position, before) for position, before in enumerate(frame.columns)]
        schema = self.module.schema(fields, _retyped(frame.schema, dtypes))
        return type(frame).from_arrays(every, schema=schema)


def _labels(column: Any) -> Array:
    """Return a column as objects. pandas stores its intervals and periods as extension types."""
    kind, labels = column.type, column.to_pylist()
    if getattr(kind, "extension_name", "") == "pandas.interval":
        labels = [ends and Interval(ends["left"], ends["right"], kind.closed) for ends in labels]
    elif getattr(kind, "extension_name", "") == "pandas.period":
        labels = column.to_pandas().tolist()
    rows = (
        tuple(row.values() if type(row) is dict else row) if type(row) in (dict, list) else row
        for row in labels
    )
    return np.fromiter(rows, object, len(labels))


def _retyped(schema: Any, dtypes: dict[str, str]) -> Any:
    """Return a schema's metadata, by which pandas would otherwise cast results back to integers."""
    if not (described := schema.pandas_metadata):
        return schema.metadata
    for column in described.get("columns", ()):
        if dtype := dtypes.get(column.get("field_name")):
            column.update(pandas_type=dtype, numpy_type=dtype, metadata=None)
    return schema.metadata | {b"pandas": json.dumps(described)}
