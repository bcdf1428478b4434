"""A fit as native expressions of polars. Inside one, the fields of a struct name what is shared."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from fastscale._expr.graph import Expr
from fastscale._model.labels import Labels, numbered
from fastscale._records.map import Map
from fastscale._records.plan import Plan
from fastscale.export._columns import ColumnGraphs, Grouping, layers_of, one_type
from fastscale.export._expansions import Backend
from fastscale.export._portable import operands_of, value_of

#: Earlier versions refuse these fields, or write each out again wherever it is read.
_LEAST_VERSION = 1, 41

_SPELLINGS: dict[str, Callable[..., pl.Expr]] = {
    "sum": operator.add,
    "difference": operator.sub,
    "product": operator.mul,
    "quotient": operator.truediv,
    "negative": operator.neg,
    "magnitude": pl.Expr.abs,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "is_number": pl.Expr.is_not_nan,
    "and": operator.and_,
    "or": operator.or_,
    "not": lambda condition: ~condition.fill_null(False),
    "where": lambda condition, a, b: pl.when(condition).then(a).otherwise(b),
    "root": pl.Expr.sqrt,
    "logarithm": pl.Expr.log,
    "exponential": pl.Expr.exp,
}
_KEY_TYPES: dict[type | None, Any] = {
    None: pl.String,
    str: pl.String,
    bytes: pl.Binary,
    bool: pl.Boolean,
    int: pl.Int128,
    float: pl.Float64,
    np.datetime64: pl.Datetime("ns"),
    np.timedelta64: pl.Duration("ns"),
}


def expressions_of(fitted: Map | Plan, inverse: bool) -> list[pl.Expr]:
    if tuple(map(int, pl.__version__.split(".")[:2])) < _LEAST_VERSION:
        raise ImportError(f"This needs polars 1.41 or later, and {pl.__version__} is installed.")
    graphs = ColumnGraphs(fitted, inverse, Backend())
    codes = {name: _group_codes(grouping) for name, grouping in graphs.groupings.items()}
    return [
        _in_layers(result, codes).cast(_float_type([name])).alias(name)
        for name, result in graphs.results.items()
    ]


def _column(name: str) -> pl.Expr:
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return pl.col(f"^{pl.escape_regex(name)}$" if is_pattern else name)


def _float_type(names: Sequence[str]) -> pl.DataTypeExpr:
    return pl.dtype_of(pl.sum_horizontal([_column(name) * 1.0 for name in names]))


def _take(table: Any, position: pl.Expr) -> pl.Expr:
    """`gather` would keep filters from being pushed down."""
    entries = pl.Series(table, nan_to_null=True).to_list()
    return pl.lit(entries, pl.List(pl.Float64)).list.get(position.cast(pl.Int64))


def _in_layers(result: Expr, codes: dict[str, pl.Expr]) -> pl.Expr:
    names: dict[int, str] = {}

    def spelled(node: Expr) -> pl.Expr:
        operation, operands = node.operation, operands_of(node)
        if node.serial in names:
            return pl.field(names[node.serial])
        if operation == "input":
            # The product refuses text and dates, which a cast would take.
            return (_column(str(node.arguments[0])) * 1.0).cast(pl.Float64)
        if operation == "constant":
            return pl.lit(None if np.isnan(value_of(node)) else float(value_of(node)), pl.Float64)
        if operation == "parameter":
            return _take(value_of(node), codes[str(node.arguments[1])])
        if operation == "take":
            return _take(value_of(operands[0]), spelled(operands[1]))
        if operation == "rounded":
            columns: Any = node.arguments[1]
            return spelled(operands[0]).cast(_float_type(columns)).cast(pl.Float64)
        return _SPELLINGS[operation](*map(spelled, operands))

    struct = None
    for layer in layers_of([result]):
        fields = [spelled(node).alias(f"v{len(names) + k}") for k, node in enumerate(layer)]
        struct = pl.struct(fields) if struct is None else struct.struct.with_fields(fields)
        names |= {node.serial: f"v{k}" for k, node in enumerate(layer, len(names))}
    assert struct is not None
    return struct.struct.with_fields(z=spelled(result)).struct.field("z")


def _group_codes(grouping: Grouping) -> pl.Expr:
    """Return each row's place among the labels, or the place behind them."""
    by_key = grouping.labels_by_key()
    places = [numbered(dict.fromkeys(labels)) for labels in by_key.values()]
    codes = [_key_codes(key, tuple(known)) for key, known in zip(by_key, places, strict=True)]
    if len(codes) == 1:
        return codes[0]
    joined = [",".join(map(str, map(dict.get, places, parts))) for parts in grouping.labels]
    return _places_among(pl.concat_str(codes, separator=","), pl.Series(joined))


def _key_codes(key: str, labels: Labels) -> pl.Expr:
    kind = one_type(key, labels, tuple(filter(None, _KEY_TYPES)), "polars")
    column, dtype = _column(key), _KEY_TYPES[kind]
    if kind in (np.datetime64, np.timedelta64):
        times = np.array(labels, "M8" if kind is np.datetime64 else "m8")
        unit: Any = "ns" if np.datetime_data(times.dtype)[0] == "ns" else "us"
        known = pl.Series(times.astype(f"{times.dtype.kind}8[{unit}]"))
        return _places_among(column.cast(known.dtype), known)
    if kind is int:  # A cast alone would take 1.5 for 1.
        whole = column.cast(dtype, strict=False)
        column = pl.when(whole != column).then(pl.lit(2**127 - 1, dtype)).otherwise(whole)
    elif kind is str:  # This refuses numbers, which a cast would make text of.
        column = pl.when(~column.is_in(pl.lit([], pl.List(pl.String)))).then(column)
    column = column.cast(dtype)
    return _places_among(
        column.fill_nan(None) if kind is float else column, pl.Series(labels, dtype=dtype)
    )


def _places_among(column: pl.Expr, known: pl.Series) -> pl.Expr:
    return column.replace_strict(known, np.arange(len(known)).tolist(), default=len(known))
