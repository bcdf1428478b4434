"""`x`, or a feature's own number where x is missing: the map of the patched `SimpleImputer`.

It is no public method, and no file holds it.
"""

from __future__ import annotations

from fastscale._expr.graph import Expr
from fastscale._expr.primitives import is_infinite, is_number, where
from fastscale._expr.steps import Formula, Program, Values, program
from fastscale._records.base import record, statistic
from fastscale._records.map import Map
from fastscale._types import Array


def _fill(x: Expr, filling: Expr) -> tuple[Expr, Expr]:
    return where(is_number(x), x, filling), is_infinite(x)


_FILL = program(Formula(_fill, keeps_float32=True))


@record
class FillMap(Map):
    """It refuses infinity, as scikit-learn's imputer does."""

    filling: Array = statistic()

    def _program(self, *, inverse: bool) -> tuple[Program, Values]:
        return _FILL, self._rows
