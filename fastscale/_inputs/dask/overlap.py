"""Mapping a function over a Dask frame's partitions, each with the rows before it.

Dask's own `map_overlap` loses its overlap to the optimiser, and refuses short partitions. Here the
last rows of each partition reach the later ones through a cumulative sum, which stays right however
the optimiser joins the partitions of a file.

A selection of partitions, though, means those that the user sees, before any were joined. So for
that alone, the input's partitions are fixed first. That needs an expression of our own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import dask.dataframe
import pandas
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._cumulative import CumulativeAggregations
from dask.dataframe.dask_expr._expr import Partitions


def overlapping(X: Any, task: Callable[[Any], Any], depth: int, meta: Any) -> Any:
    """Return the results of a task that gets up to `depth` earlier rows too, without those."""
    return new_collection(_Overlapping(X.expr, task, depth, meta))


class _Overlapping(CumulativeAggregations):  # type: ignore[misc]
    """As one of these, it stays aligned with its input, and no selection is pushed through it."""

    _parameters: ClassVar = ["frame", "task", "depth", "meta"]

    @property
    def _meta(self) -> Any:
        return self.operand("meta")

    def _applied_to(self, X: Any) -> Any:
        tails = X.map_partitions(_tail_of, self.operand("depth"), meta=(None, object)).cumsum()
        task = functools.partial(_after_tails, self.operand("task"))
        return X.map_partitions(task, tails, meta=self._meta).expr

    def _lower(self) -> Any:
        return self._applied_to(new_collection(self.frame))

    def _simplify_up(self, parent: Any, dependents: object) -> Any:
        if not isinstance(parent, Partitions):
            return None
        X = new_collection(self.frame)
        fixed = dask.dataframe.from_delayed(
            X.simplify().to_delayed(optimize_graph=False),
            meta=X._meta,
            divisions=X.divisions if X.known_divisions else None,
            verify_meta=False,
        )
        return Partitions(self._applied_to(fixed), parent.operand("partitions"))


@dataclass(frozen=True)
class _Tails:
    """The last rows of some partitions, by their numbers. A sum keeps those that the last needs."""

    depth: int
    rows: dict[int, Any]

    def __add__(self, other: _Tails) -> _Tails:
        rows = self.rows | other.rows
        last, *earlier = sorted(rows, reverse=True)
        kept, count = {last: rows[last]}, 0
        for number in earlier:
            if count < self.depth:
                kept[number], count = rows[number], count + len(rows[number])
        return _Tails(self.depth, kept)


def _tail_of(partition: Any, depth: int, partition_info: dict[str, int] | None = None) -> Any:
    assert partition_info is not None  # Dask passes it to a function that asks.
    tail = partition.iloc[-min(depth, len(partition)) :].copy()
    return pandas.Series([_Tails(depth, {partition_info["number"]: tail})], dtype=object)


def _after_tails(task: Callable[[Any], Any], partition: Any, tails: Any) -> Any:
    rows = tails.iloc[0].rows
    earlier = [rows[number] for number in sorted(rows)[:-1] if len(rows[number])]
    if not (earlier and len(partition)):
        return task(partition)
    return task(pandas.concat([*earlier, partition])).iloc[-len(partition) :]
