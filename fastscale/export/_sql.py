"""A fit as one query, which sqlglot writes in a dialect. Each layer is a common table."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence

import sqlglot
from sqlglot import exp

from fastscale._errors import ParameterError
from fastscale._expr.graph import Expr, nodes_of
from fastscale._records.map import Map
from fastscale._records.plan import Plan
from fastscale.export._columns import ColumnGraphs, layers_of
from fastscale.export._dialects import SPELLINGS, Dialect, Key, Sql, array_join, case, double
from fastscale.export._expansions import Backend
from fastscale.export._portable import COMPARISONS, operands_of, value_of

_SOURCE = "t"
#: So few layers may be merged by the engine, which lets a filter reach the table's index.
_MOST_MERGED = 2


def _column(name: str, table: str = _SOURCE) -> Sql:
    """Without its table, SQLite would take a missing column for a string."""
    return exp.column(exp.to_identifier(name, quoted=True), table)


class Query:
    def __init__(self, fitted: Map | Plan, inverse: bool, dialect: Dialect) -> None:
        self._dialect = dialect
        backend = Backend(is_query=True, has_arrays=dialect.has_arrays)
        self._graphs = ColumnGraphs(fitted, inverse, backend)
        #: What the layers so far have called their nodes.
        self._names: dict[int, str] = {}

    def text(self, table: Sequence[str], keep: Sequence[str]) -> str:
        dialect, results = self._dialect, self._graphs.results
        self._check_names(table, keep)
        first, *layers = layers_of(results.values(), names_tables=True)
        dialect.check_limit(len(layers), dialect.most_layers, "layers of shared values")
        # No name of the user's appears between the first select and the last, so none can clash.
        kept = [f"k{k}" for k in range(len(keep))]
        source = self._source(table, dict(zip(kept, keep, strict=True)), first)
        named = [self._named(layer, list(map(self._spelled, layer))) for layer in layers]
        outputs = [*map(exp.column, kept), *map(double, map(self._spelled, results.values()))]
        pairs = zip(outputs, [*keep, *results], strict=True)
        columns = [exp.alias_(sql, name, quoted=True, copy=False) for sql, name in pairs]
        carried = [
            kept + [self._names[node.serial] for node in nodes]
            for nodes in _carried([first, *layers], results.values())
        ]
        prefix = "stage" if table[-1].lower().startswith("step") else "step"
        query = self._in_layers(source, named, carried, columns, prefix)
        dialect.check_size(query)
        text = query.sql(dialect.name, copy=False, unsupported_level=sqlglot.ErrorLevel.RAISE)
        dialect.check_limit(len(text.encode()), dialect.longest_query, "bytes")
        return str(text)

    def _in_layers(
        self,
        source: Sql,
        layers: list[list[Sql]],
        carried: list[list[str]],
        columns: list[Sql],
        prefix: str,
    ) -> Sql:
        """Make a common table of each layer, which also passes on the names that it `carried`."""
        if self._dialect.names_by_array_joins:
            return _with_array_joins(source, layers, columns)
        selects = [source]
        for number, (layer, names) in enumerate(zip(layers, carried, strict=True)):
            selects.append(self._select([*map(exp.column, names), *layer], f"{prefix}{number}"))
            if len(layers) > _MOST_MERGED:
                for clause, sql in self._dialect.barrier.items():
                    selects[-1].set(clause, sql.copy())
        query = self._select(columns, f"{prefix}{len(layers)}")
        for number, select in enumerate(selects):
            query.with_(f"{prefix}{number}", as_=select, copy=False)
        return query

    def _check_names(self, table: Sequence[str], keep: Sequence[str]) -> None:
        dialect, selected = self._dialect, [*keep, *self._graphs.results]
        keys = [key for grouping in self._graphs.groupings.values() for key in grouping.keys]
        for name in *table, *selected, *keys:
            dialect.check_name(name)
        counts = collections.Counter(map(str.lower, selected) if dialect.ignores_case else selected)
        if doubled := [name for name, count in counts.items() if count > 1]:
            raise ParameterError(
                f"The query would have two columns that {dialect.name} knows as {doubled[0]!r}. "
                "keep is for columns that are not scaled."
            )

    def _select(self, columns: list[Sql], table: str | Sql) -> Sql:
        self._dialect.check_limit(len(columns), self._dialect.most_columns, "columns in a select")
        return exp.Select(expressions=columns).from_(table, copy=False)

    def _named(self, nodes: list[Expr], spellings: list[Sql]) -> list[Sql]:
        self._names |= {node.serial: f"v{k}" for k, node in enumerate(nodes, len(self._names))}
        pairs = zip(spellings, nodes, strict=True)
        return [exp.alias_(sql, self._names[node.serial], copy=False) for sql, node in pairs]

    def _source(self, table: Sequence[str], keep: dict[str, str], leaves: list[Expr]) -> Sql:
        """Select the inputs, and join each grouping's parameters to them."""
        dialect = self._dialect
        joined: dict[str, list[list[Sql]]] = {}
        conditions = {}
        for name, grouping in self._graphs.groupings.items():
            # The first column tells that a row has found its group.
            joined[name], matches = [[exp.Literal.number(1) for _ in grouping.labels]], []
            for key, labels in grouping.labels_by_key().items():
                known = _column(f"column{len(joined[name]) + 1}", name)
                literals, match = dialect.matching(Key(key, table, _column(key)), known, labels)
                joined[name].append(literals)
                matches.append(match)
            conditions[name] = exp.and_(*matches, copy=False)

        def leaf(node: Expr) -> Sql:
            if node.operation == "input":
                return dialect.as_double(_column(str(node.arguments[0])))
            if node.operation == "table":
                return exp.Array(expressions=list(map(dialect.number, value_of(node))))
            name, (*seen, unseen) = str(node.arguments[1]), map(dialect.number, value_of(node))
            joined[name].append(seen)
            is_unseen = dialect.is_unmatched(_column("column1", name))
            return case(is_unseen, unseen, double(_column(f"column{len(joined[name])}", name)))

        kept = [exp.alias_(_column(name), alias) for alias, name in keep.items()]
        parts = (exp.to_identifier(part, quoted=True) for part in reversed(table))
        source = exp.Table(**dict(zip(("this", "db", "catalog"), parts, strict=False)))
        columns = kept + self._named(leaves, list(map(leaf, leaves)))
        select = self._select(columns, exp.alias_(source, _SOURCE, table=True))
        for name, columns_of_groups in joined.items():
            values = dialect.values(name, columns_of_groups)
            select.join(values, on=conditions[name], join_type="left", copy=False)
        return select

    def _spelled(self, node: Expr, *, is_compared: bool = False) -> Sql:
        if node.serial in self._names:
            return exp.column(self._names[node.serial])
        if node.operation == "constant":
            return self._dialect.number(value_of(node), is_compared=is_compared)
        if node.operation == "take":  # A column is one feature, so the last operand is 0.
            table, position = map(self._spelled, operands_of(node)[:2])
            return exp.Bracket(this=table, expressions=[exp.cast(position, "INT", copy=False)])
        compares = node.operation in COMPARISONS
        operands = [self._spelled(each, is_compared=compares) for each in operands_of(node)]
        if node.operation == "is_number":
            return self._dialect.is_number(*operands)
        return SPELLINGS[node.operation](*operands)


