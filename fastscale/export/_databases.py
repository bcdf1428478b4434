"""Where each database differs from what sqlglot writes for it, and what it cannot hold."""

from __future__ import annotations

import decimal
import math
from typing import Any

import numpy as np
import sqlglot
from sqlglot import exp

from fastscale._errors import check_choice
from fastscale._model.labels import Label
from fastscale.export._dialects import Dialect, Key, Sql, array_join, case, double, equal, filled


class SQLite(Dialect):
    def _finite(self, value: float) -> Sql:
        """SQLite misreads the last bit of some decimals, which would break a tie."""
        if decimal.Decimal(repr(value)) == value:
            return super()._finite(value)
        exponent = max(math.frexp(value)[1] - 53, -1074)
        power = exp.Pow(this=exp.convert(2), expression=exp.convert(exponent))
        return exp.Mul(this=exp.convert(int(math.ldexp(value, -exponent))), expression=power)

    def as_double(self, column: Sql) -> Sql:
        """A cast alone makes 0 of text that is no number."""
        as_number = exp.Cast(this=column.copy(), to=exp.DataType.build("NUM", udt=True))
        return case(equal(as_number, column.copy()), double(column), exp.null())

    def _alias(self, name: str, columns: int) -> Sql:
        """It takes no names of columns, and gives those itself."""
        return super()._alias(name, 0)


class _WithLabelsAsBytes(Dialect):
    """Labels are written as their UTF-8 in hexadecimal, which no setting reads in another way."""

    def _text(self, label: str) -> Sql:
        return exp.HexString(this=label.encode().hex())

    def _exact_label(self, known: Sql) -> Sql:
        return known


class MySQL(_WithLabelsAsBytes):
    def _compared(
        self, kind: type, key: Key, known: Sql, labels: set[Any]
    ) -> list[tuple[Sql, Sql]]:
        """A TIMESTAMP shows in the session's zone. Only the catalogue tells it from a DATETIME."""
        pairs = super()._compared(kind, key, known, labels)
        if kind is not np.datetime64:
            return pairs
        *schemas, table, column = (
            f"CONVERT(X'{name.encode().hex()}' USING utf8mb4)" for name in (*key.table, key.name)
        )
        is_instant = exp.Var(
            this="EXISTS (SELECT 1 FROM information_schema.COLUMNS WHERE DATA_TYPE = 'timestamp' "
            f"AND TABLE_SCHEMA = {schemas[-1] if schemas else 'DATABASE()'} "
            f"AND TABLE_NAME = {table} AND COLUMN_NAME = {column})"
        )
        instant = filled("UNIX_TIMESTAMP(?)", key.column, self.name)
        return [(case(is_instant, instant, pairs[0][0]), known)]


class Spark(_WithLabelsAsBytes):
    def check_name(self, name: str) -> None:
        super().check_name(name)
        if "${" in name:
            raise ValueError(f"{self.name} would replace part of the name {name!r} by a variable.")


class TransactSQL(Dialect):
    def _text(self, label: str) -> Sql:
        """Without its N, a literal loses what the database's code page lacks."""
        return exp.National(this=label)


class ClickHouse(Dialect):
    #: The default of its setting `max_ast_elements`.
    _MOST_PARTS = 50_000

    def values(self, name: str, columns: list[list[Sql]]) -> Sql:
        """Arrays are read far sooner than a union with a select for each group."""
        arrays = {f"column{k + 1}": column for k, column in enumerate(columns)}
        select = exp.select(*arrays).from_("system.one").join(array_join(arrays), copy=False)
        return select.subquery(name, copy=False)

    def is_unmatched(self, marker: Sql) -> Sql:
        """By default, its outer join fills in zeros."""
        return filled("COALESCE(?, 0) = 0", marker, self.name)

    def _compared(
        self, kind: type, key: Key, known: Sql, labels: set[Any]
    ) -> list[tuple[Sql, Sql]]:
        if kind is not int:
            return super()._compared(kind, key, known, labels)
        # It joins only types that have a common one. A fraction becomes a number that no label is.
        whole = "if(? IS NULL, NULL, coalesce(accurateCastOrNull(? + 0, 'Int128'), toInt128(1e30)))"
        return [(filled(whole, key.column, self.name), filled("toInt128(?)", known, self.name))]

    def _label(self, label: Label) -> Sql:
        if type(label) is bytes:
            return exp.Anonymous(this="unhex", expressions=[exp.convert(label.hex())])
        return super()._label(label)

    def check_size(self, query: Sql) -> None:
        """It counts an operation and its list of operands apart, and an array of numbers once."""
        nodes = query.walk(
            prune=lambda node: isinstance(node, exp.Array) and len(node.expressions) > 1
        )
        weights = (
            0
            if isinstance(node, exp.Identifier | exp.Paren | exp.If | exp.Alias)
            else 1
            if isinstance(node, exp.Literal | exp.Column)
            else 2
            for node in nodes
        )
        self.check_limit(sum(weights), self._MOST_PARTS, "parts")


