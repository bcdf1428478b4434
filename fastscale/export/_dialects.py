"""How operations, numbers and labels are written in SQL. `_databases.py` has each engine."""

from __future__ import annotations

import math
import sys
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sqlglot
from sqlglot import exp

from fastscale._model.labels import ATTOSECONDS, Label, Labels, attoseconds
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


equal = _infix(exp.EQ)
SPELLINGS: dict[str, Callable[..., Sql]] = {
    "sum": _infix(exp.Add),
    "difference": _infix(exp.Sub),
    "product": _infix(exp.Mul),
    "quotient": _infix(exp.Div, typed=True),
    "negative": lambda x: exp.Neg(this=_bracketed(x)),
    "magnitude": lambda x: exp.Abs(this=x),
    "less": _infix(exp.LT),
    "less_equal": _infix(exp.LTE),
    "equal": equal,
    "and": _infix(exp.And),
    "or": _infix(exp.Or),
    # NOT would leave a comparison with NULL unknown.
    "not": lambda c: equal(case(c, *map(exp.Literal.number, (1, 0))), exp.Literal.number(0)),
    "where": case,
    "root": lambda x: exp.Sqrt(this=x),
    "logarithm": lambda x: exp.Ln(this=x),
    "exponential": lambda x: exp.Exp(this=x),
}


def filled(template: str, sql: Sql, dialect: str) -> Sql:
    """Return a piece of an engine's own SQL, with an expression in the place of each `?`."""
    return exp.Var(this=template.replace("?", sql.sql(dialect)))


