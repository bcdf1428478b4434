"""Arrow."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from fastscale._engine.features import Names
from fastscale._engine.numbers import FLOAT32, FLOAT64, Array
from fastscale._inputs.libraries.base import Converted, Library, not_numeric


class Arrow(Library):
    name, frames, series = "pyarrow", ("RecordBatch", "Table"), ("Array", "ChunkedArray")

    def names(self, frame: Any) -> Names:
        return tuple(frame.column_names)

    def index_names(self, frame: Any) -> Names:
        index = (frame.schema.pandas_metadata or {}).get("index_columns", ())
        return tuple(name for name in index if isinstance(name, str))

    def columns(self, frame: Any) -> list[Any]:
        return list(frame.columns)

    def _is_plain(self, column: Any) -> bool:
        types = self.module.types
        return bool(types.is_floating(column.type) or types.is_integer(column.type))

    def is_numeric(self, column: Any) -> bool:
        return self._is_plain(column) or bool(self.module.types.is_decimal(column.type))

    def values(self, column: Any, subject: str) -> Array | Converted:
        arrow, kind = self.module, column.type
        if not (self.is_numeric(column) or kind in (arrow.bool_(), arrow.null())):
            raise not_numeric(subject, kind)
        is_whole = getattr(column, "num_chunks", 1) == 1 and not column.null_count
        if is_whole and self._is_plain(column):
            return np.asarray(column)
        into = FLOAT32 if kind == arrow.float32() else FLOAT64
        return Converted(into, lambda rows: np.asarray(column[rows].cast(into.name, safe=False)))

    def integers(self, column: Any) -> list[int] | None:
        is_integer = self.module.types.is_integer(column.type)
        return column.fill_null(0).to_pylist() if is_integer else None

    def keys(self, column: Any) -> tuple[Array, Any]:
        types = self.module.types
        is_time = any(
            f(column.type) for f in (types.is_timestamp, types.is_date, types.is_duration)
        )
        if is_time or (self._is_plain(column) and not column.null_count):
            return np.asarray(column), None
        encoded = column.dictionary_encode()
        whole = encoded.combine_chunks() if hasattr(encoded, "combine_chunks") else encoded
        codes = whole.indices.cast("int64").fill_null(-1) if whole.null_count else whole.indices
        return np.asarray(codes), lambda rows: whole.take(rows).to_pylist()

    def replaced(self, frame: Any, results: dict[int, Array], keeps_nulls: bool = True) -> Any:
        columns, fields, dtypes = self.columns(frame), list(frame.schema), {}
        for position, values in results.items():
            column = columns[position]
            mask = np.asarray(column.is_null()) if keeps_nulls and column.null_count else None
            columns[position] = self.module.array(values, mask=mask)
            fields[position] = fields[position].with_type(columns[position].type)
            dtypes[fields[position].name] = values.dtype.name
        schema = self.module.schema(fields, _retyped(frame.schema, dtypes))
        return type(frame).from_arrays(columns, schema=schema)


def _retyped(schema: Any, dtypes: dict[str, str]) -> Any:
    """Return a schema's metadata, by which pandas would otherwise cast results back to integers."""
    if not (described := schema.pandas_metadata):
        return schema.metadata
    for column in described.get("columns", ()):
        if dtype := dtypes.get(column.get("field_name")):
            column.update(pandas_type=dtype, numpy_type=dtype, metadata=None)
    return schema.metadata | {b"pandas": json.dumps(described)}
