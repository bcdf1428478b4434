"""How operations, numbers and labels are written in SQL, and where the engines differ."""

from __future__ import annotations

import decimal
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import sqlglot
from sqlglot import exp

from fastscale._engine.labels import ATTOSECONDS, Label, Labels, attoseconds
from fastscale._errors import check_choice
from fastscale.export._columns import one_type

#: A node of sqlglot's syntax tree.
Sql: TypeAlias = Any


def _infix(kind: type[Sql], **options: bool) -> Callable[[Sql, Sql], Sql]:
    return lambda a, b: kind(this=_bracketed(a), expression=_bracketed(b), **options)


def _bracketed(sql: Sql) -> Sql:
    is_compound = isinstance(sql, exp.Binary | exp.Unary) and not isinstance(sql, exp.Pow)
    return exp.Paren(this=sql) if is_compound else sql


def case(condition: Sql, chosen: Sql, otherwise: Sql) -> Sql:
    branches = [exp.If(this=condition, true=chosen)]
    if isinstance(otherwise, exp.Case):
        return exp.Case(ifs=branches + otherwise.args["ifs"], default=otherwise.args.get("default"))
    is_null = isinstance(otherwise, exp.Cast) and isinstance(otherwise.this, exp.Null)
    return exp.Case(ifs=branches, default=None if is_null else otherwise)


def double(sql: Sql) -> Sql:
    return exp.cast(sql, exp.DataType.Type.DOUBLE, copy=False)


_equal = _infix(exp.EQ)
SPELLINGS: dict[str, Callable[..., Sql]] = {
    "sum": _infix(exp.Add),
    "difference": _infix(exp.Sub),
    "product": _infix(exp.Mul),
    "quotient": _infix(exp.Div, typed=True),
    "negative": lambda x: exp.Neg(this=_bracketed(x)),
    "magnitude": lambda x: exp.Abs(this=x),
    "less": _infix(exp.LT),
    "less_equal": _infix(exp.LTE),
    "equal": _equal,
    "and": _infix(exp.And),
    "or": _infix(exp.Or),
    # NOT would leave a comparison with NULL unknown.
    "not": lambda c: _equal(case(c, *map(exp.Literal.number, (1, 0))), exp.Literal.number(0)),
    "where": case,
    "root": lambda x: exp.Sqrt(this=x),
    "logarithm": lambda x: exp.Ln(this=x),
    "exponential": lambda x: exp.Exp(this=x),
}


@dataclass(frozen=True)
class Dialect:
    """What sqlglot does not know of an engine. The defaults are for one that was never run."""

    name: str
    infinity: str = "CAST('Infinity' AS DOUBLE)"
    #: The seconds from 1970 in UTC to a time `?`, whatever the session's zone.
    seconds: str | None = None
    #: Whether it would compute a named value again for each use, unless its select has an offset.
    merges_subqueries: bool = False
    ignores_case: bool = True
    most_columns: float = math.inf
    #: In bytes.
    longest_name: float = math.inf
    longest_query: float = math.inf

    def check_limit(self, count: int, limit: float, what: str) -> None:
        if count > limit:
            raise ValueError(
                f"The query needs {count:,} {what}, and {self.name} allows {limit:,}. Export fewer "
                "columns or steps at a time, or fit with fewer quantiles."
            )

    def number(self, value: float) -> Sql:
        if math.isnan(value):
            return double(exp.null())
        if value < 0:
            return exp.Neg(this=self.number(-value))
        return (
            sqlglot.parse_one(self.infinity)
            if value == math.inf
            else self._finite(abs(float(value)))
        )

    def _finite(self, value: float) -> Sql:
        """Without an exponent, it would be an integer or a decimal."""
        return exp.Literal(
            this=repr(value) if "e" in repr(value) else f"{value}e0", is_string=False
        )

    def as_double(self, column: Sql) -> Sql:
        return double(column)

    def values(self, name: str, columns: list[list[Sql]]) -> Sql:
        """Return a table of literals, whose columns are called column1 and so on."""
        self.check_limit(len(columns), self.most_columns, "columns in a table of groups")
        rows = [exp.Tuple(expressions=list(row)) for row in zip(*columns, strict=True)]
        return exp.Values(expressions=rows, alias=self._alias(name, len(columns)))

    def _alias(self, name: str, columns: int) -> Sql:
        names = [exp.to_identifier(f"column{k + 1}", quoted=True) for k in range(columns)]
        return exp.TableAlias(this=exp.to_identifier(name), columns=names)

    def matching(self, key: str, given: Sql, known: Sql, labels: Labels) -> tuple[list[Sql], Sql]:
        """Return a key's labels as literals, and the condition that a row has the `known` one."""
        kind = one_type(key, labels, (str, bytes, bool, int, float, np.datetime64), "SQL")
        literals = list(map(self._label, labels))
        if kind is None:
            return literals, given.is_(exp.null())
        if kind is float:  # NaN is a missing label.
            is_number = exp.LTE(this=exp.Abs(this=given.copy()), expression=self.number(math.inf))
            given, known = case(is_number, double(given), exp.null()), double(known)
        elif kind is np.datetime64 and self.seconds:
            given = exp.replace_placeholders(sqlglot.parse_one(self.seconds), given)
        # Only the plain comparison lets PostgreSQL hash the join.
        return literals, _infix(exp.NullSafeEQ if None in labels else exp.EQ)(given, known)

    def _label(self, label: Label) -> Sql:
        if type(label) is np.datetime64:
            seconds, rest = divmod(attoseconds(label), ATTOSECONDS["s"])
            if rest:
                raise ValueError(f"SQL matches times to the second, and {label} is finer.")
            return exp.convert(seconds if self.seconds else label.astype("M8[s]").item())
        if type(label) is str and "\0" in label:
            raise ValueError(f"A query cannot hold the label {label!r}, which has a NUL.")
        return self.number(label) if type(label) is float else exp.convert(label)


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
        return case(_equal(as_number, column.copy()), double(column), exp.null())

    def _alias(self, name: str, columns: int) -> Sql:
        """It takes no names of columns, and gives those itself."""
        return super()._alias(name, 0)


_KNOWN = (
    Dialect("duckdb", seconds="EPOCH(?)"),
    Dialect(
        "postgres",
        seconds="DATE_PART('epoch', ?)",
        merges_subqueries=True,
        ignores_case=False,
        most_columns=1600,
        longest_name=63,
    ),
    SQLite(
        "sqlite",
        infinity="9e999",
        seconds="ROUND((JULIANDAY(?) - 2440587.5) * 86400, 3)",
        merges_subqueries=True,
        most_columns=2000,
        longest_query=10**9,
    ),
    Dialect("bigquery", most_columns=10_000, longest_query=1_024_000),
    *(Dialect(name, infinity=repr(sys.float_info.max)) for name in ("mysql", "tsql")),
)


def dialect_named(name: str) -> Dialect:
    check_choice("dialect", name, [each.value for each in sqlglot.Dialects if each.value])
    return next((dialect for dialect in _KNOWN if dialect.name == name), Dialect(name))
