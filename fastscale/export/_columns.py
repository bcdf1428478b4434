"""A fit as expressions of named columns, in layers: what polars and SQL share."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastscale._errors import ParameterError
from fastscale._expr.graph import Expr, nodes_of, variable
from fastscale._expr.primitives import is_number, where
from fastscale._model.features import key_names
from fastscale._model.labels import Label, Labels
from fastscale._records.map import Map
from fastscale._records.plan import Plan
from fastscale._types import Array
from fastscale.export._expansions import Backend
from fastscale.export._portable import known, operands_of, value_of
from fastscale.export._steps import Reader, maps_of

#: An expression gets a name if repeating it would add more nodes than this, or if it is deeper than
#: SQLite's parser can follow.
_MOST_REPEATED, _DEEPEST = 8, 12
#: These get no name, since not every dialect can select one.
_CONDITIONS = "less", "less_equal", "equal", "is_number", "and", "or", "not"


class Grouping(NamedTuple):
    """Its parameters have a number for each label, and a last one for labels that are unseen."""

    keys: tuple[str, ...]
    labels: Labels

    def labels_by_key(self) -> dict[str, Labels]:
        if len(self.keys) == 1:
            return {self.keys[0]: self.labels}
        return dict(zip(self.keys, zip(*self.labels, strict=True), strict=True))


class ColumnGraphs:
    def __init__(self, fitted: Map | Plan, inverse: bool, backend: Backend) -> None:
        #: The result for each column. Inside, a missing value stands for NaN.
        self.results: dict[str, Expr] = {}
        #: By the names that parameters have for them.
        self.groupings: dict[str, Grouping] = {}
        self._reader, self._names = Reader(backend, inverse), dict[Grouping, str]()
        maps = maps_of(fitted, inverse)
        #: Only ties depend on how the steps before them were rounded.
        self._has_ties = any(step._forward[0].looks_up for step in maps)
        for step in maps:
            self._add(step)
        for name, result in self.results.items():
            given = variable(name)
            self.results[name] = self._reader.simplified(where(is_number(given), result, given))

    def _add(self, step: Map) -> None:
        columns = tuple(map(str, step.names or step.columns or ()))
        if not columns or 0 not in step.axis:
            raise ParameterError(
                "This export needs a fit of named columns, over their rows. Fit on a frame."
            )
        is_seen: Array | bool = True
        self._reader.grouping = None
        if step.groups is not None:
            self._reader.grouping = self._name_of_grouping(step)
            count, pooled = len(step.groups), step.pooled
            is_seen = np.arange(count + 1) < count + (pooled is not None)
            step = step._of_groups(np.append(np.arange(count), 0 if pooled is None else -1), pooled)

        for position, name in enumerate(columns):
            given, is_first_step = variable(name), name not in self.results
            lay_out = functools.partial(_of_column, step, position)
            rounded = functools.partial(_rounded, columns if self._has_ties else (name,))
            x = self.results.get(name, where(is_number(given), given, math.nan))
            x = rounded(x) if self._has_ties and not is_first_step else x
            result = self._reader.applied(step, x, lay_out, rounded, is_first_step=is_first_step)
            self.results[name] = self._reader.simplified(where(known(is_seen), result, math.nan))

    def _name_of_grouping(self, step: Map) -> str:
        if not (keys := tuple(map(str, key_names(step) or ()))):
            raise ParameterError("The fit's groups have no column. Fit with by= a column's name.")
        if scaled := [key for key in keys if key in self.results]:
            raise ParameterError(f"The key {scaled[0]!r} is scaled first, so no label would match.")
        grouping = Grouping(keys, step.groups or ())
        name = self._names.setdefault(grouping, f"groups_{len(self._names)}")
        self.groupings[name] = grouping
        return name


def _rounded(columns: tuple[str, ...], x: Expr) -> Expr:
    """Round to the float type that some columns have together."""
    return Expr("rounded", x, columns)  # type: ignore[arg-type]


def _of_column(step: Map, position: int, row: Array) -> Array:
    shaped = row.reshape(step.shape)
    return shaped[..., position] if step._feature_shape else shaped


class _Written(NamedTuple):
    """How a node stands in the text of those that read it, and the last layer that it needs."""

    size: int
    depth: int
    layer: int


def layers_of(results: Iterable[Expr], *, names_tables: bool = False) -> list[list[Expr]]:
    """Return the nodes that get a name. Each layer reads only those before it.

    The first has the inputs and the parameters, and on request the tables. Written out in full, a
    power map would repeat its input thousands of times.
    """
    nodes = nodes_of(results, operands_of)
    uses = collections.Counter(each.serial for node in nodes for each in operands_of(node))
    layers = collections.defaultdict[int, list[Expr]](list)
    written: dict[int, _Written] = {}
    for node in nodes:
        operands = [written[operand.serial] for operand in operands_of(node)]
        size = 1 + sum(operand.size for operand in operands)
        depth = 1 + max((operand.depth for operand in operands), default=0)
        layer = max((operand.layer for operand in operands), default=0)
        is_unwieldy = (uses[node.serial] - 1) * (size - 1) > _MOST_REPEATED or depth > _DEEPEST
        is_table = names_tables and node.operation == "table" and value_of(node).ndim
        if is_table or node.operation in ("input", "parameter"):
            layers[0].append(node)
        elif is_unwieldy and node.operation not in _CONDITIONS:
            size, depth, layer = 1, 1, layer + 1
            layers[layer].append(node)
        written[node.serial] = _Written(size, depth, layer)
    return list(layers.values())


def one_type(key: str, labels: Labels, allowed: tuple[type, ...], engine: str) -> type | None:
    """Return the type that all of a key's labels have, unless they are all missing."""
    kinds = {type(label) for label in labels if label is not None}
    kinds = {float} if kinds == {int, float} else kinds
    if len(kinds) > 1 or not kinds <= set(allowed):
        example: Label = [label for label in labels if label is not None][-1]
        raise ValueError(
            f"{engine} cannot match the labels of {key!r}, such as {example!r}, whose types are "
            f"{sorted(kind.__name__ for kind in kinds)}. Fit on text, numbers or dates."
        )
    return next(iter(kinds), None)