_WITH_OFFSET = {"offset": exp.Offset(expression=exp.convert(0))}
_KNOWN = (
    Dialect(
        "duckdb",
        seconds="EPOCH(?)",
        exact_text="ENCODE(CAST(? AS VARCHAR))",
        is_text="REGEXP_MATCHES(TYPEOF(?), '^(VARCHAR|ENUM|UUID)')",
    ),
    Dialect(
        "postgres",
        seconds="DATE_PART('epoch', ?)",
        exact_text='? COLLATE "C"',
        barrier=_WITH_OFFSET,
        ignores_case=False,
        most_columns=1600,
        longest_name=63,
    ),
    SQLite(
        "sqlite",
        infinity="9e999",
        seconds="ROUND((JULIANDAY(?) - 2440587.5) * 86400, 3)",
        exact_text="? COLLATE BINARY",
        is_text="TYPEOF(?) = 'text'",
        barrier=_WITH_OFFSET,
        most_columns=2000,
        longest_query=10**9,
    ),
    MySQL(
        "mysql",
        infinity=None,
        seconds="TIMESTAMPDIFF(MICROSECOND, '1970-01-01', ?) / 1e6",
        exact_text="CAST(CONVERT(? USING utf8mb4) AS BINARY)",
        is_text="CHARSET(?) <> 'binary'",
        barrier={"limit": exp.Limit(expression=exp.convert(2**64 - 1))},
        most_columns=2000,
        most_layers=60,
        longest_name=64 * 3,
        longest_query=16 << 20,
    ),
    ClickHouse(
        "clickhouse",
        seconds="toUnixTimestamp64Micro(toDateTime64(?, 6, 'UTC')) / 1e6",
        names_by_array_joins=True,
        ignores_case=False,
        most_layers=200,
        longest_query=256 << 10,
    ),
    *(
        Spark(
            name,
            # A cast of a date or a clock time to an instant would be in the session's zone.
            seconds=(
                "CASE WHEN TYPEOF(?) = 'timestamp' THEN UNIX_MICROS(CAST(? AS TIMESTAMP)) ELSE "
                "TIMESTAMPDIFF(MICROSECOND, TIMESTAMP_NTZ '1970-01-01', CAST(? AS TIMESTAMP_NTZ)) "
                "END / 1e6"
            ),
            exact_text="CAST(CAST(? AS STRING) AS BINARY)",
            is_text="TYPEOF(?) LIKE 'string%'",
            has_arrays=True,
            most_layers=90,  # Its analyser resolves one in each of its 100 iterations.
        )
        for name in ("spark", "databricks")
    ),
    Spark("spark2", exact_text="CAST(CAST(? AS STRING) AS BINARY)"),
    Spark("hive", exact_text="CAST(CAST(? AS STRING) AS BINARY)"),
    Dialect("bigquery", most_columns=10_000, longest_query=1_024_000),
    *(Dialect(name, longest_query=1_000_000) for name in ("trino", "presto", "dune")),
    Dialect("athena", longest_query=256 << 10),
    *(
        TransactSQL(
            name,
            infinity=None,
            exact_text="CAST(CAST(? AS NVARCHAR(MAX)) AS VARBINARY(MAX))",
            most_columns=4096,
        )
        for name in ("tsql", "fabric")
    ),
)


def dialect_named(name: str) -> Dialect:
    check_choice("dialect", name, [each.value for each in sqlglot.Dialects if each.value])
    return next((dialect for dialect in _KNOWN if dialect.name == name), Dialect(name))
