"""The loop that applies a formula to every value.

Like every dense kernel, it sees a block as (groups, rows, width), with the width
contiguous. Where features are *interleaved*, each position of a group's width is a feature.
Otherwise a whole group is one feature. A *table* has a row for each parameter and a column
for each feature.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numba.core import types

from fastscale._kernels.bridge import Array, Window, array_type, inline
from fastscale._kernels.cache import Kernel, kernel, target_has
from fastscale._kernels.simd import FLOAT32, FLOAT64, Vec

Parameters: TypeAlias = tuple[Vec, ...]

PREFETCH_BYTES = 4096
TABLE = array_type(np.float64, 2)


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """Arithmetic for a loop to run: `compute(x, *parameters, **options)`."""

    compute: Callable[..., Any]
    parameters: int = 0
    options: tuple[tuple[str, object], ...] = ()
    #: Long chains of dependent instructions need several registers in flight.
    lanes: int = 8
    #: Fewer, if that many would spill out of the registers of a CPU without AVX-512.
    narrow_lanes: int | None = None
    #: Whether float32 values may be worked on as they are, twice as many to a register.
    keeps_float32: bool = False

    def __post_init__(self) -> None:
        # Kernels are cached under the function's name, which has to say all that it computes.
        if not getattr(self.compute, "__qualname__", "").isidentifier():
            raise TypeError("An operation needs a module-level function. Pass values as options.")

    def __repr__(self) -> str:
        fields = {**vars(self), "compute": f"{self.compute.__module__}.{self.compute.__name__}"}
        return repr(fields)

    def precision(self, *dtypes: np.dtype[Any]) -> tuple[Any, int]:
        """Return the type and number of the lanes to use on arrays of these dtypes."""
        lanes = self.lanes if target_has("avx512f") else self.narrow_lanes or self.lanes
        if self.keeps_float32 and all(dtype == np.float32 for dtype in dtypes):
            return FLOAT32, 2 * lanes
        return FLOAT64, lanes

    def read(self, table: Array, features: Window | Vec, element: Any, lanes: int) -> Parameters:
        """Return the parameters of lanes whose features are consecutive, listed or all one."""

        def parameter(k: int) -> Vec:
            if isinstance(features, Window):
                return table.load(k, at=features, into=element)
            if features.lanes:
                return table.gather(k, positions=features).to(element)
            return table.item(k, features).to(element).splat(lanes)

        return tuple(map(parameter, range(self.parameters)))

    def run(self, x: Vec, parameters: Parameters, *extra: Any) -> Any:
        return self.compute(x, *parameters, *extra, **dict(self.options))


@dataclass(frozen=True, eq=False, repr=False)
class Formula(Operation):
    """An operation that returns its result, and which lanes to report or None."""

    #: A cheaper formula that is accurate enough where the result is float32.
    for_float32: Formula | None = None
    #: Whether it takes, last, a flat float64 array to look values up in.
    looks_up: bool = False

    def into(self, target: np.dtype[Any]) -> Formula:
        return (self.for_float32 or self) if target == np.float32 else self

    @property
    def lookup_type(self) -> Any:
        return array_type(np.float64, 1) if self.looks_up else types.none

    def evaluate(
        self, x: Vec, at: Window, parameters: Parameters, lookup: Array
    ) -> tuple[Vec, Vec]:
        """Return the result, and whether any lane within the window is reported."""
        result, reported = self.run(x, parameters, *[lookup] * self.looks_up)
        if reported is None:
            return result, at.start < at.start
        return result, (reported if at.count is None else reported & at.mask()).any()


@kernel
def elementwise(
    formula: Formula, interleaved: bool, source: np.dtype[Any], target: np.dtype[Any]
) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, out, table, lookup)`, which returns whether any value was reported."""
    formula = formula.into(target)
    element, lanes = formula.precision(source, target)

    # A run's parameters are read before its loop, which lets LLVM hoist what depends on them.
    of_run = inline(
        lambda table, g: None if interleaved else formula.read(table, g, element, lanes)
    )

    @inline
    def step(arrays: tuple[Array, ...], shared: Any, g: Vec, r: Vec, j: Vec, count: Vec) -> Vec:
        x, out, table, lookup = arrays
        at = Window(j, count, lanes)
        x.prefetch(g, r, at=at, ahead=PREFETCH_BYTES)
        if interleaved:
            shared = formula.read(table, at.moved(g * x.shape[2]), element, lanes)
        result, reported = formula.evaluate(x.load(g, r, at=at, into=element), at, shared, lookup)
        out.store(g, r, at=at, value=result)
        return reported

    def loop(x: Any, out: Any, table: Any, lookup: Any) -> bool:
        groups, rows, width = x.shape
        arrays, whole = (x, out, table, lookup), width - width % lanes
        reported = False
        for g in range(groups):
            shared = of_run(table, g)
            for r in range(rows):
                for j in range(0, whole, lanes):
                    reported |= step(arrays, shared, g, r, j, None)
                if whole < width:
                    reported |= step(arrays, shared, g, r, whole, width - whole)
        return reported

    return loop, (array_type(source, 3), array_type(target, 3), TABLE, formula.lookup_type)
