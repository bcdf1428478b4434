"""The stats of one tile of features, inside a kernel.

Steps hand results to each other by name. A row that the caller passed is read where it lies. A row
that a step gives is a local array, so a fused kernel never writes stats for all features to memory.
Neighbouring rules run in one loop, and keep what only they need in registers.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.control import Variable, for_range, vectors, when
from fastscale._compile.lowering import combiners, lower
from fastscale._compile.simd import DOUBLE, Vec, minimum, where
from fastscale._expr.steps import Program, Reduction, Rule

#: The features that a rule works on at a time.
_LANES = 8
#: Room behind a tile for the widest vector, so that stores to a local array need no mask.
_ROOM = 64


class TileStats:
    """The rows of `count` features, from the `first` on. No tile has more than `most`."""

    def __init__(self, program: Program, inputs: Sequence[Any], first: Vec, count: Vec, most: int):
        self.count, self.most = count, most
        self._rows = dict(zip(program.inputs, inputs, strict=True))
        self._rows |= {name: self._rows[name].starting_at(first) for name in program.rows}
        self._own: set[str] = set()

    def read(self, names: Iterable[str], at: Lanes | Vec, element: ir.Type, lanes: int) -> Any:
        """Return rows by name, as vectors.

        `at` tells the lanes' features: consecutive ones, one for them all, or a vector that lists
        them. For listed features, a row of length 1 holds a value that they all share.
        """

        def vector(row: Buffer | Vec) -> Vec:
            if isinstance(row, Vec):  # It is a constant.
                return row.to(element).splat(lanes)
            if isinstance(at, Lanes):
                return row.load(at=at, into=element)
            if not at.lanes:
                return row.item(at).to(element).splat(lanes)
            values = Variable(row.item(0).splat(lanes))
            with when(row.shape[0] > 1):
                values.set(row.gather(positions=at))
            return values.get().to(element)

        vectors = {name: vector(self._rows[name]) for name in names}
        return vectors | {"lookup": self._rows.get("lookup")}

    def prefetch(self, name: str, at: Lanes) -> None:
        if isinstance(row := self._rows[name], Buffer):
            row.prefetch(at=at, ahead=0)

    def row(self, name: str) -> Buffer:
        """Return a row to write to."""
        if name not in self._own:
            self._own.add(name)
            self._rows[name] = Buffer.local(self.count.builder, DOUBLE, self.most + _ROOM)
        return self._rows[name]  # type: ignore[no-any-return]

    def run_rules(self, rules: Sequence[Rule], wanted: Collection[str]) -> Vec:
        """Run rules in one loop, store the rows that are wanted later, and return the status."""
        status = Variable(self.count.like(0))
        for j in for_range(0, self.count, _LANES):
            at = Lanes(j, minimum(self.count - j, _LANES), _LANES)
            values: dict[str, Vec] = {}
            for rule in rules:
                values |= self.read((n for n in rule.needs if n not in values), at, DOUBLE, _LANES)
                results = lower(rule.graph, values)
                values |= zip(rule.gives, results, strict=False)
                if rule.flag:
                    is_flagged = (results[-1] & at.mask()).any()
                    status.include(where(is_flagged, j.like(rule.flag), 0))
            for name in dict.fromkeys(n for rule in rules for n in rule.gives if n in wanted):
                self.row(name).store(at=Lanes(j, None, _LANES), value=values[name])
        return status.get()

    def unfold(self, terms: Reduction, features: Vec) -> None:
        """Join the totals of a folded row, in which some features stand several times over."""
        for first in for_range(features, self.count, features):
            for at in vectors(0, features, _LANES):
                for name, join in zip(terms.gives, combiners(terms), strict=True):
                    row = self.row(name)
                    row.store(at=at, value=join(row.load(at=at), row.load(at=at.moved(first))))
        self.count = minimum(self.count, features)

    def copy_out(self, names: Sequence[str], kept: Buffer, first: Vec) -> None:
        for k, name in enumerate(names):
            for at in vectors(0, self.count, _LANES):
                kept.store(k, at=at.moved(first), value=self._rows[name].load(at=at))


def input_types(program: Program) -> Any:
    """Return the types of a program's arguments."""
    row = array_type(np.float64, 1)
    return types.Tuple([types.float64 if n in program.constants else row for n in program.inputs])
