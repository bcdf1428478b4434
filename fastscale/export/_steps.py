"""The maps of a fit, read into one portable graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from fastscale._expr.graph import Expr
from fastscale._expr.primitives import where
from fastscale._expr.steps import Formula, Operation, Rule
from fastscale._methods.linear.map import LinearMap
from fastscale._model.dtypes import FLOAT32, FLOAT64
from fastscale._records.map import Map
from fastscale._records.plan import Plan
from fastscale._types import Array
from fastscale.export._affine import in_float32, is_affine
from fastscale.export._expansions import Backend, expansions
from fastscale.export._portable import Simplifier, known

#: Another library's `log` gives other last bits, which must not break a later step's ties. This is
#: the slack that those get, by whether the export computes in float32.
_SLACK = {False: 1e-9, True: 2.0**-8}


def maps_of(fitted: Map | Plan, inverse: bool) -> tuple[Map, ...]:
    """Return the maps in the order in which they run."""
    maps = fitted.maps if isinstance(fitted, Plan) else (fitted,)
    return maps[::-1] if inverse else maps


class Reader(Simplifier):
    def __init__(self, backend: Backend, inverse: bool) -> None:
        self._backend, self._inverse = backend, inverse
        super().__init__(expansions(backend))

    def applied(
        self,
        fitted: Map,
        x: Expr,
        lay_out: Callable[[Array], Array],
        rounded: Callable[[Expr], Expr],
        *,
        is_first_step: bool,
    ) -> Expr:
        """Return what a map makes of x, with NaN for what it would refuse.

        `lay_out` takes a flat row of the map to the numbers that go with x.
        """
        if self._backend.computes_in_float32 and is_affine(fitted, self._inverse):
            result = in_float32(cast(LinearMap, fitted), self._inverse, x, lay_out)
            return self.shaped_as(x, self.simplified(result))
        if not (is_first_step or self._inverse):
            fitted = fitted._with_slack(_SLACK[self._backend.computes_in_float32])
        steps, values = fitted._steps_for(FLOAT64, self._inverse)
        for_float32 = fitted._undoing(FLOAT32)[1] if self._inverse else values
        is_float64 = rounded(known(0.1)).equals(0.1) & known(not self._backend.computes_in_float32)
        rows = {name: known(lay_out(np.asarray(values[name]))) for name in steps.rows}
        for name in steps.constants:
            rows[name] = where(is_float64, known(values[name]), known(for_float32[name]))
        rows |= {"x": x, "lookup": Expr("lookup", values.get("lookup"))}

        *rules, formula = steps.steps
        for rule in rules:
            assert isinstance(rule, Rule)
            rows |= zip(rule.gives, _outputs(rule, rows), strict=False)
        assert isinstance(formula, Formula)
        result, refused = _outputs(formula, rows)
        result = result if refused is None else where(refused, math.nan, result)
        return self.shaped_as(x, self.simplified(result))


def _outputs(step: Operation, rows: Mapping[str, Expr]) -> Any:
    return step.compute(*map(rows.__getitem__, step.parameters))