@dataclass(frozen=True)
class Dialect:
    """What sqlglot does not know of an engine. The defaults are for one that was never run."""

    name: str
    #: None if its doubles hold no infinity. A result that is infinite is then missing.
    infinity: str | None = "CAST('Infinity' AS DOUBLE)"
    #: The seconds from 1970 in UTC to a time `?`, whatever the session's zone.
    seconds: str | None = None
    #: Text `?` in a form that equals only the same characters, whatever its collation.
    exact_text: str | None = None
    #: Whether a key `?` holds text, in an engine that would otherwise compare text with numbers.
    is_text: str | None = None
    #: What ends a select so that its values are computed once, and not again for each use.
    barrier: Mapping[str, Sql] = field(default_factory=dict)
    #: Whether layers are no selects at all, because its time to plan those grows exponentially.
    names_by_array_joins: bool = False
    #: Whether a quantile map is looked up in arrays, because a tree of conditions is too slow.
    has_arrays: bool = False
    ignores_case: bool = True
    most_columns: float = math.inf
    most_layers: float = math.inf
    #: In bytes.
    longest_name: float = math.inf
    longest_query: float = math.inf

    def check_limit(self, count: int, limit: float, what: str) -> None:
        if count > limit:
            raise ValueError(
                f"The query needs {count:,} {what}, and {self.name} allows {limit:,}. Export fewer "
                "columns or steps at a time, or fit with fewer quantiles."
            )

    def check_name(self, name: str) -> None:
        if not name or "\0" in name or len(name.encode()) > self.longest_name:
            raise ValueError(
                f"{self.name} has no name {name!r}: it is empty or too long, or holds a NUL."
            )

    def number(self, value: float, *, is_compared: bool = False) -> Sql:
        """Without infinity, the largest double stands in for it where it is only compared."""
        if math.isnan(value) or (math.isinf(value) and not (self.infinity or is_compared)):
            return double(exp.null())
        if value < 0:
            return exp.Neg(this=self.number(-value, is_compared=is_compared))
        if value == math.inf and self.infinity is not None:
            return sqlglot.parse_one(self.infinity)
        return self._finite(min(abs(float(value)), sys.float_info.max))

    def is_number(self, value: Sql) -> Sql:
        """In some engines NaN equals itself, and then it is above infinity."""
        return exp.LTE(this=exp.Abs(this=value), expression=self.number(math.inf, is_compared=True))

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
        return exp.TableAlias(this=exp.to_identifier(name), columns=_column_names(columns))

    def is_unmatched(self, marker: Sql) -> Sql:
        """Return whether a row found no group, given the joined column that is 1 for all groups."""
        return marker.is_(exp.null())

    def matching(self, key: Key, known: Sql, labels: Labels) -> tuple[list[Sql], Sql]:
        """Return a key's labels as literals, and the condition that a row has the `known` one.

        No row meets it for two labels, or the join would double that row.
        """
        kind = one_type(key.name, labels, (str, bytes, bool, int, float, np.datetime64), "SQL")
        literals, given = list(map(self._label, labels)), key.column
        if kind is None:
            return literals, given.is_(exp.null())
        # Only the plain comparison lets PostgreSQL hash the join.
        equals = _infix(exp.NullSafeEQ if None in labels else exp.EQ)
        present = [label for label in labels if label is not None]
        pairs = self._compared(kind, key, known, set(present))
        conditions = [equals(left.copy(), right.copy()) for left, right in pairs]
        if self.is_text and kind in (str, bool, int, float):
            is_text = exp.Paren(this=filled(self.is_text, given, self.name))
            is_of_kind = is_text if kind is str else exp.Not(this=is_text)
            conditions.append(exp.or_(is_of_kind, given.is_(exp.null()), copy=False))
        return literals, exp.and_(*conditions, copy=False)

    def _compared(
        self, kind: type, key: Key, known: Sql, labels: set[Any]
    ) -> list[tuple[Sql, Sql]]:
        """Return the pairs of expressions that are equal where a row has the `known` label."""
        given = key.column
        if kind is float:
            if len(set(map(float, labels))) < len(labels):
                raise ValueError(f"Some labels of {key.name!r} are equal as doubles. Fit on text.")
            # NaN is a missing label.
            number = case(self.is_number(given.copy()), double(given.copy()), exp.null())
            return [(number, double(known))]
        if kind is np.datetime64 and self.seconds:
            return [(filled(self.seconds, given, self.name), known)]
        if kind is str and self.exact_text:
            return [(filled(self.exact_text, given, self.name), self._exact_label(known))]
        pairs = [(given, known)]
        if kind is str and len(set(map(_folded, labels))) < len(labels):
            pairs.append((exp.MD5(this=given), exp.MD5(this=known)))  # No collation reaches that.
        if kind is int and len({float(np.float32(label)) for label in labels}) < len(labels):
            # Against a key of floats, the labels would be rounded, and some of them be equal.
            pairs.append((exp.cast(given, "DECIMAL(38, 0)"), exp.cast(known, "DECIMAL(38, 0)")))
        return pairs

    def _exact_label(self, known: Sql) -> Sql:
        return filled(self.exact_text or "?", known, self.name)

    def _label(self, label: Label) -> Sql:
        if type(label) is np.datetime64:
            seconds, rest = divmod(attoseconds(label), ATTOSECONDS["s"])
            if rest:
                raise ValueError(f"SQL matches times to the second, and {label} is finer.")
            return (
                self.number(seconds) if self.seconds else exp.convert(label.astype("M8[s]").item())
            )
        if type(label) is str:
            if "\0" in label:
                raise ValueError(f"A query cannot hold the label {label!r}, which has a NUL.")
            return self._text(label)
        return self.number(label, is_compared=True) if type(label) is float else exp.convert(label)

    def _text(self, label: str) -> Sql:
        return exp.convert(label)

    def check_size(self, query: Sql) -> None:
        """Refuse a query that has more parts than the engine takes."""


class Key(NamedTuple):
    """A column that holds labels: its name, its table's, and the expression that reads it."""

    name: str
    table: Sequence[str]
    column: Sql


def array_join(arrays: Mapping[str, list[Sql]]) -> Sql:
    """Return ClickHouse's join that gives a row for each position of some named arrays."""
    first, *others = (
        exp.alias_(exp.Array(expressions=items), name, copy=False) for name, items in arrays.items()
    )
    return exp.Join(this=first, expressions=others, kind="ARRAY")


def _column_names(count: int) -> list[Sql]:
    return [exp.to_identifier(f"column{k + 1}", quoted=True) for k in range(count)]


def _folded(text: str) -> str:
    """Return what is left of a text for a collation that ignores case, accents and end spaces."""
    letters = unicodedata.normalize("NFKD", text.rstrip().casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