def _with_array_joins(source: Sql, layers: list[list[Sql]], columns: list[Sql]) -> Sql:
    """Name the values of each layer by joining arrays that hold one value each."""
    inner = [exp.alias_(sql.this, f"z{k}", copy=False) for k, sql in enumerate(columns)]
    select = exp.Select(expressions=inner).from_(source.subquery(copy=False), copy=False)
    for layer in layers:
        select.join(array_join({sql.alias: [sql.this] for sql in layer}), copy=False)
    # The user's names come only in a select of their own, where they cannot hide one of ours.
    renamed = [
        exp.alias_(exp.column(f"z{k}", _SOURCE), c.args["alias"]) for k, c in enumerate(columns)
    ]
    return exp.Select(expressions=renamed).from_(select.subquery(_SOURCE, copy=False), copy=False)


def _carried(layers: list[list[Expr]], results: Iterable[Expr]) -> list[list[Expr]]:
    """Return, for each layer but the first, the earlier nodes that are still needed after it."""
    layer_of = {node.serial: number for number, layer in enumerate(layers) for node in layer}

    def read_by(roots: Iterable[Expr]) -> list[Expr]:
        reached = nodes_of(roots, lambda n: () if n.serial in layer_of else operands_of(n))
        return [node for node in reached if node.serial in layer_of]

    carried, needed = [], read_by(results)
    for number in range(len(layers) - 1, 0, -1):
        carried.append(earlier := [node for node in needed if layer_of[node.serial] < number])
        needed = read_by(earlier + [each for n in layers[number] for each in operands_of(n)])
    return carried[::-1]
